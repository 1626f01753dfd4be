"""Our Zero123++ on narrow seeded networks."""

import json
import shutil

import pytest
import torch
from helpers import CPU
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from comfyui_mvedit.adapters.guidance.zero123 import Sampler, Zero123, generate
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.tools.testing.random_image_weights import write_zero123

# What Zero123PlusPipeline (SUDO-AI-3D/zero123plus at 7d0315c) returned for the same folder, picture
# and seed, on diffusers 0.44 with trailing steps: without and with the ControlNet.
# The authors' diffusers-support/pipeline.py was built from `write_zero123`'s networks, and called
# with the test's picture, hint and seed, 3 steps and guidance 4. These are the same pixels of
# its output that the test reads. Its code is not in this repository, so no script here remakes them.
# fmt: off
COLOURS = [
    0.6027, 0.5651, 0.8127, 0.6395, 0.5447, 1.0, 0.9194, 0.773, 1.0, 0.5722, 0.8436, 0.5758,
    1.0, 0.0, 0.0, 0.483, 0.6731, 0.6784, 0.7839, 0.8944, 1.0, 0.4108, 0.988, 0.5198,
    0.6126, 0.9784, 0.0611, 0.3601, 0.5545, 0.9617, 0.8329, 0.8799, 0.0524, 0.5323, 0.9017, 0.4803,
]
NORMALS = [
    0.5681, 0.2951, 0.6583, 0.4846, 0.6298, 0.4839, 1.0, 0.7713, 1.0, 0.6533, 0.5849, 0.8701,
    0.8997, 1.0, 0.0, 0.5408, 0.4552, 0.9647, 0.7707, 0.8589, 1.0, 0.4796, 0.7888, 0.3876,
    0.9358, 0.6262, 0.0, 0.3837, 0.4807, 1.0, 0.7765, 1.0, 0.0, 0.6736, 1.0, 0.0,
]
# fmt: on


def seed(value):
    return torch.Generator().manual_seed(value)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("zero123")
    write_zero123(root / "base", root / "normals")
    return root


@pytest.fixture(scope="module")
def model(folder):
    return Zero123(folder / "base", folder / "normals", torch.float32)


@pytest.mark.parametrize("expected", [COLOURS, NORMALS], ids=["colours", "normals"])
def test_it_agrees_with_the_published_pipeline(model, expected):
    picture = (torch.rand(9, 9, 3, generator=seed(1)) * 255).round() / 255
    picture = picture.repeat_interleave(33, 0).repeat_interleave(33, 1)
    hint = (torch.arange(960 * 640 * 3) % 251 / 255).view(960, 640, 3)
    grid = model.grid(picture, Sampler(3, 4.0), seed(5), CPU, hint if expected is NORMALS else None)
    assert_close(grid[40::160, 100::400].flatten(), torch.tensor(expected), atol=1e-3, rtol=0)


def test_every_second_run_sees_the_mirrored_subject_on_grey(model, monkeypatch):
    seen, subject = [], torch.zeros(1, 2, 2, 4)
    subject[0, :, 0] = torch.tensor([1.0, 0, 0, 1])
    monkeypatch.setattr(model, "grid", lambda picture, *_: seen.append(picture[0] * 255) or picture)
    colours, normals = generate(model, subject, 3, Sampler(1, 4.0), 2**64 - 1, CPU)
    plain = torch.tensor([[255.0, 0, 0], [127, 127, 127]])
    assert len(colours) == len(normals) == 3
    assert_close(seen, [plain] * 2 + [plain.flip(0)] * 2 + [plain] * 2)


def without_a_weight(base):
    path = base / "unet/diffusion_pytorch_model.safetensors"
    save_file({k: v.clone() for k, v in load_file(path).items() if k != "conv_in.bias"}, path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (without_a_weight, r"conv_in\.bias"),
        (lambda base: shutil.rmtree(base / "vae"), "vae is missing"),
        (lambda base: (base / "model_index.json").write_text(json.dumps({})), "ramping"),
        (
            lambda base: (base / "vision_encoder/model.safetensors").write_text("x"),
            "cannot be loaded",
        ),
    ],
)
def test_a_broken_folder_is_named(folder, tmp_path, damage, message):
    damage(base := shutil.copytree(folder / "base", tmp_path / "base"))
    with pytest.raises(InputError, match=message):
        Zero123(base, None, torch.float32)
