"""The knobs of the fit, and how they change with the progress p of a run, from 0 to 1."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .perceptual import Perceptual

MESH_FROM = 0.6
"""The NeRF becomes a mesh at the first step past this progress."""
INPUT_WEIGHT = 2.0
"""How much the user's picture counts, beside the views that were generated from it."""


class Backend(StrEnum):
    """Whose hash grid and rasteriser the fit runs on."""

    AUTO = "auto"
    """Warp."""
    WARP = "warp"
    NVIDIA = "nvidia"
    """nvdiffrast and tinycudann."""


@dataclass(frozen=True)
class Recipe:
    """How the fit spends its time. Pairs run from p = 0 to p = 1."""

    starts_from_fog: bool
    """Otherwise it starts from a solid, and seeds new matter wherever the views call for it."""
    aligns_fixed_views: bool
    adapts_smoothness: bool
    """Whether a mesh is smoothed more as a loop's views disagree, and less for fixed views."""
    softening_fades: bool
    """Whether the mesh ends on the masks as they are. Softened ones are half a pixel fatter."""
    fuses_texture: bool
    """Whether the last views are fused over the field's colours."""
    first_iterations: int
    nerf_iterations: int
    mesh_iterations: int
    least_stages: int
    """A loop of fewer steps, which paints afresh, fits several times after each."""
    fixed_view_factor: int
    """Multiplies `mesh_iterations` for fixed views, which have half as many stages as a loop."""
    perceptual_interval: int
    mesh_cells: int
    mesh_views: int
    patch: int
    """The side of the NeRF's patches. Many small ones let every iteration see every side."""
    nerf_refresh: int
    mesh_refresh: int
    levels: int
    log2_capacity: int
    finest_level_follows_views: bool
    """Whether the hash grid is never finer than the views."""
    learning_rates: tuple[float, float]
    adam_betas: tuple[float, float]
    geometry_rate: float
    """The lattice's learning rate as a multiple of the field's."""
    least_geometry_share: float
    """The share of `geometry_rate` that is left at the end."""
    entropy_weights: tuple[float, float]
    """The paper's have fog to clear, and would erode a solid."""
    shell: float
    normal_pull: tuple[float, float]
    """The weight of the plain difference from the views' normal maps, for the NeRF and the mesh."""


DEFAULT = Recipe(
    starts_from_fog=False,
    aligns_fixed_views=True,
    adapts_smoothness=True,
    softening_fades=True,
    fuses_texture=True,
    least_stages=16,
    fixed_view_factor=2,
    finest_level_follows_views=True,
    adam_betas=(0.9, 0.99),
    least_geometry_share=0.07,
    first_iterations=96,
    nerf_iterations=24,
    mesh_iterations=24,
    perceptual_interval=8,
    mesh_cells=96,
    mesh_views=3,
    patch=16,
    nerf_refresh=8,
    mesh_refresh=8,
    levels=6,
    log2_capacity=18,
    learning_rates=(0.02, 0.01),
    geometry_rate=6,
    entropy_weights=(0, 0.5),
    shell=0.03,
    normal_pull=(1, 2),
)
PAPER = Recipe(
    starts_from_fog=True,
    aligns_fixed_views=False,
    adapts_smoothness=False,
    softening_fades=False,
    fuses_texture=False,
    least_stages=1,
    fixed_view_factor=1,
    finest_level_follows_views=False,
    adam_betas=(0.9, 0.999),
    least_geometry_share=0,
    first_iterations=640,
    nerf_iterations=96,
    mesh_iterations=96,
    perceptual_interval=1,
    mesh_cells=128,
    mesh_views=6,
    patch=128,
    nerf_refresh=16,
    mesh_refresh=1,
    levels=12,
    log2_capacity=19,
    learning_rates=(0.01, 0.005),
    geometry_rate=2,
    entropy_weights=(0, 4),
    shell=0.015,
    normal_pull=(0, 0),
)
RECIPES = {"default": DEFAULT, "paper": PAPER}


@dataclass(frozen=True)
class FitSettings:
    """The loss weights are the paper's for text-guided 3D-to-3D."""

    recipe: Recipe = DEFAULT
    normal_weight: float = 0.6
    smoothness: float = 0.5
    alpha_softening: float = 0.0
    backend: Backend = Backend.AUTO
    perceptual: "Perceptual | None" = None


FROM_IMAGE = FitSettings(normal_weight=1.5, smoothness=3.0)
"""For views that are few, or disagree. The paper's normal weight of 4 would flatten a seeded hull."""


def between(ends: tuple[float, float], progress: float) -> float:
    """Interpolates between `ends` as `progress` goes from 0 to 1."""
    return ends[0] + (ends[1] - ends[0]) * progress


def fade_out(progress: float) -> float:
    """Returns 1 until the mesh takes over, and then falls straight to 0."""
    return min((1 - progress) / (1 - MESH_FROM), 1)


def render_size(progress: float, full: int) -> int:
    """Returns 128, 256 and then 512 for views of 512. Outlines are lost below 64."""
    shrink = 4 if progress <= MESH_FROM / 2 else 2 if progress <= MESH_FROM else 1
    return max(full // shrink, min(full, 64))
