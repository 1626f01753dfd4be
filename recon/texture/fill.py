"""Colour for the places that no view sees. It spreads through space, within each part."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .fusion import normalised

MAX_SIDE, MAX_CELLS = 64, 2**20
"""Of one part's grid, and of all together."""
MAX_POINTS = 200_000


def _spread(sums: Tensor) -> Tensor:
    """Returns grids [P, 4, G, G, G] of weighted colour in which every cell has its nearest's."""
    levels = [sums]
    while levels[-1].shape[-1] > 1:
        levels.append(F.avg_pool3d(levels[-1], 2))
    filled = levels.pop()
    for level in reversed(levels):
        filled = level + 0.02 * F.interpolate(filled, scale_factor=2, mode="trilinear")
    return normalised(filled.movedim(1, -1)).movedim(-1, 1)


@dataclass(frozen=True)
class ColourFill:
    """For each part a grid over its bounds, and a last one for the parts that have no colour yet."""

    grids: Tensor
    """[P + 1, 3, G, G, G]"""
    centres: Tensor
    radii: Tensor
    slots: Tensor
    """For each part, its grid."""

    @staticmethod
    def of(points: Tensor, colours: Tensor, parts: Tensor, part_count: int) -> "ColourFill":
        """Spreads `colours` [N, 4] from `points` [N, 3] of the `parts` [N]. Alpha is 0 where unseen."""
        present, local = parts.unique(return_inverse=True)
        count, side = len(present) + 1, MAX_SIDE
        while count * side**3 > MAX_CELLS and side > 2:
            side //= 2
        grids = torch.cat([local, torch.full_like(local, count - 1)])
        points, colours, empty = (
            points.repeat(2, 1),
            colours.repeat(2, 1),
            points.new_zeros(count, 3),
        )
        low, high = (
            empty.scatter_reduce(0, grids[:, None].expand(-1, 3), points, how, include_self=False)
            for how in ("amin", "amax")
        )
        centres, radii = (low + high) / 2, (high - low).amax(1, keepdim=True) / 2 + 1e-9
        x, y, z = (
            (((points - centres[grids]) / radii[grids] + 1) * (side / 2))
            .long()
            .clamp(0, side - 1)
            .T
        )
        sums = colours.new_zeros(count * side**3, 4)
        sums.index_add_(0, ((grids * side + z) * side + y) * side + x, colours)
        sums = sums.view(count, side, side, side, 4).movedim(-1, 1)
        slots = parts.new_full((part_count,), count - 1)
        slots[present] = torch.arange(count - 1, device=parts.device).where(
            sums[:-1, 3].flatten(1).any(1), count - 1
        )
        return ColourFill(_spread(sums)[:, :3], centres, radii, slots)

    def at(self, points: Tensor, parts: Tensor) -> Tensor:
        """Returns the colours [N, 3] at `points` [N, 3] of the `parts` [N]."""
        slots, (count, _, side, *_) = self.slots[parts], self.grids.shape
        places = ((points - self.centres[slots]) / self.radii[slots]).clamp(
            1 / side - 1, 1 - 1 / side
        )
        # The grids are sampled as one, end to end.
        places[:, 2] = (places[:, 2] + 1 + 2 * slots) / count - 1
        volume = self.grids.transpose(0, 1).flatten(1, 2)[None]
        return F.grid_sample(
            volume, places[None, None, None], padding_mode="border", align_corners=False
        )[0, :, 0, 0].T
