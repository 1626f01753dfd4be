"""Finds the holes, pockets and knobs of the old shape that a fit lost although its views still show them.

Views say little about the depth of a hollow, so a fit skins it over. Each lump of space in which the
fit and the old shape differ is given back whole, or not at all, by how the views look at it.
"""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..assets.surface import Surface
from ..core.cameras import Orbit, even_angles
from ..core.images import blur, resize
from ..core.job import Job
from ..core.render import render_views
from ..core.views import Views
from ..core.visibility import lies_behind, look_up
from .old_surface import OldSurface

CARVING_VIEWS, CARVING_SIZE = 48, 256
COMPARED_SIZE, WINDOW, FAINT = 128, 2.0, 0.02
"""Pictures are compared at this size, in windows of this radius, and contrast below FAINT is none."""
MOST_CHANGE = 0.35
"""A lump is given back if the views differ from the old shape's by less than this share of their contrast."""


def _solid(surface: Surface, points: Tensor, margin: float, job: Job) -> Tensor:
    """Returns which `points` [N, 3] no camera around the surface sees, which needs no closed mesh."""
    cameras = Orbit(distance=4.4).cameras(*even_angles(CARVING_VIEWS)).to(job.device)
    surface, left = surface.to(job.device), torch.arange(len(points), device=job.device)
    places = points.to(job.device)
    for index in job.each(range(len(cameras))):
        camera = cameras[[index]]
        nearness = 1 / surface.depths(camera, CARVING_SIZE)[..., None]
        left = left[lies_behind(nearness, camera.project(places[left]), -margin)[0][0]]
    return torch.zeros(len(points), dtype=torch.bool).index_fill_(0, left.cpu(), True)


def _change(surface: Surface, views: Views, points: Tensor, margin: float, job: Job) -> Tensor:
    """Returns [2, N] how much the views differ from the surface's own at `points`, and their contrast."""
    render = render_views(
        surface.to(job.device).render, views.cameras, views.lights, COMPARED_SIZE, job
    )
    old, new = (
        torch.cat([resize(images, COMPARED_SIZE).mean(-1, True), resize(masks, COMPARED_SIZE)], -1)
        for images, masks in (
            (render.image(views.background), render.alpha),
            (views.images, views.masks),
        )
    )

    def variance(images: Tensor) -> Tensor:
        mean, square = (blur(values, WINDOW, 11) for values in (images, images.square()))
        return (square - mean.square()).sum(-1, keepdim=True)

    change = variance(new - old) + blur(new - old, WINDOW, 11)[..., 1:].square()
    projected = views.cameras.project(points)
    hidden, in_view = lies_behind(render.depth / render.alpha.clamp_min(1e-6), projected, margin)
    contrast = variance(old) + variance(new) + FAINT**2
    return torch.stack(
        [
            (look_up(images, projected)[0] * (in_view & ~hidden)).sum(0)
            for images in (change, contrast)
        ]
    )


def with_lost_detail(
    sdf: Tensor, corner: Tensor, spacing: float, old: OldSurface, views: Views, job: Job
) -> Tensor:
    """Returns `sdf` [X, Y, Z], which is positive inside, with what its last `views` show of `old`.

    Its first node is at `corner`, and the others are `spacing` apart.
    """
    surface, inside, cube = old.asset.surface, (sdf > 0).numpy(), np.ones((3, 3, 3), bool)
    points = corner + torch.ones(sdf.shape).nonzero() * spacing
    solid = _solid(surface, points, spacing / 4, job.part(0, 2)).view(sdf.shape).numpy()
    nodes = np.flatnonzero(solid != inside)
    depths = np.zeros(sdf.shape, np.float32)
    depths.flat[nodes] = (old.closest(points[nodes])[1] - points[nodes]).norm(dim=1) / spacing
    is_deep = np.where(inside, depths > 1, solid & ~ndimage.binary_dilation(inside, cube))
    lumps, count = ndimage.label(is_deep, cube)
    nodes = np.flatnonzero(lumps)
    change, contrast = (
        np.bincount(lumps.flat[nodes], sums, count + 1)
        for sums in _change(surface, views, points[nodes], spacing, job.part(1, 2))
    )
    is_lost = ndimage.binary_dilation((change < MOST_CHANGE * contrast)[lumps], cube, 2)
    # Beside a sheet with no thickness, the fit's own is all there is.
    is_lost &= (solid != inside) & (solid | (depths > 0.5))
    distances = np.where(solid, depths + 1e-2, -depths).clip(-1, 1)
    return torch.from_numpy(np.where(is_lost, distances, sdf))
