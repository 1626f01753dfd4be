"""The renders that steer the next step, and the dropping of views."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...recon.core.images import resize
from ...recon.core.job import Job
from ...recon.core.render import Pictures
from ...recon.core.resident import Resident
from ..diffusion.schedule import Strengths
from ..diffusion.view_set import ViewSet
from .state import State

MAX_POSED_VIEWS = 32
"""All posed views enter the first fit. This many go on to be denoised (section 4.1.3)."""
SMALL = 128
"""The width at which renders are compared with the initial views."""


@dataclass(frozen=True)
class Hints:
    """Pictures [V, H, W, 3] in [0, 1] at the views' full size."""

    rgb: Tensor
    """On the job's device."""
    initial: Tensor
    strengths: Strengths
    pictures: Pictures

    def depth(self, device: torch.device) -> Tensor:
        """Returns the Depth ControlNet's picture."""
        return self._enlarged(self.pictures.depth, device).expand(-1, -1, -1, 3)

    def normal(self, device: torch.device) -> Tensor:
        """Returns the camera-space normal map."""
        return self._enlarged(self.pictures.normal, device)

    def mask(self, device: torch.device) -> Tensor:
        """Returns the object's coverage [V, H, W]."""
        return self._enlarged(self.pictures.mask, device)[..., 0]

    def _enlarged(self, images: Tensor, device: torch.device) -> Tensor:
        return resize(images, self.rgb.shape[1]).to(device)


def surviving_views(
    view_set: ViewSet, rendered: Tensor, count: int, change_penalty: float
) -> Tensor:
    """Returns the positions of the `count` views to keep.

    Without a plan, the view to go is the one closest to another, or most changed: the least c min D - k e.
    """
    if view_set.drop_ranks is not None:
        return view_set.drop_ranks.topk(count).indices.sort().values
    views = view_set.initial
    size = min(rendered.shape[1], SMALL)
    change = (resize(rendered, size).cpu() - resize(views.images, size)).square().mean((1, 2, 3))
    positions = views.cameras.positions
    distances = (positions[:, None] - positions).norm(dim=-1).fill_diagonal_(torch.inf)
    kept = torch.arange(len(views))
    penalty = torch.where(view_set.protected, -torch.inf, change_penalty * change)
    while len(kept) > count:
        worth = views.weights[kept] * distances[kept][:, kept].amin(1) - penalty[kept]
        kept = kept[kept != kept[worth.argmin()]]
    return kept


def render_hints(
    state: State, upscale: Callable[[Tensor, int], Tensor] | None, job: Job
) -> tuple[State, Hints]:
    """Renders the fit. Inside a loop, first drops the views that this pass does without."""
    reconstruction, strengths = state.reconstruction_for("render", "the loop"), Strengths()
    pictures = reconstruction.render(state.views, job)
    if (loop := state.loop) is not None and not loop.has_ended:
        first = len(state.views.cameras)
        first = first if state.asset else min(first, MAX_POSED_VIEWS)
        strengths = loop.schedule.strengths(loop.steps_done)
        count = max(
            loop.schedule.view_count(loop.steps_done, first), int(state.views.protected.sum())
        )
        if count < len(state.views):
            kept = surviving_views(state.views, pictures.rgb, count, state.task.change_penalty)
            state, pictures = state.with_views(kept), pictures[kept]
    initial = state.views.initial
    enlarge = upscale if upscale is not None and pictures.rgb.shape[1] < initial.size else resize
    rgb = enlarge(pictures.rgb, initial.size)
    if state.loop is not None:
        loop = replace(
            state.loop,
            rendered=Resident(rgb, job.device),
            shows_input=reconstruction.shown(job) is None,
        )
        state = replace(state, loop=loop)
    return state, Hints(rgb, initial.images, strengths, pictures)
