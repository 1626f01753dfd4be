"""The visual hull: the points that no view rules out."""

import torch
from torch import Tensor

from .cameras import Cameras
from .images import dilate
from .views import Views, border_pixels
from .visibility import lies_behind

VIEWS_AT_ONCE = 4


def hull_indices(points: Tensor, views: Views, slack: float) -> Tensor:
    """Returns the indices of the `points` [N, 3] that half the views see, and that none sees past.

    `slack` is how far, in world units, a point may lie in front of a known depth.
    """
    # Pixels count as foreground from half the masks' peak, for objects that are translucent.
    solid = views.masks > views.masks.max() / 2
    nearest = (
        solid * torch.inf if views.depths is None else views.depths / views.masks.clamp_min(1e-6)
    )
    nearest = torch.where(solid, nearest, 0)
    if views.depths is None:
        nearest = dilate(nearest, 2 * (views.size // 128) + 1)
    # A view that shows the whole object also rules out all that lies outside its frame.
    cropped = border_pixels(solid).any(1, keepdim=True)
    alive = torch.arange(len(points), device=points.device)
    sightings = torch.zeros_like(alive)
    stride = -(-len(views) // VIEWS_AT_ONCE)
    for first in range(stride):
        projected = views.cameras[first::stride].project(points[alive])
        inside, in_view = lies_behind(nearest[first::stride], projected, -slack)
        kept = torch.where(in_view, inside, cropped[first::stride]).all(0)
        alive, sightings = alive[kept], (sightings + in_view.sum(0))[kept]
    return alive[2 * sightings >= len(views)]


def silhouettes(points: Tensor, cameras: Cameras, size: int) -> Tensor:
    """Returns [V, size, size, 1], 1 at and next to the pixels that `points` [N, 3] land on."""
    x, y = (cameras.project(points)[..., :2] * size).clamp(0, size - 1).long().unbind(-1)
    covered = points.new_zeros(len(cameras), size**2).scatter_(1, y * size + x, 1)
    return dilate(covered.view(-1, size, size, 1), 3)
