"""Finds the camera of the picture that a set of views was generated from (section 4.1.3).

The paper matches features with LoFTR. Here a rough fit of the views is rendered and compared with
the picture, which needs no network and no texture.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.cameras import Cameras, Orbit
from ..core.images import resize
from ..core.job import Job
from ..core.render import Render

FILL = 0.9
"""The subject's share of its view."""
SIZE = 64
STARTS = torch.tensor(list(product((0, -30, 30), range(-30, 80, 10), (0.25,))))
LOWEST, HIGHEST = torch.tensor([-45, -60, 0.05]), torch.tensor([45, 85, 0.55])
FIRST_STEPS = torch.tensor([8, 5, 0.1])
"""All four are of the azimuth and the elevation in degrees, and of 1 / distance."""
TURN_COST = 0.004
"""The share by which each degree of azimuth raises a mismatch. It should be 0, but seldom is."""
MIN_OVERLAP, MAX_COLOUR_ERROR = 0.75, 0.2
LEFT_OUT = (
    "The image does not look like the front of the other views, so it is left out of the fit."
)

Draw = Callable[[Cameras], Render]
"""Renders the object."""


@dataclass(frozen=True)
class Pose:
    """A picture's camera, and how well the object matches from it."""

    camera: Cameras
    elevation: float
    """In degrees."""
    overlap: float
    """The intersection over union of the picture's outline and the rough fit's."""
    colour_error: float

    @property
    def is_credible(self) -> bool:
        """Whether the picture seems to show that object."""
        return self.overlap >= MIN_OVERLAP and self.colour_error <= MAX_COLOUR_ERROR


def _placement(alpha: Tensor) -> tuple[Tensor, Tensor]:
    """The centroids [V, 2] and the root areas [V, 1] of `alpha` [V, S, S, 1], in image widths."""
    along = (torch.arange(alpha.shape[1]) + 0.5) / alpha.shape[1]
    area = alpha.mean((1, 2)).clamp_min(1e-6)
    moments = [alpha[..., 0].mean(axis) @ along / len(along) for axis in (1, 2)]
    return torch.stack(moments, 1) / area, area.sqrt()


def _aligned(draw: Draw, guesses: Tensor, wanted: Tensor) -> tuple[Cameras, Tensor]:
    """Cameras at `guesses` [N, 3], zoomed and shifted onto `wanted`, and their RGBA renders."""
    cameras = Cameras.joined(
        *(
            Orbit(1 / float(nearness), 2 * math.asin(1.1 * nearness)).cameras(*angles.deg2rad())
            for angles, nearness in zip(guesses[:, :2, None], guesses[:, 2], strict=True)
        )
    )
    renders = draw(cameras).layers[..., :4]
    (centre, width), (render_centre, render_width) = map(
        _placement, (wanted[..., 3:], renders[..., 3:])
    )
    side = render_width / width
    corner = render_centre - centre * side
    affine = torch.cat([side[:, None] * torch.eye(2), (2 * corner + side - 1)[..., None]], 2)
    at = F.affine_grid(affine, [len(side), 4, SIZE, SIZE], align_corners=False)
    renders = F.grid_sample(renders.movedim(-1, 1), at, align_corners=False).movedim(1, -1)
    focal, principal = cameras.intrinsics.split(2, 1)
    return replace(cameras, intrinsics=torch.cat([focal, principal - corner], 1) / side), renders


def locate(draw: Draw, subject: Tensor, job: Job) -> Pose:
    """Finds the camera from which `draw` best matches `subject`.

    `subject` is premultiplied RGBA [1, S, S, 4], seen from near azimuth 0.
    """
    wanted = resize(subject, SIZE)

    def best_of(guesses: Tensor) -> Tensor:
        errors = (_aligned(draw, guesses, wanted)[1] - wanted).abs().mean((1, 2, 3))
        return guesses[(errors * (1 + TURN_COST * guesses[:, 0].abs())).argmin()]

    best, steps = best_of(STARTS), FIRST_STEPS
    for _ in job.each(range(10)):
        moves = torch.cat([torch.zeros(1, 3), steps.diag(), -steps.diag()])
        before, best = best, best_of((best + moves).clamp(LOWEST, HIGHEST))
        steps = steps / 2 if torch.equal(before, best) else steps
    camera, render = _aligned(draw, best[None], wanted)
    both, either = (
        pick(render[..., 3:], wanted[..., 3:]) for pick in (torch.minimum, torch.maximum)
    )
    colours = [rgba[..., :3] / rgba[..., 3:].clamp_min(1e-3) for rgba in (render, wanted)]
    colour_error = ((colours[0] - colours[1]).abs() * both).mean() / both.mean().clamp_min(1e-6)
    return Pose(camera, float(best[1]), float(both.sum() / either.sum()), float(colour_error))
