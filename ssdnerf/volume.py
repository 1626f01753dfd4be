"""One object's triplane NeRF, and its renders."""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..recon.core.cameras import Cameras, Orbit, angle_from_front, front_weights
from ..recon.core.errors import InputError
from ..recon.core.frame import Frame
from ..recon.core.images import WHITE
from ..recon.core.job import Job, constant
from ..recon.core.render import Render, render_views
from ..recon.core.shading import random_lights
from ..recon.core.views import Views
from ..recon.fitting.field import POINTS_AT_ONCE
from ..recon.fitting.nerf import OCCUPIED, filter_neighbours, rays_of, to_density, to_render
from ..recon.inputs.posed_views import PosedViews
from ..recon.kernels.composite import composite
from ..recon.kernels.march import march
from .triplane import Decoder

ORBIT = Orbit(distance=2.8, fov=math.radians(40), lowest=0, highest=0.6)


@dataclass(frozen=True)
class Volume:
    decoder: Decoder
    planes: Tensor
    grid: Tensor
    """The occupancy grid, as `march` reads it."""

    @staticmethod
    def of(decoder: Decoder, planes: Tensor, cells: int, shift: Tensor | float = 0.5) -> "Volume":
        """Probes each of `cells`^3 cells at the place `shift` [3], from 0 to 1, within it."""
        steps = torch.arange(cells, device=planes.device)
        points = (torch.cartesian_prod(steps, steps, steps) + shift) * (2 / cells) - 1
        with torch.no_grad():
            parts = points.split(POINTS_AT_ONCE[planes.device.type])
            logs = torch.cat([decoder.log_density(decoder.hidden(planes, part)) for part in parts])
        density = to_density(logs).view(cells, cells, cells)
        # Some cells always stay, or an object that had faded could never come back.
        occupied = filter_neighbours(density >= density.mean().clamp_max(OCCUPIED), torch.maximum)
        return Volume(
            decoder, planes, torch.where(occupied, filter_neighbours(density, torch.minimum), -1)
        )

    def radius(self) -> float:
        """Of a ball about the origin that holds the solid parts."""
        cells = len(self.grid)
        centres = ((self.grid > OCCUPIED).nonzero() + 0.5) * (2 / cells) - 1
        return float(centres.norm(dim=1).max()) + 3 / cells if len(centres) else 0

    def pixels(self, cameras: Cameras, jitter: Tensor, step: float) -> Tensor:
        """What `composite` gives for steps of `step` pixel widths, delayed by `jitter` [V, H, W]."""
        rays, growth = rays_of(cameras, jitter.shape[1], step)
        cube = constant((-1, -1, -1, 1, 1, 1), jitter.device).view(2, 3)
        samples = march(cameras.positions, rays, growth, jitter.flatten(1), self.grid, cube)
        decoder, size = self.decoder, POINTS_AT_ONCE[jitter.device.type]
        tints, logs, colours = decoder.tint(rays.flatten(0, 1)), [], []
        for points, owners in zip(
            samples.points.split(size), samples.rays.split(size), strict=True
        ):
            hidden = decoder.hidden(self.planes, points)
            logs.append(decoder.log_density(hidden))
            colours.append(decoder.colour(hidden + tints.index_select(0, owners)))
        return composite(to_density(torch.cat(logs)), torch.cat(colours), samples)[0]

    def render(self, cameras: Cameras, lights: Tensor | None, size: int) -> Render:
        jitter = cameras.poses.new_full((len(cameras), size, size), 0.5)
        return to_render(self.pixels(cameras, jitter, step=0.5), cameras, lights, size)


@torch.no_grad()
def decode(decoder: Decoder, latent: Tensor) -> Volume:
    """The NeRF of `latent` [4, 3S, S], with a cell for every texel of its planes."""
    planes = decoder.planes(latent[None])[0]
    return Volume.of(decoder, planes, max(planes.shape[-1], 32))


def surround(decoder: Decoder, latent: Tensor, count: int, size: int, job: Job) -> PosedViews:
    """Lit views of `latent` from the paper's text-to-3D cameras. The first shows the front."""
    if not latent.isfinite().all():
        raise InputError("The latent holds NaN values. Try the base model in fp32 or bf16.")
    volume = decode(copy.deepcopy(decoder).to(job.device), latent.to(job.device))
    generator = torch.Generator().manual_seed(0)
    # The paper's distance suits cars, and would cut the corners off a bulkier object.
    distance = max(ORBIT.distance, volume.radius() / math.sin(ORBIT.fov / 2))
    cameras = replace(ORBIT, distance=distance).sample(count, 0, generator)
    lights = random_lights(cameras, generator)
    render = render_views(volume.render, cameras, lights, size, job)
    if render.alpha.max() < 0.5:
        raise InputError(
            "The sampled object is empty. Try another seed, or a prompt like the training captions, "
            "and check that the base model is the one that the checkpoint was trained on."
        )
    masks, weights = render.alpha.clamp(0, 1), front_weights(angle_from_front(cameras, 0))
    views = Views(cameras, render.image(WHITE), masks, WHITE, weights, lights, render.depth.clone())
    return PosedViews(views, Frame(np.zeros(3), 1))
