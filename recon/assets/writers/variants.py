"""Joins several looks of one mesh into one document, with KHR_materials_variants."""

import copy
import json

import numpy as np

from ...core.errors import InputError
from ..document import Document, Json
from ..limits import MAX_VARIANTS
from .prune import primitives, pruned, texture_references

EXTENSION = "KHR_materials_variants"


def _same_shape(a: Document, first: Json, b: Document, second: Json) -> bool:
    """Vertex colours and tangents belong to a look, and the first one's serve all."""
    tables = [
        {k: v for k, v in p["attributes"].items() if k.startswith(("POSITION", "TEXCOORD"))}
        | ({"indices": p["indices"]} if "indices" in p else {})
        for p in (first, second)
    ]
    return tables[0].keys() == tables[1].keys() and all(
        np.array_equal(a.raw(accessor), b.raw(tables[1][name]))
        for name, accessor in tables[0].items()
    )


class _Importer:
    """Copies materials into a document. What it has already is not added again."""

    def __init__(self, document: Document) -> None:
        self.document, tree = document, document.json
        self.images = {
            document.views[image["bufferView"]]: k for k, image in enumerate(tree.get("images", []))
        }
        self.known = {
            (kind, json.dumps(item, sort_keys=True)): index
            for kind in ("samplers", "textures", "materials")
            for index, item in enumerate(tree.get(kind, []))
        }

    def _added(self, kind: str, item: Json) -> int:
        if (key := (kind, json.dumps(item, sort_keys=True))) not in self.known:
            self.known[key] = self.document.add(kind, item)
        return self.known[key]

    def material(self, source: Document, index: int) -> int:
        material = copy.deepcopy(source.json["materials"][index])
        for info in texture_references(material):
            texture = dict(source.json["textures"][info["index"]])
            if "sampler" in texture:
                texture["sampler"] = self._added(
                    "samplers", source.json["samplers"][texture["sampler"]]
                )
            if "source" in texture:
                picture = source.views[source.json["images"][texture["source"]]["bufferView"]]
                if picture not in self.images:
                    self.images[picture] = self.document.add_image(picture)
                texture["source"] = self.images[picture]
            info["index"] = self._added("textures", texture)
        return self._added("materials", material)


def with_variants(looks: list[tuple[str, Document]]) -> Document:
    """Returns the first document, with the materials of each as a variant of that name.

    Variants that it had stay. Raises InputError unless all share one mesh and its UVs.
    """
    if len(looks) > MAX_VARIANTS:
        raise InputError(f"Got {len(looks)} variants; the limit is {MAX_VARIANTS}.")
    document = looks[0][1].copy()
    tree, importer = document.json, _Importer(document)
    variants = (
        tree.setdefault("extensions", {}).setdefault(EXTENSION, {}).setdefault("variants", [])
    )
    ours, used = list(primitives(tree)), dict.fromkeys([*tree.get("extensionsUsed", []), EXTENSION])
    for name, source in looks:
        theirs = list(primitives(source.json))
        if len(ours) != len(theirs) or not all(
            _same_shape(document, a, source, b) for a, b in zip(ours, theirs, strict=True)
        ):
            raise InputError(
                f"{name!r} has another mesh or other UVs than {looks[0][0]!r}. Variants must be "
                "re-textures of one file, with the same region and UV settings."
            )
        for primitive, other in zip(ours, theirs, strict=True):
            if "material" in other:
                holder = primitive.setdefault("extensions", {}).setdefault(EXTENSION, {})
                mapping = {
                    "material": importer.material(source, other["material"]),
                    "variants": [len(variants)],
                }
                holder.setdefault("mappings", []).append(mapping)
        taken = {variant["name"] for variant in variants}
        names = [name, *(f"{name} {number}" for number in range(2, len(taken) + 3))]
        variants.append({"name": next(free for free in names if free not in taken)})
        used |= dict.fromkeys(source.json.get("extensionsUsed", []))
    tree["extensionsUsed"] = list(used)
    return pruned(document)
