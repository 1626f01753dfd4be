"""The host's text encoders and sampling, one call at a time."""

from collections.abc import Collection
from typing import Any

import comfy.model_management
import comfy.sampler_helpers
import comfy.samplers
import torch
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key, copy_nested_dicts
from torch import Tensor

from ...recon.core.errors import InputError

LARGEST_CHUNK = 8
"""Views. Past this a GPU gains nothing, and progress and cancelling get coarse."""


def encode_text(clip: Any, text: str) -> list[list[Any]]:
    """Returns the CONDITIONING of `text`."""
    conditioning: list[list[Any]] = clip.encode_from_tokens_scheduled(clip.tokenize(text))
    return conditioning


def encode_with_pictures(clip: Any, text: str, *pictures: Tensor) -> list[list[Any]]:
    """Returns Qwen-Image-Edit's CONDITIONING of `text` and `pictures` [1, H, W, 3], with no references."""
    import nodes

    node = nodes.NODE_CLASS_MAPPINGS["TextEncodeQwenImageEditPlus"]
    conditioning: list[list[Any]] = node.execute(clip, text, None, *pictures)[0]
    return conditioning


def signal_scales(model: Any, sigmas: Tensor) -> list[float]:
    """Returns the alpha that goes with each of `sigmas`, in x = alpha x0 + sigma noise."""
    sampling, zero, one = model.get_model_object("model_sampling"), torch.zeros(1), torch.ones(1)
    return [float(sampling.noise_scaling(sigma, zero, one)) for sigma in sigmas.cpu()]


def to_model_space(model: Any, latents: Tensor) -> Tensor:
    """Scales a VAE's `latents` as the model takes them. Raises InputError if they do not suit it."""
    expected = model.get_model_object("latent_format").latent_channels
    if latents.shape[1] != expected:
        raise InputError(
            f"The VAE makes latents of {latents.shape[1]} channels, and the model takes {expected}. "
            "Use the VAE that belongs to the model."
        )
    scaled: Tensor = model.model.process_latent_in(latents)
    return scaled


def from_model_space(model: Any, x0: Tensor) -> Tensor:
    """Undoes `to_model_space`."""
    latents: Tensor = model.model.process_latent_out(x0)
    return latents


def add_noise(model: Any, x0: Tensor, noise: Tensor, sigma: float) -> Tensor:
    """Eq. 1, as the host's samplers begin."""
    sampling = model.get_model_object("model_sampling")
    from_scratch = sigma >= float(sampling.sigma_max) * (1 - 1e-5)
    x: Tensor = sampling.noise_scaling(
        torch.tensor(sigma), noise.expand_as(x0).clone(), x0, from_scratch
    )
    return x


def stage_models(model: Any, controls: Collection[Any], latents: Tensor) -> int:
    """Loads the networks, and returns how many views then fit in the free memory."""
    one_view = model.model.memory_required([2, *latents.shape[1:]])
    models = [model, *(patcher for control in controls for patcher in control.get_models())]
    extra = sum(control.inference_memory_requirements(model.model_dtype()) for control in controls)
    comfy.model_management.load_models_gpu(models, memory_required=one_view + extra)
    # The host batches the two halves of CFG only when it has this margin.
    return int(
        min(max(model.get_free_memory(model.load_device) // (1.5 * one_view), 1), LARGEST_CHUNK)
    )


def _unless_staged(prepare: Any, model: Any, shape: Any, conds: Any, **options: Any) -> Any:
    """Skips the host's staging of a chunk's networks, where `stage_models` has left none to load."""
    helpers = comfy.sampler_helpers
    others = helpers.get_additional_models(conds, model.model_dtype())[0]
    is_plain = len(prepare.wrappers) == 1 and not (
        model.get_nested_additional_models()
        or helpers.get_additional_models_from_model_options(options["model_options"])
    )
    if is_plain and {model, *others} <= set(comfy.model_management.loaded_models(True)):
        return model.model, conds, others
    return prepare(model, shape, conds, **options)


class _OneCall(comfy.samplers.Sampler):
    """Going through the host's sampling applies every LoRA, hook and patch."""

    def __init__(self, sigma: float) -> None:
        self.sigma = sigma

    def sample(
        self,
        guider: Any,
        sigmas: Tensor,
        extra_args: dict[str, Any],
        callback: Any,
        x: Tensor,
        *_: Any,
    ) -> Any:
        return guider(x, x.new_full((len(x),), self.sigma), **extra_args)


def denoise(
    model: Any,
    conditionings: list[Any],
    cfg: float,
    x: Tensor,
    initial: Tensor,
    sigmas: list[float],
    index: int,
    seed: int,
    for_patches: dict[str, Any],
) -> Tensor:
    """Eq. 5: the guided prediction of x0 at level `index`, as a latent that the VAE can decode.

    Each chunk is a sampling of its own, so that no patch carries one view's state over to another.
    """
    guider = comfy.samplers.CFGGuider(model)
    guider.set_conds(*conditionings)
    guider.set_cfg(cfg)
    options = copy_nested_dicts(model.model_options["transformer_options"]) | for_patches
    add_wrapper_with_key(WrappersMP.PREPARE_SAMPLING, "mvedit", _unless_staged, options)
    guider.model_options = model.model_options | {"transformer_options": options}
    x0: Tensor = guider.sample(
        x, initial, _OneCall(sigmas[index]), torch.tensor(sigmas), disable_pbar=True, seed=seed
    )
    return x0.cpu()
