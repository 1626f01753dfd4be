"""Silhouette antialiasing, which is what gives a mesh's outline a gradient (Laine et al. 2020).

Between two neighbouring pixels, the nearer surface may end at a silhouette edge. The pixel whose
square that edge cuts takes a share of the other's value. On a dense mesh the face under a pixel
rarely owns that edge, so the kernel walks from face to face until it finds it.
"""

from typing import Any

import torch
import warp as wp
from torch import Tensor

from .launch import launch
from .raster import corner_of, signed_area

wp.set_module_options({"enable_backward": False})

LONGEST_WALK = 32
SAME_SURFACE = 0.5
"""Pixels whose depths differ by less than this, over depth / size, have no outline between them."""


@wp.func
def _facing(screen: wp.array3d[float], faces: wp.array2d[wp.int64], view: int, face: int) -> bool:
    a, b = corner_of(screen, faces, view, face, 0), corner_of(screen, faces, view, face, 1)
    c = corner_of(screen, faces, view, face, 2)
    return signed_area(a, b, c[0], c[1]) > 0.0


@wp.kernel
def _find_silhouettes(
    first: int,
    screen: wp.array3d[float],
    faces: wp.array2d[wp.int64],
    neighbours: wp.array2d[wp.int64],
    ids: wp.array3d[wp.int64],
    depths: wp.array3d[float],
    edges: wp.array4d[int],
) -> None:
    row, pair = wp.tid()
    view, size, axis = first + row, ids.shape[1], pair & 1
    x, y = (pair >> 1) % size, (pair >> 1) // size
    x2, y2 = x + 1 - axis, y + axis
    if x2 == size or y2 == size or ids[view, y, x] == ids[view, y2, x2]:
        return
    if wp.abs(depths[view, y, x] - depths[view, y2, x2]) < SAME_SURFACE * depths[
        view, y, x
    ] / float(size):
        return
    face, start, sense = int(ids[view, y, x]), wp.vec2(float(x) + 0.5, float(y) + 0.5), 1.0
    if depths[view, y2, x2] < depths[view, y, x]:
        face, start, sense = int(ids[view, y2, x2]), wp.vec2(float(x2) + 0.5, float(y2) + 0.5), -1.0
    facing, across = _facing(screen, faces, view, face), 1 - axis
    for _step in range(LONGEST_WALK):
        way_out, reach, steep = int(-1), float(-1e9), bool(False)
        for side in range(3):
            a = corner_of(screen, faces, view, face, side)
            b = corner_of(screen, faces, view, face, (side + 1) % 3)
            if (a[across] < start[across]) != (b[across] < start[across]):
                slope = (b[axis] - a[axis]) / (b[across] - a[across])
                crossing = sense * (a[axis] + slope * (start[across] - a[across]) - start[axis])
                if crossing > reach:
                    way_out, reach, steep = side, crossing, wp.abs(slope) <= 1.0
        if way_out < 0 or reach > 1.0:
            return
        beyond = int(neighbours[face, way_out])
        if beyond >= 0:
            if _facing(screen, faces, view, beyond) == facing:
                face = beyond
                continue
        # Rows handle steep edges and columns the rest, so that no area counts twice.
        if steep:
            edges[view, y, x, axis] = 3 * face + way_out + 1
        return


@wp.func
def _cut(
    screen: wp.array3d[float],
    faces: wp.array2d[wp.int64],
    view: int,
    x: int,
    y: int,
    axis: int,
    edge: int,
) -> wp.vec3:
    """Where an edge crosses from a pixel's centre, how far along the edge that is, and its slope."""
    centre = wp.vec3(float(x) + 0.5, float(y) + 0.5, 0.0)
    a = corner_of(screen, faces, view, edge // 3, edge % 3) - centre
    b = corner_of(screen, faces, view, edge // 3, (edge + 1) % 3) - centre
    along = a[1 - axis] / (a[1 - axis] - b[1 - axis])
    slope = (b[axis] - a[axis]) / (b[1 - axis] - a[1 - axis])
    return wp.vec3(wp.lerp(a[axis], b[axis], along), along, slope)


@wp.kernel
def _blend(
    first: int,
    image: wp.array4d[float],
    screen: wp.array3d[float],
    faces: wp.array2d[wp.int64],
    edges: wp.array4d[int],
    result: wp.array4d[float],
) -> None:
    row, pair = wp.tid()
    view, axis = first + row, pair & 1
    x, y = (pair >> 1) % image.shape[1], (pair >> 1) // image.shape[1]
    if edges[view, y, x, axis] == 0:
        return
    shift = _cut(screen, faces, view, x, y, axis, edges[view, y, x, axis] - 1)[0] - 0.5
    far = wp.where(shift > 0.0, 1, 0)
    for c in range(image.shape[3]):
        step = image[view, y, x, c] - image[view, y + axis, x + 1 - axis, c]
        wp.atomic_add(result, view, y + far * axis, x + far * (1 - axis), c, shift * step)


@wp.kernel
def _blend_gradient(
    first: int,
    image: wp.array4d[float],
    screen: wp.array3d[float],
    faces: wp.array2d[wp.int64],
    edges: wp.array4d[int],
    d_result: wp.array4d[float],
    d_image: wp.array4d[float],
    d_screen: wp.array3d[float],
) -> None:
    row, pair = wp.tid()
    view, axis = first + row, pair & 1
    x, y = (pair >> 1) % image.shape[1], (pair >> 1) // image.shape[1]
    edge = edges[view, y, x, axis] - 1
    if edge < 0:
        return
    cut = _cut(screen, faces, view, x, y, axis, edge)
    shift, d_shift = cut[0] - 0.5, float(0.0)
    far = wp.where(shift > 0.0, 1, 0)
    for c in range(image.shape[3]):
        upstream = d_result[view, y + far * axis, x + far * (1 - axis), c]
        d_shift += upstream * (image[view, y, x, c] - image[view, y + axis, x + 1 - axis, c])
        wp.atomic_add(d_image, view, y, x, c, upstream * shift)
        wp.atomic_sub(d_image, view, y + axis, x + 1 - axis, c, upstream * shift)
    for end in range(2):
        vertex = int(faces[edge // 3, (edge + end) % 3])
        share = d_shift * wp.where(end == 0, 1.0 - cut[1], cut[1])
        wp.atomic_add(d_screen, view, vertex, axis, share)
        wp.atomic_sub(d_screen, view, vertex, 1 - axis, share * cut[2])


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, image: Tensor, screen: Tensor, faces: Tensor, edges: Tensor) -> Tensor:
        result = image.clone()
        launch(_blend, (len(edges), edges[0].numel()), image, screen, faces, edges, result)
        ctx.save_for_backward(image, screen, faces, edges)
        return result

    @staticmethod
    def backward(ctx: Any, d_result: Tensor) -> tuple[Tensor, Tensor, None, None]:
        _, screen, _, edges = saved = ctx.saved_tensors
        d_image = d_result.clone(memory_format=torch.contiguous_format)
        d_screen = torch.zeros_like(screen)
        launch(_blend_gradient, (len(edges), edges[0].numel()), *saved, d_result, d_image, d_screen)
        return d_image, d_screen, None, None


def antialias(
    image: Tensor, screen: Tensor, faces: Tensor, neighbours: Tensor, ids: Tensor, depths: Tensor
) -> Tensor:
    """Smooths the silhouettes of `image` [V, H, W, C], differentiably in it and in `screen`.

    `neighbours` [F, 3] is the face across each side, or -1. `ids` and `depths` are `rasterise`'s.
    """
    views, size, _, _ = image.shape
    edges = torch.zeros(views, size, size, 2, dtype=torch.int32, device=image.device)
    launch(_find_silhouettes, (views, 2 * size**2), screen, faces, neighbours, ids, depths, edges)
    blended: Tensor = _Blend.apply(image, screen, faces, edges)
    return blended
