"""Volume rendering of packed samples."""

from typing import Any

import torch
import warp as wp
from torch import Tensor

from .launch import launch
from .march import Samples

wp.set_module_options({"enable_backward": False})


class _vec5(wp.types.vector(5, float)):  # type: ignore[misc]
    """Red, green, blue, alpha and nearness."""


@wp.func
def _carried(albedo: wp.array2d[float], distances: wp.array[float], i: int) -> _vec5:
    return _vec5(albedo[i, 0], albedo[i, 1], albedo[i, 2], 1.0, 1.0 / distances[i])


@wp.kernel
def _composite(
    first: int,
    density: wp.array[float],
    albedo: wp.array2d[float],
    distances: wp.array[float],
    steps: wp.array[float],
    counts: wp.array2d[int],
    ends: wp.array2d[int],
    weights: wp.array[float],
    pixels: wp.array3d[float],
) -> None:
    row, ray = wp.tid()
    view = first + row
    total, transmittance = _vec5(), float(1.0)
    for i in range(ends[view, ray] - counts[view, ray], ends[view, ray]):
        passed = transmittance * wp.exp(-density[i] * steps[i])
        weights[i] = transmittance - passed
        total += _carried(albedo, distances, i) * (transmittance - passed)
        transmittance = passed
    for channel in range(5):
        pixels[view, ray, channel] = total[channel]


@wp.kernel
def _composite_gradient(
    first: int,
    albedo: wp.array2d[float],
    distances: wp.array[float],
    steps: wp.array[float],
    counts: wp.array2d[int],
    ends: wp.array2d[int],
    weights: wp.array[float],
    pixels: wp.array3d[float],
    d_pixels: wp.array3d[float],
    d_density: wp.array[float],
    d_albedo: wp.array2d[float],
) -> None:
    row, ray = wp.tid()
    view = first + row
    upstream = _vec5()
    for channel in range(5):
        upstream[channel] = d_pixels[view, ray, channel]
    # Back to front, so that the small terms of an opaque ray are not lost to rounding.
    transmittance, behind = wp.max(1.0 - pixels[view, ray, 3], 0.0), float(0.0)
    for back in range(counts[view, ray]):
        i = ends[view, ray] - 1 - back
        gain = wp.dot(upstream, _carried(albedo, distances, i))
        d_density[i] = steps[i] * (transmittance * gain - behind)
        for channel in range(3):
            d_albedo[i, channel] = upstream[channel] * weights[i]
        transmittance += weights[i]
        behind += weights[i] * gain


class _Composite(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, density: Tensor, albedo: Tensor, *rays: Tensor) -> tuple[Tensor, Tensor]:
        views, count = rays[-1].shape
        weights, pixels = torch.empty_like(density), density.new_empty(views, count, 5)
        launch(_composite, (views, count), density, albedo, *rays, weights, pixels)
        ctx.save_for_backward(albedo, *rays, weights, pixels)
        ctx.mark_non_differentiable(weights)
        return pixels, weights

    @staticmethod
    def backward(ctx: Any, d_pixels: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        albedo = ctx.saved_tensors[0]
        d_density, d_albedo = albedo.new_empty(len(albedo)), torch.empty_like(albedo)
        views, count, _channels = d_pixels.shape
        launch(
            _composite_gradient, (views, count), *ctx.saved_tensors, d_pixels, d_density, d_albedo
        )
        return d_density, d_albedo, None, None, None, None


def composite(density: Tensor, albedo: Tensor, samples: Samples) -> tuple[Tensor, Tensor]:
    """Returns pixels [V, R, 5] and the samples' weights [N], which carry no gradient.

    With w_i = T_i (1 - exp(-density_i step_i)), a pixel is the sum of
    w_i (red_i, green_i, blue_i, 1, 1 / distance_i).
    """
    rays = samples.distances, samples.steps, samples.counts, samples.ends
    pixels, weights = _Composite.apply(density, albedo, *rays)
    return pixels, weights
