"""Puts new roughness, metallic, normal, emissive and occlusion maps into a material."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ...core.colour import to_linear
from ..document import Json
from ..map_kinds import ORM, MapKind
from ..materials import SPECULAR_GLOSSINESS, colour_slot

NewMaps = dict[MapKind, bytes | tuple[float, float, float]]
"""Each is a picture on the base colour's UVs, or the one texel that it has everywhere."""


def encoded_maps(
    pictures: dict[MapKind, Tensor], encode: Callable[[list[MapKind], Tensor], bytes]
) -> NewMaps:
    """Returns the files of `pictures` [H, W, 3] of bytes. The kinds that can share one do."""
    maps: NewMaps = {k: encode([k], pixels) for k, pixels in pictures.items() if k not in ORM}
    if packed := [kind for kind in ORM if kind in pictures]:
        white = torch.full_like(pictures[packed[0]], 255)
        pixels = torch.stack([pictures.get(kind, white)[..., 0] for kind in ORM], -1)
        maps |= dict.fromkeys(packed, encode(packed, pixels))
    return maps


def _without_glossiness(material: Json) -> None:
    """Makes a specular-glossiness material a metallic-roughness one of the same colour."""
    glossy = material.get("extensions", {}).pop(SPECULAR_GLOSSINESS, None)
    if glossy is not None:
        names = {"diffuseTexture": "baseColorTexture", "diffuseFactor": "baseColorFactor"}
        material["pbrMetallicRoughness"] = {
            new: glossy[old] for old, new in names.items() if old in glossy
        } | {"metallicFactor": 0.0, "roughnessFactor": 1 - glossy.get("glossinessFactor", 1)}


def set_maps(material: Json, maps: NewMaps, texture_of: Callable[[bytes, int], int]) -> None:
    """Changes `material`. `texture_of` gives the texture of a picture, with another texture's sampler.

    If the material has a roughness and metallic texture, `maps` must hold both or neither.
    """
    slot, key, _ = colour_slot(material)
    base, extensions = slot[key], material.get("extensions", {})

    def reference(picture: bytes) -> Json:
        return copy.deepcopy(base) | {"index": texture_of(picture, base["index"])}

    if changed := [kind for kind in ORM[1:] if kind in maps]:
        _without_glossiness(material)
        pbr = material.setdefault("pbrMetallicRoughness", {})
        pbr.pop("metallicRoughnessTexture", None)
        for kind in changed:
            value = maps[kind]
            pbr[f"{kind}Factor"] = 1.0 if isinstance(value, bytes) else value[0]
            if isinstance(value, bytes):
                pbr["metallicRoughnessTexture"] = reference(value)
    for kind in sorted(maps.keys() - set(changed)):
        material.pop(f"{kind}Texture", None)
        if isinstance(value := maps[kind], bytes):
            material[f"{kind}Texture"] = reference(value)
    if (glow := maps.get(MapKind.EMISSIVE)) is not None:
        factor = (
            [1.0] * 3 if isinstance(glow, bytes) else to_linear(np.array(glow)).clip(0, 1).tolist()
        )
        material["emissiveFactor"] = factor
        if not any(factor):
            del material["emissiveFactor"]
            extensions.pop("KHR_materials_emissive_strength", None)
    if any(isinstance(value, bytes) for value in maps.values()):
        # No viewer would show the new maps of an unlit material.
        extensions.pop("KHR_materials_unlit", None)
    if material.get("extensions") == {}:
        del material["extensions"]
