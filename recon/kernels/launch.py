"""Runs a Warp kernel on torch's memory, on torch's CUDA stream or on all of torch's CPU threads."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import warp as wp
from torch import Tensor

from .ascii_paths import use_ascii_paths

wp.config.log_level = wp.LOG_WARNING
wp.init()
if sys.platform == "win32":
    use_ascii_paths(Path(os.environ["PROGRAMDATA"]))

_THREADS = ThreadPoolExecutor(thread_name_prefix="mvedit")
_loaded: set[Any] = set()


@cache
def _stream(stream: torch.cuda.Stream) -> wp.Stream:
    return wp.stream_from_torch(stream)


@cache
def _prepared(kernel: Any) -> list[Any]:
    """The types of the elements of its arrays, after `first`."""
    # ComfyUI names a pack's modules after its path, and Warp names its cache files after them.
    kernel.module.name = "mvedit." + kernel.module.name.rpartition(".")[2]
    return [getattr(parameter.type, "dtype", None) for parameter in kernel.adj.args[1:]]


def launch(kernel: Any, shape: tuple[int, int], *arguments: Tensor | float) -> None:
    """Launches `kernel(first, *arguments)` over `shape`, on the device of the first argument.

    A kernel's row is `first` plus its first thread index. On the CPU, rows are shared out among
    threads and atomics are plain writes, so two rows must never write to the same element.
    """
    rows, columns = shape
    if rows * columns == 0:
        return
    device = next(value.device for value in arguments if isinstance(value, Tensor))
    inputs = [
        wp.from_torch(value, dtype, requires_grad=False, return_ctype=True)
        if isinstance(value, Tensor)
        else value
        for value, dtype in zip(arguments, _prepared(kernel), strict=True)
    ]
    if device.type == "cuda":
        wp.launch(kernel, shape, [0, *inputs], stream=_stream(torch.cuda.current_stream(device)))
        return

    def run(span: tuple[int, int]) -> None:
        wp.launch(kernel, (span[1] - span[0], columns), [span[0], *inputs], device="cpu")

    # A kernel's first launch compiles it, which only one thread may do.
    parts = min(rows, torch.get_num_threads()) if kernel in _loaded else 1
    first_span, *others = pairwise(rows * part // parts for part in range(parts + 1))
    pending = [_THREADS.submit(run, span) for span in others]
    try:
        run(first_span)
    finally:
        for future in pending:
            future.result()
    _loaded.add(kernel)
