"""Mattes of views on a known background."""

import torch
from torch.testing import assert_close

from comfyui_mvedit.recon.core.images import WHITE, over
from comfyui_mvedit.recon.inputs import matte


def test_colour_key_recovers_partial_coverage():
    alpha = torch.tensor([0, 0, 0, 0.3, 1, 1, 1, 1]).expand(1, 8, 8)[..., None]
    assert_close(
        matte.colour_key(over(alpha * torch.tensor([0.9, 0.1, 0.1]), alpha, WHITE), WHITE), alpha
    )


def test_a_network_cannot_cut_away_what_is_clearly_not_background():
    images = torch.tensor([[1.0, 1, 1], [0.9, 0.9, 0.9], [1, 0.7, 1]]).view(1, 1, 3, 3)
    assert matte.keep_sure_foreground(
        torch.zeros(1, 1, 3, 1), images, WHITE
    ).flatten().tolist() == [0, 0, 1]


def test_colour_key_closes_the_specks_of_ringing_and_keeps_real_gaps():
    images = torch.ones(2, 32, 32, 3)
    images[:, 4:28, 4:28] = 0.8
    images[0, 10, 8:14] = images[1, 8:14, 8:14] = 1
    alpha = matte.colour_key(images, WHITE)[:, 10, 10, 0]
    assert alpha.tolist() == [1, 0]
