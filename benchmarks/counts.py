"""Counts the fit's tensor operations, kernel launches and host synchronisations over an edit."""

from collections import Counter
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
import warp as wp
from torch.utils._python_dispatch import TorchDispatchMode

from ..adapters.edit import start
from ..cli.models import vgg16
from ..recon.assets import sample
from ..recon.assets.asset import Asset
from ..recon.core.images import WHITE
from ..recon.core.job import CPU, Job
from ..recon.fitting import field
from ..recon.fitting.fit import Fit
from ..recon.fitting.perceptual import Perceptual
from ..recon.fitting.recipes import MESH_FROM, RECIPES, FitSettings, Recipe

STEPS, SAMPLED = 22, 16
"""The steps of a default edit, and a number of iterations in which every period is whole."""
WAITS = (
    "nonzero",
    "_local_scalar_dense",
    "_unique2",
    "unique_consecutive",
    "masked_select",
    "bincount",
    "lift_fresh",
)
"""These make a CUDA host wait: to read a size or a value, or to send numbers across."""


class Tally(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = function.overloadpacket.__name__
        by_mask = name in ("index", "index_put_") and any(
            i is not None and i.dtype == torch.bool for i in args[1]
        )
        self.counts["waits"] += name in WAITS or by_mask
        self.counts["operations"] += not function.is_view
        return function(*args, **kwargs or {})


def stage_counts(fit: Fit, progress: float, iterations: int) -> Counter[str]:
    recipe = replace(fit.settings.recipe, nerf_iterations=iterations, mesh_iterations=iterations)
    fit = replace(fit, settings=replace(fit.settings, recipe=recipe))
    threads = torch.get_num_threads()
    assert fit.views is not None
    # As on a GPU, a launch is not shared out among threads, nor the points cut into chunks.
    torch.set_num_threads(1)
    with (
        patch.dict(field.POINTS_AT_ONCE, cpu=field.POINTS_AT_ONCE["cuda"]),
        patch.object(wp, "launch", wraps=wp.launch) as launch,
        Tally() as tally,
    ):
        fit.stage(fit.views, progress, Job(CPU))
    torch.set_num_threads(threads)
    return tally.counts + Counter(operations=launch.call_count)


def edit_counts(recipe: Recipe, perceptual: Perceptual | None) -> tuple[float, float]:
    """The operations and launches of a whole edit's fit, and the most waits an iteration.

    They do not depend on the views' size, and grow evenly with the iterations, so each kind of
    stage is counted at two lengths on small views.
    """
    views = start.from_asset(
        Asset.of(sample.lumps(sample.DUCK)), 6, 32, WHITE, 0, Job(CPU)
    ).views.initial
    brief = replace(recipe, first_iterations=48, mesh_iterations=1, mesh_cells=24)
    nerf = Fit.start(views, FitSettings(brief), 0, Job(CPU))
    mesh = nerf.converted(Job(CPU)).stage(views, 0.7, Job(CPU))
    nerf_steps = sum(step / STEPS <= MESH_FROM for step in range(1, STEPS + 1))
    plans = [
        (nerf, 0.5, [recipe.first_iterations] + [recipe.nerf_iterations] * nerf_steps),
        (
            mesh,
            0.8,
            [recipe.mesh_iterations * 5 // 4] + [recipe.mesh_iterations] * (STEPS - nerf_steps - 1),
        ),
    ]
    total, waits = 0.0, 0.0
    for fit, progress, lengths in plans:
        fit = replace(fit, settings=replace(fit.settings, perceptual=perceptual))
        short, long = (stage_counts(fit, progress, SAMPLED * k) for k in (1, 2))
        each = {name: (long[name] - short[name]) / SAMPLED for name in ("operations", "waits")}
        total += sum(
            short["operations"] + (length - SAMPLED) * each["operations"] for length in lengths
        )
        waits = max(waits, each["waits"])
    return total, waits


def table() -> None:
    perceptual = Perceptual(vgg16())
    print("| Recipe | Operations and launches | Synchronisations an iteration |\n|---|---|---|")
    for name, recipe in RECIPES.items():
        total, waits = edit_counts(recipe, perceptual)
        print(f"| {name} | {total:,.0f} | {waits:.2f} |", flush=True)
