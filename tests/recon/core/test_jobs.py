"""Work that runs out of memory."""

import pytest
import torch
from helpers import CPU, lumps
from torch.testing import assert_close

from comfyui_mvedit.recon.assets import sample
from comfyui_mvedit.recon.core.job import Job
from comfyui_mvedit.recon.core.render import render_views
from comfyui_mvedit.recon.uv.texels import Charts
from comfyui_mvedit.tools.testing.views import ring


def test_a_render_that_runs_out_of_memory_is_redone_in_tiles():
    surface = lumps(sample.DUCK).surface

    def cramped(cameras, lights, size):
        if size > 32:
            raise torch.OutOfMemoryError
        return surface.render(cameras, lights, size)

    tiled, whole = (
        render_views(f, ring(3), None, 64, CPU).layers for f in (cramped, surface.render)
    )
    assert (tiled - whole).abs().mean() < 1e-5
    with pytest.raises(torch.OutOfMemoryError):
        render_views(cramped, ring(3), None, 512, CPU)


def test_a_thrifty_bake_covers_the_same_texels_in_smaller_tiles():
    charts = Charts.of(torch.rand(9, 3, 2))
    usual, thrifty = (
        [t.indices for t in charts.texels((300, 200), 1, Job(CPU.device, chunk_divisor=k))]
        for k in (1, 8)
    )
    assert max(map(len, thrifty)) <= 64**2 < max(map(len, usual))
    assert_close(torch.cat(thrifty).sort().values, torch.cat(usual).sort().values)
