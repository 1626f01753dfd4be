"""Tells an artist's unwrap from the UVs of a palette or of a tiled texture."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..core.connectivity import pieces
from ..core.job import CPU, Job
from ..core.mesh import Mesh
from .texels import CLAMP, Charts, Wraps, squares_touched

MAX_SHARED = 0.01
"""The share of a texture's texels that two faces may show, in UVs that count as unique."""
MAX_LAYERS = 4
"""How many faces a texel takes its colour from, and how many may share it on average in an unwrap."""
MAX_COLLAPSED, COLLAPSED = 0.05, 1 / 512
"""The share of the surface that may have under COLLAPSED of its fair share of the UV square."""
MIN_COVERED, MAX_STRETCH, MAX_CHART = 0.12, 2.5, 1.05
"""An unwrap covers this much of its texture, is stretched this little, and has no chart this wide."""
LARGEST_PROBE, LEAST_SAMPLES = 512, 2**14
"""The side at which UVs are tried, or less where so many texels, and 16 for each face, still land on them."""


def signed_areas(corners: Tensor) -> Tensor:
    """Returns the areas [F] of UV triangles [F, 3, 2]. A mirrored one has the other sign."""
    (ax, ay), (bx, by) = (corners[:, 1:] - corners[:, :1]).permute(1, 2, 0)
    return (ax * by - ay * bx) / 2


def chart_labels(faces: Tensor, corners: Tensor) -> Tensor:
    """Numbers the charts [F]: faces that are joined by their vertices, and are mirrored alike."""
    sides = 2 * faces + (signed_areas(corners) < 0)[:, None]
    used, ends = np.unique(sides.numpy(), return_inverse=True)
    ends = ends.reshape(-1, 3)
    return torch.from_numpy(pieces(ends, len(used))[ends[:, 0]]).long()


def chart_bounds(labels: Tensor, corners: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the lowest and the highest UVs [C, 2] of each chart."""
    index, empty = labels[:, None].expand(-1, 2), corners.new_zeros(int(labels.max()) + 1, 2)
    return (
        empty.scatter_reduce(0, index, corners.amin(1), "amin", include_self=False),
        empty.scatter_reduce(0, index, corners.amax(1), "amax", include_self=False),
    )


@dataclass(frozen=True)
class UvMap:
    """Faces of a mesh, and where they sample one texture."""

    mesh: Mesh
    corners: Tensor
    """[F, 3, 2]"""
    wraps: Wraps

    @cached_property
    def areas(self) -> Tensor:
        """The faces' areas [F] on the mesh."""
        return self.mesh.face_vectors().norm(dim=1) / 2

    @cached_property
    def uv_areas(self) -> Tensor:
        """The faces' areas [F] on the texture."""
        return signed_areas(self.corners).abs()

    @cached_property
    def has_texels(self) -> bool:
        """Whether nearly every face has some area of the texture, within bounds that can be drawn."""
        collapsed = self.areas[self.uv_areas * self.areas.sum() <= COLLAPSED * self.areas].sum()
        clamped = self.corners[..., torch.tensor(self.wraps) == CLAMP]
        return bool(
            collapsed <= MAX_COLLAPSED * self.areas.sum()
            and self.corners.abs().max() <= 1024
            and ((clamped - 0.5).abs() <= 0.52).all()
        )

    @cached_property
    def is_drawable(self) -> bool:
        """Whether its faces cross few enough of the texture's borders to be drawn into it."""
        squares = squares_touched(self.corners)[1].prod(1).sum()
        return self.has_texels and bool(squares <= 4 * len(self.corners) + 64)

    @cached_property
    def _served(self) -> Tensor:
        """[MAX_LAYERS] the shares of the texture that more than 0, 1, 2 ... faces show."""
        served = torch.zeros(MAX_LAYERS)
        needed = max(LEAST_SAMPLES, 16 * len(self.corners)) / self.uv_areas.sum().clamp(1e-3, 1)
        side = min(2 ** math.ceil(math.log2(needed) / 2), LARGEST_PROBE)
        for tile in Charts.of(self.corners, self.wraps).texels((side, side), MAX_LAYERS, Job(CPU)):
            # A texel centre that lies on an edge belongs to both its faces.
            inner = (tile.weights.amin(2) > 1e-6).sum(1, keepdim=True) > 0
            others = (tile.faces != tile.faces[:, :1]) | (tile.weights != tile.weights[:, :1]).any(
                2
            )
            served += (others & inner).sum(0)
            served[0] += len(tile.indices)
        return served / side**2

    @cached_property
    def layers(self) -> int:
        """How many faces its texels serve, up to MAX_LAYERS."""
        if not self.is_drawable or self.uv_areas.sum() > MAX_LAYERS:
            return MAX_LAYERS
        return max(int((self._served > MAX_SHARED * self._served[0]).sum()), 1)

    @property
    def stretch(self) -> float:
        """How much longer than wide a texel is, at the median of the surface."""
        triangles = self.mesh.vertices[self.mesh.faces].double()
        edges, steps = (
            triangles[:, 1:] - triangles[:, :1],
            (self.corners[:, 1:] - self.corners[:, :1]).double(),
        )
        (e, f), (_, g) = (edges @ edges.mT).permute(1, 2, 0)
        (a, b), (_, c) = (steps @ steps.mT).permute(1, 2, 0)
        # The ratio r of the Jacobian's singular values has r + 1/r = its squared norm over its determinant.
        sums = ((a * g + c * e - 2 * b * f) / (4 * self.areas * self.uv_areas)).nan_to_num(1e9, 1e9)
        sums, order = sums.clamp_min(2).sort()
        median = sums[(self.areas[order].cumsum(0) < self.areas.sum() / 2).sum()]
        return float((median + (median**2 - 4).sqrt()) / 2)

    @cached_property
    def is_unwrap(self) -> bool:
        """Whether it is unique, or else an artist's layout of mirrored or stacked charts."""
        if self.layers == 1:
            return True
        if not self.is_drawable or self.uv_areas.sum() > MAX_LAYERS + 0.01:
            return False
        low, high = chart_bounds(chart_labels(self.mesh.faces, self.corners), self.corners)
        covered = float(self._served[0])
        return bool(
            covered >= max(MIN_COVERED, float(self.uv_areas.sum()) / (MAX_LAYERS + 0.1))
            and (high - low).max() <= MAX_CHART
            and self.stretch <= MAX_STRETCH
        )
