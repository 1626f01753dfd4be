"""The multiresolution hash encoding of Instant NGP, with smoothstep interpolation.

Its table is laid out as tiny-cuda-nn's is, so that either can read the same weights.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import warp as wp
from torch import Tensor

from .launch import launch

wp.set_module_options({"enable_backward": False})

PRIME_Y, PRIME_Z = 2654435761 - 2**32, 805459861  # Warp's literals are signed 32-bit.


@dataclass(frozen=True)
class Levels:
    """The shape of a multiresolution hash grid."""

    count: int
    coarsest: int
    finest: float
    """Nodes a side."""
    log2_capacity: int

    @property
    def growth(self) -> float:
        """The ratio of one level's resolution to the last's."""
        return float((self.finest / self.coarsest) ** (1 / (self.count - 1)))

    def layout(self) -> list[tuple[float, int, int, int]]:
        """Returns each level's scale, its nodes a side, and its first row and row count in the table."""
        levels, start = [], 0
        for level in range(self.count):
            scale = self.coarsest * self.growth**level - 1
            side = math.ceil(scale) + 1
            entries = min(-(-(side**3) // 8) * 8, 2**self.log2_capacity)
            levels.append((scale, side, start, entries))
            start += entries
        return levels

    @property
    def rows(self) -> int:
        """The length of the table."""
        return sum(entries for *_, entries in self.layout())


@cache
def _tables(levels: Levels, device: torch.device) -> tuple[Tensor, Tensor]:
    with torch.inference_mode(False):
        layout = torch.tensor(levels.layout(), dtype=torch.float64, device=device)
        return layout[:, 0].float(), layout[:, 1:].int().contiguous()


@wp.func
def _locate(point: wp.vec3, scale: float) -> tuple[wp.vec3i, wp.vec3]:
    """The cell that holds `point`, and the position inside that cell."""
    unit = wp.min(wp.max(point * 0.5 + wp.vec3(0.5), wp.vec3(0.0)), wp.vec3(1.0))
    x = unit * scale + wp.vec3(0.5)
    cell = wp.vec3i(int(x[0]), int(x[1]), int(x[2]))
    return cell, x - wp.vec3(float(cell[0]), float(cell[1]), float(cell[2]))


@wp.func
def _smooth(t: wp.vec3) -> wp.vec3:
    return wp.cw_mul(wp.cw_mul(t, t), wp.vec3(3.0) - 2.0 * t)


@wp.func
def _entry(cell: wp.vec3i, corner: int, level: wp.vec3i) -> int:
    """The table's row for a corner: dense where the level has room, otherwise hashed."""
    x, y, z = cell[0] + (corner & 1), cell[1] + ((corner >> 1) & 1), cell[2] + (corner >> 2)
    side, entries = level[0], level[2]
    if side * side * side <= entries:
        index = x + side * (y + side * z)
        return level[1] + wp.where(index < entries, index, index - entries)
    mixed = wp.uint32(x) ^ (wp.uint32(y) * wp.uint32(PRIME_Y))
    return level[1] + int((mixed ^ (wp.uint32(z) * wp.uint32(PRIME_Z))) & wp.uint32(entries - 1))


@wp.func
def _shares(smooth: wp.vec3, corner: int) -> wp.vec3:
    """A corner's weight along each axis."""
    return wp.vec3(
        wp.where((corner & 1) != 0, smooth[0], 1.0 - smooth[0]),
        wp.where((corner & 2) != 0, smooth[1], 1.0 - smooth[1]),
        wp.where((corner & 4) != 0, smooth[2], 1.0 - smooth[2]),
    )


@wp.kernel
def _encode(
    first: int,
    points: wp.array[wp.vec3],
    table: wp.array[wp.vec2],
    scales: wp.array[float],
    layout: wp.array[wp.vec3i],
    features: wp.array3d[float],
) -> None:
    row, i = wp.tid()
    level, level_layout = first + row, layout[first + row]
    cell, inside = _locate(points[i], scales[level])
    smooth, total = _smooth(inside), wp.vec2()
    for corner in range(8):
        shares = _shares(smooth, corner)
        total += table[_entry(cell, corner, level_layout)] * (shares[0] * shares[1] * shares[2])
    features[level, 0, i] = total[0]
    features[level, 1, i] = total[1]


@wp.kernel
def _encode_gradient(
    first: int,
    points: wp.array[wp.vec3],
    table: wp.array[wp.vec2],
    scales: wp.array[float],
    layout: wp.array[wp.vec3i],
    d_features: wp.array3d[float],
    d_table: wp.array[wp.vec2],
    d_points: wp.array2d[wp.vec3],
) -> None:
    row, i = wp.tid()
    level, level_layout = first + row, layout[first + row]
    cell, inside = _locate(points[i], scales[level])
    upstream = wp.vec2(d_features[level, 0, i], d_features[level, 1, i])
    smooth, total, moves = _smooth(inside), wp.vec3(), d_points.shape[1] > 0
    for corner in range(8):
        entry, s = _entry(cell, corner, level_layout), _shares(smooth, corner)
        wp.atomic_add(d_table, entry, upstream * (s[0] * s[1] * s[2]))
        if moves:
            signs = 2.0 * _shares(wp.vec3(1.0), corner) - wp.vec3(1.0)
            slopes = wp.cw_mul(signs, wp.vec3(s[1] * s[2], s[0] * s[2], s[0] * s[1]))
            total += slopes * wp.dot(upstream, table[entry])
    if moves:
        d_points[level, i] = wp.cw_mul(total, wp.cw_mul(inside, wp.vec3(1.0) - inside)) * (
            3.0 * scales[level]
        )


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, points: Tensor, table: Tensor, scales: Tensor, layout: Tensor) -> Tensor:
        # Level by level, so that one level's entries stay in the cache.
        features = points.new_empty(len(scales), 2, len(points))
        launch(_encode, (len(scales), len(points)), points, table, scales, layout, features)
        ctx.save_for_backward(points, table, scales, layout)
        return features

    @staticmethod
    def backward(ctx: Any, d_features: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        (levels, _, count), moves = d_features.shape, ctx.needs_input_grad[0]
        d_table = torch.zeros_like(ctx.saved_tensors[1])
        d_points = d_table.new_empty(levels, count * moves, 3)
        launch(_encode_gradient, (levels, count), *ctx.saved_tensors, d_features, d_table, d_points)
        return d_points.sum(0) if moves else None, d_table, None, None


def hash_encode(points: Tensor, table: Tensor, levels: Levels) -> Tensor:
    """Returns features [N, 2L] of `points` [N, 3] in [-1, 1], from `table` [rows, 2]."""
    features: Tensor = _Encode.apply(points.contiguous(), table, *_tables(levels, points.device))
    return features.flatten(0, 1).T
