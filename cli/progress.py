"""Progress bars."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from tqdm import tqdm

from ..recon.core.job import Job
from ..recon.kernels.device import default_device
from .client import Listener
from .workflow import Json

BAR = "{desc:<34.34} {percentage:3.0f}%|{bar}| {elapsed}"


def _show(bar: Any, done: int, total: int) -> None:
    bar.total = total
    bar.update(done - bar.n)


@cache
def _device() -> torch.device:
    device, notice = default_device()
    if notice:
        print(notice, file=sys.stderr)
    return device


@contextmanager
def task(name: str) -> Iterator[Job]:
    """Yields a job for 3D work in this process, with a bar of its own."""
    device = _device()
    with tqdm(desc=name, total=1, bar_format=BAR) as bar:
        yield Job(device, lambda done, total: _show(bar, done, total))


@contextmanager
def graph_progress(graph: Json, schemas: Json) -> Iterator[Listener]:
    """One bar for the loop's steps, one for the running node, and each node's messages."""
    with (
        tqdm(desc="Steps", unit="step", total=1) as steps,
        tqdm(total=1, bar_format=BAR, leave=False, mininterval=0.5) as current,
    ):

        def listen(kind: str, data: Json) -> None:
            if kind == "executing" and data.get("display_node") in graph:
                schema = schemas[graph[data["display_node"]]["class_type"]]
                current.set_description_str(schema["display_name"] or schema["name"], refresh=False)
                _show(current, 0, 1)
            elif kind == "progress":
                _show(current, data["value"], data["max"])
            elif kind == "mvedit.steps":
                _show(steps, data["done"], data["total"])
            elif kind == "mvedit.notice":
                tqdm.write(data["text"], sys.stderr)
            elif kind == "executed":
                for text in (data["output"] or {}).get("text", []):
                    tqdm.write(str(text))

        yield listen
