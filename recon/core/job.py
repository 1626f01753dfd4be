"""Where long work runs, and whom it tells."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from typing import Any, TypeVar

import torch

T = TypeVar("T")
MAX_CHUNK_DIVISOR = 8
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Job:
    """The device of a piece of work, and where its progress goes."""

    device: torch.device
    """A CUDA device or the CPU. Results live on the CPU, or are `Resident`."""
    report: Callable[[int, int], None] = lambda done, total: None
    """Called with the steps done and their total. It may raise to cancel the work."""
    chunk_divisor: int = 1
    """Chunks of work are this many times smaller than usual."""
    make_room: Callable[[], None] = torch.cuda.empty_cache

    def with_oom_retry(self, work: Callable[["Job"], T]) -> T:
        """Does `work`, in ever smaller chunks for as long as the GPU runs out of memory."""
        job = self
        while job.chunk_divisor < MAX_CHUNK_DIVISOR:
            try:
                return work(job)
            except RuntimeError as error:
                # What the driver itself refuses, and not torch's allocator, has no class of its own.
                is_refused = "out of memory" in str(error)
                if not (is_refused or isinstance(error, torch.OutOfMemoryError)):
                    raise
            job.make_room()
            job = replace(job, chunk_divisor=2 * job.chunk_divisor)
        return work(job)

    def each(self, items: Sequence[T]) -> Iterator[T]:
        """Yields `items`, reporting on the way."""
        for done, item in enumerate(items):
            self.report(done, len(items))
            yield item
        self.report(len(items), len(items))

    def part(self, index: int, count: int) -> "Job":
        """Returns the job of one of `count` equal parts, which reports on the whole."""

        def report(done: int, total: int) -> None:
            self.report(index * 100 + 100 * done // max(total, 1), count * 100)

        return replace(self, report=report)


def to_device(value: T, device: torch.device) -> T:
    """Returns `value` with all its tensors and modules on `device`. Shared tensors stay shared."""
    copies: dict[int, torch.Tensor] = {}

    def move(item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            if id(item) not in copies:
                copies[id(item)] = item.to(device)
            return copies[id(item)]
        if isinstance(item, torch.nn.Module):
            return copy.deepcopy(item).to(device)
        if isinstance(item, list):
            return [move(entry) for entry in item]
        if is_dataclass(item) and not isinstance(item, type):
            return replace(item, **{f.name: move(getattr(item, f.name)) for f in fields(item)})
        return item

    return move(value)


@cache
def constant(values: tuple[float, ...], device: torch.device) -> torch.Tensor:
    """Returns a shared tensor, which must never be changed. Making one waits for the GPU."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.float32, device=device)


@contextmanager
def with_gradients() -> Iterator[None]:
    """Leaves the inference mode that ComfyUI runs nodes under, whose tensors can never be trained."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def in_bfloat16(device: torch.device, wanted: bool = True) -> AbstractContextManager[Any]:
    """Returns autocast, except where bfloat16 would have to be emulated, which is slow."""
    return (
        torch.autocast(device.type, torch.bfloat16)
        if wanted and _has_bfloat16(device)
        else nullcontext()
    )


@cache
def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.version.cuda) and torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu._is_avx512_bf16_supported())
