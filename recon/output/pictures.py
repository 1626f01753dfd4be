"""Pictures of assets for people to look at."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..assets.asset import Asset
from ..assets.surface import Surface
from ..core.cameras import Cameras, Orbit
from ..core.images import over
from ..core.job import CPU, Job
from ..core.render import render_views

BACKDROP = (0.2, 0.21, 0.24)


def shaded_views(surface: Surface, cameras: Cameras, size: int, job: Job) -> Tensor:
    """Renders [V, size, size, 3], lit from the upper left so that white objects show their form too."""
    on_device, pictures = surface.to(job.device), []
    for index in job.each(range(len(cameras))):
        render = render_views(on_device.render, cameras[[index]], None, size, Job(job.device))
        lit = F.normalize(render.normals, dim=-1) @ F.normalize(
            torch.tensor([[-0.4], [0.5], [1.0]]), dim=0
        )
        pictures.append(
            over(render.colour * (0.6 + 0.4 * lit.clamp_min(0)), render.alpha, BACKDROP)
        )
    return torch.cat(pictures).clamp(0, 1)


def turntable(count: int, first: float = 0.6, elevation: float = 0.25) -> Cameras:
    """Returns cameras evenly spaced around the object, from the azimuth `first`."""
    azimuths = first + torch.arange(count) * math.tau / count
    return Orbit(distance=4.5).cameras(azimuths, torch.full((count,), elevation))


def contact_sheet(
    assets: list[Asset], size: int = 256, sides: int = 4, poles: bool = True
) -> Tensor:
    """Returns a picture with a row of views for each asset, all through the first one's cameras.

    `sides` views go round it. With `poles`, its top and its underside follow.
    """
    cameras, frame = turntable(sides, (assets[0].front or 0) + 0.6), assets[0].frame
    if poles:
        ends = (turntable(1, assets[0].front or 0, elevation) for elevation in (1.3, -1.3))
        cameras = Cameras.joined(cameras, *ends)
    surfaces = (Surface.of(asset.document, asset.parts, frame) for asset in assets)
    return torch.cat(
        [torch.cat(list(shaded_views(s, cameras, size, Job(CPU))), 1) for s in surfaces]
    )
