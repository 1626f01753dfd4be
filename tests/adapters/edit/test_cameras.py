"""Where an edit's views stand, and what they are told that they show."""

import pytest
import torch
from builders import box
from helpers import CPU

from comfyui_mvedit.adapters.diffusion.keywords import DIRECTIONS
from comfyui_mvedit.adapters.edit.cameras import CameraChoice, place_cameras
from comfyui_mvedit.adapters.edit.tasks import EDIT, RETEXTURE
from comfyui_mvedit.recon.assets.asset import Asset
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.recon.planning.settings import Placement


def placed(task, placement=Placement.PLANNED):
    choice = CameraChoice(12, placement)
    return place_cameras(Asset.of(box()), task, choice, torch.Generator().manual_seed(0), CPU)


@pytest.mark.parametrize("task", [RETEXTURE, EDIT], ids=lambda task: task.name)
def test_the_underside_is_kept_and_both_ends_are_worded_even_without_a_front(task):
    views = placed(task)
    kept = {DIRECTIONS[index] for index in views.directions[views.protected]}
    assert len(views.cameras) == 12 and "view from below" in kept
    assert DIRECTIONS[views.directions[views.cameras.elevations.argmax()]] == "view from above"
    assert DIRECTIONS[views.directions[views.cameras.elevations.argmin()]] == "view from below"
    assert placed(task, Placement.RING).cameras.elevations.min() > -0.4


def test_a_new_shape_cannot_be_seen_from_inside():
    with pytest.raises(InputError, match="from outside"):
        placed(EDIT, Placement.INSIDE)
