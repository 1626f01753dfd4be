"""Colours a moving mesh straight from its views, since a texture would need rasterising afresh."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..assets.surface import Surface
from ..assets.visibility import ViewVisibility
from ..core.cameras import Cameras
from ..core.images import erode, over
from ..core.job import Job
from ..core.mesh import Fragments
from ..core.render import Render, render_views
from ..core.shading import unshade
from ..core.views import Views
from ..kernels.gather import gather, pack
from ..kernels.sight import best_taps
from ..texture.fusion import cut_out


def unlit(surface: Surface, views: Views, job: Job) -> Views:
    """Returns `views` with their lights taken off by the surface's normals, on the job's device."""
    if views.lights is None:
        return views

    def normals_of(cameras: Cameras, lights: Tensor | None, size: int) -> Render:
        return surface.render(cameras, None, size, lambda sites: torch.zeros_like(sites.weights), 1)

    render = render_views(normals_of, views.cameras, None, views.size, job, job.device)
    # Past the mesh's outline, the views are taken to face the camera.
    normals = F.normalize(over(render.normals, render.alpha, (0.0, 0.0, 1.0)), dim=-1)
    colours = cut_out(pack(views.images, views.masks), views.background)[..., :3]
    albedo = unshade(colours, normals, views.lights[:, None, None]).clamp(0, 1)
    return replace(
        views, images=over(albedo * views.masks, views.masks, views.background), lights=None
    )


@dataclass(frozen=True)
class Painter:
    """Gives each point of a surface the colour of the views that see it best, or else its own."""

    surface: Surface
    seen: ViewVisibility
    canvases: Tensor
    """[V, H, W, 4] colour times trust, and that trust."""
    weights: Tensor

    @staticmethod
    def of(surface: Surface, views: Views) -> "Painter":
        """`views` are unlit, and on the surface's device."""
        seen = ViewVisibility.at_size(surface, views.cameras, min(views.size, 256))
        colours = cut_out(pack(views.images, views.masks), views.background)
        trust = erode(views.masks, 3).square() + 1e-3 * views.masks**4
        return Painter(surface, seen, colours * trust, views.weights)

    def __call__(self, sites: Fragments) -> Tensor:
        """Returns the colours [P, 3] at `sites`."""
        points, scores = self.seen.scores(self.surface, sites)
        taps = best_taps(
            points, scores, self.seen.cameras, self.weights, self.canvases.shape[1], 0.5
        )
        colours, trust = gather(self.canvases, taps).split(3, 1)
        colours, unseen = colours / trust.clamp_min(1e-30), (trust[:, 0] == 0).nonzero()[:, 0]
        return colours.index_copy(0, unseen, self.surface.colours(sites[unseen])[:, :3])
