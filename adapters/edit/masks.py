"""Runs a background remover on a step's views, no larger and no more often than the fit needs."""

from typing import Any

from torch import Tensor

from ...recon.core.images import Colour, resize
from ...recon.inputs.matte import continued_key, keep_sure_foreground
from ..host.filters import remove_background
from .state import State

PERIOD = 3
"""A view is segmented on one pass in this many. In between, its faint parts keep their last mask."""


def remover_masks(remover: Any, images: Tensor, background: Colour, state: State | None) -> Tensor:
    """Returns masks [V, H, W, 1] of `images`. Without a loop's `state`, all are seen at full size."""
    if not (state and state.loop) or images.shape[:3] != state.views.initial.images.shape[:3]:
        return keep_sure_foreground(
            remove_background(remover, images)[..., None], images, background
        )
    loop, ids = state.loop, state.views.ids
    before = (state.views.initial.masks if loop.masks is None else loop.masks).to(images.device)
    keyed, is_clean = continued_key(images, background, before)
    is_due = ((ids + loop.steps_done) % PERIOD == 0) | (loop.masks is None or loop.has_ended)
    masks = resize(before, images.shape[1]).clone()
    if len(due := (is_due & ~is_clean.cpu()).nonzero()[:, 0].to(images.device)):
        masks[due] = remove_background(remover, images[due], state.fit_size)[..., None]
    return keyed.where(
        is_clean[:, None, None, None], keep_sure_foreground(masks, images, background)
    )
