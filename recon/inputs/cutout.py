"""Separates the subject of a user's picture from its background, and frames it."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from ..core.errors import InputError
from ..core.images import Colour, dilate, resize
from ..core.job import CPU, Job
from ..core.views import border_pixels
from . import matte

Remover = Callable[[Tensor], Tensor]
"""Takes sRGB images [V, H, W, 3], and gives masks [V, H, W] that are 1 on the subject."""

TOLERANCE = 0.035
"""How far a plain background strays from its colour, through JPEG or a VAE."""
SPECK = 0.002
"""A patch with less than this share of the subject's area is noise."""


def padded_square(images: Tensor) -> Tensor:
    """Centres `images` [V, H, W, C] on a square of zeros."""
    height, width = images.shape[1:3]
    across, down = max(height - width, 0), max(width - height, 0)
    return F.pad(images, (0, 0, across // 2, across - across // 2, down // 2, down - down // 2))


def stretched(images: Tensor, height: int, width: int) -> Tensor:
    """Resizes `images` [V, H, W, C] to any shape."""
    planes = F.interpolate(images.movedim(-1, 1), (height, width), mode="bilinear", antialias=True)
    return planes.movedim(1, -1)


def plain_background(image: Tensor) -> Colour | None:
    """Returns the colour of most of the border of `image` [H, W, 3], if it has just one."""
    border = border_pixels(image.movedim(-1, 0)[..., None])
    colour = border.median(1).values
    if ((border - colour[:, None]).abs().amax(0) < TOLERANCE).float().mean() < 0.8:
        return None
    red, green, blue = colour.tolist()
    return red, green, blue


def _without_specks(alpha: Tensor) -> Tensor:
    labels, _ = ndimage.label(alpha[..., 0].numpy() > 0.1, np.ones((3, 3)))
    areas = np.bincount(labels.ravel())
    areas[0] = 0
    kept = torch.from_numpy((areas > SPECK * areas.sum())[labels])
    return alpha * dilate(kept[None, ..., None], 3)[0]


def find_alpha(images: Tensor, remover: Remover | None, name: str) -> Tensor:
    """Finds alpha [V, H, W, 1] of opaque `images`: by `remover`, a plain background, or rembg."""
    backgrounds = [plain_background(image) for image in images]
    if remover is not None:
        alphas = remover(images).float().cpu()[..., None]
    elif None not in backgrounds:
        pairs = zip(images, backgrounds, strict=True)
        alphas = torch.cat(
            [matte.colour_key(image[None], colour, TOLERANCE) for image, colour in pairs if colour]
        )
    elif problem := matte.rembg_problem():
        raise InputError(
            f"{name} has no transparency and no plain background. Cut it out, or give a mask or "
            f"a background remover. Failing those, rembg does it. {problem}"
        )
    else:
        alphas = matte.rembg_masks(images, Job(CPU))[..., None]
    if alphas.amax((1, 2, 3)).min() < 0.25:
        raise InputError(f"{name} has no transparency, and no foreground was found in it.")
    return torch.stack([_without_specks(alpha) for alpha in alphas])


def _given_alpha(images: Tensor, masks: Tensor | None, name: str) -> Tensor | None:
    """Masks may be either way round: the background is the side that the border is on.

    Load Image's are 1 - alpha, and all zero for a picture without alpha.
    """
    height, width = images.shape[1:3]
    if masks is None and images.shape[-1] == 4:
        masks = 1 - images[..., 3]
    if masks is None or not masks.any():
        return None
    masks = masks.reshape(-1, *masks.shape[-2:], 1).float().cpu().clamp(0, 1)
    if masks.shape[1:3] == (64, 64) != (height, width) and masks.min() == 1:
        return None  # Load Image's placeholder, inverted
    skew = masks.shape[1] * width / (masks.shape[2] * height)
    if len(masks) != len(images) or abs(skew - 1) > 0.02:
        raise InputError(
            f"{name} and its mask do not match: {len(images)} of {width}x{height} against "
            f"{len(masks)} of {masks.shape[2]}x{masks.shape[1]}."
        )
    if border_pixels(masks).mean() >= masks.mean():
        masks = 1 - masks
    peaks = masks.amax((1, 2, 3), keepdim=True)
    if peaks.min() < 0.02:
        raise InputError(f"{name} is fully transparent: it shows no foreground.")
    # A mesh is opaque, so a translucent subject counts in full.
    return stretched(masks / peaks, height, width).clamp(0, 1)


def cut_out(
    images: Tensor, masks: Tensor | None, remover: Remover | None, name: str = "The image"
) -> Tensor:
    """Returns premultiplied RGBA [V, H, W, 4] of `images` [V, H, W, 3 or 4] and their `masks`, if any."""
    images = images.float().cpu()
    if not images.isfinite().all():
        raise InputError(f"{name} holds NaN values.")
    colours, alpha = images[..., :3], _given_alpha(images, masks, name)
    if alpha is not None:
        return torch.cat([colours * alpha, alpha], -1)
    return unmixed(colours, find_alpha(colours, remover, name))


def unmixed(images: Tensor, alpha: Tensor) -> Tensor:
    """Returns premultiplied RGBA of opaque `images`, with a plain background taken out of the edges."""
    colours = [
        image * cover
        if (background := plain_background(image)) is None
        else (image - (1 - cover) * torch.tensor(background)).clamp_min(0).minimum(cover)
        for image, cover in zip(images, alpha, strict=True)
    ]
    return torch.cat([torch.stack(colours), alpha], -1)


def framed(subject: Tensor, fill: float, largest: int) -> Tensor:
    """Centres RGBA `subject` [1, H, W, 4] in a square of which its longer side is the share `fill`."""
    if len(subject) != 1:
        raise InputError(f"Got a batch of {len(subject)} images. Give one at a time.")
    shown = (subject[0, ..., 3] > 0.1).nonzero()
    (top, left), (bottom, right) = shown.amin(0).tolist(), (shown.amax(0) + 1).tolist()
    square = padded_square(subject[:, top:bottom, left:right])
    margin = round(square.shape[1] * (1 / fill - 1) / 2)
    square = F.pad(square, (0, 0, *[margin] * 4))
    return resize(square, min(square.shape[1], largest))
