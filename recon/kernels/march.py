"""Places samples along rays, in the occupied cells of a grid over [-1, 1]^3."""

from dataclasses import dataclass

import torch
import warp as wp
from torch import Tensor

from .launch import launch

wp.set_module_options({"enable_backward": False})

NEAR = 0.2
SHORTEST_STEP = 2 * 3**0.5 / 1024
LONGEST_STEP = 2 * 3**0.5 / 128
MAX_SAMPLES = 1024
OPAQUE = 9.21
"""The optical depth at which transmittance has fallen to 1e-4."""


@wp.kernel
def _march(
    first: int,
    origins: wp.array2d[float],
    directions: wp.array3d[float],
    growth: wp.array[float],
    jitter: wp.array2d[float],
    grid: wp.array3d[float],
    bounds: wp.array2d[float],
    store: bool,
    counts: wp.array2d[int],
    ends: wp.array2d[int],
    samples: wp.array2d[float],
) -> None:
    row, ray = wp.tid()
    view = first + row
    if store and counts[view, ray] == 0:
        return
    origin, direction = wp.vec3(), wp.vec3()
    t, leave = float(NEAR), float(1e9)
    for axis in range(3):
        origin[axis] = origins[view, axis]
        direction[axis] = directions[view, ray, axis]
        pace = wp.where(direction[axis] == 0.0, 1e-12, direction[axis])
        low, high = (bounds[0, axis] - origin[axis]) / pace, (bounds[1, axis] - origin[axis]) / pace
        t, leave = wp.max(t, wp.min(low, high)), wp.min(leave, wp.max(low, high))
    t += jitter[view, ray] * wp.clamp(t * growth[view], SHORTEST_STEP, LONGEST_STEP)
    last, half = grid.shape[0] - 1, 0.5 * float(grid.shape[0])
    count, depth = int(0), float(0.0)
    while t < leave and count < MAX_SAMPLES and depth < OPAQUE:
        step = wp.clamp(t * growth[view], SHORTEST_STEP, LONGEST_STEP)
        point = origin + t * direction
        density = grid[
            wp.clamp(int((point[0] + 1.0) * half), 0, last),
            wp.clamp(int((point[1] + 1.0) * half), 0, last),
            wp.clamp(int((point[2] + 1.0) * half), 0, last),
        ]
        if density >= 0.0:
            if store:
                sample = ends[view, ray] - counts[view, ray] + count
                for axis in range(3):
                    samples[sample, axis] = point[axis]
                samples[sample, 3] = t
                samples[sample, 4] = step
                samples[sample, 5] = float(view * counts.shape[1] + ray)
            count += 1
            depth += density * step
        t += step
    counts[view, ray] = count


@dataclass(frozen=True)
class Samples:
    """N samples on V x R rays, packed ray after ray and near to far."""

    points: Tensor
    distances: Tensor
    steps: Tensor
    rays: Tensor
    """[N] each sample's ray, as an index into the flattened rays."""
    counts: Tensor
    ends: Tensor
    """[V, R]: a ray's samples are those from `ends - counts` up to `ends`."""

    def only(self, kept: Tensor) -> "Samples":
        """Returns the samples that are `kept` [N]."""
        indices = kept.nonzero()[:, 0]
        rays = self.rays[indices]
        counts = (
            torch.zeros_like(self.counts).flatten().index_add_(0, rays, torch.ones_like(rays).int())
        )
        ends = counts.cumsum(0, dtype=torch.int32).view_as(self.ends)
        return Samples(
            self.points[indices],
            self.distances[indices],
            self.steps[indices],
            rays,
            counts.view_as(ends),
            ends,
        )


def march(
    origins: Tensor,
    directions: Tensor,
    growth: Tensor,
    jitter: Tensor,
    grid: Tensor,
    bounds: Tensor,
) -> Samples:
    """Samples the rays from `origins` [V, 3] along unit `directions` [V, R, 3].

    A step is `growth` [V] times the distance, within limits; `jitter` [V, R] in [0, 1) delays the
    first. `grid` [G, G, G] is negative in empty cells, and elsewhere a lower bound of the density,
    by which rays stop once they must be opaque. `bounds` [2, 3] enclose its occupied cells.
    """
    shape = len(jitter), jitter.shape[1]
    scene = origins, directions, growth, jitter, grid, bounds
    counts = torch.empty_like(jitter, dtype=torch.int32)
    launch(_march, shape, *scene, False, counts, counts, origins)
    ends = counts.flatten().cumsum(0, dtype=torch.int32).view_as(counts)
    samples = origins.new_empty(int(ends[-1, -1]), 6)
    launch(_march, shape, *scene, True, counts, ends, samples)
    return Samples(samples[:, :3], samples[:, 3], samples[:, 4], samples[:, 5].long(), counts, ends)
