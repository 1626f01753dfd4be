"""UV unwrapping."""

from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core import connectivity
from ..core.job import Job
from ..core.mesh import Mesh
from .box_charts import box_charts

PIECE = 4000
"""Faces charted at a time. xatlas slows far faster than its input grows, and cannot be stopped."""
GUTTER = 1 / 256
"""The gap between charts, as a share of the texture's width."""


@dataclass(frozen=True)
class Atlas:
    """A mesh's vertices split along UV seams. Face k is still the mesh's face k."""

    sources: Tensor
    """[M] the vertex that each of these is a copy of."""
    faces: Tensor
    uvs: Tensor
    """[M, 2] in [0, 1], from the top left corner, as in glTF."""


def _pieces(centres: NDArray[np.float32], faces: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """Halves the set `faces` across its longest side until every part is small."""
    if len(faces) <= PIECE:
        return [faces]
    along = centres[faces, np.ptp(centres[faces], axis=0).argmax()]
    halves = np.array_split(faces[along.argsort(kind="stable")], 2)
    return [piece for half in halves for piece in _pieces(centres, half)]


def welded(mesh: Mesh) -> Mesh:
    """Files split their vertices at every crease, which must not become a seam."""
    vertices, index = np.unique(mesh.vertices.numpy(), axis=0, return_inverse=True)
    return Mesh(
        torch.from_numpy(vertices), torch.from_numpy(index).flatten()[mesh.faces]
    ).compacted()


def unwrap(mesh: Mesh, texture_size: int, job: Job) -> Atlas:
    """Returns UVs on which no two faces overlap, with gutters for a texture of `texture_size`."""
    # xatlas ignores faces below a fixed area, so the mesh is charted in about texel units.
    area = float(mesh.face_vectors().norm(dim=1).sum()) / 2
    mesh = Mesh(mesh.vertices * (0.75 * texture_size / area**0.5), mesh.faces)
    padding = max(1, round(GUTTER * texture_size / 2))
    if find_spec("xatlas"):
        return _xatlas(mesh, padding, job)
    charts, uvs = box_charts(mesh, 2 * padding + 1, texture_size, job)
    keys, faces = (charts[:, None] * len(mesh.vertices) + mesh.faces).unique(return_inverse=True)
    return Atlas(
        keys % len(mesh.vertices), faces, torch.zeros(len(keys), 2).index_put_((faces,), uvs)
    )


def _without_spikes(
    uvs: NDArray[np.float32], vertices: NDArray[np.float32], faces: NDArray[np.uint32]
) -> NDArray[np.float32]:
    """xatlas scales charts by area, which can stretch a sliver's across the atlas. This shrinks those."""
    charts = connectivity.pieces(faces, len(uvs))
    flat, true = (
        np.bincount(charts[faces[:, 0]], np.ptp(points[faces], axis=1).max(1), len(uvs))
        for points in (uvs, vertices)
    )
    scales = np.where(flat > 4 * true + 8, true / np.maximum(flat, 1), 1)
    return (uvs * scales[charts, None]).astype(np.float32)


def _xatlas(mesh: Mesh, padding: int, job: Job) -> Atlas:
    import xatlas

    vertices, faces = mesh.vertices.numpy(), mesh.faces.numpy()
    pieces = _pieces(vertices[faces].mean(1), np.arange(len(faces)))
    packer, sources = xatlas.Atlas(), []
    for piece in job.each(pieces):
        used, local = np.unique(faces[piece], return_inverse=True)
        charts, keep_scale = xatlas.Atlas(), xatlas.PackOptions()
        keep_scale.texels_per_unit, keep_scale.blockAlign = 1, True
        charts.add_mesh(vertices[used], local.reshape(-1, 3).astype(np.uint32))
        charts.generate(pack_options=keep_scale)
        copies, triangles, uvs = charts[0]
        uvs = uvs * np.array([charts.width, charts.height], np.float32)
        packer.add_uv_mesh(_without_spikes(uvs, vertices[used[copies]], triangles), triangles)
        sources.append(used[copies])
    options = xatlas.PackOptions()
    options.texels_per_unit, options.padding = 1, padding
    packer.generate(pack_options=options)
    packed = [packer[index] for index in range(len(pieces))]
    firsts = np.cumsum([0] + [len(copies) for copies, _, _ in packed])
    triangles = np.concatenate(
        [part[1] + first for part, first in zip(packed, firsts, strict=False)]
    )
    return Atlas(
        torch.from_numpy(
            np.concatenate([s[part[0]] for s, part in zip(sources, packed, strict=True)])
        ),
        torch.from_numpy(triangles[np.concatenate(pieces).argsort()].astype(np.int64)),
        torch.from_numpy(np.concatenate([part[2] for part in packed])),
    )
