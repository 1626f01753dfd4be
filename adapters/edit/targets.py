"""From the pictures that a node is given to what a reconstruction aims for."""

from dataclasses import replace

import torch
from torch import Tensor

from ...recon.core.errors import InputError
from ...recon.core.job import CPU, Job, to_device
from ...recon.core.views import Views
from ...recon.inputs.drift import without_drift
from .state import State


def targets_of(state: State, images: Tensor, masks: Tensor, device: torch.device) -> Views:
    """Returns the state's views showing `images` [V, H, W, 3] and `masks` [V, H, W, 1], on `device`.

    The VAE's drift and loss are taken out, and whatever may not change is put back as it was.
    """
    initial, editable = state.views.initial, state.views.editable_mask
    targets = to_device(initial.with_images(images.to(device), masks), device)
    sampling = state.loop and state.loop.sampling
    if sampling and (drift := sampling.decoding.drift) is not None:
        steady = without_drift(targets.images, drift)
        targets = replace(targets, images=targets.images.lerp_(steady, targets.masks))
    if (lost := state.views.codec_loss) is not None:
        targets = targets.resized(initial.size)
        targets = replace(targets, images=(targets.images + lost.to(device)).clamp(0, 1))
    if editable is None:
        return targets
    targets, editable = targets.resized(initial.size), editable.to(device)
    images = initial.images.to(device).lerp(targets.images, editable)
    return replace(
        targets, images=images, masks=initial.masks.to(device).lerp(targets.masks, editable)
    )


def matted_targets(
    state: State, images: Tensor | None, masks: Tensor | None, job: Job
) -> Views | None:
    """Returns the targets of a new shape, on the CPU at the fit's size. Outside a loop there may be none."""
    if images is None and masks is None and state.loop is None:
        return None
    if images is None or masks is None:
        raise InputError(
            "Connect both images and masks: in the loop, the decoded views and their matte."
        )
    targets = targets_of(state, images, masks.reshape(-1, *masks.shape[-2:], 1), job.device)
    return to_device(targets.resized(state.fit_size) if state.loop else targets, CPU)
