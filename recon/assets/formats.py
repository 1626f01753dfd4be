"""The choices that a loader offers. Imports nothing, so that listing them costs nothing."""

SUFFIXES = (".glb", ".gltf", ".vrm", ".obj", ".fbx", ".ply", ".stl")
UP_AXES = ("+Y", "+Z", "+X", "-Y", "-Z", "-X")
FRONT_AXES = ("+Z", "-Z", "+X", "-X", "+Y", "-Y")
NO_FRONT = "none"
UDIM = "udim"
"""In a material's extras: the tile that it stands for."""


def axes(up: str, front: str) -> tuple[str, str | None]:
    """Returns a loader's two widgets, as an asset takes them."""
    return up, None if front == NO_FRONT else front
