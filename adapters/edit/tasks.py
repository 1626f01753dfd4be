"""The kinds of edit, and all in which they differ."""

from dataclasses import dataclass

from ...recon.core.cameras import Orbit
from ..diffusion import curves


@dataclass(frozen=True)
class Task:
    """One of the paper's pipelines."""

    name: str
    node: str
    """The title of the node that starts its reconstruction."""
    orbit: Orbit
    curves: curves.TaskCurves
    change_penalty: float
    """k: how much sooner a view is dropped for having changed."""
    keeps_mesh: bool
    """Whether only the texture changes. Its views are then unlit."""
    has_view_from_above: bool = False
    adds_to_old_texture: bool = False
    """Whether only the views' change is fused, so that the old texture's finer detail stays."""


EDIT = Task(
    "3D-to-3D", "NeRF Recon", Orbit(), curves.RESHAPING, change_penalty=0.1, keeps_mesh=False
)
RETEXTURE = Task(
    "re-texture",
    "Texture Recon",
    Orbit(lowest=-0.1, highest=0.5),
    curves.REPAINTING,
    change_penalty=1,
    keeps_mesh=True,
    has_view_from_above=True,
)
UPSCALE = Task(
    "super-resolution",
    "Texture Recon",
    Orbit(lowest=-0.1, highest=0.3),
    curves.SHARPENING,
    change_penalty=1,
    keeps_mesh=True,
    adds_to_old_texture=True,
)
TASKS = {task.name: task for task in (EDIT, RETEXTURE, UPSCALE)}
