"""Finds hollows, which no outline shows, by plane-sweep stereo.

Each view looks for the depth at which its neighbours see the same colours. It is cautious: it
vouches only for the space in front of the nearest depth that could be right.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.images import box_blur, erode
from ..core.views import Views
from ..core.visibility import look_up

SIZE, MAX_VIEWS, NEIGHBOURS, WINDOW = 128, 40, 4, 5
CAP, FLOOR, DOUBT = 0.15, 0.001, 1.3
"""A colour difference counts up to CAP. A depth could be right within DOUBT times the best, plus FLOOR."""
VOTES = 2


def _depth_range(views: Views, index: int, others: Tensor, solid: Tensor) -> Tensor:
    """[2, H, W, 1] the nearest and farthest plausible depths of one view. 0 where it has no say."""
    camera, size, step = views.cameras[[index]], views.size, 2 / len(solid)
    found = solid.new_zeros(2, size, size, 1)
    inner = erode(views.masks[[index]], 3)[0, ..., 0] > 0.9
    if not inner.any():
        return found
    (top, left), (bottom, right) = (
        inner.nonzero().amin(0).tolist(),
        (inner.nonzero().amax(0) + 1).tolist(),
    )
    window = slice(top, bottom), slice(left, right)
    rays = camera.directions(size)[0][window] @ camera.rotations[0].T
    middle = float(camera.project(solid.new_zeros(1, 3))[0, 0, 2])
    depths = torch.arange(max(middle - 1.2, 0.1), middle + 1.2, step, device=solid.device)
    points = torch.addcmul(camera.positions[0], depths[:, None, None, None], rays)
    inside = (
        F.grid_sample(solid[None, None], points.flip(-1)[None], "nearest", align_corners=False)[
            0, 0
        ]
        > 0
    )
    used = inside.flatten(1).any(1)
    if not used.any():
        return found
    depths, points, inside = depths[used], points[used], inside[used]
    at = views.cameras[others].project(points.view(-1, 3))[:, None, :, :2] * 2 - 1
    seen = F.grid_sample(
        views.images[others].movedim(-1, 1), at, padding_mode="border", align_corners=False
    )
    reference = views.images[index][window].movedim(-1, 0)[:, None]
    errors = (seen.view(len(others), 3, *inside.shape) - reference).abs_().mean(1).clamp_max_(
        CAP
    ) * inner[window]
    costs = box_blur(errors.flatten(0, 1)[..., None], WINDOW).view(errors.shape)
    # A neighbour may have something in its way, so only the better of each two counts.
    costs = torch.minimum(costs[::2], costs[1::2]).mean(0).masked_fill(~inside, torch.inf)
    plausible = inside & (costs <= DOUBT * costs.amin(0) + FLOOR) & inner[window]
    found[0][window] = (
        torch.where(plausible, depths[:, None, None], torch.inf).amin(0).nan_to_num(0, 0)[..., None]
    )
    found[1][window] = (plausible * depths[:, None, None]).amax(0)[..., None]
    return found


def find_hollows(cells: Tensor, side: int, views: Views) -> Tensor:
    """Returns [N] which of the visual hull's `cells` [N, 3], in a grid over [-1, 1]^3, are empty."""
    if len(views) <= 2 * NEIGHBOURS:
        return torch.zeros_like(cells[:, 0], dtype=torch.bool)
    views = views[:: -(-len(views) // MAX_VIEWS)].resized(min(SIZE, views.size))
    solid = views.images.new_zeros((side,) * 3).index_put_(
        cells.unbind(1), views.images.new_ones(1)
    )
    points, step = (cells + 0.5) * (2 / side) - 1, 2 / side
    headings = F.normalize(views.cameras.positions)
    nearest = (headings @ headings.T).fill_diagonal_(-1).topk(NEIGHBOURS).indices
    free, filled = points.new_zeros(2, len(points))
    for index, others in enumerate(nearest):
        projected = views.cameras[[index]].project(points)
        near, far = look_up(_depth_range(views, index, others, solid), projected.expand(2, -1, -1))[
            0
        ]
        depth = projected[0, :, 2]
        free += depth < near - step
        filled += (depth >= near - step) & (depth <= far + 2 * step) & (far - near <= 4 * step)
    x, y, z = cells.unbind(1)
    votes = solid.new_zeros(3, side, side, side)
    votes[:, x, y, z] = torch.stack([free, filled, torch.ones_like(free)])
    around = F.avg_pool3d(votes, 3, 1, 1)[:, x, y, z]
    free, filled = around[:2] / around[2]
    return (free >= VOTES) & (free > 2 * filled)
