"""The base colour of a glTF material."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..core.colour import to_linear, to_srgb
from ..core.files import image_size, open_image
from ..core.mesh import rows
from ..uv.texels import REPEAT, Wraps, wrap
from .document import Array, Document, Json
from .limits import LARGEST_TEXTURE, MAX_TEXELS, check_limit

NEAREST = 9728
SPECULAR_GLOSSINESS = "KHR_materials_pbrSpecularGlossiness"
UNPAINTED = float(to_linear(np.array(0.5)))
FAINTEST = 0.1
"""A blended surface is solid from this alpha on, and absent below it."""


def colour_slot(material: Json) -> tuple[Json, str, str]:
    """Returns the object that holds a material's base colour, and its keys for texture and factor."""
    if SPECULAR_GLOSSINESS in material.get("extensions", {}):
        return material["extensions"][SPECULAR_GLOSSINESS], "diffuseTexture", "diffuseFactor"
    return material.get("pbrMetallicRoughness", {}), "baseColorTexture", "baseColorFactor"


def texture_coordinates(document: Document, primitive: Json, info: Json) -> Array | None:
    """Returns where the texture reference `info` samples at each vertex [N, 2], if there are such UVs."""
    transform = info.get("extensions", {}).get("KHR_texture_transform", {})
    name = f"TEXCOORD_{transform.get('texCoord', info.get('texCoord', 0))}"
    if name not in primitive["attributes"]:
        return None
    cos, sin = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
    scaled = np.nan_to_num(document.read(primitive["attributes"][name])) * transform.get("scale", 1)
    moved: Array = scaled @ np.array([[cos, -sin], [sin, cos]]) + transform.get("offset", 0)
    return moved


@dataclass(frozen=True)
class BaseColour:
    """One material's texture. Its factor is folded into the vertices' tints."""

    texture: Tensor | None = None
    """[H, W, 4] bytes: sRGB and alpha."""
    wraps: Wraps = (REPEAT, REPEAT)
    cutoff: float = 0.0
    """The surface is absent where its alpha is below this."""
    blocky: bool = False
    is_double_sided: bool = False
    is_jpeg: bool = False

    @property
    def has_alpha(self) -> bool:
        """Whether any texel is see-through."""
        return self.texture is not None and bool(self.texture[..., 3].min() < 255)

    @property
    def is_cut_out(self) -> bool:
        """Whether its texture's alpha shapes the surface."""
        return self.cutoff > 0 and self.has_alpha

    def texels(self, uvs: Tensor) -> Tensor:
        """Returns the texture's sRGB and alpha [P, 4] at `uvs` [P, 2]. White if there is none."""
        if self.texture is None:
            return uvs.new_ones(len(uvs), 4)
        height, width, _ = self.texture.shape
        at = uvs * uvs.new_tensor([width, height]) - 0.5
        at = at.round() if self.blocky else at
        low = at.floor()
        x, y = (low.long()[:, :, None] + torch.arange(2, device=uvs.device)).unbind(1)
        x, y = wrap(x, width, self.wraps[0]), wrap(y, height, self.wraps[1])
        around = rows(self.texture.flatten(0, 1), y[:, :, None] * width + x[:, None]).float()
        across, down = (at - low)[:, :, None].unbind(1)
        upper, lower = around[:, :, 0].lerp(around[:, :, 1], across[:, None]).unbind(1)
        return upper.lerp(lower, down) / 255


def tinted(colours: Tensor, tints: Tensor) -> Tensor:
    """Returns sRGB `colours` [P, 3] times linear `tints` [P, 3], in sRGB."""
    return to_srgb((to_linear(colours) * tints).clamp(0, 1))


class MaterialReader:
    """Reads the base colour of a document's primitives, decoding each picture once."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self._pictures: dict[int, Tensor] = {}

    def material(self, primitive: Json) -> Json:
        """Returns the primitive's material, or an empty one."""
        material: Json = (
            self.document.json["materials"][primitive["material"]]
            if "material" in primitive
            else {}
        )
        return material

    def base_colour(self, primitive: Json) -> BaseColour:
        """Returns the primitive's base colour texture and how it is sampled."""
        material = self.material(primitive)
        cutoffs = {"MASK": material.get("alphaCutoff", 0.5), "BLEND": FAINTEST}
        slot, key, _ = colour_slot(material)
        return replace(
            self.texture(slot.get(key, {})),
            cutoff=cutoffs.get(material.get("alphaMode", "OPAQUE"), 0.0),
            is_double_sided=bool(material.get("doubleSided")),
        )

    def texture(self, info: Json) -> BaseColour:
        """Returns the texture that a material's reference `info` names. An empty one has none."""
        tree = self.document.json
        texture = tree["textures"][info["index"]] if info else {}
        if "source" not in texture:
            return BaseColour()
        sampler = tree["samplers"][texture["sampler"]] if "sampler" in texture else {}
        return BaseColour(
            self._picture(texture["source"]),
            (sampler.get("wrapS", REPEAT), sampler.get("wrapT", REPEAT)),
            blocky=sampler.get("magFilter") == NEAREST,
            is_jpeg=tree["images"][texture["source"]].get("mimeType") == "image/jpeg",
        )

    def check_texels(self, primitives: Iterable[Json]) -> None:
        """Raises AssetError if the primitives' base colours are too large together, without decoding them."""
        tree, total = self.document.json, 0
        infos = (slot.get(key) for slot, key, _ in map(colour_slot, map(self.material, primitives)))
        for index in {tree["textures"][info["index"]].get("source") for info in infos if info} - {
            None
        }:
            image = tree["images"][index]
            size = image_size(
                self.document.views[image["bufferView"]], image.get("name", f"number {index}")
            )
            total += math.prod(size) // math.ceil(max(size) / LARGEST_TEXTURE) ** 2
        check_limit(total, MAX_TEXELS, "texels in its base colours")

    def uvs(self, primitive: Json) -> Array | None:
        """Returns where each vertex [N, 2] samples the base colour, if it has UVs."""
        slot, key, _ = colour_slot(self.material(primitive))
        return texture_coordinates(self.document, primitive, slot.get(key, {}))

    def tints(self, primitive: Json, count: int) -> Array:
        """Returns [count, 4] linear RGBA: the factor times the vertex colours."""
        slot, _, key = colour_slot(self.material(primitive))
        tints = np.ones((count, 4)) * slot.get(key, 1)
        if "COLOR_0" in primitive["attributes"]:
            colours = np.nan_to_num(self.document.read(primitive["attributes"]["COLOR_0"]))
            tints[:, : colours.shape[1]] *= colours
        elif "material" not in primitive:
            tints[:, :3] = UNPAINTED
        return tints

    def _picture(self, index: int) -> Tensor:
        if index not in self._pictures:
            image = self.document.json["images"][index]
            data, name = (
                self.document.views[image["bufferView"]],
                image.get("name", f"number {index}"),
            )
            self._pictures[index] = torch.from_numpy(
                np.array(open_image(data, name, LARGEST_TEXTURE))
            )
        return self._pictures[index]
