"""Turns the host's MODEL and CLIP into StableSSDNeRF's."""

from dataclasses import dataclass
from typing import Any

import comfy.lora
import comfy.model_sampling
import torch
from comfy.ldm.modules.diffusionmodules.openaimodel import UNetModel
from torch import Tensor

from ...recon.core.errors import InputError
from ...ssdnerf import latent
from ...ssdnerf.checkpoint import Checkpoint
from ...ssdnerf.storage import Tensors
from ...ssdnerf.triplane import Decoder

ROLES = ("q", "k", "v", "out")


class _Sampling(comfy.model_sampling.ModelSamplingDiscrete, comfy.model_sampling.V_PREDICTION):
    """The host's "linear" schedule is Stable Diffusion's, so the sigmas are given to it."""

    def __init__(self) -> None:
        super().__init__()
        self.set_sigmas(latent.sigmas())


@dataclass(frozen=True)
class LatentDecoder:
    """A checkpoint's decoder, and the latents that it takes."""

    decoder: Decoder
    size: int
    scale: float
    """The host's samplers divide their result by this, as for the base model's VAE."""

    def empty(self) -> Tensor:
        """Returns a latent of zeros, for a sampler to start from."""
        return torch.zeros(1, latent.CHANNELS, 3 * self.size, self.size)

    def unscaled(self, samples: Tensor) -> Tensor:
        """Returns a sampler's LATENT as the latent [4, 3S, S] that the decoder reads."""
        if samples.shape[1:] != self.empty().shape[1:]:
            raise InputError(
                "This latent is not the checkpoint's triplane. Give the sampler the latent from Load StableSSDNeRF."
            )
        if len(samples) != 1:
            raise InputError(f"Got {len(samples)} latents. Pick one with Latent From Batch.")
        return samples[0].float() * self.scale


def _mismatch(detail: str) -> InputError:
    return InputError(
        f"The StableSSDNeRF checkpoint does not fit the base model: {detail}. Load the base that it "
        "was trained on. For the cars, that is Stable Diffusion 2.0 (768-v-ema)."
    )


def _patch(patcher: Any, lora: Tensors, targets: dict[str, str]) -> None:
    """Adds `lora` to the weights that are the values of `targets`, all of them and no others."""
    wanted = {f"{name}_lora.{half}.weight" for name in targets for half in ("down", "up")}
    if odd := sorted(wanted ^ set(lora)):
        raise _mismatch(f"only one of them has {odd[0]}")
    for name, key in targets.items():
        down, up = (lora[f"{name}_lora.{half}.weight"].shape for half in ("down", "up"))
        rows, columns = patcher.model.get_parameter(key).shape
        if (down, up) != ((*down[:1], columns), (rows, *down[:1])):
            raise _mismatch(f"{name} has another size")
    patcher.add_patches(comfy.lora.load_lora(lora, targets))


def _unet_targets(model: Any) -> dict[str, str]:
    if not isinstance(model.get_model_object("diffusion_model"), UNetModel):
        raise _mismatch("the model is not a UNet")
    present = model.model.state_dict()
    return {
        name: key
        for name, key in comfy.lora.model_lora_keys_unet(model.model, {}).items()
        if ".processor.to_" in name and not name.startswith("unet.") and key in present
    }


def _text_targets(clip: Any, lora: Tensors) -> dict[str, str]:
    """The host keeps Stable Diffusion 2's last text layer, which is never used and has no LoRA."""
    keys = comfy.lora.model_lora_keys_clip(clip.cond_stage_model, {})
    name = "text_encoder.text_model.encoder.layers.{}.self_attn.{}_proj".format
    layers = [layer for layer in range(len(keys)) if name(layer, "q") in keys]
    if layers and f"{layers[-1]}.to_q_lora.up.weight" not in lora:
        layers.pop()
    return {f"{layer}.to_{role}": keys[name(layer, role)] for layer in layers for role in ROLES}


def _clipped(guided: dict[str, Any]) -> Tensor:
    return guided["denoised"].clamp(-latent.LIMIT, latent.LIMIT)


def apply(checkpoint: Checkpoint, model: Any, clip: Any) -> tuple[Any, Any, LatentDecoder]:
    """Clones of the base's MODEL and CLIP that sample triplanes, and what decodes those."""
    model = model.clone()
    _patch(model, checkpoint.unet, _unet_targets(model))
    if not hasattr(clip, "cond_stage_model"):
        raise _mismatch("the text encoder is not a CLIP")
    clip = clip.clone()
    _patch(clip.patcher, checkpoint.text, _text_targets(clip, checkpoint.text))
    model.add_object_patch("model_sampling", _Sampling())
    model.set_model_sampler_post_cfg_function(_clipped)
    scale = model.get_model_object("latent_format").scale_factor
    return model, clip, LatentDecoder(checkpoint.decoder, checkpoint.latent_size, scale)
