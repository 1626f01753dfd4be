"""The count of a workflow's work, which also takes a whole graph through the make-believe GPU."""

import pytest

from comfyui_mvedit.benchmarks import work
from comfyui_mvedit.cli import server
from comfyui_mvedit.cli.workflow import set_inputs
from comfyui_mvedit.tools.testing.blank_weights import write_blank_models

pytestmark = pytest.mark.slow


def test_a_short_re_texture_is_counted_as_the_architectures_predict(tmp_path, monkeypatch):
    def shortened(*arguments, prepared=work._prepared):
        graph = prepared(*arguments)
        set_inputs(graph, "MVEditMultiViewLatents", views=2)
        set_inputs(graph, "BasicScheduler", steps=2)
        set_inputs(graph, "SplitSigmasDenoise", denoise=0.5)
        return graph

    monkeypatch.setattr(work, "_prepared", shortened)
    write_blank_models(tmp_path / "models", ["retexture_sd15"])
    totals = work.count(tmp_path, server.PACK, "retexture_sd15", None)
    # For each view: one encoding, one decoding, and both branches of the UNet and two ControlNets.
    assert totals["tflop"] == pytest.approx(2 * (1.12 + 2.51 + 2 * (0.803 + 2 * 0.283)), rel=0.02)
    assert totals["stagings"] == 1 and totals["launches"] > 1000
    # The views go down once and up twice, and the finished texture comes down.
    assert 2 * 512**2 * 4 * 19 < totals["bytes"] < 2**27
