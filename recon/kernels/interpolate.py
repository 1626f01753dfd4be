"""Vertex attributes at the pixels that a mesh covers."""

from typing import Any

import torch
import warp as wp
from torch import Tensor

from .launch import launch

wp.set_module_options({"enable_backward": False})


@wp.func
def _corners(
    screen: wp.array2d[wp.vec3], corners: wp.array2d[wp.int64], i: int, pixel: wp.int64, size: int
) -> wp.mat33:
    """As rows: the corners' x and y from the pixel's centre, and their depths."""
    line = int(pixel // wp.int64(size))
    centre = wp.vec3(float(pixel % wp.int64(size)) + 0.5, float(line % size) + 0.5, 0.0)
    return wp.matrix_from_cols(
        screen[line // size, int(corners[i, 0])] - centre,
        screen[line // size, int(corners[i, 1])] - centre,
        screen[line // size, int(corners[i, 2])] - centre,
    )


@wp.kernel
def _barycentrics(
    first: int,
    screen: wp.array2d[wp.vec3],
    corners: wp.array2d[wp.int64],
    pixels: wp.array[wp.int64],
    size: int,
    weights: wp.array[wp.vec3],
) -> None:
    row, _ = wp.tid()
    at = _corners(screen, corners, first + row, pixels[first + row], size)
    shares = wp.abs(wp.cw_div(wp.cross(at[0], at[1]), at[2])) + wp.vec3(1e-30)
    weights[first + row] = shares / (shares[0] + shares[1] + shares[2])


@wp.kernel
def _barycentrics_gradient(
    first: int,
    screen: wp.array2d[wp.vec3],
    corners: wp.array2d[wp.int64],
    pixels: wp.array[wp.int64],
    size: int,
    d_weights: wp.array[wp.vec3],
    d_screen: wp.array2d[wp.vec3],
) -> None:
    _, i = wp.tid()
    at = _corners(screen, corners, i, pixels[i], size)
    shares = wp.cw_div(wp.cross(at[0], at[1]), at[2])
    total = shares[0] + shares[1] + shares[2]
    if wp.abs(total) > 1e-9:
        d_shares = (d_weights[i] - wp.vec3(wp.dot(d_weights[i], shares) / total)) / total
        d_areas = wp.cw_div(d_shares, at[2])
        d_x = wp.cross(at[1], d_areas)
        d_y = wp.cross(d_areas, at[0])
        d_z = -wp.cw_mul(d_areas, shares)
        for k in range(3):
            view = int(pixels[i] // wp.int64(size * size))
            wp.atomic_add(d_screen, view, int(corners[i, k]), wp.vec3(d_x[k], d_y[k], d_z[k]))


class _Barycentrics(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, screen: Tensor, corners: Tensor, pixels: Tensor, size: int) -> Tensor:
        weights, ctx.size = screen.new_empty(len(pixels), 3), size
        launch(_barycentrics, (len(pixels), 1), screen, corners, pixels, size, weights)
        ctx.save_for_backward(screen, corners, pixels)
        return weights

    @staticmethod
    def backward(ctx: Any, d_weights: Tensor) -> tuple[Tensor | None, ...]:
        d_screen, shape = torch.zeros_like(ctx.saved_tensors[0]), (1, len(d_weights))
        launch(
            _barycentrics_gradient,
            shape,
            *ctx.saved_tensors,
            ctx.size,
            d_weights.contiguous(),
            d_screen,
        )
        return d_screen, None, None, None


def barycentrics(screen: Tensor, corners: Tensor, pixels: Tensor, size: int) -> Tensor:
    """Returns perspective-correct weights [P, 3] of the vertices `corners` [P, 3] at flat `pixels` [P]."""
    weights: Tensor = _Barycentrics.apply(screen.contiguous(), corners, pixels, size)
    return weights


@wp.kernel
def _interpolate(
    first: int,
    attribute: wp.array2d[float],
    corners: wp.array2d[wp.int64],
    weights: wp.array[wp.vec3],
    values: wp.array2d[float],
) -> None:
    row, _ = wp.tid()
    i = first + row
    a, b, c, shares = int(corners[i, 0]), int(corners[i, 1]), int(corners[i, 2]), weights[i]
    for k in range(values.shape[1]):
        values[i, k] = wp.dot(shares, wp.vec3(attribute[a, k], attribute[b, k], attribute[c, k]))


@wp.kernel
def _interpolate_gradient(
    first: int,
    attribute: wp.array2d[float],
    corners: wp.array2d[wp.int64],
    weights: wp.array[wp.vec3],
    d_values: wp.array2d[float],
    d_attribute: wp.array2d[float],
    d_weights: wp.array[wp.vec3],
) -> None:
    _, i = wp.tid()
    shares, total = weights[i], wp.vec3()
    for corner in range(3):
        vertex = int(corners[i, corner])
        for k in range(d_values.shape[1]):
            wp.atomic_add(d_attribute, vertex, k, shares[corner] * d_values[i, k])
            total[corner] += attribute[vertex, k] * d_values[i, k]
    d_weights[i] = total


class _Interpolate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, attribute: Tensor, corners: Tensor, weights: Tensor) -> Tensor:
        values = attribute.new_empty(len(corners), attribute.shape[1])
        launch(_interpolate, (len(corners), 1), attribute, corners, weights, values)
        ctx.save_for_backward(attribute, corners, weights)
        return values

    @staticmethod
    def backward(ctx: Any, d_values: Tensor) -> tuple[Tensor, None, Tensor]:
        attribute, _, weights = saved = ctx.saved_tensors
        d_attribute, d_weights = torch.zeros_like(attribute), torch.empty_like(weights)
        launch(_interpolate_gradient, (1, len(weights)), *saved, d_values, d_attribute, d_weights)
        return d_attribute, None, d_weights


def interpolate(attribute: Tensor, corners: Tensor, weights: Tensor) -> Tensor:
    """Blends `attribute` [N, C] at vertices `corners` [P, 3] with `weights` [P, 3]."""
    values: Tensor = _Interpolate.apply(attribute, corners, weights.contiguous())
    return values
