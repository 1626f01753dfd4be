"""How large and how often the background remover runs in a loop."""

from dataclasses import replace

import torch
from helpers import CPU, lumps

from comfyui_mvedit.adapters.diffusion.schedule import Schedule
from comfyui_mvedit.adapters.diffusion.solvers import Level
from comfyui_mvedit.adapters.edit import masks, start
from comfyui_mvedit.recon.assets import sample
from comfyui_mvedit.recon.core.images import WHITE, resize


def test_only_views_that_a_colour_key_would_get_wrong_are_segmented(monkeypatch):
    state = start.from_asset(lumps(sample.DUCK), 4, 256, WHITE, 0, CPU)
    state, calls = state.in_loop(Schedule(tuple(Level(1, s) for s in (3, 2, 1, 0)))), []
    true, images = state.views.initial.masks, state.views.initial.images.clone()
    state = replace(state, loop=replace(state.loop, steps_done=1))
    images[1, -20:] *= 0.85  # A shadow on the floor.
    images[3, :110] = 1  # A white head.

    def remove_background(remover, some, needed):
        calls.append((some, needed))
        return true[[1, 3][: len(some)], ..., 0]

    monkeypatch.setattr(masks, "remove_background", remove_background)
    found = masks.remover_masks(None, images, WHITE, state)
    ((segmented, needed),) = calls
    assert torch.equal(segmented, images[[1, 3]]) and needed == 128
    assert (found - true).abs().mean((1, 2, 3)).max() < 0.004
    # On the next pass one of them is due, and the other keeps its head from this one.
    loop = replace(state.loop, steps_done=2, masks=resize(found, 128))
    later = masks.remover_masks(None, images, WHITE, replace(state, loop=loop))
    assert torch.equal(calls[1][0], images[[1]])
    assert (later - true).abs().mean((1, 2, 3)).max() < 0.012
