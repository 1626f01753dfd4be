"""The networks that are trained: a frozen Stable Diffusion with LoRA, and the decoder."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import diffusers
import peft
import torch
import transformers
from torch import Tensor, nn

from ..recon.core.errors import InputError
from ..recon.core.images import resize
from . import latent
from .checkpoint import Checkpoint
from .settings import TrainSettings
from .storage import Tensors
from .triplane import Decoder

UNET_RANK, TEXT_RANK = 32, 4
_MATRIX = r"\.lora_(?P<half>[AB])\.default\.weight"
_UNET_KEY = re.compile(r"(?P<owner>.*)\.to_(?P<role>q|k|v|out)(\.0)?" + _MATRIX)
_TEXT_KEY = re.compile(r".*layers\.(?P<owner>\d+)\.self_attn\.(?P<role>q|k|v|out)_proj" + _MATRIX)


@contextmanager
def _loading(base: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"The base model {base} cannot be loaded. Give a diffusers folder or a Hugging Face "
            f"repository with safetensors weights. ({str(error).splitlines()[0]})"
        ) from error


def check_base(base: str) -> None:
    """Reads only small files, so that a wrong choice shows at once."""
    with _loading(base):
        scheduler: Any = diffusers.DDPMScheduler.load_config(base, subfolder="scheduler")
        unet: Any = diffusers.UNet2DConditionModel.load_config(base, subfolder="unet")
    is_plain = unet["in_channels"] == latent.CHANNELS and not unet.get("addition_embed_type")
    if scheduler.get("prediction_type") != "v_prediction" or not is_plain:
        raise InputError(
            f"The base model {base} is not like Stable Diffusion 2 (768): it must predict v "
            "for 4 latent channels, from one text encoder."
        )


def _part(kind: Any, base: str, name: str) -> Any:
    with _loading(base):
        network = kind.from_pretrained(base, subfolder=name, use_safetensors=True)
    return network.float().requires_grad_(False)


class ImageEncoder:
    def __init__(self, base: str, device: torch.device) -> None:
        self.vae = _part(diffusers.AutoencoderKL, base, "vae").to(device)

    @torch.no_grad()
    def __call__(self, views: Tensor, size: int) -> Tensor:
        """Three `views` [3, H, W, 3] in [0, 1] to their stacked latent [4, 3 size, size]."""
        images = resize(views, size * 2 ** (len(self.vae.config.block_out_channels) - 1))
        planes = self.vae.encode(images.movedim(-1, 1) * 2 - 1).latent_dist.mean
        return torch.cat(list(planes * self.vae.config.scaling_factor), 1)


def _with_lora(network: Any, rank: int, targets: list[str]) -> Any:
    config = peft.LoraConfig(
        r=rank, lora_alpha=rank, target_modules=targets, init_lora_weights="gaussian"
    )
    return peft.inject_adapter_in_model(config, network)


def _lora_of(network: nn.Module, pattern: re.Pattern[str], joint: str) -> Tensors:
    """peft's matrices under the checkpoint's names."""
    halves = {"A": "down", "B": "up"}
    return {
        f"{key['owner']}{joint}to_{key['role']}_lora.{halves[key['half']]}.weight": weight
        for name, weight in network.named_parameters()
        if (key := pattern.fullmatch(name))
    }


class Networks(nn.Module):
    def __init__(self, settings: TrainSettings) -> None:
        super().__init__()
        base, self.latent_size = settings.base, settings.latent_size
        with _loading(base):
            self.tokenizer = transformers.CLIPTokenizer.from_pretrained(base, subfolder="tokenizer")
        unet = _part(diffusers.UNet2DConditionModel, base, "unet")
        text = _part(transformers.CLIPTextModel, base, "text_encoder")
        torch.manual_seed(settings.seed)
        self.unet = _with_lora(unet, UNET_RANK, ["to_q", "to_k", "to_v", "to_out.0"])
        self.text = _with_lora(text, TEXT_RANK, ["q_proj", "k_proj", "v_proj", "out_proj"])
        self.decoder = Decoder(settings.decoder_width)

    def trained(self) -> Tensors:
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

    def context(self, prompts: list[str]) -> Tensor:
        ids = self.tokenizer(
            prompts, padding="max_length", max_length=77, truncation=True, return_tensors="pt"
        ).input_ids
        return self.text(ids.to(self.text.device))[0]

    def forward(
        self, clean: Tensor, noisy: Tensor, times: Tensor, prompts: list[str]
    ) -> tuple[Tensor, Tensor]:
        """The predicted v of the `noisy` latents, and the planes of the `clean` ones."""
        return self.unet(noisy, times, self.context(prompts)).sample, self.decoder.planes(clean)

    @torch.no_grad()
    def sample(self, prompts: list[str], seed: int, steps: int = 32, cfg: float = 7) -> Tensor:
        """Latents [B, 4, 3S, S], by the paper's Euler ancestral sampling."""
        solver: Any = diffusers.EulerAncestralDiscreteScheduler(
            trained_betas=latent.betas().tolist(), timestep_spacing="trailing"
        )
        solver.set_timesteps(steps, self.text.device)
        generator, size = torch.Generator().manual_seed(seed), self.latent_size
        context = self.context([*prompts, *[""] * len(prompts)])
        x = torch.randn(len(prompts), latent.CHANNELS, 3 * size, size, generator=generator)
        x = x.to(context.device) * solver.init_noise_sigma
        for time, sigma in zip(solver.timesteps, solver.sigmas, strict=False):
            noisy = solver.scale_model_input(x, time)
            prompted, plain = self.unet(noisy.repeat(2, 1, 1, 1), time, context).sample.chunk(2)
            x0 = (noisy - sigma * plain.lerp(prompted, cfg)) / (1 + sigma**2).sqrt()
            noise = (x - x0.clamp(-latent.LIMIT, latent.LIMIT)) / sigma
            x = solver.step(noise, time, x, generator).prev_sample
        return x

    def checkpoint(self) -> Checkpoint:
        """It shares its weights with these networks."""
        unet = _lora_of(self.unet, _UNET_KEY, ".processor.")
        text = _lora_of(self.text, _TEXT_KEY, ".")
        return Checkpoint(self.decoder, unet, text, self.latent_size)
