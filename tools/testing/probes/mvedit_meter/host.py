"""Has the running ComfyUI work on the make-believe GPU, with hollow networks."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import comfy.model_management as management
import comfy.model_patcher
import comfy.utils
import execution
import folder_paths
import lpips
import torch
import warp as wp
from safetensors.torch import load_file
from torch import nn
from torch.nn.modules.module import _IncompatibleKeys

from .hollow import NAME, HollowCalls, hollow_out
from .meter import CPU_SECONDS, UNCOUNTED, Meter
from .second_device import GPU, marked, second_device, tensors_in

FREE_MEMORY = 4 * 2**30
GRID = "grid.safetensors"
"""In the input folder: what Zero123++'s VAE answers."""


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Has `owner.name` call `wrapper`, with the original as its first argument."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def _claim_a_gpu() -> None:
    answers: dict[Any, dict[str, Any]] = {
        management: {
            "get_torch_device": GPU,
            "text_encoder_device": GPU,
            "get_free_memory": FREE_MEMORY,
            "free_memory": [],
            "cuda_device_context": nullcontext(),
            "supports_cast": True,
            "pytorch_attention_flash_attention": True,
            "should_use_fp16": False,
            "should_use_bf16": False,
        },
        torch.cuda: {"synchronize": None},
        wp: {"get_cuda_devices": [SimpleNamespace(arch=75)], "get_cuda_supported_archs": [75]},
    }
    for owner, values in answers.items():
        for name, value in values.items():
            setattr(owner, name, lambda *_, answer=value, **__: answer)
    torch.version.cuda = "13.0"


def _hollow_networks(meter: Meter) -> None:
    """All that the host manages is hollow, and so is LPIPS. Their weights are never read or moved."""
    calls = HollowCalls()

    def handed_over(init: Any, patcher: Any, model: nn.Module, *args: Any, **kwargs: Any) -> None:
        init(patcher, model, *args, **kwargs)
        hollow_out(model)

    def loaded(load: Any, network: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("assign"):
            return load(network, *args, **kwargs)
        if isinstance(network, lpips.LPIPS):
            hollow_out(network)
        return _IncompatibleKeys([], [])

    def moved(apply: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(module, NAME):
            return apply(module, *args, **kwargs)
        marked(list(module.buffers()))
        return module

    def called(call: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if calls.is_tracing or not hasattr(module, NAME) or not tensors_in((args, kwargs)):
            return call(module, *args, **kwargs)
        with meter.booking(UNCOUNTED), torch._C.DisableTorchFunction():
            result, batch, flops = calls(module, args, kwargs)
            if getattr(module, NAME) == "Zero123 vae" and result.shape[1] == 3:
                result.copy_(load_file(Path(folder_paths.get_input_directory(), GRID))["grid"])
            if getattr(module, NAME) == "BiRefNet":
                pixels = kwargs["pixel_values"]
                result.copy_(
                    100 * ((pixels - pixels[..., :1, :1]).abs().amax(1, keepdim=True) - 0.3)
                )
        meter.networks[getattr(module, NAME)].update(evaluations=batch, flops=flops)
        return result

    def read(load: Any, path: str, *args: Any, return_metadata: bool = False, **kwargs: Any) -> Any:
        if Path(path).parent.name != "diffusion_models":
            return load(path, *args, return_metadata=return_metadata, **kwargs)
        # The system refuses to map a file that is larger than its memory, however blank.
        header = json.loads(comfy.utils.safetensors_header(path))
        metadata, zero = header.pop("__metadata__"), torch.zeros((), dtype=torch.half)
        weights = {key: zero.expand(entry["shape"]) for key, entry in header.items()}
        return (weights, metadata) if return_metadata else weights

    _wrap(comfy.utils, "load_torch_file", read)
    _wrap(comfy.model_patcher.ModelPatcher, "__init__", handed_over)
    _wrap(nn.Module, "load_state_dict", loaded)
    _wrap(nn.Module, "_apply", moved)
    _wrap(nn.Module, "__call__", called)


def _metered_nodes(meter: Meter) -> None:
    def staged(load: Any, patchers: list[Any], *args: Any, **kwargs: Any) -> Any:
        is_denoiser = any(hasattr(patcher.model, "diffusion_model") for patcher in patchers)
        meter.add("stagings" if is_denoiser else "other_stagings", 1)
        return load(patchers, *args, **kwargs)

    async def executed(run: Any, server: Any, graph: Any, caches: Any, key: str, *rest: Any) -> Any:
        meter.node = graph.get_display_node_id(key)
        meter.add("runs", 1)
        with second_device(meter), meter.booking(CPU_SECONDS):
            return await run(server, graph, caches, key, *rest)

    _wrap(management, "load_models_gpu", staged)
    _wrap(execution, "execute", executed)


@cache
def installed_meter() -> Meter:
    """Returns the server's meter, which the first call puts in."""
    torch.set_num_threads(1)
    meter = Meter()
    _claim_a_gpu()
    _hollow_networks(meter)
    _metered_nodes(meter)
    return meter
