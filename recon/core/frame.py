"""The move, turn and scale between a user's coordinates and the fit's [-1, 1]^3."""

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

REACH = 0.9
"""How far from the centre an object extends in the fit's coordinates."""

Points: TypeAlias = NDArray[np.float64]


def direction(axis: str) -> Points:
    """Returns the unit vector of an axis such as "-Z"."""
    unit: Points = np.eye(3)["XYZ".index(axis[1])]
    return unit if axis[0] == "+" else -unit


@dataclass(frozen=True)
class Frame:
    """Where the fit's cube lies in the user's coordinates."""

    centre: Points
    scale: float
    """User units to one unit of the fit."""
    rotation: Points = field(default_factory=lambda: np.eye(3))
    """Its rows are the fit's axes in the user's coordinates."""

    @staticmethod
    def around(points: Points, up: str = "+Y") -> "Frame":
        """Centres `points` [N, 3] on their smallest upright cylinder, and fits that to REACH."""
        side = direction("+Z" if up[1] == "X" else "+X")
        rotation = np.stack([side, direction(up), np.cross(side, direction(up))])
        points = points @ rotation.T
        low, high = points.min(0), points.max(0)
        middle, extent = (low + high) / 2, float((high - low).max())
        x, _, z = ((points - middle) / extent).T
        turns = np.linspace(0, 2 * np.pi, 64, endpoint=False)
        rim = [np.argmax(x * np.cos(turn) + z * np.sin(turn)) for turn in turns]
        simplex = {"initial_simplex": [[0, 0], [0.1, 0], [0, 0.1]], "xatol": 1e-7, "fatol": 1e-9}
        shift = minimize(
            lambda c: np.hypot(x[rim] - c[0], z[rim] - c[1]).max(),
            [0, 0],
            method="Nelder-Mead",
            options=simplex,
        ).x
        radius = np.hypot(x - shift[0], z - shift[1]).max() * extent
        centre = middle + np.array([shift[0], 0, shift[1]]) * extent
        return Frame(centre @ rotation, float(max(radius, (high - low)[1] / 2)) / REACH, rotation)

    def to_fit(self, points: Points) -> Points:
        """Takes the user's `points` [N, 3] into the fit's coordinates."""
        return (points - self.centre) @ self.rotation.T / self.scale

    def to_user(self, points: Points) -> Points:
        """Takes the fit's `points` [N, 3] into the user's coordinates."""
        return points @ self.rotation * self.scale + self.centre
