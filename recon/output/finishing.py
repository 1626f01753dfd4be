"""From a dense, coloured surface to a light mesh with textures, in place of the asset that it came from."""

from collections.abc import Callable

import torch
from scipy.spatial import KDTree
from torch import Tensor

from ..assets.document import Document
from ..assets.materials import BaseColour
from ..assets.surface import Surface
from ..core.files import encode_png
from ..core.frame import Frame
from ..core.job import Job
from ..core.mesh import Mesh, same_rows
from ..kernels.interpolate import interpolate
from ..transfer.materials import new_maps
from ..transfer.old_surface import OldSurface
from ..transfer.region_merger import RegionMerger
from ..transfer.replacement import Textured, replaced, standalone
from ..transfer.sharp_edges import corner_normals, in_place, restored
from ..uv.bake import bake
from ..uv.unwrap import unwrap
from .cleanup import decimated
from .slivers import without_slivers


def _unwrapped(mesh: Mesh, shares: Tensor, size: int, job: Job) -> tuple[Surface, Tensor]:
    """Returns `mesh` with UVs and normals, and the vertex [M] that each of its new ones is a copy of."""
    atlas, normals = unwrap(mesh, size, job), corner_normals(mesh, shares).flatten(0, 1)
    corners = atlas.faces.flatten()
    faces = same_rows(torch.cat([corners[:, None].float(), normals], 1))
    first = faces.new_empty(int(faces.max()) + 1).put_(faces, torch.arange(len(faces)))
    sources, count = atlas.sources[corners[first]], len(mesh.faces)
    surface = Surface(
        Mesh(mesh.vertices[sources], faces.view(-1, 3)),
        normals[first],
        atlas.uvs[corners[first]],
        torch.ones(len(first), 4),
        faces.new_zeros(count),
        torch.ones(count),
        faces.new_zeros(1),
        [BaseColour()],
    )
    return surface, sources


def finished(
    dense: Mesh,
    colours: Callable[[Tensor], Tensor],
    frame: Frame,
    face_count: int,
    size: int,
    job: Job,
    old: OldSurface | None = None,
) -> Document:
    """Decimates, unwraps and bakes `dense`. It replaces `old`, or its region, and inherits from it.

    `colours` gives the sRGB [P, 3] at points [P, 3].
    """
    unmoved = torch.zeros(len(dense.vertices), 1)
    merger = (
        None if old is None or old.asset.region is None else RegionMerger(old, old.asset.region)
    )
    if old is not None:
        dense = restored(dense, unmoved := in_place(dense, old), old)
    if merger is None:
        mesh, removed = decimated(dense, face_count), None
    else:
        mesh, removed = merger.cut(dense, face_count, decimated)
    mesh = mesh if old is None else without_slivers(mesh)
    shares = unmoved[KDTree(dense.vertices.numpy()).query(mesh.vertices.numpy())[1]]
    surface, sources = _unwrapped(mesh, shares, size, job.part(0, 3))

    def texels(faces: Tensor, weights: Tensor) -> Tensor:
        points = interpolate(mesh.vertices, mesh.faces[faces], weights)
        return colours(points) if merger is None else merger.colours(points, colours(points))

    texture = bake(surface.uvs[surface.mesh.faces], texels, size, job.part(1, 3))
    maps = new_maps(surface, dense, shares[sources], old, size, job.part(2, 3))
    new = Textured(mesh, surface, sources, encode_png(texture.numpy()), maps)
    return standalone(new, frame) if old is None else replaced(new, old, removed)
