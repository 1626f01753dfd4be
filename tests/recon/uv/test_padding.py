import pytest
import torch

from comfyui_mvedit.recon.uv import texels


@pytest.mark.parametrize("band", [32, 1000])
def test_gutters_take_their_own_islands_colour_across_bands_and_nothing_stays_bare(
    band, monkeypatch
):
    monkeypatch.setattr(texels, "BAND", band)
    texture = torch.zeros(160, 20, 3, dtype=torch.uint8)
    texture[10:31, 2:6], texture[33:50, 14:18] = 1, 2
    texels.pad(texture[..., 0] > 0, texture)
    assert (texture[7:34, :8] == 1).all() and (texture[30:53, 12:] == 2).all()
    assert texture.min() == 1
