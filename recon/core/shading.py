"""Lambertian shading under one light a view, applied before tone mapping (section 3.2.1)."""

import math
from functools import cache

import torch
from torch import Tensor

from .cameras import Cameras

AMBIENT = 0.4
LOWEST_LIGHT = math.radians(-20)
HIGHEST_LIGHT = math.radians(90)


def random_lights(cameras: Cameras, generator: torch.Generator) -> Tensor:
    """Returns [V, 3] camera-space unit vectors towards a light on each camera's side of the object."""
    area, turn = torch.rand(2, len(cameras), generator=generator)
    x, y = area.sqrt() * torch.cos(math.tau * turn), area.sqrt() * torch.sin(math.tau * turn)
    elevation = cameras.elevations
    low, high = (
        (limit - elevation).clamp(-math.pi / 2, math.pi / 2).sin()
        for limit in (LOWEST_LIGHT, HIGHEST_LIGHT)
    )
    y = (1 - x**2).sqrt() * torch.lerp(low, high, (y + 1) / 2)
    return torch.stack([x, y, (1 - x**2 - y**2).clamp_min(0).sqrt()], -1)


@cache
def _tone_curve(device: torch.device) -> tuple[Tensor, Tensor]:
    """The knots of T, from log2 radiance to display value."""
    with torch.inference_mode(False):
        stops = torch.linspace(-9, 3, 16, device=device)
        return stops, 0.943 * torch.sigmoid(0.953 * stops) + 0.010483 * stops + 0.088


def _interpolate(x: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """The polyline through (xs, ys), continued straight past both ends."""
    segment = torch.bucketize(x.detach().contiguous(), xs[1:-1])
    slopes = ys.diff() / xs.diff()
    return torch.addcmul((ys[:-1] - slopes * xs[:-1]).take(segment), slopes.take(segment), x)


def _exposed(colours: Tensor, normals: Tensor, lights: Tensor, sense: int) -> Tensor:
    stops, values = _tone_curve(colours.device)
    lit = AMBIENT + (1 - AMBIENT) * (normals * lights).sum(-1, keepdim=True).clamp_min(0)
    return _interpolate(
        _interpolate(colours, values, stops).add(lit.log2(), alpha=sense), stops, values
    )


def shade(albedo: Tensor, normals: Tensor, lights: Tensor) -> Tensor:
    """Lights `albedo`: T(T^-1(albedo) + log2 S), where S = A + (1 - A) max(n . l, 0).

    `albedo` [..., 3] and the result are sRGB. `normals` and `lights` [..., 3] share one space.
    """
    return _exposed(albedo, normals, lights, 1)


def unshade(colours: Tensor, normals: Tensor, lights: Tensor) -> Tensor:
    """Returns the albedo that `shade` would turn into `colours`."""
    return _exposed(colours, normals, lights, -1)
