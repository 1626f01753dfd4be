"""Render and compare: how each vertex should move for a mesh's renders to match some views.

Renders and views are blurred alike, and their difference is linearised in the place of the surface
point under each pixel, as in Lucas and Kanade's method. A wide blur reaches far, and a narrow one is exact.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..assets.surface import Surface
from ..core.images import blur, resize, shrink
from ..core.job import Job
from ..core.mesh import Fragments, rows
from ..core.views import Views
from ..kernels.gather import pack
from ..texture.fusion import cut_out

PIXELS_AT_ONCE = 2**20
COLOUR_NOISE, COLOUR_WEIGHT = 0.02, 0.5
LEAST_NOISE = 0.4
"""No outline is taken to be more exact than this share of the blur."""
INDEPENDENT = 5
"""How many errors across a picture count as independent ones."""


@dataclass(frozen=True)
class Level:
    """A scale at which renders are compared with views."""

    size: int
    blur: float
    """In pixels."""
    supersampling: int = 2


@dataclass(frozen=True)
class Residuals:
    """P pixels of the renders, each with 4 channels: colour and alpha."""

    sites: Fragments
    errors: Tensor
    """[P, 4] the view less the render."""
    slopes: Tensor
    """[P, 4, 2] of the pictures, across and down, by image widths."""
    motion: Tensor
    """[P, 2, 3] how the pixel moves with its point."""
    weights: Tensor
    """[P]"""
    match: Tensor
    """[2] the sums of the squared colour errors, and of the views' own variance."""


def _blurred(images: Tensor, std: float) -> Tensor:
    return blur(images, std, 2 * round(2.5 * std) + 1)


def _straight(images: Tensor) -> Tensor:
    """Colour stays apart from alpha, so that an outline is not counted again in each of its channels."""
    return torch.cat([images[..., :3] / images[..., 3:].clamp_min(0.02), images[..., 3:]], -1)


def _residuals(
    surface: Surface, views: Views, colours: Callable[[Fragments], Tensor], level: Level
) -> Residuals:
    count, size, factor = len(views), level.size, level.supersampling
    fragments = surface.fragments(views.cameras, size * factor)
    layers = views.images.new_zeros(count * (size * factor) ** 2, 4)
    layers.index_copy_(0, fragments.pixels, F.pad(colours(fragments), (0, 1), value=1))
    ours = shrink(layers.view(count, size * factor, size * factor, 4), factor)
    theirs = cut_out(pack(views.images, views.masks), views.background) * views.masks
    whole = views.size // size
    theirs = shrink(theirs, whole) if whole * size == views.size else resize(theirs, size)
    ours, theirs = (_straight(_blurred(images, level.blur)) for images in (ours, theirs))
    inside = (ours[..., 3:] * theirs[..., 3:]) ** 4
    gains = ((inside * theirs).sum((1, 2), True) + 1) / ((inside * ours).sum((1, 2), True) + 1)
    ours[..., :3] *= gains[..., :3]
    mean = (inside * theirs).sum((1, 2), True) / inside.sum((1, 2), True).clamp_min(1)
    match = torch.stack(
        [(inside * (theirs - other)[..., :3].square()).sum() for other in (ours, mean)]
    )
    down, across = torch.gradient((ours + theirs) * (size / 2), dim=(1, 2))
    # One sample of each pixel stands for it.
    line, x = fragments.pixels // (size * factor), fragments.pixels % (size * factor)
    kept = ((line % factor == 0) & (x % factor == 0)).nonzero()[:, 0]
    pixels, sites = line[kept] // factor * size + x[kept] // factor, fragments[kept]
    errors, across, down, inside = (
        rows(t.flatten(0, 2), pixels) for t in (theirs - ours, across, down, inside)
    )
    counted = F.pad(inside.sqrt().expand(-1, 3), (0, 1), value=1)
    matrices = rows(views.cameras.matrices()[:, :3], pixels // size**2)
    projected = (matrices[..., :3] * sites.interpolate(surface.mesh.vertices)[:, None]).sum(
        2
    ) + matrices[..., 3]
    places = projected[:, :2, None] / projected[:, 2:, None]
    motion = (matrices[:, :2, :3] - places * matrices[:, 2:, :3]) / projected[:, 2:, None]
    slopes = torch.stack([across, down], 2) * counted[..., None]
    return Residuals(
        sites, errors * counted, slopes, motion, rows(views.weights, pixels // size**2), match
    )


def residuals(
    surface: Surface, views: Views, colours: Callable[[Fragments], Tensor], level: Level, job: Job
) -> list[Residuals]:
    """Compares the surface, painted by `colours`, with unlit `views`, a few at a time."""
    cost = max((level.size * level.supersampling) ** 2, len(surface.mesh.faces))
    step = max(PIXELS_AT_ONCE // job.chunk_divisor // cost, 1)
    return [
        _residuals(surface, views[first : first + step], colours, level)
        for first in range(0, len(views), step)
    ]


def normal_equations(parts: list[Residuals], level: Level, vertex_count: int) -> Tensor:
    """Returns each vertex's curvature and gradient [N, 9 + 3].

    The views are taken to be as noisy as their outlines are off.
    """
    steepness = torch.cat([part.slopes[:, 3].norm(dim=1) for part in parts])
    on_outline = steepness > 0.1 * level.size / level.blur
    offsets = (
        torch.cat([part.errors[:, 3] for part in parts]).abs()[on_outline] / steepness[on_outline]
    )
    noise = max(
        1.5 * float(offsets.median()) if len(offsets) else 0, LEAST_NOISE * level.blur / level.size
    )
    sums = steepness.new_zeros(vertex_count, 12)
    for part in parts:
        variance = part.slopes.square().sum(2) * noise**2 + COLOUR_NOISE**2
        # Cauchy weights: what a view has painted differently should not drag the mesh.
        weights = (
            part.weights[:, None]
            / (variance + part.errors.square() / 4)
            * (INDEPENDENT / level.size) ** 2
        )
        weights[:, :3] *= COLOUR_WEIGHT
        weighted = (part.slopes * weights[..., None]).mT
        curvature = part.motion.mT @ (weighted @ part.slopes) @ part.motion
        values = torch.cat(
            [curvature.flatten(1), (part.motion.mT @ (weighted @ part.errors[..., None]))[..., 0]],
            1,
        )
        for corners, shares in zip(part.sites.corners.T, part.sites.weights.T, strict=True):
            sums.index_add_(0, corners, values * shares[:, None])
    return sums
