"""Puts new textures into a document, and changes nothing else that it can help."""

import copy
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from ...uv.texels import CLAMP
from ..document import Array, Document, Json
from ..map_kinds import MapKind
from ..materials import SPECULAR_GLOSSINESS, colour_slot
from ..parts import Part
from .material_maps import NewMaps, set_maps
from .prune import primitives, pruned, texture_references, variant_mappings
from .revisions import Revisions
from .vrm import follow_paint


@dataclass(frozen=True)
class TextureUpdate:
    """One new texture."""

    faces: Array
    """[F] in rising order, counted through the parts. With the old UVs, they are whole parts."""
    picture: bytes | None
    """The base colour, or None to keep its texture, which must then be on the UVs that stay."""
    corners: Array | None
    """[F, 3, 2] new UVs for those faces, or None for the UVs that they had."""
    maps: NewMaps = field(default_factory=dict)


def repainted(source: Document, parts: list[Part], updates: list[TextureUpdate]) -> Document:
    """Returns `source` with the new textures of `updates`.

    Where only some faces of a part get one, they move to a primitive of their own.
    """
    document = source.copy()
    tree = document.json
    meshes, materials = Revisions(document, "meshes"), Revisions(document, "materials")
    mesh_copies: dict[int, Json] = {}
    pending: dict[str, Json] = {}
    add_image = cache(document.add_image)

    @cache
    def texture_of(picture: bytes, like: int) -> int:
        sampler = {key: value for key, value in tree["textures"][like].items() if key == "sampler"}
        return document.add("textures", sampler | {"source": add_image(picture)})

    for update in updates:
        image = None if update.picture is None else document.add_image(update.picture)
        textures = dict[int | None, int]()
        # Instances that get the same UVs get the very same accessors, and so stay one mesh.
        revised: dict[tuple[int, bytes], Json] = {}
        for part, chosen, corners in _split(update, parts):
            if part.node not in mesh_copies:
                mesh_copies[part.node] = copy.deepcopy(
                    tree["meshes"][tree["nodes"][part.node]["mesh"]]
                )
            key = id(part.primitive), b"" if corners is None else corners.tobytes()
            if key not in revised:
                revised[key] = primitive = copy.deepcopy(part.primitive)
                if corners is not None:
                    _add_uvs(document, primitive, part.faces[chosen], corners)
                if image is not None:
                    _whiten(document, primitive)
                if isinstance(update.maps.get(MapKind.NORMAL), bytes):
                    _drop_stale_tangents(tree, primitive, corners is not None)
                old = primitive.get("material")
                for holder in (primitive, *variant_mappings(primitive)):
                    index = holder.get("material")
                    material = copy.deepcopy(_PLAIN if index is None else tree["materials"][index])
                    if corners is not None:
                        _shift_uv_sets(material)
                    if index == old and image is not None:
                        _recolour(document, material, image, textures, corners is not None)
                    if index == old:
                        set_maps(material, update.maps, texture_of)
                    # Until the meshes are settled, equal changes must look equal.
                    holder["revised"] = json.dumps([index, material], sort_keys=True)
                    pending[holder["revised"]] = material
            slots = mesh_copies[part.node]["primitives"]
            if len(chosen) == len(part.faces):
                slots[part.slot] = copy.deepcopy(revised[key])
            else:
                slots[part.slot]["indices"] = document.add_indices(np.delete(part.faces, chosen, 0))
                slots[part.slot].pop("mode", None)
                slots.append(copy.deepcopy(revised[key]))
    for node, mesh in mesh_copies.items():
        meshes.revise(tree["nodes"][node], "mesh", mesh)
    meshes.settle({node.get("mesh") for node in tree["nodes"]})
    holders = [h for entry in primitives(tree) for h in (entry, *variant_mappings(entry))]
    for holder in holders:
        if "revised" in holder:
            materials.revise(holder, "material", pending[holder.pop("revised")])
    follow_paint(
        source.json, tree, materials.settle({holder.get("material") for holder in holders})
    )
    if not any(SPECULAR_GLOSSINESS in m.get("extensions", {}) for m in tree["materials"]):
        for listing in {"extensionsUsed", "extensionsRequired"} & tree.keys():
            tree[listing] = [name for name in tree[listing] if name != SPECULAR_GLOSSINESS]
    return pruned(document)


_PLAIN: Json = {"pbrMetallicRoughness": {"metallicFactor": 0.0}}


def _split(update: TextureUpdate, parts: list[Part]) -> Iterator[tuple[Part, Array, Array | None]]:
    """Yields each part that `update` touches, which of its faces, and their new UVs."""
    firsts = np.cumsum([0, *(len(part.faces) for part in parts)])
    ends = np.searchsorted(update.faces, firsts)
    for index in np.diff(ends).nonzero()[0]:
        span = slice(ends[index], ends[index + 1])
        corners = None if update.corners is None else update.corners[span]
        yield parts[index], update.faces[span] - firsts[index], corners


def _add_uvs(document: Document, primitive: Json, faces: Array, corners: Array) -> None:
    """Makes `corners` TEXCOORD_0. A vertex on a new seam is copied, with all that it carries."""
    keys = np.concatenate([faces.reshape(-1, 1), corners.reshape(-1, 2).view(np.int32)], 1)
    order = np.lexsort(keys.T[::-1])
    is_new = np.concatenate([[True], np.diff(keys[order], axis=0).any(1)])
    first, indices = order[is_new], np.empty(len(keys), np.int64)
    indices[order] = is_new.cumsum() - 1
    for attributes in (primitive["attributes"], *primitive.get("targets", [])):
        copies = {name: document.add_rows(old, keys[first, 0]) for name, old in attributes.items()}
        attributes.clear()
        for name, accessor in copies.items():
            kind, _, number = name.partition("_")
            attributes[f"{kind}_{int(number) + 1}" if kind == "TEXCOORD" else name] = accessor
    primitive["attributes"]["TEXCOORD_0"] = document.add_accessor(corners.reshape(-1, 2)[first])
    primitive["indices"] = document.add_indices(indices)
    primitive.pop("mode", None)


def _whiten(document: Document, primitive: Json) -> None:
    """Vertex colours would tint the new texture, so they move to the last set. Their alpha stays."""
    attributes = primitive["attributes"]
    if "COLOR_0" not in attributes:
        return
    colours, targets = document.read(attributes["COLOR_0"]), primitive.get("targets", [])
    if (colours[:, :3] == 1).all() and not any("COLOR_0" in target for target in targets):
        return
    spare = f"COLOR_{sum(name.startswith('COLOR_') for name in attributes)}"
    for table in (attributes, *targets):
        if "COLOR_0" in table:
            table[spare] = table.pop("COLOR_0")
    colours[:, :3] = 1
    attributes["COLOR_0"] = document.add_accessor(colours.clip(0, 1).astype(np.float32))


def _shift_uv_sets(material: Json) -> None:
    for info in texture_references(material):
        info["texCoord"] = info.get("texCoord", 0) + 1
        transform = info.get("extensions", {}).get("KHR_texture_transform", {})
        if "texCoord" in transform:
            transform["texCoord"] += 1


def _recolour(
    document: Document,
    material: Json,
    image: int,
    textures: dict[int | None, int],
    has_new_uvs: bool,
) -> None:
    """`textures` holds the textures made for `image` so far, by their sampler."""
    if SPECULAR_GLOSSINESS not in material.get("extensions", {}):
        material.setdefault("pbrMetallicRoughness", {})
    slot, texture_key, factor_key = colour_slot(material)
    info = slot.get(texture_key, {})
    old = document.json["textures"][info["index"]] if info else {}
    if "source" in old and (name := document.json["images"][old["source"]].get("name")):
        document.json["images"][image].setdefault("name", name)
    info, sampler = ({}, None) if has_new_uvs else (info, old.get("sampler"))
    if sampler not in textures:
        texture = {key: old[key] for key in ("name", "sampler") if key in old} | {"source": image}
        if has_new_uvs:
            filters = document.json["samplers"][old["sampler"]] if "sampler" in old else {}
            texture["sampler"] = document.add(
                "samplers", filters | {"wrapS": CLAMP, "wrapT": CLAMP}
            )
        textures[sampler] = document.add("textures", texture)
    slot[texture_key] = info | {"index": textures[sampler]}
    slot[factor_key] = [1.0, 1.0, 1.0, slot.get(factor_key, [1.0] * 4)[3]]
    if (fallback := material.get("pbrMetallicRoughness", slot)) is not slot:
        # For viewers that do not know the specular-glossiness extension.
        fallback |= {
            "baseColorTexture": copy.deepcopy(slot[texture_key]),
            "baseColorFactor": slot[factor_key],
        }


def _drop_stale_tangents(tree: Json, primitive: Json, has_new_uvs: bool) -> None:
    """A new normal map is on the base colour's UVs. Viewers make those tangents that a mesh lacks."""
    material = tree["materials"][primitive["material"]] if "material" in primitive else {}
    slot, key, _ = colour_slot(material)
    base: Json = slot.get(key, {})
    if has_new_uvs or material.get("normalTexture", base).get("texCoord", 0) != base.get(
        "texCoord", 0
    ):
        for table in (primitive["attributes"], *primitive.get("targets", [])):
            if len(table) > 1:
                table.pop("TANGENT", None)
