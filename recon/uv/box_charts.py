"""UV charts by projection onto the six sides of a box, for Pythons that xatlas has no wheel for."""

from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from ..core.job import CPU, Job
from ..core.mesh import Mesh
from .packing import shelf_packing
from .texels import Charts

AXES = np.concatenate([np.eye(3), -np.eye(3)])
SMOOTHING = 8
"""Rounds of averaging the normals, so that a bumpy surface still gives large charts."""
MIN_COSINE = 0.4
ROUNDS = 4
"""Of moving the faces that overlap others into new charts. After that, each is a chart."""

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]


def _sides(mesh: Mesh, neighbours: Indices) -> Indices:
    """Returns the index in AXES that each face is projected along."""
    normals = smooth = mesh.face_vectors().double().numpy()
    for _ in range(SMOOTHING):
        smooth = (smooth + smooth[neighbours].sum(1)) / 4
    sides = (smooth @ AXES.T).argmax(1)
    is_steep = (normals * AXES[sides]).sum(1) < MIN_COSINE * np.linalg.norm(normals, axis=1)
    return np.where(is_steep, (normals @ AXES.T).argmax(1), sides)


def _patches(labels: Indices, neighbours: Indices) -> Indices:
    """Numbers the connected patches of faces that have the same label."""
    faces, sides = (labels[neighbours] == labels[:, None]).nonzero()
    links = sparse.coo_array(
        (np.ones(len(faces)), (faces, neighbours[faces, sides])), (len(labels),) * 2
    )
    return sparse.csgraph.connected_components(links, directed=False)[1].astype(np.int64)


def _packed(corners: NDArray[np.complex128], charts: Indices, gap: float) -> Floats:
    """Returns `corners` [F, 3] as UVs [F, 3, 2], with each chart turned and put on a shelf."""
    order = charts.argsort(kind="stable")
    starts = 3 * np.searchsorted(charts[order], np.arange(charts.max() + 1))

    def boxes(points: NDArray[np.complex128]) -> tuple[Floats, Floats]:
        flat = points[order].reshape(-1, 1).view(np.float64)
        low = np.minimum.reduceat(flat, starts)
        return low, np.maximum.reduceat(flat, starts) - low + gap

    turns = np.exp(1j * np.pi * np.arange(16) / 16)
    sizes = np.stack([boxes(corners * turn)[1] for turn in turns])
    # Of two turns with the same area, the wider one wins.
    corners = (
        corners
        * turns[(sizes.prod(2) * (1 + 1e-3 * (sizes[..., 1] > sizes[..., 0]))).argmin(0)][
            charts, None
        ]
    )
    low, size = boxes(corners)
    places, extent = shelf_packing(size)
    uvs = corners[..., None].view(np.float64) + (places - low + gap / 2)[charts, None]
    return uvs / extent


def _overlapping(uvs: Tensor, size: int) -> Indices:
    """Returns the faces that share a texel with a face of a lower index."""
    found = [torch.zeros(0, dtype=torch.long)]
    for tile in Charts.of(uvs).texels((size, size), 2, Job(CPU)):
        inside = tile.weights.amin((1, 2)) > 1e-4
        found.append(tile.faces[inside & (tile.faces[:, 0] != tile.faces[:, 1]), 1])
    return torch.cat(found).unique().numpy()


def box_charts(mesh: Mesh, gap: float, texture_size: int, job: Job) -> tuple[Tensor, Tensor]:
    """Returns each face's chart [F] and UVs [F, 3, 2]. `gap` is in the mesh's units."""
    neighbours, count = mesh.neighbours().numpy(), len(mesh.faces)
    neighbours = np.where(neighbours < 0, np.arange(count)[:, None], neighbours)
    labels = _sides(mesh, neighbours)
    across = np.roll(AXES, 1, 1)
    # v runs downwards, so that this keeps the charts unmirrored.
    planes = across - 1j * np.cross(AXES, across)
    corners = (mesh.vertices[mesh.faces].double().numpy() * planes[labels, None]).sum(2)
    for attempt in job.each(range(1, ROUNDS + 3)):
        charts = _patches(labels, neighbours)
        uvs = torch.from_numpy(_packed(corners, charts, gap)).float()
        if not len(moved := _overlapping(uvs, max(texture_size, 1024))):
            break
        alone = labels.max() + 1 + np.arange(len(moved))
        labels[moved] = labels[moved] + len(AXES) if attempt <= ROUNDS else alone
    return torch.from_numpy(charts), uvs
