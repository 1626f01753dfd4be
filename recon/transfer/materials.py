"""The materials of a new mesh: the old ones, with their maps baked onto its UVs."""

import copy
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..assets.document import Json
from ..assets.map_kinds import NEUTRAL, ORM, MapKind
from ..assets.maps import MaterialMap
from ..assets.surface import Surface
from ..assets.tangents import TangentFrames
from ..assets.writers.material_maps import NewMaps, encoded_maps
from ..assets.writers.prune import texture_references
from ..core.files import encode_picture
from ..core.job import CPU, Job
from ..core.mesh import Fragments, Mesh
from ..kernels.interpolate import interpolate
from ..kernels.nearest import Nearest
from ..uv.bake import bake
from .old_surface import OldSurface

LARGEST = 2048
"""The maps' side. Each texel is a search of the old surface."""
LEAST_FACING = 0.3
"""A normal map tilts no further from the surface than to this cosine."""


def plain_material(material: Json) -> Json:
    """Returns what holds of `material` on a solid mesh with other UVs and a new colour."""
    kept = {key: copy.deepcopy(material[key]) for key in ("name", "extras") if key in material}
    extensions = {
        name: copy.deepcopy(entry)
        for name, entry in material.get("extensions", {}).items()
        if name.startswith("KHR_materials_") and not any(texture_references(entry))
    }
    return kept | {"pbrMetallicRoughness": {"metallicFactor": 0.0}, "extensions": extensions}


def _plain_value(old: MaterialMap) -> tuple[float, float, float] | None:
    """Returns the one value that the map has in all materials, if it has one."""
    values = {tuple(formula(torch.ones(4)).tolist()) for formula in old.formulas}
    is_plain = len(values) == 1 and not any(formula.info for formula in old.formulas)
    return values.pop() if is_plain else None


def _dense_normals(dense: Mesh) -> Callable[[Tensor], Tensor]:
    nearest, normals = Nearest(dense.vertices, dense.faces), dense.vertex_normals()

    def at(points: Tensor) -> Tensor:
        faces, weights = nearest(points)
        return F.normalize(interpolate(normals, dense.faces[faces], weights))

    return at


def _old_normals(old: MaterialMap, sites: Fragments) -> Tensor:
    """Returns the normals [P, 3] that a viewer shades the old surface with, up to their sign."""
    if old.frames is not None:
        return F.normalize(((2 * old.at(sites)[:, None] - 1) @ old.frames.at(sites))[:, 0])
    smooth = F.normalize(sites.interpolate(old.surface.normals))
    return smooth.where(smooth.any(1, keepdim=True), old.surface.face_normals[sites.faces])


def new_maps(
    new: Surface, dense: Mesh, shares: Tensor, old: OldSurface | None, size: int, job: Job
) -> NewMaps:
    """Bakes the maps of `new`, which is `dense` decimated. `shares` [N, 1] of it are in place.

    Its normal map shows the `old` surface where that is in place, and `dense` elsewhere.
    """
    kinds = () if old is None else (*ORM, MapKind.EMISSIVE, MapKind.NORMAL)
    olds = {kind: MaterialMap.of(old.asset, kind, CPU) for kind in kinds if old is not None}
    plain = {kind: value for kind in kinds[:-1] if (value := _plain_value(olds[kind]))}
    varied = [kind for kind in kinds[:-1] if kind not in plain]
    corners, dense_normals = new.uvs[new.mesh.faces], _dense_normals(dense)
    frames = TangentFrames.of(new, corners)

    def texels(faces: Tensor, weights: Tensor) -> Tensor:
        sites = new.at(faces, weights)
        points, share = sites.interpolate(new.mesh.vertices), sites.interpolate(shares)
        axes, is_moved, values = frames.at(sites), share[:, 0] < 0.999, []
        normals = torch.zeros_like(points)
        normals[is_moved] = dense_normals(points[is_moved])
        if old is not None:
            some = slice(None) if varied else share[:, 0] > 0
            places = old.closest(points[some])[0]
            theirs = _old_normals(olds[MapKind.NORMAL], places)
            theirs *= (theirs * axes[some, 2]).sum(1, keepdim=True).sign()
            normals[some] = normals[some].lerp(theirs, share[some])
            values = [olds[kind].at(places) for kind in varied]
            if MapKind.OCCLUSION in varied:
                values[0] = torch.ones(3).lerp(values[0], share)
        local = F.normalize((axes @ normals[..., None])[..., 0])
        local = local.where(local[:, 2:] > LEAST_FACING, torch.tensor([0.0, 0, 1]))
        return torch.cat([*values, local / 2 + 0.5], 1)

    pictures = bake(corners, texels, min(size, LARGEST), job).split(3, -1)
    baked = dict(zip([*varied, MapKind.NORMAL], pictures, strict=True))
    for kind in set(ORM[1:]) - baked.keys() if baked.keys() & set(ORM[1:]) else ():
        baked[kind] = torch.full_like(pictures[0], round(255 * plain[kind][0]))
    kept: NewMaps = {kind: value for kind, value in plain.items() if value != NEUTRAL.get(kind)}
    return kept | encoded_maps(baked, lambda _, pixels: encode_picture(pixels, False))
