"""Which point of which face each texel of a texture shows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..core.job import Job
from ..core.mesh import Fragments
from ..kernels.raster import rasterise

REPEAT, CLAMP, MIRROR = 10497, 33071, 33648
"""glTF's wrapping modes."""
TILE, BAND = 512, 2048

Shape = tuple[int, int]
"""Height and width."""
Wraps = tuple[int, int]
"""Across and down."""


def wrap(index: Tensor, size: int, mode: int) -> Tensor:
    """Brings texel indices into [0, size) as a glTF sampler does."""
    if mode == CLAMP:
        return index.clamp(0, size - 1)
    if mode == MIRROR:
        return torch.minimum(index % (2 * size), (-1 - index) % (2 * size))
    return index % size


def into_square(uvs: Tensor, squares: Tensor, modes: Tensor) -> Tensor:
    """Moves `uvs` [..., 2] as a sampler moves the unit squares at whole numbers `squares`."""
    moved = torch.where(modes == CLAMP, uvs, uvs - squares)
    return torch.where((modes == MIRROR) & (squares % 2 == 1), 1 - moved, moved)


def squares_touched(corners: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the first unit square [F, 2] that each UV triangle [F, 3, 2] reaches, and how many follow."""
    low = (corners.amin(1) + 1e-5).floor()
    return low, ((corners.amax(1) - 1e-5).floor() - low).clamp_min(0) + 1


@dataclass(frozen=True)
class Texels:
    """N texels, each shown by up to L faces. Where fewer do, the first is repeated."""

    indices: Tensor
    """[N] into the flattened texture."""
    faces: Tensor
    """[N, L]"""
    weights: Tensor
    """[N, L, 3] barycentric coordinates."""


@dataclass(frozen=True)
class Charts:
    """UV triangles in the unit square. One that crosses its border is there once for each side."""

    corners: Tensor
    """[T, 3, 2]"""
    faces: Tensor
    """[T] the face that each is a copy of."""

    @staticmethod
    def of(corners: Tensor, wraps: Wraps = (CLAMP, CLAMP)) -> "Charts":
        """Brings UV triangles [F, 3, 2] into the unit square, as a sampler with `wraps` does."""
        low, spans = squares_touched(corners)
        modes = torch.tensor(wraps)
        spans = torch.where(modes == CLAMP, 1, spans).long()
        counts = spans.prod(1)
        faces = torch.repeat_interleave(counts)
        copy = torch.arange(len(faces)) - (counts.cumsum(0) - counts)[faces]
        squares = low[faces] + torch.stack([copy % spans[faces, 0], copy // spans[faces, 0]], 1)
        return Charts(into_square(corners[faces], squares[:, None], modes), faces)

    def texels(self, shape: Shape, layers: int, job: Job) -> Iterator[Texels]:
        """Yields the texels whose centres the triangles cover, tile by tile, on the job's device."""
        (height, width), owners = shape, self.faces.to(job.device)
        corners = self.corners.to(job.device) * torch.tensor([width, height], device=job.device)
        low, high = corners.amin(1), corners.amax(1)
        side = min(TILE // job.chunk_divisor, max(shape))
        covered = torch.zeros(height * width, dtype=torch.bool, device=job.device)
        for top in job.each(range(0, height, side)):
            band = ((high[:, 1] >= top) & (low[:, 1] <= top + side)).nonzero()[:, 0]
            for left in range(0, width, side):
                near = band[(high[band, 0] >= left) & (low[band, 0] <= left + side)]
                local = corners[near] - corners.new_tensor([left, top])
                tile = _tile(
                    local, (min(height - top, side), min(width - left, side)), side, layers
                )
                indices = (top + tile.indices // side) * width + left + tile.indices % side
                if len(indices):
                    covered[indices] = True
                    yield Texels(indices, owners[near][tile.faces], tile.weights)
        # A chart too thin to cover any texel's centre would otherwise show a neighbour's colour.
        x, y = corners.mean(1).floor().long().T
        indices = y.clamp(0, height - 1) * width + x.clamp(0, width - 1)
        missed = ((x >= 0) & (x <= width) & (y >= 0) & (y <= height) & ~covered[indices]).nonzero()
        bare, first = np.unique(indices[missed[:, 0]].cpu().numpy(), return_index=True)
        if len(first):
            faces = owners[missed[first]].expand(-1, layers)
            thirds = corners.new_full((len(faces), layers, 3), 1 / 3)
            yield Texels(torch.from_numpy(bare).to(job.device), faces, thirds)


def _tile(corners: Tensor, shape: Shape, side: int, layers: int) -> Texels:
    """With each triangle at a depth of its own, peeling finds all that share a texel."""
    faces = torch.arange(3 * len(corners), device=corners.device).view(-1, 3)
    screen = torch.cat([corners, 1 + faces[:, :, None] // 3], 2).view(1, -1, 3)
    nearest, depths = rasterise(screen, faces, side)
    nearest[:, shape[0] :], nearest[:, :, shape[1] :] = -1, -1
    found = [Fragments.of(nearest, screen, faces)]
    for _ in range(1, layers):
        ids, depths = rasterise(screen, faces, side, depths)
        ids = torch.where((ids < 0) | (nearest < 0), nearest, ids)
        found.append(Fragments.of(ids, screen, faces))
    return Texels(
        found[0].pixels,
        torch.stack([layer.faces for layer in found], 1),
        torch.stack([layer.weights for layer in found], 1),
    )


def pad(painted: Tensor, *textures: Tensor) -> None:
    """Gives each bare texel of `textures` [H, W, ...] a nearest `painted` one: no mip shows a seam.

    It works in place and band by band, since a large texture's distances take more room than it does.
    """
    fallback = divmod(int(painted.view(torch.uint8).argmax()), painted.shape[1])
    for top in range(0, len(painted), BAND):
        first = max(top - BAND // 8, 0)
        is_bare = ~painted[first : top + BAND + BAND // 8].numpy()
        nearest: tuple[Any, ...] = fallback
        if not is_bare.all():
            found = ndimage.distance_transform_edt(
                is_bare, return_distances=False, return_indices=True
            )
            y, x = found[:, top - first : top - first + BAND]
            nearest = y + first, x
        for texture in textures:
            texture.numpy()[top : top + BAND] = texture.numpy()[nearest]
