"""Where the views of an asset stand, and what each is told that it shows."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ...recon.assets.asset import Asset
from ...recon.core.cameras import Cameras, angle_from_front, front_weights
from ...recon.core.errors import InputError
from ...recon.core.job import Job
from ...recon.planning.plan import plan_views
from ...recon.planning.settings import Placement
from .tasks import Task

SIDE_FROM, BEHIND_FROM = math.radians(30), math.radians(120)
ABOVE_FROM, BELOW_FROM = math.radians(40), math.radians(-25)
SIDE, BEHIND, ABOVE, BELOW = range(1, 5)
"""Places in `keywords.DIRECTIONS`."""
PAPER_ABOVE, POLE = 0.6, 1.35
"""Elevations: of the paper's view from above, and of the top and the bottom of a 3D-to-3D edit."""
MIN_VIEWS_FOR_POLES = 8
RING_ADVICE = "The ring's cameras never see it: set cameras to planned."


@dataclass(frozen=True)
class CameraChoice:
    """The user's wishes."""

    count: int
    placement: Placement = Placement.PLANNED
    given: Cameras | None = None
    """Their own cameras, which come first."""


@dataclass(frozen=True)
class CameraSet:
    """V cameras, with the fields of a `ViewSet` that follow from them."""

    cameras: Cameras
    weights: Tensor
    directions: Tensor
    protected: Tensor
    drop_ranks: Tensor | None = None
    advice: str = RING_ADVICE
    notice: str | None = None


def _directions(cameras: Cameras, front: float | None) -> Tensor:
    directions = torch.zeros(len(cameras), dtype=torch.long)
    if front is not None:
        angles = angle_from_front(cameras, front)
        directions[angles >= SIDE_FROM], directions[angles >= BEHIND_FROM] = SIDE, BEHIND
    directions[cameras.elevations > ABOVE_FROM], directions[cameras.elevations < BELOW_FROM] = (
        ABOVE,
        BELOW,
    )
    return directions


def _ring(asset: Asset, task: Task, count: int, generator: torch.Generator) -> CameraSet:
    """The paper's cameras."""
    front, protected = asset.front, torch.zeros(count, dtype=torch.bool)
    from_above = front is not None and task.has_view_from_above and count > 2
    cameras, weights = (
        task.orbit.sample(count - from_above, front or 0, generator),
        torch.ones(count),
    )
    if from_above:
        above = task.orbit.cameras(torch.tensor([front]), torch.tensor([PAPER_ABOVE]))
        cameras = Cameras.joined(cameras, above)
    directions = _directions(cameras, front)
    if front is not None and task.keeps_mesh:
        weights[0], protected[0] = 2, True
    elif front is not None:
        weights = front_weights(angle_from_front(cameras, front))
    if from_above:
        directions[-1], protected[-1] = ABOVE, True
    return CameraSet(cameras, weights, directions, protected)


def _with_protected(camera_set: CameraSet, more: Cameras, front: float | None) -> CameraSet:
    return CameraSet(
        Cameras.joined(camera_set.cameras, more),
        torch.cat([camera_set.weights, torch.ones(len(more))]),
        torch.cat([camera_set.directions, _directions(more, front)]),
        torch.cat([camera_set.protected, torch.ones(len(more), dtype=torch.bool)]),
    )


def _planned(asset: Asset, choice: CameraChoice, job: Job) -> CameraSet:
    plan = plan_views(asset, choice.count, choice.placement, job, choice.given)
    weights = torch.ones(len(plan.cameras))
    weights[0] = 1 if asset.front is None else 2
    directions = _directions(plan.cameras, asset.front)
    return CameraSet(
        plan.cameras, weights, directions, plan.protected, plan.drop_ranks, plan.advice, plan.notice
    )


def place_cameras(
    asset: Asset, task: Task, choice: CameraChoice, generator: torch.Generator, job: Job
) -> CameraSet:
    """Returns the cameras of an edit. Raises InputError if the task cannot use the choice."""
    if task.keeps_mesh and choice.placement != Placement.RING:
        return _planned(asset, choice, job)
    if choice.placement == Placement.INSIDE:
        raise InputError(
            f"The task {task.name} sees the asset from outside. Set cameras to planned."
        )
    more = [] if choice.given is None else [choice.given]
    if not task.keeps_mesh and choice.given is not None and choice.given.hidden_parts is not None:
        raise InputError(f"The task {task.name} cannot use cameras that hide parts of the asset.")
    if choice.placement != Placement.RING and choice.count >= MIN_VIEWS_FOR_POLES:
        more.append(
            task.orbit.cameras(torch.full((2,), asset.front or 0.0), torch.tensor([POLE, -POLE]))
        )
    camera_set = _ring(asset, task, max(choice.count - sum(map(len, more)), 2), generator)
    return _with_protected(camera_set, Cameras.joined(*more), asset.front) if more else camera_set
