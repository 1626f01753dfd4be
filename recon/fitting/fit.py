"""Eq. 4: fits one 3D object to a set of views, a stage at a time."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..core.cameras import Cameras
from ..core.job import CPU, Job, with_gradients
from ..core.render import Render, render_views
from ..core.views import Views
from .dmtet import TetMesh
from .field import Field
from .nerf import Nerf
from .objectives import Targets, mesh_loss, nerf_loss
from .realign import realigned
from .recipes import MESH_FROM, FitSettings, between, fade_out, render_size
from .unseen import fill_unseen, miss_the_underside

MATTE_ERROR = 2 / 512
"""How far a matte's outline may be off, as a share of the view's width."""
STAGES = [step / 12 for step in range(1, 13)]
"""The progress values at which fixed views are fitted, after the first fit."""
ALIGN_AT = {STAGES[4]: 0.005, STAGES[7]: 0.005, STAGES[8]: 0.002, STAGES[10]: 0.002}
"""When fixed views are aligned, and how far they may seem to stray for the fit's own errors."""


@dataclass(frozen=True)
class Fit:
    """A 3D object part-way through its optimisation.

    It lives on the CPU and never changes: each method works on a copy on the job's device, so the
    host can cache it, and the GPU is free for the diffusion model in between.
    """

    model: Nerf | TetMesh
    settings: FitSettings
    size: int
    """The width of full-size views."""
    seed: int
    progress: float = 0.0
    moments: dict[int, dict[str, Tensor]] | None = None
    """Adam's state, which carries over from stage to stage."""
    views: Views | None = None
    """The last that were fitted, from which the texture is finished."""
    views_are_fixed: bool = False
    """Whether those never change and have true masks, unlike a loop's."""

    @staticmethod
    def start(views: Views, settings: FitSettings, seed: int, job: Job) -> "Fit":
        """Returns the first fit, of a new NeRF."""
        with with_gradients():
            field = Field(views.size, settings, torch.Generator().manual_seed(seed))
            is_fog = settings.recipe.starts_from_fog
            nerf = Nerf(field, 128 if is_fog else min(max(views.size // 3, 64), 128), is_fog)
        return Fit(nerf, settings, views.size, seed).stage(views, 0, job, views_are_fixed=True)

    @property
    def is_mesh(self) -> bool:
        """Whether the NeRF has been converted."""
        return isinstance(self.model, TetMesh)

    def converted(self, job: Job) -> "Fit":
        """Returns the same object as a DMTet mesh. Raises InputError if there is nothing in it."""
        if not isinstance(self.model, Nerf):
            return self
        with with_gradients():
            nerf, views = copy.deepcopy(self.model).to(job.device), self.views
            if not nerf.is_fog and views is not None and miss_the_underside(views.cameras):
                fill_unseen(nerf, views.cameras.to(job.device))
            tets = TetMesh(nerf, self.settings.recipe.mesh_cells)
            return replace(self, model=tets.to(CPU), moments=None)

    def stage(
        self, views: Views, progress: float, job: Job, views_are_fixed: bool = False
    ) -> "Fit":
        """Optimises further, at the size and with the weights that go with `progress`."""
        settings = self.settings
        recipe = self.settings.recipe
        iterations = self._iterations(progress, views_are_fixed)
        generator = torch.Generator(job.device).manual_seed(
            (self.seed + round(progress * 1e6)) % 2**64
        )
        with with_gradients():
            model = copy.deepcopy(self.model).to(job.device)
            model.field.backend = settings.backend
            if isinstance(model, Nerf) and not recipe.starts_from_fog:
                model.grow(
                    views.resized(min(views.size, 128)).to(job.device),
                    progress == 0 and views.depths is None,
                )
            elif isinstance(model, Nerf):
                model.refresh(generator)
            given, views = views, views.resized(render_size(progress, self.size)).to(job.device)
            edge = 0 if views_are_fixed else MATTE_ERROR * self.size
            targets = Targets.of(views, edge, progress, settings, views_are_fixed)
            optimiser = self._optimiser(model, progress)
            for iteration in job.each(range(1, iterations + 1)):
                perceptual = (
                    settings.perceptual is not None and iteration % recipe.perceptual_interval == 0
                )
                if isinstance(model, Nerf):
                    nerf_loss(model, targets, perceptual, generator).backward()
                else:
                    mesh_loss(model, targets, perceptual, generator).backward()
                optimiser.step()
                optimiser.zero_grad()
                if isinstance(model, Nerf):
                    if iteration % recipe.nerf_refresh == 0 or iteration == iterations:
                        model.refresh(generator)
                elif iteration % recipe.mesh_refresh == 0 or iteration == iterations:
                    model.refresh()
            moments = {
                index: {name: tensor.cpu() for name, tensor in state.items()}
                for index, state in optimiser.state_dict()["state"].items()
            }
            return replace(
                self,
                model=model.to(CPU),
                progress=progress,
                moments=moments,
                views=given,
                views_are_fixed=views_are_fixed,
            )

    def finished(self, views: Views, job: Job) -> "Fit":
        """Runs this form's remaining stages on `views` that do not change and have true masks."""
        fit, aligned = self, views
        stages = [p for p in STAGES if p > self.progress and (p > MESH_FROM) == self.is_mesh]
        for index, progress in enumerate(stages):
            part = job.part(index, len(stages))
            if self.settings.recipe.aligns_fixed_views and progress in ALIGN_AT:
                render = fit.render(views.cameras, None, part.part(0, 8))
                aligned = realigned(views, render, ALIGN_AT[progress], job.device)
                if fit.is_mesh and not fit.moments and aligned is views:
                    fit = fit._carved(views)
            fit = fit.stage(aligned, progress, part, views_are_fixed=True)
        return replace(fit, views=views) if stages else fit

    def render(
        self, cameras: Cameras, lights: Tensor | None, job: Job, device: torch.device = CPU
    ) -> Render:
        """Renders at the size of the last stage, into a tensor on `device`."""
        with with_gradients():
            model = self.model if job.device == CPU else copy.deepcopy(self.model).to(job.device)
        return render_views(
            model.render, cameras, lights, render_size(self.progress, self.size), job, device
        )

    def _carved(self, views: Views) -> "Fit":
        """Opens the slits that are too narrow for the NeRF. Only views that agree can be so trusted."""
        with with_gradients():
            tets = copy.deepcopy(self.model)
            assert isinstance(tets, TetMesh)
            tets.carve(views)
            return replace(self, model=tets)

    def _iterations(self, progress: float, views_are_fixed: bool) -> int:
        recipe = self.settings.recipe
        if self.is_mesh:
            fixed = recipe.fixed_view_factor if views_are_fixed else 1
            return recipe.mesh_iterations * fixed * (4 if self.moments else 5) // 4
        return recipe.nerf_iterations if progress else recipe.first_iterations

    def _optimiser(self, model: Nerf | TetMesh, progress: float) -> torch.optim.Adam:
        recipe, moments = self.settings.recipe, copy.deepcopy(self.moments)
        lr = between(recipe.learning_rates, progress)
        groups: list[dict[str, Any]] = [{"params": model.field.parameters(), "lr": lr}]
        if isinstance(model, TetMesh):
            if moments:
                carried, state = model.recentre(), moments[max(moments)]
                state |= {
                    key: carried(state[key].to(model.band.device))
                    for key in ("exp_avg", "exp_avg_sq")
                }
            rate = recipe.geometry_rate * max(fade_out(progress), recipe.least_geometry_share)
            groups.append({"params": [model.band], "lr": lr * rate})
        optimiser = torch.optim.Adam(groups, betas=recipe.adam_betas, fused=True)
        if moments:
            optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
        return optimiser
