"""Takes the painted light out of views of a known mesh."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..assets.visibility import ViewVisibility
from ..core.colour import to_linear
from ..core.images import blur, erode, over, resize, sample
from ..core.job import Job
from ..core.mesh import Fragments, rows
from ..core.views import Views
from .estimate import Lights, Samples, estimate_lights
from .normals import SmoothSurface
from .shadows import ShadowMaps

SKY_LIGHTS, SKY_SIZE = 64, 256
SAMPLES, FEWEST_SAMPLES = 6000, 200
COARSE, FINE = 128, 512
"""The widths at which views are compared with each other, and at which their shading is drawn."""
GAMMA = 2.2
WELL_LIT = 0.8
"""The paint keeps its brightness where the light is at this quantile."""
DEEPEST = 0.05
"""No shade counts as darker than this share of that light."""
HIGHLIGHT_POWER = 20
STRAY = 0.04
"""A colour this far from the other views' counts half."""
PIXELS_AT_ONCE = 2**19


class _Scene:
    """A surface under the cameras of some views."""

    def __init__(self, smooth: SmoothSurface, seen: ViewVisibility, views: Views, job: Job) -> None:
        self.smooth, self.seen, self.cameras = smooth, seen, views.cameras
        self.sky = ShadowMaps.of_sky(smooth.surface, SKY_LIGHTS, SKY_SIZE, job)
        self.fragments, self.points, self.normals = smooth.seen(self.cameras, COARSE)
        self.inside = erode(views.masks, 3)

    def shown(self, images: Tensor, some: Tensor | slice) -> tuple[Tensor, Tensor]:
        """Returns the values [V, N, C] of `images` at `some` of the points, and their weights [V, N]."""
        points, normals = self.points[some], self.normals[some]
        scores = self.seen.scores(self.smooth.surface, self.fragments[some])[1].T / 255
        at = self.cameras.project(points)[..., :2].nan_to_num()
        is_facing = self.cameras.positions @ normals.T > (points * normals).sum(1)
        return sample(images, at), scores.square() * is_facing * (
            sample(self.inside, at)[..., 0] > 0.99
        )

    def samples(self, colours: Tensor) -> Samples:
        picks = torch.randperm(len(self.points), generator=torch.Generator().manual_seed(0))
        picks = picks[:SAMPLES].to(colours.device)
        values, weights = self.shown(colours, picks)
        linear, points, normals = to_linear(values), self.points[picks], self.normals[picks]
        # Burnt-out and nearly black pixels say little about the light.
        weights *= (values.amax(2) < 0.99) * linear.mean(2) / (linear.mean(2) + 0.01)
        return Samples(points, normals, self.sky.openness(points, normals), linear, weights)

    def shading(self, lights: Lights, size: int, job: Job) -> Tensor:
        """Returns [V, size, size, 2] the light in sRGB's terms, and how clear of highlights and shadows it is."""
        keys, pictures = lights.shadow_maps(self.smooth.surface, job), []
        step = max(PIXELS_AT_ONCE // job.chunk_divisor // FINE**2, 1)
        for first in job.each(range(0, len(self.cameras), step)):
            cameras = self.cameras[first : first + step]
            fragments, points, normals = self.smooth.seen(cameras, FINE)
            views = first + fragments.pixels // FINE**2
            reached = keys.reaches(points, normals, views)
            light = lights.shading(views, normals, self.sky.openness(points, normals), reached)
            halfway = F.normalize(rows(self.cameras.positions, views) - points) + rows(
                lights.keys, views
            )
            gleam = (normals * F.normalize(halfway)).sum(1).clamp_min(0) ** HIGHLIGHT_POWER
            values = torch.stack(
                [light ** (1 / GAMMA), reached * (1 - gleam) ** 2, torch.ones_like(light)], 1
            )
            pictures.append(_picture(fragments, values, len(cameras), FINE, size))
        return torch.cat(pictures)

    def agreed(self, colours: Tensor, clear: Tensor, job: Job) -> Tensor:
        """Returns the smooth change [V, H, W, 3] that brings highlights and shadows in line with the other views."""
        images, changes = resize(torch.cat([colours, clear], -1), 2 * COARSE), []
        step = PIXELS_AT_ONCE // job.chunk_divisor // len(images)
        for first in range(0, len(self.points), step):
            some = slice(first, first + step)
            values, weights = self.shown(images, some)
            weights = trust = weights * (values[..., 3] + 0.02)
            for _ in range(3):
                mean = (trust[..., None] * values[..., :3]).sum(0) / trust.sum(0).clamp_min(1e-12)[
                    :, None
                ]
                likeness = 1 / (1 + (values[..., :3] - mean).square().mean(2) / STRAY**2)
                trust = weights * likeness
            views = (self.fragments.pixels[some] // COARSE**2)[None]
            mine = values.gather(0, views[..., None].expand(-1, -1, 4))[0]
            doubt = 1 - mine[:, 3:] * likeness.gather(0, views).T
            is_known = (weights.gather(0, views).T > 0).float()
            changes.append(
                torch.cat([(mean - mine[:, :3]) * doubt, torch.ones_like(doubt)], 1) * is_known
            )
        change = _picture(
            self.fragments, torch.cat(changes), len(images), COARSE, COARSE, smooth=True
        )
        return resize(change, colours.shape[1])


def _picture(
    fragments: Fragments, values: Tensor, count: int, drawn: int, size: int, smooth: bool = False
) -> Tensor:
    """Draws `values` [P, C + 1], whose last is a weight, and spreads them a little past the outline."""
    layers = values.new_zeros(count * drawn**2, values.shape[1]).index_copy_(
        0, fragments.pixels, values
    )
    layers = layers.view(count, drawn, drawn, -1)
    layers = resize(layers, min(size, drawn))
    layers = torch.add(blur(layers, 1.0, 5), layers, alpha=0 if smooth else 100)
    return resize(layers[..., :-1] / layers[..., -1:].clamp_min(1e-6), size)


def delighted(
    smooth: SmoothSurface, seen: ViewVisibility, views: Views, strength: float, job: Job
) -> Views:
    """Returns `views` without their shading, highlights and shadows, as far as `strength` from 0 to 1.

    `seen` is from their cameras, and all is on the job's device. Unlit views come back as they are.
    """
    behind = over(views.images.new_zeros(3), views.masks, views.background)
    colours = ((views.images - behind) / views.masks.clamp_min(1e-3)).clamp(0, 1)
    scene = _Scene(smooth, seen, views, job.part(0, 3))
    samples = scene.samples(colours)
    if samples.weights.count_nonzero() < FEWEST_SAMPLES:
        return views
    lights = estimate_lights(smooth.surface, views.cameras, samples, job.part(1, 3))
    if (strength := strength * lights.belief) == 0:
        return views
    shading, clear = scene.shading(lights, views.size, job.part(2, 3)).split(1, -1)
    known = shading[shading > 0]
    level = known[:: 1 + len(known) // SAMPLES].quantile(WELL_LIT)
    shading = (shading / level).where(shading > 0, 1).clamp_min(DEEPEST ** (1 / GAMMA))
    plain = (colours / shading).clamp(0, 1)
    plain += scene.agreed(plain, clear, job)
    return replace(views, images=colours.lerp(plain.clamp(0, 1), strength) * views.masks + behind)
