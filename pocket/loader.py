"""Wraps the pocket model's networks as the host's MODEL, CLIP, VAE and CONTROL_NET values."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ..adapters.host.execution import notify
from ..adapters.host.networks import CASTING, as_controlnet, as_vae, new_model
from ..adapters.host.patches import hand_to_host
from ..adapters.host.vae import set_native_views
from . import networks, vocabulary

WEIGHTS = Path(__file__).with_name("pocket.safetensors")
MOST_CFG = 3.0


class Clip:
    """The part of the host's CLIP that text encoding nodes call."""

    def __init__(self, encoder: networks.TextEncoder) -> None:
        self.encoder = encoder

    def tokenize(self, text: str, **_: Any) -> list[int]:
        if notice := vocabulary.unknown_words_notice(text):
            notify(notice)
        return vocabulary.tokenize(text)

    def encode_from_tokens_scheduled(self, tokens: list[int], **_: Any) -> list[list[Any]]:
        context, pooled = self.encoder.encode(torch.tensor([tokens]))
        return [[context, {"pooled_output": pooled}]]


def _loaded(network: nn.Module, name: str, weights: dict[str, Tensor]) -> Any:
    state = {
        key.removeprefix(name + "."): value
        for key, value in weights.items()
        if key.startswith(name + ".")
    }
    network.load_state_dict(state)
    return network.requires_grad_(False).eval()


def _gentle_cfg(args: dict[str, Any]) -> Tensor:
    """Stable Diffusion's usual guidance turns this model's views to speckle."""
    guided: Tensor = args["uncond"].lerp(args["cond"], min(args["cond_scale"], MOST_CFG))
    return guided


def load_pocket() -> tuple[Any, Clip, Any, Any, Any]:
    """The model, its text encoder, its VAE, and its Tile and Depth ControlNets."""
    # With dynamic VRAM, the host's layers take weights as they come, and the file's are float16.
    weights = {key: value.float() for key, value in load_file(WEIGHTS).items()}
    model = new_model("Pocket", networks.unet_config(), networks.SIGMA_DATA)
    _loaded(model.diffusion_model, "unet", weights)
    tile, depth = (
        as_controlnet(_loaded(networks.controlnet(CASTING), name, weights), networks.HINT_RATIO)
        for name in ("tile", "depth")
    )
    clip = Clip(_loaded(networks.TextEncoder(), "text", weights))
    vae = as_vae(_loaded(networks.Autoencoder(), "vae", weights), networks.LATENT_CHANNELS)
    set_native_views(vae, networks.SIZE, networks.BACKGROUND)
    patcher = hand_to_host(model)
    patcher.set_model_sampler_cfg_function(_gentle_cfg)
    return patcher, clip, vae, tile, depth
