"""Triangle visibility. `screen` [V, N, 3] holds each vertex's x and y in pixels, and its depth."""

import torch
import warp as wp
from torch import Tensor

from .launch import launch

wp.set_module_options({"enable_backward": False})

NEAR = 1e-5
"""What is closer than this, or behind the camera, is not drawn."""
FAR_OUT = 2.0**14
"""Pixels. An edge that starts further from the picture than this is too imprecise for `signed_area`."""
BACK_FACE_BIAS = 1.00002
"""The back of a face counts as this much deeper, so that it loses to a front in the same place."""
EMPTY = torch.iinfo(torch.int64).max
LARGE = 256
"""On a GPU, a face whose bounding box has more pixels than this is drawn by a team of threads."""
TEAMS, TEAM_SIDE = 64, 16
"""The teams of each view, and the side of the square of pixels that one team draws at a time."""


@wp.func
def corner_of(
    screen: wp.array3d[float], faces: wp.array2d[wp.int64], view: int, face: int, corner: int
) -> wp.vec3:
    """Returns one corner of a face on the screen."""
    vertex = int(faces[face, corner])
    return wp.vec3(screen[view, vertex, 0], screen[view, vertex, 1], screen[view, vertex, 2])


@wp.func
def signed_area(a: wp.vec3, b: wp.vec3, x: float, y: float) -> float:
    """Twice the area of (a, b, point). Swapping a and b negates it exactly, so faces never crack."""
    if a[0] < b[0] or (a[0] == b[0] and a[1] < b[1]):
        return (b[0] - a[0]) * (y - a[1]) - (b[1] - a[1]) * (x - a[0])
    return -((a[0] - b[0]) * (y - b[1]) - (a[1] - b[1]) * (x - b[0]))


@wp.func
def _in_front(corner: wp.vec3, other: wp.vec3) -> wp.vec2:
    """The end of the visible part of the edge from `other` to `corner`, or else `other`."""
    if corner[2] > NEAR:
        return wp.vec2(corner[0], corner[1])
    start, end = wp.vec2(other[0], other[1]) * other[2], wp.vec2(corner[0], corner[1]) * corner[2]
    return wp.lerp(start, end, (other[2] - NEAR) / (other[2] - corner[2])) / NEAR


@wp.func
def _pixel_bounds(a: wp.vec3, b: wp.vec3, c: wp.vec3, size: float) -> wp.vec4i:
    """Left, top, right and bottom, of which the last two are outside. Empty if it is not drawn."""
    low, high = wp.min(a, wp.min(b, c)), wp.max(a, wp.max(b, c))
    if not high[2] > NEAR:
        return wp.vec4i()
    if not low[2] > NEAR:
        low, high = wp.vec3(size + 1.0), wp.vec3(-1.0)
        corners = wp.matrix_from_rows(a, b, c)
        for k in range(3):
            if corners[k, 2] > NEAR:
                for step in range(3):
                    end = _in_front(corners[(k + step) % 3], corners[k])
                    low = wp.min(low, wp.vec3(end[0], end[1], 0.0))
                    high = wp.max(high, wp.vec3(end[0], end[1], 0.0))
    return wp.vec4i(
        int(wp.ceil(wp.clamp(low[0] - 0.5, 0.0, size))),
        int(wp.ceil(wp.clamp(low[1] - 0.5, 0.0, size))),
        int(wp.clamp(high[0] + 0.5, 0.0, size)),
        int(wp.clamp(high[1] + 0.5, 0.0, size)),
    )


@wp.func
def _draw(
    a: wp.vec3,
    b: wp.vec3,
    c: wp.vec3,
    face: int,
    winding: float,
    bounds: wp.vec4i,
    stride: int,
    beyond: wp.array2d[float],
    keys: wp.array2d[wp.int64],
) -> None:
    """Draws a face on every `stride`th row and column within `bounds`."""
    reach = wp.max(wp.abs(a), wp.max(wp.abs(b), wp.abs(c)))
    is_far_out = wp.max(reach[0], reach[1]) > FAR_OUT
    # A corner behind the camera is projected to the opposite side.
    flips = wp.vec3(wp.sign(b[2] * c[2]), wp.sign(c[2] * a[2]), wp.sign(a[2] * b[2]))
    for j in range(bounds[1], bounds[3], stride):
        for i in range(bounds[0], bounds[2], stride):
            x, y = float(i) + 0.5, float(j) + 0.5
            areas = wp.vec3(
                signed_area(b, c, x, y), signed_area(c, a, x, y), signed_area(a, b, x, y)
            )
            if is_far_out:
                areas = wp.cross(
                    wp.vec3(a[0] - x, b[0] - x, c[0] - x), wp.vec3(a[1] - y, b[1] - y, c[1] - y)
                )
            sides, area = wp.cw_mul(areas, flips), areas[0] + areas[1] + areas[2]
            if area != 0.0 and (wp.min(sides) >= 0.0 or wp.max(sides) <= 0.0):
                depth = area / (areas[0] / a[2] + areas[1] / b[2] + areas[2] / c[2])
                if winding * (sides[0] + sides[1] + sides[2]) > 0.0:
                    depth *= BACK_FACE_BIAS
                # Positive floats sort as their bits do, so one minimum finds the nearest face.
                key = (wp.int64(wp.cast(depth, wp.int32)) << wp.int64(32)) | wp.int64(face)
                if depth > wp.max(beyond[j, i], NEAR):
                    wp.atomic_min(keys, j, i, key)


@wp.kernel
def _draw_small_faces(
    first: int,
    screen: wp.array3d[float],
    faces: wp.array2d[wp.int64],
    windings: wp.array[float],
    beyond: wp.array3d[float],
    keys: wp.array3d[wp.int64],
    most_pixels: int,
    large_counts: wp.array[int],
    large_faces: wp.array2d[int],
) -> None:
    row, face = wp.tid()
    view = first + row
    a = corner_of(screen, faces, view, face, 0)
    b = corner_of(screen, faces, view, face, 1)
    c = corner_of(screen, faces, view, face, 2)
    bounds = _pixel_bounds(a, b, c, float(keys.shape[1]))
    pixels = wp.max(bounds[2] - bounds[0], 0) * (bounds[3] - bounds[1])
    if pixels > most_pixels:
        large_faces[view, wp.atomic_add(large_counts, view, 1)] = face
    elif pixels > 0:
        _draw(a, b, c, face, windings[face], bounds, 1, beyond[view], keys[view])


@wp.kernel
def _draw_large_faces(
    first: int,
    screen: wp.array3d[float],
    faces: wp.array2d[wp.int64],
    windings: wp.array[float],
    beyond: wp.array3d[float],
    keys: wp.array3d[wp.int64],
    large_counts: wp.array[int],
    large_faces: wp.array2d[int],
) -> None:
    row, thread = wp.tid()
    view, team = first + row, thread // (TEAM_SIDE * TEAM_SIDE)
    offset = wp.vec4i(thread % TEAM_SIDE, thread // TEAM_SIDE % TEAM_SIDE, 0, 0)
    for slot in range(team, large_counts[view], TEAMS):
        face = large_faces[view, slot]
        a = corner_of(screen, faces, view, face, 0)
        b = corner_of(screen, faces, view, face, 1)
        c = corner_of(screen, faces, view, face, 2)
        bounds = _pixel_bounds(a, b, c, float(keys.shape[1])) + offset
        _draw(a, b, c, face, windings[face], bounds, TEAM_SIDE, beyond[view], keys[view])


def rasterise(
    screen: Tensor,
    faces: Tensor,
    size: int,
    beyond: Tensor | None = None,
    windings: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns the nearest face at each pixel centre (-1 if none) and its depth (inf), both [V, H, W].

    Both sides of a face are drawn. Only what is deeper than `beyond` [V, H, W] counts.
    `windings` [F] are 1 where a face's front is counter-clockwise and -1 where it is clockwise.
    """
    keys = torch.full((len(screen), size, size), EMPTY, device=screen.device)
    if beyond is None:
        beyond = screen.new_zeros(1).expand_as(keys)
    # The list of large faces stays on the device, so that nothing waits for it.
    views, in_teams = len(screen), screen.is_cuda
    large = (
        keys.new_zeros(views, dtype=torch.int32),
        keys.new_empty(views, len(faces) if in_teams else 0, dtype=torch.int32),
    )
    if windings is None:
        windings = screen.new_zeros(1).expand(len(faces))
    scene = screen, faces, windings, beyond, keys
    launch(_draw_small_faces, (views, len(faces)), *scene, LARGE if in_teams else size**2, *large)
    if in_teams:
        launch(_draw_large_faces, (views, TEAMS * TEAM_SIDE**2), *scene, *large)
    ids, depth_bits = keys.view(torch.int32).unflatten(-1, (size, 2)).unbind(-1)
    return ids.long(), torch.where(ids < 0, torch.inf, depth_bits.contiguous().view(torch.float32))
