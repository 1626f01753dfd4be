"""A small stand-in for Stable Diffusion 2, in diffusers' layout, for tests and benchmarks.

It learns from captioned 2D pictures: strips of three snapshots from random sides and distances.
"""

import math
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor

from ...cli.install import find_host
from ...recon.assets.asset import Asset
from ...recon.core.cameras import Orbit
from ...recon.core.images import WHITE
from . import solids

WIDTH, HEAD, TEXT_WIDTH, TEXT_LAYERS = 64, 32, 32, 2
PICTURE, SNAPSHOTS, BATCH = 16, 48, 8


def _networks() -> tuple[Any, Any, Any]:
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        block_out_channels=(16, 16),
        norm_num_groups=2,
        mid_block_add_attention=False,
    )
    unet = diffusers.UNet2DConditionModel(
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D",) * 2,
        block_out_channels=(WIDTH, WIDTH),
        layers_per_block=1,
        cross_attention_dim=TEXT_WIDTH,
        attention_head_dim=WIDTH // HEAD,
        use_linear_projection=True,
    )
    shape: dict[str, Any] = {
        "hidden_size": TEXT_WIDTH,
        "intermediate_size": 2 * TEXT_WIDTH,
        "num_hidden_layers": TEXT_LAYERS,
        "num_attention_heads": 2,
    }
    return vae, unet, transformers.CLIPTextModel(transformers.CLIPTextConfig(**shape))


def _snapshots() -> Tensor:
    """[pairings, SNAPSHOTS, 3, PICTURE, PICTURE] in [-1, 1]."""
    chance, pictures = np.random.default_rng(1), []
    for pairing in solids.PAIRINGS:
        cameras = Orbit(lowest=-0.5, highest=math.pi / 2).sample(
            SNAPSHOTS, 0, torch.default_generator
        )
        cameras.positions.mul_(torch.empty(SNAPSHOTS, 1).uniform_(0.9, 1.4))
        surface = Asset.of(solids.solid(*pairing, chance)).surface
        pictures.append(surface.render(cameras, None, PICTURE).image(WHITE))
    return torch.stack(pictures).movedim(-1, 2) * 2 - 1


def _fit(weights: list[Tensor], loss: Any, steps: int) -> None:
    optimiser = torch.optim.Adam(weights, betas=(0.9, 0.99), fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 2e-3 * min((step + 1) / 20, 1, 2 * (1 - step / steps))
        loss().backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimiser.step()
        optimiser.zero_grad()


def _pretrain(vae: Any, unet: Any, contexts: Tensor, scheduler: Any, steps: int) -> None:
    """`contexts` are those of the pairings, and last of the empty prompt."""
    pictures = _snapshots().flatten(0, 1)

    def autoencoding() -> Tensor:
        batch = pictures[torch.randint(len(pictures), (BATCH,))]
        code = vae.encode(batch).latent_dist.mean
        decoded = vae.decode(code + 0.2 * torch.randn_like(code)).sample
        return F.mse_loss(decoded, batch) + 0.01 * code.square().mean()

    _fit(list(vae.parameters()), autoencoding, steps // 4)
    with torch.no_grad():
        codes = vae.encode(pictures).latent_dist.mean.unflatten(0, (-1, SNAPSHOTS))
    vae.register_to_config(scaling_factor=1 / float(codes.std()))

    def denoising() -> Tensor:
        pairings, times = torch.randint(len(codes), (BATCH,)), torch.randint(1000, (BATCH,))
        strips = codes[pairings[:, None], torch.randint(SNAPSHOTS, (BATCH, 3))]
        clean = strips.transpose(1, 2).flatten(2, 3) * vae.config.scaling_factor
        noise = torch.randn_like(clean)
        context = contexts[pairings.where(torch.rand(BATCH) > 0.1, -1)]
        predicted = unet(scheduler.add_noise(clean, noise, times), times, context).sample
        return F.mse_loss(predicted, scheduler.get_velocity(clean, noise, times))

    _fit(list(unet.parameters()), denoising, steps)


def write_base(folder: Path, steps: int) -> Path:
    """With 0 `steps` the weights stay random. The text encoder's always do."""
    torch.manual_seed(0)
    vae, unet, text = _networks()
    for name, weight in text.named_parameters():
        # Words must outweigh their positions, or all prompts would read alike.
        if "token_embedding" in name:
            weight.data.normal_()
    tokenizer = transformers.CLIPTokenizer.from_pretrained(find_host().code / "comfy/sd1_tokenizer")
    scheduler = diffusers.DDPMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        prediction_type="v_prediction",
    )
    if steps:
        prompts = [*(solids.caption(*pairing) for pairing in solids.PAIRINGS), ""]
        ids = tokenizer(prompts, padding="max_length", max_length=77, return_tensors="pt").input_ids
        _pretrain(vae, unet, text(ids)[0].detach(), scheduler, steps)
    parts = {
        "vae": vae,
        "unet": unet,
        "text_encoder": text,
        "tokenizer": tokenizer,
        "scheduler": scheduler,
    }
    for name, part in parts.items():
        part.save_pretrained(folder / name)
    return folder
