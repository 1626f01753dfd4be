"""The ways to place cameras. Imports nothing heavy, so that listing them costs nothing."""

from enum import StrEnum


class Placement(StrEnum):
    """Where the cameras stand."""

    PLANNED = "planned"
    """Outside, or inside if the asset is a closed room."""
    OUTSIDE = "outside"
    INSIDE = "inside"
    RING = "ring"
    """The paper's, which takes no notice of the mesh."""
