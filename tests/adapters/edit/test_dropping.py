"""Which views an edit drops."""

from dataclasses import replace

import torch

from comfyui_mvedit.adapters.diffusion.view_set import ViewSet
from comfyui_mvedit.adapters.edit.hints import surviving_views
from comfyui_mvedit.recon.core.cameras import Orbit
from comfyui_mvedit.recon.core.images import WHITE
from comfyui_mvedit.recon.core.views import Views


def test_the_view_to_go_is_a_crowded_one_that_changed_most_or_counts_least():
    cameras = Orbit().cameras(torch.tensor([0.0, 0.1, 2.0, 4.0]), torch.zeros(4))
    images = torch.zeros(4, 8, 8, 3)

    def kept(weights, changed, protected=None):
        views = Views(cameras, images, images[..., :1], WHITE, torch.tensor(weights))
        ids = torch.arange(4)
        view_set = replace(
            ViewSet.of(None, views), protected=ids == (-1 if protected is None else protected)
        )
        return surviving_views(
            view_set, images + (ids == changed)[:, None, None, None], 3, 0.1
        ).tolist()

    assert kept([1.0, 1, 1, 1], changed=1, protected=1) == [1, 2, 3]
    assert kept([1.0, 1, 1, 1], changed=1) == [0, 2, 3]
    assert kept([1.0, 1, 1, 1], changed=0) == [1, 2, 3]
    assert kept([2.0, 1, 1, 1], changed=0) == [0, 2, 3]
