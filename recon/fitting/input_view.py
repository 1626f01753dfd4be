"""Adds the picture that a set of views was generated from to those views (section 4.1.3)."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..core.cameras import Cameras
from ..core.images import over, resize
from ..core.job import Job
from ..core.views import Views
from ..inputs.pose_estimation import Draw, Pose, locate
from ..inputs.posed_views import PosedViews
from .fit import Fit
from .recipes import DEFAULT, INPUT_WEIGHT, FitSettings

FIT_SIZE = 96
ROUGH = FitSettings(replace(DEFAULT, first_iterations=128))


def rough_fit(views: Views, job: Job) -> Draw:
    """Fits a small NeRF to `views`, and returns its renderer."""
    fit = Fit.start(views.resized(min(views.size, FIT_SIZE)), ROUGH, 0, job)
    return partial(fit.render, lights=None, job=Job(job.device))


def with_input_view(
    posed: PosedViews, subject: Tensor, job: Job, weight: float = INPUT_WEIGHT
) -> tuple[PosedViews, Pose]:
    """Puts `subject` first, at the larger of its size and the views', if its pose is credible."""
    pose = locate(rough_fit(posed.views, job.part(0, 2)), subject, job.part(1, 2))
    if not pose.is_credible:
        return posed, pose
    views = posed.views.resized(max(posed.views.size, subject.shape[1]))
    colour, mask = resize(subject, views.size).split(3, -1)
    guides = views.guide_normals
    joined = Views(
        Cameras.joined(pose.camera, views.cameras),
        torch.cat([over(colour, mask, views.background), views.images]),
        torch.cat([mask, views.masks]),
        views.background,
        torch.cat([torch.tensor([weight]), views.weights]),
        guide_normals=None if guides is None else torch.cat([0 * guides[:1], guides]),
    )
    return PosedViews(joined, posed.frame, has_input=True), pose
