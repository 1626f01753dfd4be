"""An asset's maps as plain pictures: on the base colour's UVs, with their factors applied."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..assets.asset import Asset
from ..assets.document import Json, mime_type
from ..assets.formats import UDIM
from ..assets.map_kinds import NEUTRAL, ORM, MapKind
from ..assets.maps import MaterialMap
from ..assets.materials import MaterialReader, colour_slot, tinted
from ..assets.tangents import TangentFrames
from ..core.files import encode_picture
from ..core.images import to_bytes
from ..core.job import CPU, Job
from ..core.names import file_name, unique
from ..inputs.cutout import stretched
from ..uv.bake import bake

FLAT_SIZE = 4
"""Of the picture of a map that has no texture."""


@dataclass(frozen=True, eq=False)
class Picture:
    """One map of one material."""

    pixels: Tensor
    """[H, W, C] bytes. A map without a texture has one pixel."""
    original: bytes | None = None
    """The document's own file, if that holds just these values."""
    is_packed: bool = False
    """Whether that file holds them in only one of its channels."""

    @property
    def is_flat(self) -> bool:
        """Whether the map has no texture."""
        return self.pixels.shape[:2] == (1, 1)

    def file(self) -> tuple[str, bytes]:
        """Returns a suffix and a file."""
        pixels = self.pixels.expand(FLAT_SIZE, FLAT_SIZE, -1) if self.is_flat else self.pixels
        data = (
            self.original
            if self.original and not self.is_packed
            else encode_picture(pixels, is_jpeg=False)
        )
        return ".jpg" if mime_type(data) == "image/jpeg" else ".png", data


class MaterialPictures:
    """Works out the pictures of an asset's materials. Equal ones are one object."""

    def __init__(self, asset: Asset, job: Job) -> None:
        self.asset, self.job, reader = asset, job, MaterialReader(asset.document)
        parts = dict(zip(asset.surface.part_materials.tolist(), asset.parts, strict=True))
        self.materials = [reader.material(parts[slot].primitive) for slot in sorted(parts)]
        self.names = unique(
            [file_name(str(m.get("name", ""))) or "Material" for m in self.materials]
        )
        self._maps: dict[MapKind, MaterialMap] = {
            kind: MaterialMap.of(asset, kind, CPU)
            for kind in MapKind
            if kind != MapKind.BASE_COLOUR
        }
        self._known: dict[str, Picture] = {}

    def _original(self, info: Json) -> bytes:
        tree = self.asset.document.json
        return self.asset.document.views[
            tree["images"][tree["textures"][info["index"]]["source"]]["bufferView"]
        ]

    def base_colour(self, slot: int) -> Picture:
        """Returns the base colour of the material `slot`, with its alpha if it has any."""
        holder, texture_key, factor_key = colour_slot(self.materials[slot])
        texture, factor = (
            self.asset.surface.base_colours[slot].texture,
            holder.get(factor_key, [1] * 4),
        )
        if (key := f"{id(texture)} {factor}") not in self._known:
            if texture is not None and min(factor) == 1:
                self._known[key] = Picture(texture, self._original(holder[texture_key]))
            else:
                colour, alpha = (torch.ones(1, 1, 4) if texture is None else texture / 255).split(
                    3, -1
                )
                tint = torch.tensor(factor).float()
                pixels = to_bytes(torch.cat([tinted(colour, tint[:3]), alpha * tint[3]], -1))
                self._known[key] = Picture(pixels)
        return self._known[key]

    def _resampled(self, found: MaterialMap, faces: Tensor, size: int) -> Tensor:
        surface = self.asset.surface
        corners = surface.uvs[surface.mesh.faces]
        frames = found.frames and TangentFrames.of(surface, corners)

        def values(some: Tensor, weights: Tensor) -> Tensor:
            return found.at(surface.at(faces[some], weights), frames)

        return bake(corners[faces], values, size, self.job)

    def of(self, slot: int, kind: MapKind) -> Picture:
        """Returns another map of the material `slot`. One on other UVs is resampled, unless these tile."""
        found, surface = self._maps[kind], self.asset.surface
        texture, formula = found.surface.base_colours[slot].texture, found.formulas[slot]
        faces = (surface.part_materials[surface.face_parts] == slot).nonzero()[:, 0]
        uvs, own = (s.uvs[surface.mesh.faces[faces]] for s in (surface, found.surface))
        base = surface.base_colours[slot].texture
        if (
            texture is not None
            and base is not None
            and not torch.equal(uvs, own)
            and 0 <= uvs.min() <= uvs.max() <= 1
        ):
            return Picture(self._resampled(found, faces, max(*base.shape[:2], *texture.shape[:2])))
        if (
            key := f"{id(texture)} {formula.channels} {formula.scale} {formula.offset}"
        ) not in self._known:
            pixels = to_bytes(formula(torch.ones(1, 1, 4) if texture is None else texture / 255))
            is_plain = texture is not None and formula.is_plain and formula.channels != [3] * 3
            self._known[key] = Picture(
                pixels, self._original(formula.info) if is_plain else None, kind in ORM
            )
        return self._known[key]

    def unless_neutral(self, slot: int, kind: MapKind) -> Picture | None:
        """Returns the map, or None if the material has no such thing."""
        picture = self.of(slot, kind)
        return None if (picture.pixels == to_bytes(torch.tensor(NEUTRAL[kind]))).all() else picture


def _packed(maps: list[Picture]) -> Picture:
    """Occlusion, roughness and metallic as one picture."""
    if maps[0].original is not None and all(m.original is maps[0].original for m in maps):
        return Picture(maps[0].pixels, maps[0].original)
    height, width = (max(m.pixels.shape[axis] for m in maps) for axis in (0, 1))
    channels = [stretched(m.pixels[None, ..., :1] / 255, height, width)[0] for m in maps]
    return Picture(to_bytes(torch.cat(channels, -1)))


def texture_files(asset: Asset, name: str, is_directx: bool, job: Job) -> dict[str, bytes]:
    """Returns files such as `name`_BaseColor.png, _ORM, _Normal and _Emissive, by their names.

    Where materials differ, each set has its material's name too. UDIM tiles end in their
    numbers. DirectX normals have green down.
    """
    pictures, sets = MaterialPictures(asset, job), dict[tuple[str, tuple[Any, ...]], str]()
    for slot, material in enumerate(pictures.names):
        extras = pictures.materials[slot].get("extras")
        tile = extras.get(UDIM) if isinstance(extras, dict) else None
        tile = f".{tile}" if isinstance(tile, int) and material.endswith(f"_{tile}") else ""
        optional = (
            pictures.unless_neutral(slot, kind) for kind in (MapKind.NORMAL, MapKind.EMISSIVE)
        )
        own = pictures.base_colour(slot), *optional, *(pictures.of(slot, k) for k in ORM)
        sets.setdefault((tile, own), material[: len(material) - len(tile)])
    files = {}
    for (tile, (base, normal, emissive, *orm)), material in sets.items():
        if normal is not None and is_directx:
            normal = Picture(normal.pixels ^ torch.tensor([0, 255, 0], dtype=torch.uint8))
        stem = (file_name(name) or "Asset") + f"_{material}" * (len(set(sets.values())) > 1)
        maps = {
            "BaseColor": base,
            "ORM": _packed(list(filter(None, orm))),
            "Normal": normal,
            "Emissive": emissive,
        }
        for title, picture in maps.items():
            if picture is not None:
                suffix, data = picture.file()
                files[f"{stem}_{title}{tile}{suffix}"] = data
    return files
