"""Eq. 4's rendering loss, for a NeRF and for a mesh: the weighted sums of section 3.2's terms."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.images import erode, over
from ..core.views import Views
from ..kernels.surface import face_sums
from . import losses
from .dmtet import TetMesh
from .nerf import Nerf
from .recipes import FitSettings, between, fade_out

RGB_WEIGHT = 5.4
PERCEPTUAL_PATCH = 128
MESH_PERCEPTUAL_PATCHES = 8
AGREEING, MAX_SMOOTHNESS = 0.025, 5.0
"""The colour error up to which views agree, and how far a larger one can raise the smoothness."""


@dataclass(frozen=True)
class Guide:
    """The normals that some pixels should have. All three are [V, H, W, C]."""

    normals: Tensor
    known: Tensor
    """1 where there is a normal. Elsewhere `normals` is zero."""
    counted: Tensor
    """`known`, but 1 all over a view without a normal map, for which Eq. 8 is then Eq. 7."""

    @staticmethod
    def of(normals: Tensor) -> "Guide":
        """Finds where the normal maps `normals` have a normal."""
        # Shrinking shortens the normals at outlines and creases.
        known = (normals.norm(dim=-1, keepdim=True) > 0.7).float()
        counted = known + 1 - known.amax((1, 2), keepdim=True)
        return Guide(F.normalize(normals, dim=-1) * known, known, counted)

    def at(self, pick: Callable[[Tensor], Tensor]) -> "Guide":
        """Returns the part of it that `pick` takes."""
        return Guide(pick(self.normals), pick(self.known), pick(self.counted))


@dataclass(frozen=True)
class Targets:
    """Views at the render size, with what the losses derive from them."""

    views: Views
    soft_alpha: Tensor
    trusted: Tensor
    """[V, H, W, 1] the masks without their edges, where a matte may have let background in."""
    progress: float
    settings: FitSettings
    are_fixed: bool
    """Whether the views never change, and have true masks."""
    guide: Guide | None = None

    @staticmethod
    def of(
        views: Views, edge: float, progress: float, settings: FitSettings, are_fixed: bool
    ) -> "Targets":
        """Derives the targets from `views`, whose outlines may be off by `edge` pixels."""
        share = fade_out(progress) ** 2 if settings.recipe.softening_fades else 1
        soft = losses.softened_alpha(views.masks, 0.75 * edge * share, settings.alpha_softening)
        trusted = erode(views.masks, 2 * math.ceil(edge) + 1)
        guide = None if views.guide_normals is None else Guide.of(views.guide_normals)
        return Targets(views, soft, trusted, progress, settings, are_fixed, guide)

    def weights(self, picked: Tensor) -> Tensor:
        """Returns c / mean(c) [V, 1, 1, 1] for the views `picked`."""
        return (self.views.weights[picked] / self.views.weights.mean())[:, None, None, None]

    def lights(self, picked: Tensor) -> Tensor | None:
        """Returns the lights of the views `picked`, if they are lit."""
        return None if self.views.lights is None else self.views.lights[picked]

    def perceptual_loss(self, images: Tensor, wanted: Tensor, weights: Tensor) -> Tensor:
        """Returns the weighted LPIPS between patches of the render and of the targets."""
        assert self.settings.perceptual is not None
        distances: Tensor = self.settings.perceptual(images, wanted)
        return 1.2 * (0.3 + 1.2 * self.progress) * (distances * weights.flatten()).mean()

    def normal_detail_loss(self, normals: Tensor, guide: Guide, weights: Tensor) -> Tensor:
        """Returns LPIPS between the high-pass parts of rendered and predicted normals."""
        assert self.settings.perceptual is not None
        details = (losses.high_pass(n, guide.known) for n in (normals, guide.normals))
        distances: Tensor = self.settings.perceptual(*details)
        return 3.6 * self.progress * (distances * weights.flatten()).mean()


def _normal_loss(
    normals: Tensor, weights: Tensor, guide: Guide | None, bends: float, pull: float
) -> Tensor:
    """Eq. 7, or with a `guide` Eq. 8, times `bends`; and the plain difference times `pull`."""
    if guide is None:
        return bends * losses.normal_tv(normals, weights)
    loss = bends * losses.normal_tv(normals - guide.normals, weights * guide.counted)
    return loss + pull * losses.normal_error(normals, guide.normals, weights * guide.known)


def pick_views(count: int, views: Views, generator: torch.Generator) -> Tensor:
    """Draws `count` views, with no repeat until all have been drawn."""
    order = torch.rand(len(views), generator=generator, device=generator.device).argsort()
    return order.repeat(-(-count // len(views)))[:count]


def random_corners(count: int, side: int, views: Views, generator: torch.Generator) -> Tensor:
    """Returns [count, 2] (x, y) of windows. Clamping a wider range keeps the borders from being missed."""
    corners = torch.randint(
        -side // 2, views.size - side // 2, (count, 2), generator=generator, device=generator.device
    )
    return corners.clamp(0, views.size - side)


def crop(images: Tensor, picked: Tensor, corners: Tensor, side: int) -> Tensor:
    """Cuts a side x side window at `corners` [N, 2] out of each of the `images` that are `picked` [N]."""
    x, y = (corners[:, :, None] + torch.arange(side, device=images.device)).unbind(1)
    return images[picked[:, None, None], y[:, :, None], x[:, None, :]]


def nerf_loss(nerf: Nerf, targets: Targets, perceptual: bool, generator: torch.Generator) -> Tensor:
    """Returns the loss of one iteration of the NeRF, on random patches."""
    views, settings, progress = targets.views, targets.settings, targets.progress
    budget = min(PERCEPTUAL_PATCH, views.size)
    side = budget if perceptual else min(settings.recipe.patch, budget)
    picked = pick_views(max(budget // side, 1) ** 2, views, generator)
    corners = random_corners(len(picked), side, views, generator)
    cameras = views.cameras[picked].cropped(corners / views.size, side / views.size)
    jitter = torch.rand(len(picked), side, side, generator=generator, device=corners.device)
    render, trace = nerf.trace(cameras, targets.lights(picked), jitter, step=1)
    image, alpha = over(render.colour, render.alpha, views.background), render.alpha
    wanted, weights = crop(views.images, picked, corners, side), targets.weights(picked)
    alpha_error = (alpha - crop(targets.soft_alpha, picked, corners, side)).abs()
    normals, inner = render.normals / alpha.clamp_min(1e-6), erode(alpha.detach(), 3)
    guide = targets.guide and targets.guide.at(lambda maps: crop(maps, picked, corners, side))
    bends = 10 * settings.normal_weight * (1 - progress)
    loss = (
        RGB_WEIGHT * ((image - wanted).abs() * weights).mean()
        + (6 if progress == 0 else 1.2) * (alpha_error * weights).mean()
        + _normal_loss(normals, inner, guide, bends, settings.recipe.normal_pull[0])
        + between(settings.recipe.entropy_weights, progress)
        * losses.ray_entropy(trace, alpha, settings.recipe.shell)
    )
    if not perceptual:
        return loss
    if guide is not None and progress > 0:
        loss = loss + targets.normal_detail_loss(normals, guide, weights)
    return loss + targets.perceptual_loss(image, wanted, weights)


def _smoothness(targets: Targets, errors: Tensor, trusted: Tensor) -> Tensor | float:
    """A mesh would crumple to explain a loop's views, so the weight grows as they disagree.

    Fixed views are aligned instead, and need less smoothing since they never change.
    """
    least = targets.settings.smoothness
    if not targets.settings.recipe.adapts_smoothness:
        return least
    if targets.are_fixed:
        return least / 2
    error = errors.detach().mean() / trusted.mean().clamp_min(1e-6)
    return (least / AGREEING**2 * error.square()).clamp(least, max(least, MAX_SMOOTHNESS))


def mesh_loss(
    tets: TetMesh, targets: Targets, perceptual: bool, generator: torch.Generator
) -> Tensor:
    """Returns the loss of one iteration of the mesh, on random views."""
    views, settings = targets.views, targets.settings
    picked = pick_views(min(settings.recipe.mesh_views, len(views)), views, generator)
    cameras, mesh = views.cameras[picked], tets.mesh()
    face_vectors, normal_sums, pulls = face_sums(mesh.vertices, mesh.faces)
    render = tets.draw(mesh, F.normalize(normal_sums), cameras, targets.lights(picked), views.size)
    alpha, wanted, weights = render.alpha, views.images[picked], targets.weights(picked)
    colour, _, _, normals = (render.layers / alpha.clamp_min(1e-3)).split([3, 1, 1, 3], -1)
    # Colour answers only for colour: it is shown through the target's own mask.
    masks, trusted = views.masks[picked], targets.trusted[picked] * (alpha > 1e-3)
    image = torch.lerp(wanted, over(colour * masks, masks, views.background), trusted)
    # Normals at grazing angles change quickly however smooth the surface is.
    cosine = erode(normals.detach()[..., 2:].clamp(0, 1), 5)
    normals = torch.lerp(normals.detach(), normals, cosine)
    guide = targets.guide and targets.guide.at(lambda maps: maps[picked])
    bends = 2 * settings.normal_weight * (1 - targets.progress)
    errors = (image - wanted).abs() * weights
    loss = (
        RGB_WEIGHT * errors.mean()
        + 2.4 * ((alpha - targets.soft_alpha[picked]).abs() * weights).mean()
        + _normal_loss(normals, alpha.detach(), guide, bends, settings.recipe.normal_pull[1])
        + _smoothness(targets, errors, trusted)
        * losses.mesh_roughness(face_vectors, pulls, tets.neighbours, tets.spacing)
    )
    if not perceptual:
        return loss
    side = min(PERCEPTUAL_PATCH, views.size)
    count = min(MESH_PERCEPTUAL_PATCHES, len(picked) * (views.size // side) ** 2)
    owners = torch.arange(count, device=picked.device) % len(picked)
    corners = random_corners(count, side, views, generator)

    def patches(batch: Tensor) -> Tensor:
        return crop(batch, owners, corners, side)

    if guide is not None:
        loss = loss + targets.normal_detail_loss(
            patches(normals), guide.at(patches), weights[owners]
        )
    return loss + targets.perceptual_loss(patches(image), patches(wanted), weights[owners])
