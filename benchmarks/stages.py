"""The time and the VRAM of a whole run at SD1.5's real shape and 512 px, node by node."""

import copy
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from ..cli.install import data_folder, import_host
from ..cli.workflow import Json, ids, set_inputs
from ..tools.testing.rig import Rig, reduced, start_rig
from .known_views import ADDED, show_known_views
from .measure import peak_of

GB = 2**30


def _timed(rig: Rig, graph: Json) -> dict[str, float]:
    """Seconds by node. Those of `show_known_views` are left out."""
    seconds: dict[str, float] = defaultdict(float)
    running, since = "The host", time.perf_counter()

    def clock(kind: str, data: Json) -> None:
        nonlocal running, since
        if kind in ("executing", "execution_success"):
            seconds[running] += time.perf_counter() - since
            key, since = data.get("display_node", ""), time.perf_counter()
            schema = rig.schemas[graph[key]["class_type"]] if key in graph else {}
            running = "" if key.startswith(ADDED) else schema.get("display_name") or "The host"

    rig.run(graph, clock)
    return {name: spent for name, spent in seconds.items() if name}


def _vram_in_use() -> int:
    free, total = torch.cuda.mem_get_info() if torch.cuda.is_available() else (0, 0)
    return total - free


@contextmanager
def _smaller_card(gigabytes: float | None) -> Iterator[None]:
    """Holds all of the GPU's free memory but `gigabytes`."""
    spare = torch.cuda.mem_get_info()[0] - int(gigabytes * GB) if gigabytes else 0
    ballast = torch.empty(spare, dtype=torch.uint8, device="cuda") if spare > 0 else None
    yield
    del ballast


def _prepared(rig: Rig, workflow: str, mesh: Path | None) -> Json:
    graph = rig.workflow(workflow)
    if mesh:
        set_inputs(graph, "MVEditLoadAsset", file=rig.add_input(mesh.name, mesh.read_bytes()))
    checkpoint = graph[ids(graph, "CheckpointLoaderSimple")[0]]["inputs"]["ckpt_name"]
    if not (rig.home / "models/checkpoints" / checkpoint).is_symlink():
        show_known_views(graph)
    return graph


def _report(title: str, seconds: dict[str, float]) -> None:
    total = sum(seconds.values())
    print(f"\n{title}: {total:.1f} s\n\n| Node | Seconds | Share |\n|---|---|---|")
    for name, spent in sorted(seconds.items(), key=lambda pair: -pair[1]):
        if spent > total / 200:
            print(f"| {name} | {spent:.1f} | {spent / total:.0%} |", flush=True)


def table(
    workflows: list[str],
    mesh: Path | None,
    views: int | None,
    steps: int | None,
    vram: float | None,
) -> None:
    """Model files in the data folder are used. Any that it lacks get random weights.

    Each workflow has a server of its own, so that none finds another's results or memory.
    """
    import_host()
    from ..tools.testing.random_weights import write_models

    totals = []
    with tempfile.TemporaryDirectory() as home, _smaller_card(vram):
        write_models(Path(home, "models"), True, data_folder() / "models", workflows)
        for workflow in workflows:
            idle = _vram_in_use()
            with start_rig(Path(home)) as rig, peak_of(_vram_in_use) as peak:
                graph = _prepared(rig, workflow, mesh)
                set_inputs(graph, "MVEditMultiViewLatents", views=views)
                set_inputs(graph, "BasicScheduler", steps=steps)
                # A short run first loads the models and compiles the kernels.
                warm_up = reduced(copy.deepcopy(graph), steps=3, views=2)
                set_inputs(warm_up, "MVEditMultiViewLatents", seed=1)
                rig.run(warm_up)
                seconds = _timed(rig, graph)
            _report(workflow, seconds)
            totals.append(sum(seconds.values()))
            if torch.cuda.is_available():
                print(f"\nPeak VRAM: {(peak[0] - idle) / GB:.1f} GB")
    for workflow, total in zip(workflows[1:], totals[1:], strict=True):
        print(f"\n{workflow} takes {total / totals[0]:.1f} times as long as {workflows[0]}.")
