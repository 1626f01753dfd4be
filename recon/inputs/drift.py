"""Cancels the colour that a VAE's round trip adds, and that a loop would add again at every step."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.images import resize

SIZE = 64
"""The drift is measured on pictures this small, in which a VAE's fine errors have averaged out."""
RIDGE = (1e-3, 1e-3, 1e-3, 1e-5)
"""It keeps the correction of colours that the pictures lack close to the mean one."""
LARGEST_DRIFT = 0.03


def colour_drift(before: Tensor, after: Tensor, masks: Tensor) -> Tensor:
    """Returns the affine map [4, 3] from a colour of `after` to how far it is from `before`'s.

    They are sRGB [V, H, W, 3], compared within `masks` [V, H, W, 1].
    """
    before, after, weights = (
        resize(part, SIZE).cpu().flatten(0, 2) for part in (before, after, masks)
    )
    colours, weights = F.pad(after, (0, 1), value=1), weights / weights.sum().clamp_min(1)
    moments = colours.T @ (weights * colours) + torch.tensor(RIDGE).diag()
    return torch.linalg.solve(moments, colours.T @ (weights * (after - before)))


def without_drift(images: Tensor, drift: Tensor) -> Tensor:
    """Returns sRGB `images` [..., 3] less the `drift` of `colour_drift`."""
    drift = drift.to(images.device)
    shift = F.linear(images, drift[:3].T, drift[3]).clamp_(-LARGEST_DRIFT, LARGEST_DRIFT)
    return shift.neg_().add_(images).clamp_(0, 1)
