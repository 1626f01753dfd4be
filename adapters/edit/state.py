"""The one value that the nodes of an edit pass along."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ...recon.core.errors import InputError
from ...recon.core.images import resize
from ...recon.core.job import Job
from ...recon.fitting.recipes import render_size
from ...recon.texture.material_edit import MaterialEdit
from ..diffusion.progress import LoopProgress
from ..diffusion.schedule import Schedule
from ..diffusion.view_set import ViewSet
from .reconstruction import Reconstruction
from .tasks import Task

if TYPE_CHECKING:
    from ...recon.assets.asset import Asset


@dataclass(frozen=True)
class Origin:
    """What a later loop needs to start afresh."""

    views: ViewSet
    """All that the edit began with."""
    vae: Any
    loops_begun: int = 0


@dataclass(frozen=True)
class State:
    """An edit under way.

    It is on the CPU or `Resident`, and never changed in place: the host reuses cached values in later runs.
    """

    task: Task
    asset: "Asset | None"
    """What is being edited. None for an object that is made from posed views."""
    seed: int
    views: ViewSet
    reconstruction: Reconstruction | None = None
    """None until the first NeRF Recon or Texture Recon."""
    loop: LoopProgress | None = None
    """None outside a loop."""
    materials: MaterialEdit = field(default_factory=MaterialEdit)
    """What the export is to change besides."""
    origin: Origin | None = None
    """None for views that are headed for no loop."""

    @property
    def fit_size(self) -> int:
        """The width at which a new shape's fit reads the latest step's views."""
        size = self.views.initial.size
        return size if self.loop is None else render_size(self.loop.share_done, size)

    def with_views(self, kept: Tensor) -> "State":
        """Returns the state with only the surviving views at positions `kept`."""
        return replace(self, views=self.views[kept], loop=self.loop and self.loop[kept])

    def in_loop(self, schedule: Schedule, is_unrolled: bool = False) -> "State":
        """Returns the state at the start of a loop, which follows its task's curves."""
        schedule, origin = replace(schedule, task_curves=self.task.curves), self.origin
        seed = self.seed + (origin.loops_begun if origin else 0)
        return replace(
            self,
            loop=LoopProgress(schedule, seed, is_unrolled=is_unrolled),
            origin=origin and replace(origin, loops_begun=origin.loops_begun + 1),
        )

    def resumed(self, job: Job) -> "State":
        """Returns the state with every view again, showing the result of any loop before."""
        if self.origin is None or not self.origin.loops_begun or self.reconstruction is None:
            return self
        views = self.origin.views
        pictures = self.reconstruction.render(views, job)
        images, masks = (resize(p, views.initial.size).cpu() for p in (pictures.rgb, pictures.mask))
        views = replace(views, initial=replace(views.initial, images=images, masks=masks))
        return replace(self, views=views.encoded(self.origin.vae, self.task.adds_to_old_texture))

    def reconstruction_for(self, verb: str, reader: str) -> Reconstruction:
        """Returns the reconstruction. Raises InputError if there is none yet for `reader` to `verb`."""
        if self.reconstruction is None:
            raise InputError(
                f"There is nothing to {verb} yet. Put {self.task.node} before {reader}."
            )
        return self.reconstruction
