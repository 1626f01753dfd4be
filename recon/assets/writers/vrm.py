"""Keeps a VRM avatar's toon materials in step with its glTF ones."""

import copy
from collections.abc import Iterator

from ..document import Json

MTOON = "VRMC_materials_mtoon"
COLOURS = "_MainTex", "_ShadeTexture"


def _toon_materials(tree: Json) -> list[Json] | None:
    """Returns VRM 0's entries, one for each of glTF's materials."""
    entries: list[Json] | None = tree.get("extensions", {}).get("VRM", {}).get("materialProperties")
    return entries


def toon_textures(tree: Json) -> Iterator[tuple[Json, str]]:
    """Yields where VRM 0's materials name textures."""
    for entry in _toon_materials(tree) or []:
        yield from ((entry["textureProperties"], key) for key in entry.get("textureProperties", {}))


def list_new_materials(tree: Json) -> None:
    """Has VRM 0 show the materials that it has no entry for as glTF does."""
    if (entries := _toon_materials(tree)) is not None:
        entries += [
            {"name": material.get("name", ""), "shader": "VRM_USE_GLTFSHADER"}
            for material in tree.get("materials", [])[len(entries) :]
        ]


def follow_paint(source: Json, tree: Json, originals: dict[int, int | None]) -> None:
    """Points the lit and the shaded side at the new base colour, in materials made from `originals`."""
    list_new_materials(tree)
    olds, entries = _toon_materials(source) or [], _toon_materials(tree) or []
    for index, original in originals.items():
        material = tree["materials"][index]
        info = material.get("pbrMetallicRoughness", {}).get("baseColorTexture")
        if info is None or original is None:
            continue
        is_new = info["index"] >= len(source.get("textures", []))
        if is_new and MTOON in material.get("extensions", {}):
            material["extensions"][MTOON]["shadeMultiplyTexture"] = copy.deepcopy(info)
        if original < len(olds):
            entries[index] = entry = copy.deepcopy(olds[original])
            if is_new:
                entry.setdefault("textureProperties", {}).update(
                    dict.fromkeys(COLOURS, info["index"])
                )
                vectors = entry.setdefault("vectorProperties", {})
                vectors["_Color"] = [1.0, 1.0, 1.0, vectors.get("_Color", [1.0] * 4)[3]]
