"""Four views as one picture, so that the model's attention spans them."""

import torch
import torch.nn.functional as F
from torch import Tensor

PER_SHEET = 4


def tiled(views: Tensor) -> Tensor:
    """Returns `views` [4 S, ..., H, W] as sheets [S, ..., 2 H, 2 W], row by row."""
    a, b, c, d = views.unflatten(0, (-1, PER_SHEET)).unbind(1)
    return torch.cat([torch.cat([a, b], -1), torch.cat([c, d], -1)], -2)


def untiled(sheets: Tensor) -> Tensor:
    """Undoes `tiled`."""
    tiles = [tile for row in sheets.chunk(2, -2) for tile in row.chunk(2, -1)]
    return torch.stack(tiles, 1).flatten(0, 1)


def plan_sheets(axes: Tensor, wanted: Tensor, step: int) -> Tensor:
    """Returns the views [S, 4] of each sheet: one and a neighbour, then its opposite and a neighbour.

    `axes` [V, 3] are the cameras' optical axes. Each `wanted` [V] view is placed once, and others fill
    the last sheet. On odd steps the second nearest neighbours are taken, so that the grouping changes.
    """
    axes = F.normalize(axes, dim=-1)
    likeness = (axes @ axes.T).tolist()
    everything = list(range(len(axes)))
    left, sheets = wanted.nonzero()[:, 0].roll(-step).tolist(), []
    while left:
        sheet = [left.pop(0)]
        for partner, sign in ((0, -1), (0, 1), (2, -1)):
            pool = left or [view for view in everything if view not in sheet] or everything
            ranked = sorted(pool, key=lambda view: sign * likeness[sheet[partner]][view])
            sheet.append(ranked[min(step % 2 * (sign < 0), len(ranked) - 1)])
            left = [view for view in left if view != sheet[-1]]
        sheets.append(sheet)
    return torch.tensor(sheets, dtype=torch.long).view(-1, PER_SHEET)
