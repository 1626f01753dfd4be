"""Filters on batches of images, laid out as ComfyUI does: [views, height, width, channels]."""

from collections.abc import Callable
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from .job import constant

Colour = tuple[float, float, float]
"""sRGB in [0, 1]."""

WHITE: Colour = (1.0, 1.0, 1.0)


def resize(images: Tensor, size: int) -> Tensor:
    """Resizes bilinearly to size x size, with antialiasing when it shrinks."""
    if images.shape[1:3] == (size, size):
        return images
    shrinks = size < images.shape[1]
    planes = F.interpolate(images.movedim(-1, 1), (size, size), mode="bilinear", antialias=shrinks)
    return planes.movedim(1, -1)


def shrink(images: Tensor, factor: int) -> Tensor:
    """Returns the mean of each factor x factor block."""
    for axis in (1, 2):
        images = reduce(torch.add, images.unflatten(axis, (-1, factor)).unbind(axis + 1))
    return images / factor**2


def _windowed(images: Tensor, width: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Folds each width x width window, with replicated borders."""
    for axis in (1, 2):
        first, last = images.narrow(axis, 0, 1), images.narrow(axis, -1, 1)
        extended = torch.cat([first] * (width // 2) + [images] + [last] * (width // 2), axis)
        images = reduce(combine, extended.unfold(axis, width, 1).unbind(-1))
    return images


def dilate(images: Tensor, width: int) -> Tensor:
    """Returns the maximum of each width x width window."""
    return _windowed(images, width, torch.maximum)


def erode(images: Tensor, width: int) -> Tensor:
    """Returns the minimum of each width x width window."""
    return _windowed(images, width, torch.minimum)


def box_blur(images: Tensor, width: int) -> Tensor:
    """Returns the mean of each width x width window."""
    return _windowed(images, width, torch.add) / width**2


def blur(images: Tensor, std: float, taps: int) -> Tensor:
    """Applies a Gaussian blur, with replicated borders."""
    kernel = torch.signal.windows.gaussian(taps, std=std, device=images.device)
    kernel = (kernel / kernel.sum()).expand(images.shape[-1], 1, 1, taps)
    planes = F.pad(images.movedim(-1, 1), [taps // 2] * 4, mode="replicate")
    planes = F.conv2d(planes, kernel, groups=len(kernel))
    return F.conv2d(planes, kernel.mT, groups=len(kernel)).movedim(1, -1)


def over(premultiplied: Tensor, alpha: Tensor, background: Colour) -> Tensor:
    """Composites premultiplied colours [..., 3] with `alpha` [..., 1] over a plain colour."""
    return torch.addcmul(premultiplied, 1 - alpha, constant(background, alpha.device))


def to_bytes(images: Tensor) -> Tensor:
    """Rounds values in [0, 1] to 8 bits."""
    return (images.clamp(0, 1) * 255).round().byte()


def sample(images: Tensor, at: Tensor) -> Tensor:
    """Samples `images` [V, H, W, C] at `at` [V, S, 2], in image widths."""
    planes = F.grid_sample(
        images.movedim(-1, 1), at[:, None] * 2 - 1, padding_mode="border", align_corners=False
    )
    return planes[:, :, 0].mT
