"""Which views see a surface point, how well, and where."""

from typing import Protocol

import torch
import warp as wp
from torch import Tensor

from .launch import launch

wp.set_module_options({"enable_backward": False})

GRAZING = 0.08
"""The cosine below which a view does not count as seeing a surface."""
RUNNER_UP = 0.9
"""This share of the best unused weight comes off the used ones, so that views fade in and out."""
TAPS = 6


class Pinholes(Protocol):
    """What these kernels read of `core.cameras.Cameras`."""

    @property
    def positions(self) -> Tensor:
        """Where they stand."""

    @property
    def intrinsics(self) -> Tensor:
        """Their focal lengths and principal points."""

    def matrices(self) -> Tensor:
        """Returns their projections."""


class _ranking(wp.types.vector(TAPS + 1, float)):  # type: ignore[misc]
    """Weights or views, best first."""


@wp.func
def _pixel(matrix: wp.mat44, point: wp.vec3) -> wp.vec3:
    """x and y in image widths, and depth."""
    projected = wp.transform_point(matrix, point)
    return wp.vec3(projected[0] / projected[2], projected[1] / projected[2], projected[2])


@wp.func
def _bilinear(image: wp.array2d[float], at: wp.vec3) -> float:
    last = image.shape[0] - 1
    u = wp.max(at[0] * float(last + 1) - 0.5, 0.0)
    v = wp.max(at[1] * float(last + 1) - 0.5, 0.0)
    x, y = int(u), int(v)
    right, below = wp.min(x + 1, last), wp.min(y + 1, last)
    top = wp.lerp(image[y, x], image[y, right], wp.frac(u))
    return wp.lerp(top, wp.lerp(image[below, x], image[below, right], wp.frac(u)), wp.frac(v))


@wp.kernel
def _score(
    first: int,
    points: wp.array[wp.vec3],
    face_normals: wp.array[wp.vec3],
    normals: wp.array[wp.vec3],
    matrices: wp.array[wp.mat44],
    eyes: wp.array[wp.vec3],
    focals: wp.array[float],
    depths: wp.array3d[float],
    trust: wp.array3d[float],
    scores: wp.array2d[wp.uint8],
) -> None:
    row, _ = wp.tid()
    i = first + row
    point, flat, normal = points[i], face_normals[i], normals[i]
    fine = float(depths.shape[1])
    for view in range(matrices.shape[0]):
        at = _pixel(matrices[view], point)
        if at[2] > 0.0 and wp.min(at[0], at[1]) >= 0.0 and wp.max(at[0], at[1]) < 1.0:
            sight = eyes[view] - point
            facing = wp.dot(flat, sight)
            drawn = depths[view, int(at[1] * fine), int(at[0] * fine)]
            if drawn * facing > 0.0:
                distance = wp.length(sight)
                cosine = wp.abs(facing) / distance
                # Within one sample, a slanted surface runs 1 / cosine samples deep.
                if (
                    cosine > GRAZING
                    and (at[2] - wp.abs(drawn)) * cosine * focals[view] * fine < at[2]
                ):
                    score = wp.abs(wp.dot(normal, sight)) / distance
                    score *= _bilinear(trust[view], at)
                    scores[i, view] = wp.uint8(wp.clamp(score * 255.0, 1.0, 255.0))


def view_scores(
    points: Tensor,
    face_normals: Tensor,
    normals: Tensor,
    cameras: Pinholes,
    depths: Tensor,
    trust: Tensor,
) -> Tensor:
    """Returns [N, V] bytes: 0 where a point is hidden, otherwise its view cosine times `trust` [V, h, w].

    `face_normals` [N, 3] are the unit normals of the points' faces, and `normals` the smooth ones.
    `depths` [V, H, W] are negative where a face's back shows, and 0 on the background. A point
    must face the same way, which keeps the two sides of a thin wall apart whatever the winding.
    """
    scores = torch.zeros(len(points), len(depths), dtype=torch.uint8, device=points.device)
    geometry = (values.contiguous() for values in (points, face_normals, normals))
    lenses = cameras.matrices(), cameras.positions.contiguous(), cameras.intrinsics[:, 0]
    launch(_score, (len(points), 1), *geometry, *lenses, depths, trust, scores)
    return scores


@wp.kernel
def _choose(
    first: int,
    points: wp.array[wp.vec3],
    scores: wp.array2d[wp.uint8],
    matrices: wp.array[wp.mat44],
    weights: wp.array[float],
    size: float,
    focus: float,
    taps: wp.array2d[wp.vec4],
) -> None:
    row, _ = wp.tid()
    i = first + row
    best, views = _ranking(), _ranking()
    for view in range(matrices.shape[0]):
        score = float(scores[i, view]) / 255.0
        weight = score * score * score * score * weights[view]
        if weight > best[TAPS]:
            rank = int(TAPS)
            while rank > 0 and weight > best[wp.max(rank - 1, 0)]:
                best[rank] = best[rank - 1]
                views[rank] = views[rank - 1]
                rank -= 1
            best[rank] = weight
            views[rank] = float(view)
    for k in range(TAPS):
        tap = wp.vec4()
        if best[k] > 0.0:
            at = _pixel(matrices[int(views[k])], points[i]) * size
            weight = best[k] - RUNNER_UP * best[TAPS]
            if focus != 1.0:
                ratio = float(scores[i, int(views[k])]) / float(scores[i, int(views[0])])
                weight *= wp.pow(wp.min(ratio, 1.0), 4.0 * (focus - 1.0))
            tap = wp.vec4(at[0], at[1], views[k], weight)
        taps[i, k] = tap


def best_taps(
    points: Tensor, scores: Tensor, cameras: Pinholes, weights: Tensor, size: int, focus: float = 1
) -> Tensor:
    """Returns taps [N, TAPS, 4] into the views, of width `size`, with the highest score^4 times `weights`.

    With a `focus` above 1, a view that scores below the first falls off that many times as steeply.
    """
    taps = points.new_empty(len(points), TAPS, 4)
    lenses = cameras.matrices(), weights, float(size), float(focus)
    launch(_choose, (len(points), 1), points.contiguous(), scores, *lenses, taps)
    return taps
