"""Generated objects, so that the pack can be tried without a file."""

from collections.abc import Sequence

import numpy as np

from ..core.colour import to_linear
from ..core.images import Colour
from .document import Document

Triple = tuple[float, float, float]
Lump = tuple[Triple, Triple, Colour]
"""An ellipsoid: its centre, its radii and its colour."""

_YELLOW, _ORANGE, _BLACK = (0.95, 0.8, 0.2), (0.95, 0.45, 0.1), (0.08, 0.08, 0.08)
DUCK: list[Lump] = [
    ((0, 0.42, 0), (0.5, 0.42, 0.66), _YELLOW),
    ((0, 1.02, 0.3), (0.33, 0.33, 0.33), _YELLOW),
    ((0, 0.68, -0.58), (0.16, 0.24, 0.18), _YELLOW),
    ((0, 0.96, 0.65), (0.18, 0.07, 0.18), _ORANGE),
    *(((side * 0.44, 0.5, -0.05), (0.14, 0.22, 0.38), _YELLOW) for side in (-1, 1)),
    *(((side * 0.18, 1.12, 0.53), (0.06, 0.06, 0.06), _BLACK) for side in (-1, 1)),
]


def lumps(ellipsoids: Sequence[Lump], rings: int = 24) -> Document:
    """One node and one plain material for each ellipsoid. Y is up."""
    u, v = (
        grid.ravel()
        for grid in np.meshgrid(np.linspace(0, 1, 2 * rings + 1), np.linspace(0, 1, rings + 1))
    )
    ring, turn = np.sin(np.pi * v), 2 * np.pi * u
    sphere = np.stack([ring * np.sin(turn), np.cos(np.pi * v), ring * np.cos(turn)], 1)
    grid = np.arange(len(u)).reshape(rings + 1, -1)
    a, b, c, d = grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]
    faces = np.concatenate([np.stack([a, b, c], -1)[:-1], np.stack([a, c, d], -1)[1:]]).reshape(
        -1, 3
    )
    document = Document.empty()
    for index, (centre, radii, colour) in enumerate(ellipsoids):
        material = document.add_material(
            baseColorFactor=[*to_linear(np.array(colour)).tolist(), 1.0]
        )
        primitive = document.new_primitive(
            faces,
            material,
            POSITION=centre + sphere * radii,
            NORMAL=sphere / radii,
            TEXCOORD_0=np.stack([u, v], 1),
        )
        document.add_object(f"lump {index}", primitive)
    return document
