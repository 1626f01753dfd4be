"""The host's model management and attention patches, for the pack's own networks."""

from collections.abc import Callable
from typing import Any

import comfy.ldm.modules.attention as attention
import comfy.model_management as management
import comfy.model_patcher
import comfy.patcher_extension
import torch
from comfy.ldm.modules.diffusionmodules.openaimodel import UNetModel
from torch import Tensor, nn

from ...recon.core.errors import InputError

Options = dict[str, Any]
"""The host's `transformer_options`, which its patches see as `extra_options`."""


def network_dtype() -> torch.dtype:
    """Returns the precision that the host would run a UNet in on its device."""
    is_half = management.should_use_fp16(management.get_torch_device())
    return torch.float16 if is_half else torch.float32


def hand_to_host(network: nn.Module) -> Any:
    """Hands `network` to the host, which offloads it when it needs the room."""
    devices = management.get_torch_device(), management.unet_offload_device()
    return comfy.model_patcher.ModelPatcher(network, *devices)


def load_fully(patcher: Any, working_memory: int) -> Any:
    """Returns the network of `hand_to_host`, on the GPU. Its layers cannot be streamed, so it loads whole."""
    management.load_models_gpu([patcher], working_memory, force_full_load=True)
    return patcher.model


def clip_states(clip_vision: Any, images: Tensor) -> Tensor:
    """Returns the penultimate states [1 + V, T, C] of a picture that is zero once normalised, and of `images`."""
    states = [clip_vision.encode_image(part).penultimate_hidden_states for part in images.split(8)]
    size = clip_vision.image_size
    zero = torch.zeros(1, 3, size, size, device=clip_vision.load_device)
    blank = clip_vision.model(pixel_values=zero, intermediate_output=-2)[1]
    return torch.cat([part.float().cpu() for part in (blank, *states)])


def unet_of(model: Any, needed_by: str) -> Any:
    """Returns the UNet of `model`. Raises InputError, in the name of `needed_by`, if it has none."""
    network = model.get_model_object("diffusion_model")
    if not isinstance(network, UNetModel):
        raise InputError(f"{needed_by} works on UNet models, such as SD1.5, and this is not one.")
    return network


def cross_attentions(unet: Any) -> dict[tuple[str, int, int], Any]:
    """Returns the cross-attention layers by `layer_key`, in diffusers' order: down, up, middle."""
    stages = ("input", unet.input_blocks), ("output", unet.output_blocks)
    return {
        (stage, number, index): layer.attn2
        for stage, blocks in (*stages, ("middle", [unet.middle_block or ()]))
        for number, block in enumerate(blocks)
        for module in block
        for index, layer in enumerate(getattr(module, "transformer_blocks", ()))
    }


def layer_key(options: Options) -> tuple[str, int, int]:
    """Returns the name of the layer that a patch is being called for."""
    stage, number = options["block"]
    return stage, number, options["block_index"]


def attend(q: Tensor, k: Tensor, v: Tensor, heads: int) -> Tensor:
    """Runs the host's fastest attention."""
    return attention.optimized_attention(q, k, v, heads)


def wrap_model_call(model: Any, key: str, wrapper: Callable[..., Tensor]) -> None:
    """Has every call of `model` go through `wrapper`."""
    model.add_wrapper_with_key(comfy.patcher_extension.WrappersMP.APPLY_MODEL, key, wrapper)


def is_wrapped(model: Any, key: str) -> bool:
    """Returns whether `wrap_model_call` has been applied under `key`."""
    return bool(model.get_wrappers(comfy.patcher_extension.WrappersMP.APPLY_MODEL, key))
