"""Shares the GPU's memory with the host's models."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

import comfy.model_management as management
import comfy.model_patcher
import torch

from ...recon.core.job import CPU, Job
from ...recon.core.resident import evict_residents, resident_bytes
from .execution import node_job

FIT_MEMORY = 2 * 2**30
"""Enough for 32 views of 512 px."""
T = TypeVar("T")


class MVEditData(torch.nn.Module):
    """The host's log names a model after its class."""


class _Residents(comfy.model_patcher.ModelPatcher):
    """Stands among the host's loaded models for all resident data, which it can then unload."""

    def model_size(self) -> int:
        return resident_bytes()

    def loaded_size(self) -> int:
        return resident_bytes()

    def partially_load(self, *_: Any, **__: Any) -> int:
        return 0

    def partially_unload(self, *_: Any, **__: Any) -> int:
        freed = resident_bytes()
        evict_residents()
        return freed

    def detach(self, unpatch_all: bool = True) -> Any:
        if unpatch_all:
            evict_residents()
        return self.model


@cache
def _residents(device: torch.device) -> _Residents:
    return _Residents(MVEditData(), device, CPU)


def _unload_models() -> None:
    management.unload_all_models()
    management.soft_empty_cache()


def _evict() -> None:
    evict_residents()
    management.soft_empty_cache()


def run_with_oom_retry(work: Callable[[Job], T]) -> T:
    """Does 3D work. The host makes room for it on the GPU, and unloads all its models if need be."""
    job = node_job()
    if job.device == CPU:
        return replace(job, make_room=_unload_models).with_oom_retry(work)
    residents = _residents(job.device)
    kept = [loaded for loaded in management.current_loaded_models if loaded.model is residents]
    management.free_memory(max(FIT_MEMORY - resident_bytes(), FIT_MEMORY // 2), job.device, kept)
    try:
        return replace(job, make_room=_unload_models).with_oom_retry(work)
    finally:
        if residents not in management.loaded_models():
            management.load_models_gpu([residents])


def run_network(work: Callable[[Job], T]) -> T:
    """Runs a loaded network. If memory runs out, resident data goes and the chunks shrink."""
    return replace(node_job(), make_room=_evict).with_oom_retry(work)
