"""A NeRF over [-1, 1]^3, with the occupancy grid that lets rays skip its empty space."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.cameras import Cameras
from ..core.depth import normals_from_depth
from ..core.hull import hull_indices, silhouettes
from ..core.render import Render
from ..core.shading import shade
from ..core.views import Views
from ..core.visibility import look_up
from ..kernels.composite import composite
from ..kernels.march import Samples, march
from .field import Field
from .stereo import find_hollows

VACANT, OCCUPIED, SURFACE, SEEDED = math.exp(-5), 0.1, 5.0, 60.0
"""Densities: of untouched space, from which a cell is sampled, of the mesh, and of new matter."""
FAINT = 1e-3
"""In fog, a first pass without gradients drops the samples that weigh less than this."""


@dataclass(frozen=True)
class Trace:
    """The samples behind a render, which the entropy loss reads."""

    samples: Samples
    density: Tensor
    weights: Tensor


def filter_neighbours(grid: Tensor, choose: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Returns the minimum or maximum of each 3x3x3 neighbourhood."""
    for _ in range(3):
        padded = torch.cat([grid[:1], grid, grid[-1:]])
        grid = choose(choose(padded[:-2], padded[2:]), grid).permute(1, 2, 0)
    return grid.contiguous()


class Nerf(nn.Module):
    """A NeRF whose density is exp(field + prior). The prior is a coarse grid that says where to start."""

    prior: Tensor
    cached: Tensor
    """[G, G, G] the density at the cell centres, as of the last `refresh`."""
    grid: Tensor
    bounds: Tensor

    def __init__(self, field: Field, cells: int, is_fog: bool) -> None:
        """It starts empty, or as the paper's fog: density 1, with a faint blob at the centre."""
        super().__init__()
        self.field, self.is_fog = field, is_fog
        self.register_buffer("prior", torch.full((cells,) * 3, math.log(VACANT)))
        self.register_buffer("cached", torch.zeros_like(self.prior))
        self.register_buffer("grid", torch.full_like(self.prior, -1))
        self.register_buffer("bounds", torch.zeros(2, 3))
        if is_fog:
            radii = self.centres(torch.ones_like(self.prior).nonzero()).square().sum(1)
            self.prior = torch.exp(-radii.clamp_min(0.2) / 0.08).view_as(self.prior)

    def centres(self, cells: Tensor) -> Tensor:
        """Returns the centres [N, 3] of the grid cells with indices `cells` [N, 3]."""
        return (cells + 0.5) * (2 / len(self.prior)) - 1

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the log density [N] and albedo [N, 3] at `points` [N, 3]."""
        offset, albedo = self.field(points)
        at = points.flip(-1)[None, None, None]
        prior = F.grid_sample(
            self.prior[None, None], at, padding_mode="border", align_corners=False
        )
        return offset + prior.flatten(), albedo

    @torch.no_grad()
    def grow(self, views: Views, carves: bool) -> None:
        """Seeds matter where all `views` allow it and some of them show what is not there yet.

        Empty space gets no gradient, so this is how the first shape and far-off parts appear.
        With `carves`, hollows that the views agree on are left out.
        """
        side = len(self.prior)
        cells = torch.ones_like(self.prior).nonzero()
        cells = cells[hull_indices(self.centres(cells), views, slack=1 / side)]
        if carves:
            cells = cells[~find_hollows(cells, side, views)]
        covered = silhouettes(self.centres((self.cached > SURFACE).nonzero()), views.cameras, side)
        explained, in_view = look_up(covered, views.cameras.project(self.centres(cells)))
        cells = cells[((explained == 0) & in_view).sum(0) > len(views) // 16]
        self.seed(cells)

    @torch.no_grad()
    def seed(self, cells: Tensor) -> None:
        """Makes the grid cells with indices `cells` [N, 3] solid."""
        missing = math.log(SEEDED) - self(self.centres(cells))[0]
        self.prior[cells.unbind(1)] += missing.clamp_min(0)
        self.grid[cells.unbind(1)] = 0
        self.refresh()

    @torch.no_grad()
    def refresh(self, generator: torch.Generator | None = None) -> None:
        """Updates the occupancy grid. A solid spreads by a cell each time; fog is sampled all over."""
        cells = ((self.grid >= 0) | self.is_fog).nonzero()
        if self.is_fog:
            jitter = torch.rand(cells.shape, generator=generator, device=cells.device) - 0.5
            density = to_density(self(self.centres(cells + jitter))[0]).view_as(self.cached)
            self.cached = torch.maximum(0.9 * self.cached, density)
            self.grid = torch.where(
                self.cached >= self.cached.mean().clamp_max(OCCUPIED), 0.0, -1.0
            )
        else:
            self.cached.zero_()
            self.cached[cells.unbind(1)] = to_density(self(self.centres(cells))[0])
            occupied = filter_neighbours(self.cached > OCCUPIED, torch.maximum)
            self.grid = torch.where(occupied, filter_neighbours(self.cached, torch.minimum), -1)
        if len(cells):
            self.bounds = self.centres(torch.stack([cells.amin(0) - 1.5, cells.amax(0) + 1.5]))
            self.bounds.clamp_(-1, 1)

    def trace(
        self, cameras: Cameras, lights: Tensor | None, jitter: Tensor, step: float
    ) -> tuple[Render, Trace]:
        """Renders with steps of `step` pixel widths. `jitter` [V, H, W] delays each first step."""
        size = jitter.shape[1]
        rays, growth = rays_of(cameras, size, step)
        samples = march(cameras.positions, rays, growth, jitter.flatten(1), self.grid, self.bounds)
        if self.is_fog and torch.is_grad_enabled():
            with torch.no_grad():
                log_density, albedo = self(samples.points)
                samples = samples.only(
                    composite(to_density(log_density), albedo, samples)[1] > FAINT
                )
        log_density, albedo = self(samples.points)
        density = to_density(log_density)
        pixels, weights = composite(density, albedo, samples)
        return to_render(pixels, cameras, lights, size), Trace(samples, density, weights)

    def render(self, cameras: Cameras, lights: Tensor | None, size: int) -> Render:
        """Renders with steps of half a pixel and no jitter."""
        jitter = cameras.poses.new_full((len(cameras), size, size), 0.5)
        return self.trace(cameras, lights, jitter, step=0.5)[0]


def rays_of(cameras: Cameras, size: int, step: float) -> tuple[Tensor, Tensor]:
    """Returns the unit rays [V, R, 3], and the growth [V] of steps of `step` pixel widths."""
    rays = F.normalize(cameras.directions(size), dim=-1).flatten(1, 2) @ cameras.rotations.mT
    return rays, step / (cameras.intrinsics[:, 0] * size)


def to_render(pixels: Tensor, cameras: Cameras, lights: Tensor | None, size: int) -> Render:
    """Returns the views whose `pixels` [V, R, 5] came from `composite`."""
    directions = cameras.directions(size)
    lengths = directions.norm(dim=-1, keepdim=True)
    colour, alpha, nearness = pixels.unflatten(1, (size, size)).split([3, 1, 1], -1)
    depth = nearness * lengths
    normals = normals_from_depth(depth, alpha, directions)
    if lights is not None:
        colour = shade(colour / alpha.clamp_min(1e-6), normals, lights[:, None, None]) * alpha
    layers = torch.cat([colour, alpha, depth, normals * alpha], -1)
    return Render(layers)


def to_density(log_density: Tensor) -> Tensor:
    """Returns exp, with its value and its derivative capped near 1e6."""
    return (log_density - (log_density.detach() - 13.8).clamp_min(0)).exp()
