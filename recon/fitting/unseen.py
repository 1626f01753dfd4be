"""What an object gets where no view can see it: a solid inside.

A NeRF's inside gets no gradient, and drifts hollow. A sealed hollow does no harm, but one that is
open to a side without a view becomes a crater in the mesh.
"""

import math

import torch
import torch.nn.functional as F

from ..core.cameras import Cameras
from ..core.visibility import lies_behind
from .nerf import Nerf

LOW_ENOUGH = math.radians(-12)
"""A camera below this elevation sees an underside well enough to shape it."""
SIZE = 96


def miss_the_underside(cameras: Cameras) -> bool:
    """Returns whether no camera is low enough to shape the underside."""
    return bool(F.normalize(cameras.positions)[:, 1].min() > math.sin(LOW_ENOUGH))


@torch.no_grad()
def fill_unseen(nerf: Nerf, cameras: Cameras) -> None:
    """Fills the cells that lie behind the surface in every view that has them in its frame."""
    cells, margin = torch.ones_like(nerf.prior).nonzero(), 3 / len(nerf.prior)
    sightings = torch.zeros_like(cells[:, 0])
    for index in range(len(cameras)):
        camera = cameras[[index]]
        render, projected = nerf.render(camera, None, SIZE), camera.project(nerf.centres(cells))
        nearness = torch.where(render.alpha > 0.9, render.depth / render.alpha, 0)
        behind, in_view = lies_behind(nearness, projected, margin)
        hidden = (behind | ~in_view)[0]
        cells, sightings = cells[hidden], (sightings + in_view[0])[hidden]
    nerf.seed(cells[3 * sightings > 2 * len(cameras)])
