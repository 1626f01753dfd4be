"""Generated objects for tests and benchmarks. All stand where the sample duck does."""

import math

from ...recon.assets.sample import Lump

_RED, _CREAM, _TEAL, _BROWN = (0.8, 0.15, 0.1), (0.9, 0.85, 0.7), (0.1, 0.5, 0.4), (0.4, 0.25, 0.1)


def _ring(count: int, radius: float, height: float) -> list[tuple[float, float, float]]:
    turns = (math.tau * k / count for k in range(count))
    return [(radius * math.sin(turn), height, radius * math.cos(turn)) for turn in turns]


MUSHROOM: list[Lump] = [
    ((0, 1.0, 0), (0.66, 0.26, 0.66), _RED),
    ((0, 0.48, 0), (0.2, 0.48, 0.2), _CREAM),
    *((centre, (0.11, 0.07, 0.11), _CREAM) for centre in _ring(5, 0.38, 1.19)),
]
STOOL: list[Lump] = [
    ((0, 0.95, 0), (0.6, 0.13, 0.6), _TEAL),
    *((centre, (0.07, 0.48, 0.07), _BROWN) for centre in _ring(3, 0.42, 0.5)),
]
