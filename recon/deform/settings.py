"""How a mesh may be deformed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DeformSettings:
    """The user's choices for Mesh Deform."""

    stiffness: float = 0.5
    """From 0, which allows small bumps, to 1, which allows only broad bends."""
    is_symmetric: bool = False
    """Whether the object's left and right move as mirror images."""
