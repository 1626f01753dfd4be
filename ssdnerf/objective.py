"""The two losses of single-stage training."""

import math

import torch
from torch import Tensor

from ..recon.core.images import WHITE, over
from ..recon.fitting.objectives import crop, pick_views, random_corners
from ..recon.fitting.perceptual import Perceptual
from .dataset import Example
from .triplane import Decoder
from .volume import Volume

GRID_CELLS = 32


def diffused(clean: Tensor, noise: Tensor, ratios: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Eq. 1 at the noise-to-signal `ratios` [B]: the noisy latents, their v, and its loss weight."""
    alpha = (1 + ratios**2).rsqrt()[:, None, None, None]
    sigma = ratios[:, None, None, None] * alpha
    return alpha * clean + sigma * noise, alpha * noise - sigma * clean, 10 * alpha * sigma


def rendering_loss(
    decoder: Decoder,
    planes: Tensor,
    example: Example,
    count: int,
    side: int,
    perceptual: Perceptual | None,
    generator: torch.Generator,
) -> Tensor:
    """(3.6 L1 + 1.2 LPIPS) (1 - exp(-0.1 views)), over `count` random patches of one object.

    True masks add an L1 term of their own, without which white parts would be left out.
    """
    views, device = example.views, planes.device
    shift = torch.rand(3, generator=generator, device=device)
    volume = Volume.of(decoder, planes, min(GRID_CELLS, planes.shape[-1]), shift)
    picked = pick_views(count, views, generator)
    corners = random_corners(count, side, views, generator)
    cameras = views.cameras[picked].cropped(corners / views.size, side / views.size)
    jitter = torch.rand(count, side, side, generator=generator, device=device)
    pixels = volume.pixels(cameras, jitter, step=0.5).unflatten(1, (side, side))
    alpha, wanted = pixels[..., 3:4], crop(views.images, picked, corners, side)
    image = over(pixels[..., :3], alpha, WHITE)
    loss = 3.6 * (image - wanted).abs().mean()
    if example.has_alpha:
        loss = loss + 1.2 * (alpha - crop(views.masks, picked, corners, side)).abs().mean()
    if perceptual is not None:
        loss = loss + 1.2 * perceptual(image, wanted).mean()
    return loss * -math.expm1(-0.1 * len(views))
