"""Foreground masks for views on a known background."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from ..core.errors import InputError, install_advice
from ..core.images import Colour, box_blur, dilate, erode, resize, to_bytes
from ..core.job import Job

U2NET = "https://github.com/danielgatis/rembg/releases/download/v0.0.0/u2net.onnx"
CROSS = ndimage.generate_binary_structure(2, 1)
TOLERANCE = 0.08
"""A pixel this close to the background's colour may be background."""
COMPARED_AT = 128
MARGIN = 80 / 512
SURE_FOREGROUND = 0.25
"""A pixel that differs from the background by this much in any channel is never cut away."""


def colour_distance(images: Tensor, background: Colour) -> Tensor:
    """Returns how far each pixel [..., 1] of `images` is from `background`, in its farthest channel."""
    return (images - images.new_tensor(background)).abs().amax(-1, keepdim=True)


def _background(contrast: Tensor, tolerance: float) -> Tensor:
    """Returns 1 [V, H, W, 1] on the patches within `tolerance` that surround the object or are gaps.

    A gap shows the background itself. A highlight only comes close to it, and the specks that a VAE
    leaves beside a sharp edge are narrow.
    """
    near = F.pad(contrast[..., 0] < tolerance, [1] * 4, value=True).numpy()
    patches, count = ndimage.label(near, np.pad(CROSS[None], [(1, 1), (0, 0), (0, 0)]))
    around, patches = patches[:, 0, 0], patches[:, 1:-1, 1:-1]
    is_background = np.zeros(count + 1, bool)
    is_background[patches[(box_blur(contrast, 3) < tolerance / 2)[..., 0].numpy()]] = True
    is_background[around], is_background[0] = True, False
    return torch.from_numpy(is_background[patches])[..., None].float()


def coverage(contrast: Tensor, outside: Tensor, tolerance: float) -> Tensor:
    """Returns alpha from each pixel's `contrast` with the background, and which are `outside`.

    A pixel next to the background is a mix, so its alpha is its contrast as a share of the
    contrast further in. A plain threshold would fatten the object on every pass of the loop.
    """
    window = 2 * max(2, contrast.shape[1] // 128) + 1
    share = contrast / dilate(contrast, window).clamp_min(2 * tolerance)
    return torch.where(dilate(outside, window) > 0, share, 1) * (1 - outside)


def colour_key(images: Tensor, background: Colour, tolerance: float = TOLERANCE) -> Tensor:
    """Returns alpha [V, H, W, 1] of sRGB `images` [V, H, W, 3], on the CPU."""
    contrast = colour_distance(images, background)
    return coverage(contrast, _background(contrast, tolerance), tolerance)


def continued_key(images: Tensor, background: Colour, before: Tensor) -> tuple[Tensor, Tensor]:
    """Returns alpha [V, H, W, 1] by colour, and for which views [V] that can be trusted.

    It can where it nearly matches the masks of the step `before`. The view then has no shadow or
    scenery, and no part of the object that looks like the background.
    """
    contrast, before = colour_distance(images, background), resize(before, COMPARED_AT)
    is_clear = (contrast < TOLERANCE).float()
    keyed, inner = 1 - resize(is_clear, COMPARED_AT), erode(before, 3)
    is_stray = (keyed > dilate(before, 3) + 0.5) | (keyed < inner - 0.5)
    outside = is_clear * (resize(inner, images.shape[1]) < 0.99)
    return coverage(contrast, outside, TOLERANCE), ~is_stray.flatten(1).any(1)


def keep_sure_foreground(alpha: Tensor, images: Tensor, background: Colour) -> Tensor:
    """Restores what a segmentation network cut from `alpha` although it is not background."""
    return torch.where(colour_distance(images, background) > SURE_FOREGROUND, 1, alpha)


def with_margin(segment: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Returns the masks [V, H, W] that `segment` finds in `images` with their borders drawn out.

    A network finds an object more surely with room around it.
    """
    height, width = images.shape[1:3]
    top, left = round(MARGIN * height), round(MARGIN * width)
    planes = F.pad(images[..., :3].float().movedim(-1, 1), (left, left, top, top), mode="replicate")
    return segment(planes.movedim(1, -1))[:, top : top + height, left : left + width]


def rembg_problem() -> str | None:
    """Returns what to install, if anything. Importing rembg without a runtime would end the process."""
    if find_spec("rembg") and find_spec("onnxruntime"):
        return None
    return f"The rembg method needs packages that ComfyUI lacks. {install_advice('rembg')}"


@cache
def _rembg_session() -> Any:
    import rembg

    try:
        # Its default model is 1 GB, and not free for commercial use.
        return rembg.new_session("u2net")
    except OSError as error:
        raise InputError(
            f"rembg could not download its model ({type(error).__name__}). Try again, or save "
            f"{U2NET} in the folder .u2net of your home folder."
        ) from error


def rembg_masks(images: Tensor, job: Job) -> Tensor:
    """Returns masks [V, H, W] of sRGB `images` [V, H, W, 3]. rembg downloads its model on first use."""
    if problem := rembg_problem():
        raise InputError(problem)
    import rembg

    def segment(padded: Tensor) -> Tensor:
        masks = [
            rembg.remove(image, session=_rembg_session(), only_mask=True)
            for image in job.each(list(to_bytes(padded).contiguous().numpy()))
        ]
        return torch.from_numpy(np.stack(masks)) / 255

    return with_margin(segment, images)
