"""Finds a document's references, and drops the data that none of them reaches."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

from ..document import Document, Json
from .vrm import MTOON, list_new_materials, toon_textures

POINTERS = {
    "accessors": "",
    "bufferViews": "view|buffer|values|offsets|source",
    "images": "image|source|thumb|icon",
    "materials": "material|^ids",
    "meshes": "mesh",
    "skins": "skin",
    "textures": "tex",
}
"""By glTF's custom, the keys under which an extension that is unknown here refers to each list."""
UNDERSTOOD = ("KHR_materials_", "KHR_texture_transform", "KHR_lights_punctual", "KHR_xmp", MTOON)

Reference = tuple[Json, str]


def primitives(tree: Json) -> Iterator[Json]:
    """Yields the primitives of all meshes."""
    return (primitive for mesh in tree.get("meshes", []) for primitive in mesh["primitives"])


def variant_mappings(primitive: Json) -> list[Json]:
    """Returns the entries by which a primitive takes other materials in other variants."""
    return list(
        primitive.get("extensions", {}).get("KHR_materials_variants", {}).get("mappings", [])
    )


def texture_slots(entry: Any) -> Iterator[Reference]:
    """Yields where a material has its textureInfo objects, those of its extensions too."""
    for key, value in entry.items() if isinstance(entry, dict) else ():
        if key.endswith("Texture") and isinstance(value, dict) and "index" in value:
            yield entry, key
        elif key != "extras":
            yield from texture_slots(value)


def texture_references(entry: Any) -> Iterator[Json]:
    """Yields the textureInfo objects of a material."""
    return (holder[key] for holder, key in texture_slots(entry))


def _foreign_numbers(value: Any, path: str | None = None) -> Iterator[tuple[str, int]]:
    """Yields the whole numbers within unknown extensions, each with the keys that lead to it."""
    if isinstance(value, list):
        for item in value:
            yield from _foreign_numbers(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key == "extensions" and isinstance(item, dict):
                for name, body in item.items():
                    yield from _foreign_numbers(body, None if name.startswith(UNDERSTOOD) else "")
            elif key not in ("extras", "textureProperties") and (
                path is not None or isinstance(item, dict | list)
            ):
                yield from _foreign_numbers(item, None if path is None else f"{key} {path}")
    elif path is not None and type(value) is int:
        yield path, value


def _keyed(holders: Iterable[Json], *keys: str) -> list[Reference]:
    return [(holder, key) for holder in holders for key in keys if key in holder]


def _keep(tree: Json, kind: str, references: list[Reference]) -> list[int]:
    """Drops the other entries of the list `kind`, and returns the old index of each that is left.

    One that an unknown extension may refer to stays at its index.
    """
    items, pinned = tree.get(kind, []), set()
    if not all(name.startswith(UNDERSTOOD) for name in tree.get("extensionsUsed", [])):
        pinned = {
            number
            for path, number in _foreign_numbers(tree)
            if 0 <= number < len(items) and re.search(POINTERS[kind], path, re.IGNORECASE)
        }
    free = deque(sorted({holder[key] for holder, key in references} - pinned))
    kept = [
        index if index in pinned else free.popleft() if free else max(pinned)
        for index in range(max(pinned, default=-1) + 1)
    ] + list(free)
    places = {old: new for new, old in enumerate(kept)}
    for holder, key, old in [(holder, key, holder[key]) for holder, key in references]:
        holder[key] = places[old]
    tree[kind] = [
        items[old] if places[old] == new else deepcopy(items[old]) for new, old in enumerate(kept)
    ]
    return kept


def _drop_unused_materials_and_skins(tree: Json) -> None:
    holders = [h for entry in primitives(tree) for h in (entry, *variant_mappings(entry))]
    _keep(tree, "materials", _keyed(holders, "material"))
    _keep(tree, "skins", _keyed(tree["nodes"], "skin"))
    used = {name for h in (*tree["materials"], *holders) for name in h.get("extensions", {})}
    if "KHR_materials_variants" not in used:
        tree.get("extensions", {}).pop("KHR_materials_variants", None)
    for listing in {"extensionsUsed", "extensionsRequired"} & tree.keys():
        tree[listing] = [n for n in tree[listing] if n in used or "_materials_" not in n]


def pruned(source: Document, thoroughly: bool = False) -> Document:
    """Returns `source` without the meshes, textures and data that nothing refers to.

    Done `thoroughly`, it drops such materials and skins too, and so renumbers the others.
    """
    document = source.copy()
    tree = document.json
    list_new_materials(tree)
    if "KHR_animation_pointer" not in tree.get("extensionsUsed", []):
        _keep(tree, "meshes", _keyed(tree["nodes"], "mesh"))
        # VRM 0 has a list of its own that runs beside the materials.
        if thoroughly and "VRM" not in tree.get("extensions", {}):
            _drop_unused_materials_and_skins(tree)
    infos = (
        info for material in tree.get("materials", []) for info in texture_references(material)
    )
    _keep(tree, "textures", [*_keyed(infos, "index"), *toon_textures(tree)])
    _keep(tree, "images", _keyed(tree["textures"], "source"))
    tables = [table for p in primitives(tree) for table in (p["attributes"], *p.get("targets", []))]
    samplers = (sampler for clip in tree.get("animations", []) for sampler in clip["samplers"])
    accessors = [(table, name) for table in tables for name in table]
    accessors += _keyed(primitives(tree), "indices") + _keyed(samplers, "input", "output")
    _keep(tree, "accessors", accessors + _keyed(tree.get("skins", []), "inverseBindMatrices"))
    sparse = [
        a["sparse"][key]
        for a in tree["accessors"]
        if "sparse" in a
        for key in ("indices", "values")
    ]
    views = _keyed([*tree["accessors"], *sparse, *tree["images"]], "bufferView")
    return Document(tree, [document.views[index] for index in _keep(tree, "bufferViews", views)])
