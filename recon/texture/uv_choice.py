"""Chooses which textures an asset's new base colour goes into, and on which UVs.

The artist's UVs stay wherever they can be painted without changing anything outside the region.
"""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

import torch
from torch import Tensor

from ..assets.asset import Asset
from ..assets.materials import BaseColour, MaterialReader
from ..assets.region import touched_faces
from ..core.job import Job
from ..core.mesh import Mesh
from ..uv.analysis import MAX_LAYERS, MAX_STRETCH, MIN_COVERED, UvMap, signed_areas
from ..uv.patches import copied_patches
from ..uv.texels import CLAMP
from ..uv.unwrap import unwrap, welded
from .layout import TextureLayout
from .settings import TextureSettings

UNWRAP_SIZE = 1024
MOST_BLANK = 32
"""With more materials than this that have no picture, they share one on new UVs."""
NEGLIGIBLE = 0.02
"""A part with less than this share of a new texture's surface has no say in its texel density."""


def _grouped(parts: Iterable[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for part in parts:
        groups.setdefault(key(part), []).append(part)
    return list(groups.values())


def _span(areas: Tensor, corners: Tensor) -> float:
    return math.sqrt(areas.sum() / signed_areas(corners).abs().sum().clamp_min(1e-12))


class _Chooser:
    def __init__(self, asset: Asset, settings: TextureSettings) -> None:
        self.asset, self.surface, self.settings = asset, asset.surface, settings
        region, sizes = asset.region, [len(part.faces) for part in asset.parts]
        self.part_faces = torch.arange(sum(sizes)).split(sizes)
        self.slots = self.surface.part_materials.tolist()
        self.is_masked = region is not None and region.projected_mask is not None
        self.touched = (
            torch.ones(sum(sizes), dtype=torch.bool)
            if region is None
            else touched_faces(self.surface, region)
        )
        self.targets = set(self.surface.face_parts[self.touched].unique().tolist())
        # Instances show one paint, unless a mask tells them apart or the user does.
        self.shares_paint = (
            settings.keep_mirrored_uvs and not settings.new_uvs and not self.is_masked
        )

    def faces(self, parts: list[int]) -> Tensor:
        return torch.cat([self.part_faces[part] for part in sorted(parts)])

    def base_colour(self, part: int) -> BaseColour:
        return self.surface.base_colours[self.slots[part]]

    def picture(self, part: int) -> Hashable:
        colour = self.base_colour(part)
        return self.slots[part] if colour.texture is None else (id(colour.texture), colour.wraps)

    def instances(self, parts: list[int]) -> list[list[int]]:
        return _grouped(parts, lambda part: id(self.asset.parts[part].primitive))

    def uv_map(self, faces: Tensor) -> UvMap:
        mesh, colour = self.surface.mesh, self.base_colour(int(self.surface.face_parts[faces[0]]))
        return UvMap(
            Mesh(mesh.vertices, mesh.faces[faces]),
            self.surface.uvs[mesh.faces[faces]],
            colour.wraps,
        )

    def on_old_uvs(self, parts: list[int], uv_map: UvMap) -> TextureLayout:
        colours = [self.base_colour(part) for part in parts]
        old = colours[0].texture
        return TextureLayout(
            self.faces(parts),
            uv_map.corners,
            uv_map.wraps,
            _span(uv_map.areas, uv_map.corners),
            uv_map.layers,
            old=old,
            old_side=0 if old is None else max(old.shape[:2]),
            is_cut_out=any(colour.is_cut_out for colour in colours),
        )

    def may_share(self, parts: list[int], users: list[int]) -> bool:
        """Whether the faces of `parts`, among all the `users` of a material, may go on sharing texels."""
        if self.is_masked:
            return False
        if self.base_colour(parts[0]).is_cut_out:
            return True
        meshes = [group[0] for group in self.instances(users)]
        if self.base_colour(parts[0]).texture is None:
            # Without a picture, meshes that overlap each other were never laid out together.
            meshes = [group[0] for group in self.instances(parts)]
            if len(meshes) > 1:
                return self.shares_paint and self.uv_map(self.faces(meshes)).layers == 1
        return self.shares_paint and self.uv_map(self.faces(meshes)).is_unwrap

    def for_material(self, users: list[int]) -> TextureLayout | None:
        """Returns the layout of the targets among one material's `users`, if their UVs can stay."""
        whole = self.uv_map(self.faces(users))
        if whole.layers == 1:
            # All of them take the new texture, so that the material stays one.
            return self.on_old_uvs(users, whole)
        parts = [part for part in users if part in self.targets]
        uv_map = whole if parts == users else self.uv_map(self.faces(parts))
        is_unique = uv_map.layers == 1 and (
            self.base_colour(parts[0]).texture is None
            or uv_map.uv_areas.sum() >= MIN_COVERED
            or self.may_share(parts, users)
        )
        if is_unique or (uv_map.is_drawable and self.may_share(parts, users)):
            return self.on_old_uvs(parts, uv_map)
        return self.patched(parts) if self.is_masked else None

    def patched(self, parts: list[int]) -> TextureLayout | None:
        """Returns a layout in which the touched faces of `parts` have copies of their texels."""
        faces, colour = self.faces(parts), self.base_colour(parts[0])
        faces = faces[self.touched[faces]]
        uv_map = self.uv_map(faces)
        # The swatches of a palette are too small and too stretched to paint on.
        if (
            colour.texture is None
            or not uv_map.has_texels
            or (uv_map.stretch > MAX_STRETCH and not colour.is_cut_out)
        ):
            return None
        if (copied := copied_patches(uv_map, colour.texture)) is None:
            return None
        corners, old = copied
        return TextureLayout(
            faces,
            corners,
            (CLAMP, CLAMP),
            _span(uv_map.areas, corners),
            has_new_uvs=True,
            old=old,
            old_side=max(old.shape[:2]),
            is_cut_out=colour.is_cut_out,
        )

    def for_picture(self, users: list[int]) -> list[TextureLayout]:
        """Materials that share a picture go on sharing one, if they do not overlap."""
        materials = [m for m in _grouped(users, self.slots.__getitem__) if self.targets & set(m)]
        users = [part for material in materials for part in material]
        if len(materials) > 1 and (uv_map := self.uv_map(self.faces(users))).layers == 1:
            return [self.on_old_uvs(users, uv_map)]
        return list(filter(None, map(self.for_material, materials)))

    def unwrapped(self, parts: list[int], job: Job) -> TextureLayout | None:
        """Returns one layout with new UVs for the touched faces of `parts`."""
        surface, faces = self.surface, self.faces(parts)
        faces, groups = (
            faces[self.touched[faces]],
            self.instances(parts) if self.shares_paint else [[p] for p in parts],
        )
        originals = torch.arange(len(self.touched))
        for first, *copies in groups:
            for part in copies:
                originals[self.part_faces[part]] = self.part_faces[first]
        unique, index = originals[faces].unique(return_inverse=True)
        if not surface.areas[unique].sum() > 0:
            return None
        atlas = unwrap(
            welded(Mesh(surface.mesh.vertices, surface.mesh.faces[unique])), UNWRAP_SIZE, job
        )
        corners = atlas.uvs[atlas.faces][index]
        span, layers = _span(surface.areas[faces], corners), min(max(map(len, groups)), MAX_LAYERS)
        layout = TextureLayout(faces, corners, (CLAMP, CLAMP), span, layers, has_new_uvs=True)
        return replace(layout, old_side=max(self.old_side(part, layout) for part in parts))

    def old_side(self, part: int, layout: TextureLayout) -> float:
        """Returns the side at which `layout` has the size and the texel density of the part's picture."""
        texture, faces = self.base_colour(part).texture, self.part_faces[part]
        faces = faces[self.touched[faces]]
        if texture is None:
            return 0
        height, width = texture.shape[:2]
        areas = self.surface.areas[faces]
        if areas.sum() < NEGLIGIBLE * self.surface.areas[layout.faces].sum():
            return max(height, width)
        density = math.sqrt(height * width) / max(_span(areas, self.uv_map(faces).corners), 1e-12)
        return max(height, width, layout.span * density)


def plan_layouts(asset: Asset, settings: TextureSettings, job: Job) -> list[TextureLayout]:
    """Returns the new textures of the asset or its region. What needs new UVs shares the last."""
    chooser, reader = _Chooser(asset, settings), MaterialReader(asset.document)
    mapped = (
        k
        for k, part in enumerate(asset.parts)
        if not settings.new_uvs and reader.uvs(part.primitive) is not None
    )
    groups = _grouped(mapped, chooser.picture)
    painted = [users for users in groups if chooser.base_colour(users[0]).texture is not None]
    groups = painted if len(groups) - len(painted) > MOST_BLANK else groups
    layouts = [layout for users in groups for layout in chooser.for_picture(users)]
    done = {
        part
        for layout in layouts
        for part in asset.surface.face_parts[layout.faces].unique().tolist()
    }
    if (rest := sorted(chooser.targets - done)) and (layout := chooser.unwrapped(rest, job)):
        layouts.append(layout)
    return layouts
