"""Memory on one server: over thirty mixed runs, and in one long loop at full size."""

import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ..cli import client
from ..cli.workflow import Json, set_inputs
from ..recon.assets.readers.load import load_asset
from ..recon.core.errors import InputError
from ..tools.testing.rig import Rig, reduced, start_rig
from .measure import peak_of

KINDS = "retexture_pocket", "cancel", "text_3d_to_3d_pocket", "fail", "super_resolution_pocket"


def _settled(rig: Rig, server: psutil.Process) -> int:
    client.post(rig.address, "/free", unload_models=True, free_memory=True)
    time.sleep(3)
    return int(server.memory_info().rss)


def _thirty_runs(rig: Rig, server: psutil.Process) -> None:
    firsts: dict[str, list[bytes]] = {}

    def cancel(kind: str, data: Json) -> None:
        if kind == "mvedit.steps" and data["done"] == 1:
            client.post(rig.address, "/interrupt")

    for index in range(30):
        kind = KINDS[index % len(KINDS)]
        graph = reduced(rig.workflow(kind if "pocket" in kind else "text_3d_to_3d_pocket"), steps=3)
        set_inputs(graph, "MVEditMultiViewLatents", seed=index // 5 % 2)
        if kind in ("cancel", "fail"):
            set_inputs(graph, "MVEditMatte", method="mask input" if kind == "fail" else None)
            with suppress(InputError):
                rig.run(graph, cancel if kind == "cancel" else lambda kind, data: None)
                raise SystemExit(f"Run {index + 1} should not have ended well.")
        else:
            views = load_asset(rig.run(graph).glbs[0]).document.views
            if views != firsts.setdefault(f"{kind} {index // 5 % 2}", views):
                raise SystemExit(f"Run {index + 1} differs from the first run of the same graph.")
        if index + 1 in (5, 15, 30):
            print(f"| After run {index + 1} | {_settled(rig, server) / 2**30:.2f} GB |", flush=True)


def _long_loop(rig: Rig, server: psutil.Process) -> None:
    """The pocket model stands in, so that the networks take next to nothing."""
    graph = reduced(rig.workflow("text_3d_to_3d_pocket"), steps=32, views=32, iterations=1)
    set_inputs(graph, "MVEditMultiViewLatents", size=512)
    set_inputs(graph, "SplitSigmasDenoise", denoise=1.0)
    set_inputs(graph, "MVEditLoopOpen", final_views=9)
    before = _settled(rig, server)
    with peak_of(lambda: server.memory_info().rss) as peak:
        rig.run(graph)
    print(
        f"| 32 views, 512 px, 32 steps | {peak[0] / 2**30:.2f} GB, {(peak[0] - before) / 2**30:.2f} over idle |"
    )


def table(long_loop: bool) -> None:
    print("| Moment | The server's memory |\n|---|---|")
    with tempfile.TemporaryDirectory() as home, start_rig(Path(home), "--cache-classic") as rig:
        server = max(
            psutil.Process().children(recursive=True), key=lambda child: child.memory_info().rss
        )
        (_long_loop if long_loop else _thirty_runs)(rig, server)
