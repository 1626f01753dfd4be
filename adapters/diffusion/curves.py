"""The 3D Adapter's time-dependent weights. `u` is the timestep over 1000, on SD1.5's schedule."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...recon.core.errors import InputError
from ...recon.fitting.recipes import fade_out

_ALPHA_BAR = np.cumprod(1 - np.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2)
_NOISE_SHARE = np.sqrt(1 - _ALPHA_BAR)


def equivalent_time(alpha: float, sigma: float) -> float:
    """Returns the u with the signal-to-noise ratio of alpha x0 + sigma noise, for any model family."""
    return float(np.interp(sigma / math.hypot(alpha, sigma), _NOISE_SHARE, np.arange(1000))) / 1000


def _ease(x: float) -> float:
    return 0.5 - 0.5 * math.cos(math.pi * x)


def tile_strength(u: float) -> float:
    """Returns the Tile ControlNet's strength: low at high noise, where Eq. 5 would amplify any bias."""
    return _ease(2 * max(u**0.7, min(u**0.5, 0.5)))


def depth_strength(u: float, progress: float) -> float:
    """Returns the Depth ControlNet's strength, which eases in with the edit's `progress`."""
    return _ease(u**0.7) * _ease(progress)


def blend_weight(u: float) -> float:
    """Returns w of Eq. 6. It takes over where Tile is weak, and is zero below u = 0.372."""
    return math.sqrt(1 - _ease(2 * max(u**0.7, 0.5)) ** 2)


def retention(u: float) -> float:
    """Returns how much of a picture's look outlasts noise of time u: all up to 0.3, and none from 0.85."""
    return 1 - _ease(min(max((u - 0.3) / 0.55, 0), 1))


def view_count(progress: float, first: int, last: int) -> int:
    """Returns how many views are left: for 32 and 9, round((16 + 16 (1 - p)^3) (9 + 7 m) / 16)."""
    last = min(last, first)
    middle = max(first / 2, last)
    early = middle + (first - middle) * (1 - progress) ** 3
    return round(early * (last + (middle - last) * fade_out(progress)) / middle)


def texture_view_count(progress: float, first: int, last: int) -> int:
    """Returns how many views a re-texture has left: last + (first - last) (1 - p)^2."""
    return round(min(last, first) + max(first - last, 0) * (1 - progress) ** 2)


def steady_blend_weight(u: float) -> float:
    """Returns w for a loop with no Tile ControlNet, where Eq. 6 alone brings colour back.

    It is at least 1 - alpha, the weight of the authors' later version.
    """
    return max(blend_weight(u), 1 - math.sqrt(_ALPHA_BAR[min(round(1000 * u), 999)]))


@dataclass(frozen=True)
class TaskCurves:
    """The curves in which the paper's pipelines differ."""

    tile: Callable[[float], float]
    depth: Callable[[float, float], float]
    """It takes u and the progress."""
    view_count: Callable[[float, int, int], int]
    feeds_back: bool
    """Whether the denoised views steer the next step. Otherwise the input's renders always do."""


def _steady_depth_strength(u: float, progress: float) -> float:
    return depth_strength(u, 1)


RESHAPING = TaskCurves(tile_strength, depth_strength, view_count, feeds_back=True)
REPAINTING = TaskCurves(tile_strength, _steady_depth_strength, texture_view_count, feeds_back=True)
SHARPENING = TaskCurves(
    lambda u: 1.0, _steady_depth_strength, lambda progress, first, last: first, feeds_back=False
)


@dataclass(frozen=True)
class Curve:
    """A curve that the user gives: straight lines between points, and level beyond them."""

    times: tuple[float, ...]
    values: tuple[float, ...]

    @staticmethod
    def parse(text: str, most: float) -> "Curve | None":
        """Reads a curve such as "999: 0, 500: 1", or one value. Empty text gives None."""
        entries = [entry for entry in re.split(r"[,;\n]", text) if entry.strip()]
        if len(entries) == 1 and ":" not in text:
            entries = ["0:" + entries[0]]
        try:
            points = sorted(
                (float(t), float(value)) for t, value in (e.split(":") for e in entries)
            )
            if not all(0 <= t <= 1000 and 0 <= value <= most for t, value in points):
                raise ValueError
        except ValueError:
            raise InputError(
                f'{text[:80]!r} is not a curve. Write it as "999: 0, 500: 0.8, 0: 1": timesteps '
                f"from 0 to 1000, each with a value from 0 to {most:g}. Decimals take a point."
            ) from None
        return Curve(*zip(*points, strict=True)) if points else None

    def __call__(self, u: float) -> float:
        """Returns the value at `u`."""
        return float(np.interp(1000 * u, self.times, self.values))


@dataclass(frozen=True)
class CurveOverrides:
    """The user's curves, each of which replaces the paper's if it is given."""

    tile: Curve | None = None
    depth: Curve | None = None
    blend: Curve | None = None
