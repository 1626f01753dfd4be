"""The reconstruction that makes a new mesh: a NeRF first, and then DMTet."""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from ...recon.assets.asset import Asset
from ...recon.assets.document import Document
from ...recon.core.errors import InputError
from ...recon.core.job import Job
from ...recon.core.render import Pictures
from ...recon.core.views import Views
from ...recon.fitting.fit import Fit
from ...recon.fitting.recipes import MESH_FROM, FitSettings
from ...recon.inputs.posed_views import PosedViews
from ...recon.output.new_mesh import to_document, with_maps
from ...recon.texture.material_edit import MaterialEdit
from ...recon.transfer.morphs import morph_notice
from ..diffusion.progress import LoopProgress
from ..diffusion.view_set import ViewSet
from .start import from_views
from .state import State
from .targets import matted_targets
from .tasks import EDIT


def _staged(fit: Fit, targets: Views, loop: LoopProgress, job: Job) -> Fit:
    stages = loop.stages(fit.settings.recipe.least_stages)
    for index, progress in enumerate(stages):
        fit = fit.stage(targets, progress, job.part(index, len(stages)))
    return fit


@dataclass(frozen=True)
class NewMesh:
    """A `Reconstruction` that two nodes share. NeRF Recon updates it, and DMTet Convert meshes it."""

    fit: Fit
    source: Asset | None
    """What the mesh replaces, and inherits from."""
    for_mesh: Views | None = None
    """The targets that `update` has left for `meshed`."""

    @property
    def phase(self) -> str:
        """The form that is being fitted."""
        return "mesh" if self.fit.is_mesh else "NeRF"

    @property
    def notice(self) -> str | None:
        """What the user must hear about the export."""
        return None if self.source is None else morph_notice(self.source)

    def shown(self, job: Job) -> Tensor | None:
        """Returns the pictures that were last fitted."""
        return None if self.fit.views is None else self.fit.views.images

    def update(self, views: ViewSet, targets: Views, loop: LoopProgress | None, job: Job) -> Self:
        """Fits the NeRF: through all its stages, or in a `loop` through one until the mesh's turn."""
        if loop is None:
            return replace(self, fit=self.fit.finished(targets, job), for_mesh=targets)
        if loop.share_done > MESH_FROM or self.fit.is_mesh:
            return replace(self, for_mesh=targets)
        return replace(self, fit=_staged(self.fit, targets, loop, job), for_mesh=None)

    def meshed(self, views: ViewSet, loop: LoopProgress | None, job: Job) -> Self:
        """Converts the NeRF and fits the mesh: through all its stages, or in a `loop` through one."""
        if loop is None:
            targets = views.initial if self.for_mesh is None else self.for_mesh
            return replace(self, fit=self.fit.converted(job).finished(targets, job))
        if self.for_mesh is None:
            return self
        fit = _staged(self.fit.converted(job), self.for_mesh, loop, job)
        return replace(self, fit=fit, for_mesh=None)

    def render(self, views: ViewSet, job: Job) -> Pictures:
        """Renders the NeRF or the mesh, under the views' lights."""
        initial = views.initial
        render = self.fit.render(initial.cameras, initial.lights, job, job.device)
        return Pictures.of(render, initial.background)

    def disinherited(self) -> Self:
        """Returns it with nothing to inherit, unless it is to join the rest of an asset."""
        return self if self.source and self.source.region else replace(self, source=None)

    def export(
        self,
        views: ViewSet,
        faces: int,
        texture_size: int,
        job: Job,
        edit: MaterialEdit | None = None,
    ) -> Document:
        """Meshes, decimates, unwraps and bakes the fit."""
        document = to_document(
            self.fit, views.cameras, views.frame, faces, texture_size, job, self.source
        )
        return with_maps(
            document, views.cameras, views.frame, views.initial.size, edit or MaterialEdit(), job
        )


def fit_nerf(
    state: State,
    images: Tensor | None,
    masks: Tensor | None,
    settings: FitSettings | None,
    job: Job,
) -> State:
    """Starts the new mesh, or updates it, with `images` and `masks` or else the initial views."""
    if state.task.keeps_mesh:
        raise InputError(
            f"The task {state.task.name} keeps the mesh. Use Texture Recon, or set MultiViewLatents to {EDIT.name}."
        )
    old, given = state.reconstruction, matted_targets(state, images, masks, job)
    if not isinstance(old, NewMesh):
        fit = Fit.start(given or state.views.initial, settings or FitSettings(), state.seed, job)
        return replace(state, reconstruction=NewMesh(fit, state.asset, given))
    old = replace(old, fit=replace(old.fit, settings=settings or old.fit.settings))
    targets = given or old.for_mesh or state.views.initial
    loop = state.loop and replace(state.loop, masks=targets.masks)
    return replace(
        state, loop=loop, reconstruction=old.update(state.views, targets, state.loop, job)
    )


def fit_posed_views(
    posed: PosedViews,
    images: Tensor | None,
    masks: Tensor | None,
    settings: FitSettings | None,
    job: Job,
) -> State:
    """Takes views that are headed for no loop through all the NeRF's stages."""
    state = from_views(posed, posed.views.size, posed.views.background, seed=0, lit=False)
    state = fit_nerf(state, images, masks, settings, job.part(0, 2))
    return fit_nerf(state, None, None, None, job.part(1, 2))


def fit_mesh(state: State, job: Job) -> State:
    """Meshes the state's NeRF, if its turn has come."""
    if not isinstance(state.reconstruction, NewMesh):
        raise InputError("DMTet Convert needs a NeRF. Put NeRF Recon before it.")
    return replace(state, reconstruction=state.reconstruction.meshed(state.views, state.loop, job))
