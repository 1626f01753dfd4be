"""Trains StableSSDNeRF on generated solids, and scores what the server's KSampler makes of it."""

import shutil
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor

from ..cli.main import main
from ..cli.workflow import Json, ids, node, out, set_inputs, to_api
from ..recon.assets.readers.load import load_asset
from ..recon.core.files import picture_file
from ..recon.core.images import WHITE
from ..recon.core.render import Render
from ..recon.output.pictures import contact_sheet, turntable
from ..ssdnerf.checkpoint import Checkpoint
from ..ssdnerf.orthographic import plane_cameras
from ..ssdnerf.run import CHECKPOINT
from ..ssdnerf.volume import decode
from ..tools.testing import solids
from ..tools.testing.rig import Rig, start_rig, watch
from ..tools.testing.small_base import write_base
from ..tools.workflow_builder import graphs
from ..tools.workflow_builder.canvas import to_canvas
from ..tools.workflow_builder.graphs_ssdnerf import text_to_3d

BASE_STEPS, STEPS, COPIES, SEEDS = 600, 1200, 3, 10
GUIDANCES = 7, 3
"""The workflow's CFG, and the one that the pocket workflows use for a model this small."""
SMALL = (
    "--batch 8 --latent-size 8 --decoder-width 16 --views 24 --view-size 32 --patch 4 --patches 10 "
    "--lora-rate 0.003 --decoder-rate 0.005 --no-lpips"
)
MIN_OVERLAP, MAX_COLOUR_ERROR = 0.8, 0.2
HOST_SCALE = 0.18215


def on_small_base(graph: Json, checkpoint: str, prompt: str) -> Json:
    """The text-to-3D workflow with the small base in place of Stable Diffusion 2."""
    loader = graph[ids(graph, "MVEditLoadStableSSDNeRF")[0]]["inputs"]
    graph[loader["model"][0]], loader["checkpoint"] = node("LoadSmallBase"), checkpoint
    set_inputs(graph, "PrimitiveStringMultiline", value=prompt)
    return graph


def score(flat: Render, colour: str, shape: str) -> tuple[float, float]:
    """Of the three orthographic views: the IoU with the ideal shape's, and the mean sRGB's error."""
    seen, ideal = flat.alpha[..., 0] > 0.5, solids.outlines(flat.alpha.shape[1])[shape]
    mean = flat.colour.sum((0, 1, 2)) / flat.alpha.sum().clamp_min(1e-6)
    error = (mean - torch.tensor(solids.COLOURS[colour])).norm()
    return float((seen & ideal).sum() / (seen | ideal).sum()), float(error)


def _workflow(rig: Rig, prompt: str) -> Json:
    canvas = to_canvas(text_to_3d(graphs.text_pocket, graphs.retexture_pocket), rig.schemas)
    graph = on_small_base(to_api(canvas, rig.schemas), CHECKPOINT, prompt)
    set_inputs(graph, "MVEditDecodeTriplane", size=128)
    return graph


def _samples(rig: Rig, prompt: str, seed: int, cfg: float) -> Tensor:
    """SEEDS latents, each from its own noise."""
    graph = _workflow(rig, prompt)
    empty = out(graph, "MVEditLoadStableSSDNeRF", 2)
    graph["batch"] = node("RepeatLatentBatch", samples=empty, amount=SEEDS)
    set_inputs(graph, "KSampler", latent_image=["batch", 0], seed=seed, cfg=cfg)
    graph = {
        key: entry
        for key, entry in graph.items()
        if not rig.schemas[entry["class_type"]]["output_node"]
    }
    watch(graph, "latents", out(graph, "KSampler"))
    return rig.run(graph).tensors["latents"][0] * HOST_SCALE


def _row(name: str, scores: Iterable[tuple[float, float]]) -> None:
    overlaps, errors = torch.tensor(list(scores)).T
    shaped, coloured = overlaps >= MIN_OVERLAP, errors <= MAX_COLOUR_ERROR
    counts = (
        f"{int(passed.sum())}/{len(passed)}" for passed in (shaped, coloured, shaped & coloured)
    )
    print(f"| {name} | {' | '.join(counts)} | {overlaps.mean():.2f} | {errors.mean():.2f} |")


@torch.no_grad()
def _score_samples(rig: Rig, checkpoint: Checkpoint, cfg: float, sheet: Path) -> None:
    print(f"\nCFG {cfg}\n")
    print("| Prompt | Shape | Colour | Both | Mean IoU | Mean colour error |\n" + "|---" * 6 + "|")
    scores, rows = {}, []
    for seed, pairing in enumerate(solids.PAIRINGS):
        volumes = [
            decode(checkpoint.decoder, sample)
            for sample in _samples(rig, solids.caption(*pairing), seed, cfg)
        ]
        scores[pairing] = [score(v.render(plane_cameras(), None, 48), *pairing) for v in volumes]
        rows.append(
            torch.cat([v.render(turntable(1), None, 64).image(WHITE)[0] for v in volumes], 1)
        )
        _row(
            solids.caption(*pairing) + " (left out)" * (pairing == solids.LEFT_OUT), scores[pairing]
        )
    _row(
        "all trained",
        (s for key, results in scores.items() if key != solids.LEFT_OUT for s in results),
    )
    sheet.write_bytes(picture_file(torch.cat(rows)))


def table(folder: Path) -> None:
    """What `folder` already holds is not trained again."""
    folder, start = folder.resolve(), time.process_time()
    base, data, run = folder / "models/small_base", folder / "data", folder / "run"
    if not (base / "scheduler").is_dir():
        write_base(base, BASE_STEPS)
    if not data.is_dir():
        solids.write_solids(data, [p for p in solids.PAIRINGS if p != solids.LEFT_OUT], COPIES)
    middle = time.process_time()
    paths = [str(data), "-o", str(run), "--base", str(base)]
    if status := main(["train-ssdnerf", *paths, "--steps", str(STEPS), *SMALL.split()]):
        sys.exit(status)
    print(
        f"CPU seconds: base {middle - start:.0f}, StableSSDNeRF {time.process_time() - middle:.0f}"
    )
    (folder / "models/stablessdnerf").mkdir(exist_ok=True)
    shutil.copy(run / CHECKPOINT, folder / "models/stablessdnerf")
    with start_rig(folder) as rig:
        for cfg in GUIDANCES:
            _score_samples(rig, Checkpoint.read(run / CHECKPOINT), cfg, folder / f"cfg_{cfg}.png")
        glbs = rig.run(_workflow(rig, solids.caption(*solids.LEFT_OUT))).glbs
    (folder / "workflow.png").write_bytes(
        picture_file(contact_sheet([load_asset(g) for g in glbs]))
    )
    print("Refined and re-textured by the pocket model:", *glbs)
