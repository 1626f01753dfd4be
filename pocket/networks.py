"""The pocket model's networks: the host's UNet, ControlNet and TAESD blocks at small width."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..adapters.host.networks import new_controlnet, taesd_block, taesd_conv
from ..recon.core.images import Colour, over
from ..recon.inputs.matte import colour_distance, coverage
from .vocabulary import WORDS

SIZE = 128
BACKGROUND: Colour = (0x8C / 255, 0xBF / 255, 1.0)
"""Sky blue, which no colour of the vocabulary comes near, so that white objects key cleanly."""
KEY_TOLERANCE = 0.08
WIDTH = 64
TEXT_WIDTH = 32
LATENT_CHANNELS = 16
HINT_RATIO = 2
"""The ControlNets read their hints at this multiple of the latent's size."""
GAINS = (1.5, 1.5, 1.5, 24.0)
"""Latent units for R, G, B and coverage. The model has no idea what a cow looks like, so
coverage is scaled to stay readable at the highest noise: it repaints shapes and keeps them."""
SIGMA_DATA = torch.tensor([0.3, 0.3, 0.3, 12.0]).repeat_interleave(4)[:, None, None]
"""The latent channels' root mean square, which preconditions the UNet (Karras et al. 2022)."""


def shared_config() -> dict[str, Any]:
    """Constructor arguments that the UNet and the ControlNets have in common."""
    return {
        "image_size": SIZE // 8,
        "in_channels": LATENT_CHANNELS,
        "model_channels": WIDTH,
        "channel_mult": [1, 1],
        "num_res_blocks": [1, 1],
        "transformer_depth": [0, 1],
        "transformer_depth_middle": 1,
        "transformer_depth_output": [0, 0, 1, 1],
        "num_head_channels": 32,
        "use_spatial_transformer": True,
        "use_linear_in_transformer": True,
        "use_scale_shift_norm": True,
        "context_dim": TEXT_WIDTH,
        "num_classes": "sequential",
        "adm_in_channels": TEXT_WIDTH,
        "legacy": False,
        "dtype": torch.float32,
    }


def unet_config() -> dict[str, Any]:
    return shared_config() | {"out_channels": LATENT_CHANNELS}


def controlnet(operations: Any) -> nn.Module:
    """The host's ControlNet, less its 8x hint block, which would outweigh the whole UNet."""
    hint_block = [
        nn.PixelUnshuffle(HINT_RATIO),
        operations.Conv2d(3 * HINT_RATIO**2, WIDTH, 3, padding=1),
        nn.SiLU(),
        operations.Conv2d(WIDTH, WIDTH, 1),
    ]
    return new_controlnet(shared_config(), operations, hint_block)


class TextEncoder(nn.Embedding):
    """One vector a word, whatever their order."""

    def __init__(self) -> None:
        super().__init__(1 + len(WORDS), TEXT_WIDTH)

    def encode(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Ids [B, L] to the cross-attention context [B, L, C] and the pooled vector [B, C]."""
        context = self(ids)
        return context, (context * (ids > 0)[..., None]).sum(1)


class Autoencoder(nn.Module):
    """Images [B, 3, H, W] in [-1, 1] to latents [B, 16, H/8, W/8], and back.

    The encoder is fixed: premultiplied RGBA at a quarter of the size, four cells to a latent
    pixel. The decoder is trained to restore edges from that.
    """

    def __init__(self) -> None:
        super().__init__()
        conv, block = taesd_conv, taesd_block
        self.detail = nn.Sequential(
            conv(4, 32), block(32, 32), block(32, 32), conv(32, 3 * 16), nn.PixelShuffle(4)
        )

    def encode(self, images: Tensor) -> Tensor:
        rgb = images.movedim(1, -1) / 2 + 0.5
        contrast = colour_distance(rgb, BACKGROUND)
        alpha = coverage(contrast, (contrast < KEY_TOLERANCE).float(), KEY_TOLERANCE)
        centred = rgb - over(alpha / 2, alpha, BACKGROUND)
        cells = torch.cat([centred, alpha], -1) * rgb.new_tensor(GAINS)
        return F.pixel_unshuffle(F.avg_pool2d(cells.movedim(-1, 1), 4), 2)

    def decode(self, latents: Tensor) -> Tensor:
        cells = F.pixel_shuffle(latents, 2).movedim(1, -1) / latents.new_tensor(GAINS)
        alpha = cells[..., 3:].clamp(0, 1)
        centred = cells[..., :3].clamp(-alpha / 2, alpha / 2)
        rgb = over(centred + alpha / 2, alpha, BACKGROUND).movedim(-1, 1) * 2 - 1
        detail: Tensor = self.detail(torch.cat([centred * 2, alpha], -1).movedim(-1, 1))
        return F.interpolate(rgb, scale_factor=4, mode="bilinear") + detail
