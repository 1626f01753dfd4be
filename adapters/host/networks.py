"""The host's network classes, and its MODEL, VAE and CONTROL_NET values around small ones."""

from typing import Any

import comfy.cldm.cldm
import comfy.controlnet
import comfy.latent_formats
import comfy.model_base
import comfy.model_management as management
import comfy.model_sampling
import comfy.ops
import comfy.sd
import comfy.supported_models_base
import comfy.taesd.taesd as taesd
import torch
from comfy.ldm.modules.diffusionmodules import openaimodel
from torch import Tensor, nn

from .patches import hand_to_host

TRAINABLE, CASTING = comfy.ops.disable_weight_init, comfy.ops.manual_cast
"""The host's layers: plain ones, and ones that bring their weights to their input's device."""
taesd_conv, taesd_block = taesd.conv, taesd.Block


def new_unet(config: dict[str, Any]) -> nn.Module:
    """Returns the host's UNet with the constructor arguments `config`, to be trained."""
    return openaimodel.UNetModel(**config, operations=TRAINABLE)


def new_controlnet(config: dict[str, Any], layers: Any, hint_block: list[nn.Module]) -> nn.Module:
    """Returns the host's ControlNet, made of `layers`, with `hint_block` in place of its own."""
    network: nn.Module = comfy.cldm.cldm.ControlNet(**config, hint_channels=3, operations=layers)
    network.input_hint_block = openaimodel.TimestepEmbedSequential(*hint_block)
    return network


def sd15_sigmas() -> Tensor:
    """Returns the sigma of each of Stable Diffusion's thousand timesteps."""
    return comfy.model_sampling.ModelSamplingDiscrete().sigmas


class _PooledModel(comfy.model_base.BaseModel):
    def encode_adm(self, **conditioning: Any) -> Any:
        return conditioning["pooled_output"]


def new_model(family: str, unet_config: dict[str, Any], sigma_data: Tensor) -> Any:
    """Returns a v-prediction model with a pooled prompt, for `hand_to_host` once it has weights."""

    class LatentFormat(comfy.latent_formats.LatentFormat):
        latent_channels = unet_config["in_channels"]

    # The host names a model's family after this class.
    traits = {"latent_format": LatentFormat, "unet_extra_config": {}, "memory_usage_factor": 0.1}
    config = type(family, (comfy.supported_models_base.BASE,), traits)(unet_config)
    device, offload = management.get_torch_device(), management.unet_offload_device()
    model = _PooledModel(config, comfy.model_base.ModelType.V_PREDICTION, offload)
    model.model_sampling.sigma_data = sigma_data.to(device)
    return model


def as_controlnet(network: nn.Module, hint_ratio: int) -> Any:
    """Returns a CONTROL_NET whose hints are `hint_ratio` times the latent's size."""
    control = comfy.controlnet.ControlNet(
        network, compression_ratio=hint_ratio, load_device=management.get_torch_device()
    )
    control.upscale_algorithm = "area"
    return control


def as_vae(network: nn.Module, channels: int) -> Any:
    """Returns a VAE around `network`, which has `encode` and `decode`."""
    # The host's class only builds networks that it recognises, so it gets this one afterwards.
    device = management.get_torch_device()
    vae = comfy.sd.VAE(taesd.TAESD().state_dict(), device, dtype=torch.float32)
    vae.first_stage_model, vae.latent_channels, vae.size = network, channels, None
    vae.patcher = hand_to_host(network)
    return vae
