"""Warp on a user's own card and paths."""

import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
import warp as wp
from helpers import checked, reduced

from comfyui_mvedit.cli.workflow import node
from comfyui_mvedit.recon.kernels import device
from comfyui_mvedit.tools.testing.probes.mvedit_meter.second_device import second_device
from comfyui_mvedit.tools.testing.rig import start_rig

GPU = torch.device("cuda:0")


def probed(gpus):
    with patch.object(wp, "get_cuda_devices", lambda: gpus), patch("torch.version.cuda", "13.0"):
        return device.kernel_device.__wrapped__(GPU)


@pytest.mark.parametrize(
    ("gpus", "remedy"),
    [([], "driver 580"), ([SimpleNamespace(arch=61, name="GTX 1080")], "GTX 1080. To use")],
)
def test_a_gpu_that_warp_cannot_use_gives_the_cpu_and_the_remedy(gpus, remedy):
    found = probed(gpus)
    assert found.device.type == "cpu" and remedy in found.notice and "+cu12" in found.notice


def test_a_gpu_is_used_only_if_a_kernel_runs_on_it():
    card = [SimpleNamespace(arch=86, name="RTX 3060")]
    with second_device():
        assert probed(card) == (GPU, None)
        with patch.object(wp, "launch", side_effect=Exception("CUDA kernel build failed")):
            found = probed(card)
    assert found.device.type == "cpu" and "CUDA kernel build failed" in found.notice


@pytest.mark.thorough
@pytest.mark.skipif(wp.is_cuda_available(), reason="Warp has a GPU here")
@pytest.mark.slow
def test_with_cuda_in_torch_alone_a_run_finishes_with_one_notice(tmp_path):
    with start_rig(tmp_path) as rig:
        rig.run({"claim": node("ClaimedGpu")})
        for name in ("retexture_pocket", "text_3d_to_3d_pocket"):
            events = []
            result = rig.run(reduced(rig.workflow(name)), lambda *event: events.append(event))  # noqa: B023
            (notice,) = (data["text"] for kind, data in events if kind == "mvedit.notice")
            assert "runs on the CPU" in notice and not any("CPU" in text for text in result.texts)
            checked(result.glbs[0])


COMPILE_ELSEWHERE = """
import sys, shutil, pathlib, warp as wp
from warp._src import build
home, shared = map(pathlib.Path, sys.argv[1:])
shutil.copytree(pathlib.Path(build.warp_home, "native"), home / "native", dirs_exist_ok=True)
build.warp_home, wp.config.kernel_cache_dir = str(home), str(home / "cache")
wp.init()
from comfyui_mvedit.recon.kernels.ascii_paths import use_ascii_paths
use_ascii_paths(shared)
shutil.rmtree(home / "native")

@wp.kernel
def fill(values: wp.array[float]):
    values[wp.tid()] = 2.0

values = wp.zeros(1, device="cpu")
wp.launch(fill, 1, [values], device="cpu")
assert values.numpy()[0] == 2
"""


def test_warp_works_wholly_in_one_ascii_folder(tmp_path):
    (script := tmp_path / "script.py").write_text(COMPILE_ELSEWHERE)
    (shared := tmp_path / "shared").mkdir()
    for _ in range(2):
        subprocess.run([sys.executable, script, tmp_path / "Zoë", shared], check=True)
    (folder,) = shared.iterdir()
    assert list(folder.rglob("*.o")) and not list((tmp_path / "Zoë").rglob("*.o"))
