"""Reads a material's maps other than its base colour, with their factors, anywhere on the surface."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..core.colour import to_srgb
from ..core.mesh import Fragments, rows
from .asset import Asset
from .document import Json
from .map_kinds import NEUTRAL, MapKind
from .materials import SPECULAR_GLOSSINESS, MaterialReader, texture_coordinates
from .surface import Surface
from .tangents import TangentFrames

RGB = [0, 1, 2]


@dataclass(frozen=True)
class Formula:
    """A map's value [3]: `offset` plus `scale` times the `channels` of its texture, or of white."""

    info: Json
    """The material's reference to the texture, which is empty if there is none."""
    channels: list[int]
    scale: Tensor
    offset: Tensor

    @staticmethod
    def of(material: Json, kind: MapKind) -> "Formula":
        """Returns how glTF works out the map `kind` of `material`."""

        def formula(
            info: Json, channels: list[int], scale: object, offset: object = 0.0
        ) -> Formula:
            return Formula(
                info, channels, *(torch.tensor(v).float().expand(3) for v in (scale, offset))
            )

        glossy = material.get("extensions", {}).get(SPECULAR_GLOSSINESS)
        pbr, info = material.get("pbrMetallicRoughness", {}), material.get(f"{kind}Texture", {})
        match kind:
            case MapKind.ROUGHNESS if glossy is not None:
                info = glossy.get("specularGlossinessTexture", {})
                return formula(info, [3] * 3, -glossy.get("glossinessFactor", 1), 1)
            case MapKind.METALLIC if glossy is not None or not material:
                return formula({}, RGB, 0)
            case MapKind.ROUGHNESS | MapKind.METALLIC:
                channel = 1 if kind == MapKind.ROUGHNESS else 2
                info = pbr.get("metallicRoughnessTexture", {})
                return formula(info, [channel] * 3, pbr.get(f"{kind}Factor", 1))
            case MapKind.EMISSIVE:
                factor = np.array(material.get("emissiveFactor", [0.0] * 3))
                return formula(info, RGB, to_srgb(factor).round(6))
            case MapKind.OCCLUSION if info:
                return formula(info, [0] * 3, info.get("strength", 1), 1 - info.get("strength", 1))
            case MapKind.NORMAL if info:
                scale = info.get("scale", 1)
                return formula(info, RGB, [scale, scale, 1], [(1 - scale) / 2] * 2 + [0])
        return formula({}, RGB, NEUTRAL[kind])

    @property
    def is_plain(self) -> bool:
        """Whether the texture's own values are the map's."""
        return bool(self.info and (self.scale == 1).all() and not self.offset.any())

    def __call__(self, texels: Tensor) -> Tensor:
        """Returns the values [..., 3] of `texels` [..., 4] in [0, 1]."""
        scale, offset = self.scale.to(texels.device), self.offset.to(texels.device)
        return torch.addcmul(offset, scale, texels[..., self.channels])


@dataclass(frozen=True)
class MaterialMap:
    """One map of all an asset's materials."""

    surface: Surface
    """The asset's, with this map's textures and UVs in place of the base colour's."""
    formulas: list[Formula]
    """One for each of the surface's `base_colours`."""
    frames: TangentFrames | None
    """Those that a normal map is in, if any material has one."""

    @staticmethod
    def of(asset: Asset, kind: MapKind, device: torch.device) -> "MaterialMap":
        """Decodes the map's pictures."""
        reader, slots = MaterialReader(asset.document), asset.surface.part_materials.tolist()
        by_slot = dict(sorted(zip(slots, asset.parts, strict=True), key=lambda pair: pair[0]))
        formulas = [Formula.of(reader.material(part.primitive), kind) for part in by_slot.values()]
        uvs = []
        for part, slot in zip(asset.parts, slots, strict=True):
            found = texture_coordinates(asset.document, part.primitive, formulas[slot].info)
            uvs.append(np.zeros((len(part.positions), 2)) if found is None else found)
        surface = replace(
            asset.surface,
            uvs=torch.from_numpy(np.concatenate(uvs)).float(),
            tints=torch.ones_like(asset.surface.tints),
            base_colours=[reader.texture(formula.info) for formula in formulas],
        ).to(device)
        has_frames = kind == MapKind.NORMAL and any(formula.info for formula in formulas)
        frames = (
            TangentFrames.of(surface, rows(surface.uvs, surface.mesh.faces)) if has_frames else None
        )
        return MaterialMap(surface, formulas, frames)

    def at(self, sites: Fragments, frames: TangentFrames | None = None) -> Tensor:
        """Returns the values [P, 3] at `sites`. A normal map's are turned into the given `frames`."""
        values = self.surface.colours(sites)
        slots = self.surface.part_materials[self.surface.face_parts[sites.faces]]
        for slot in slots.unique().tolist():
            some = (slots == slot).nonzero()[:, 0]
            values[some, :3] = self.formulas[slot](values[some])
        if self.frames is None or frames is None:
            return values[:, :3]
        world = self.frames.at(sites).mT @ (2 * values[:, :3, None] - 1)
        return (frames.at(sites) @ world)[..., 0] / 2 + 0.5
