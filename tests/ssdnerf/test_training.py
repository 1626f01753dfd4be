"""`mvedit train-ssdnerf`, from its input to its checkpoint on a real server."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import comfy.sample
import numpy as np
import pytest
import torch
from helpers import CPU, checked, reduced
from safetensors.torch import load_file
from torch.testing import assert_close

from comfyui_mvedit.adapters.host.sampling import encode_text
from comfyui_mvedit.adapters.host.triplane import apply
from comfyui_mvedit.benchmarks.ssdnerf import SMALL, on_small_base
from comfyui_mvedit.cli.main import main
from comfyui_mvedit.cli.workflow import set_inputs
from comfyui_mvedit.recon.assets import sample
from comfyui_mvedit.recon.core.files import picture_file
from comfyui_mvedit.recon.fitting.perceptual import Perceptual
from comfyui_mvedit.ssdnerf import dataset, latent
from comfyui_mvedit.ssdnerf.checkpoint import Checkpoint
from comfyui_mvedit.ssdnerf.networks import Networks
from comfyui_mvedit.ssdnerf.objective import diffused, rendering_loss
from comfyui_mvedit.ssdnerf.run import CHECKPOINT, STATE
from comfyui_mvedit.ssdnerf.settings import TrainSettings
from comfyui_mvedit.ssdnerf.storage import under
from comfyui_mvedit.ssdnerf.triplane import Decoder
from comfyui_mvedit.tools.testing import solids
from comfyui_mvedit.tools.testing.probes.mvedit_small_base import load_small_base
from comfyui_mvedit.tools.testing.small_base import write_base

pytestmark = pytest.mark.slow

MVEDIT = str(Path(sys.executable).with_name("mvedit"))
SHORT = "--steps", "36", "--save-every", "18"
TINY = TrainSettings(latent_size=8, views=24, view_size=64)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ssdnerf")
    write_base(folder / "base", steps=0)
    solids.write_solids(folder / "data", [("red", "ball"), ("green", "box"), ("blue", "ball")], 1)
    return folder


def command(work, output, *options, data=None):
    paths = data or work / "data", "-o", output, "--base", work / "base"
    return ["train-ssdnerf", *map(str, paths), *SMALL.split(), "--batch", "4", *options]


def losses(run):
    return np.loadtxt(run / "losses.csv", delimiter=",", skiprows=1)[:, 1:]


@pytest.fixture(scope="module")
def run(work):
    assert main(command(work, work / "run", *SHORT)) == 0
    return work / "run"


def test_both_losses_fall_and_everything_learns(work, run):
    first, last = losses(run)[:8].mean(0), losses(run)[-8:].mean(0)
    assert last[0] < first[0] and last[1] < 0.7 * first[1]
    # The logged denoising loss swings with the timesteps drawn, so it is also taken on fixed noise.
    state = load_file(run / STATE)
    networks = Networks(TrainSettings(str(work / "base"), decoder_width=16))
    clean = latent.bounded(state["latents.2"], *state["statistics"]).expand(8, -1, -1, -1)
    times, errors = torch.arange(100, 500, 50), []
    noisy, v, _ = diffused(clean, torch.randn(clean.shape), latent.sigmas()[times])
    for weights in ({}, under("weights.", state)):
        networks.load_state_dict(weights, strict=False)
        errors.append((networks(clean, noisy, times, ["a red ball"] * 8)[0] - v).square().mean())
    assert errors[1] < 0.85 * errors[0], errors
    assert sorted(path.name for path in (run / "previews").iterdir()) == [
        "000018.png",
        "000036.png",
    ]
    checkpoint = Checkpoint.read(run / CHECKPOINT)
    for matrices, rank in ((checkpoint.unet, 32), (checkpoint.text, 4)):
        ups = [weight for key, weight in matrices.items() if ".up." in key]
        assert ups and all(up.any() and up.shape[1] == rank for up in ups)
    moved = [v for k, v in state.items() if "exp_avg_sq" in k and v.shape == (4, 24, 8)]
    assert len(moved) == 3 and all(own.any() for own in moved)


@pytest.mark.thorough
def test_a_killed_run_resumes_to_the_same_weights(work, run, tmp_path):
    arguments = command(work, tmp_path, *SHORT)
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen([MVEDIT, *arguments], env=os.environ | threads) as process:
        while process.poll() is None and not (tmp_path / STATE).exists():
            time.sleep(0.02)
        process.kill()
    assert len(load_file(tmp_path / STATE)["losses"]) == 18
    assert main(arguments) == 0
    for name in (CHECKPOINT, STATE):
        assert_close(load_file(tmp_path / name), load_file(run / name), atol=0, rtol=0)


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_under_accelerate_train_as_one_does(work, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = f"launch --multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {port}"
    accelerate = [Path(MVEDIT).with_name("accelerate"), *launch.split(), "--no_python", MVEDIT]
    on_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    arguments = command(work, tmp_path / "two", "--steps", "4")
    result = subprocess.run(
        [*accelerate, *arguments], env=on_cpu, stdout=subprocess.PIPE, check=True
    )
    assert result.stdout.count(CHECKPOINT.encode()) == 1
    assert main(command(work, tmp_path / "one", "--steps", "4")) == 0
    assert_close(losses(tmp_path / "two"), losses(tmp_path / "one"), atol=0, rtol=5e-3)
    one, two = (load_file(tmp_path / name / STATE)["latents.0"] for name in ("one", "two"))
    assert (one - two).abs().mean() < 1e-3


def test_the_host_denoises_as_the_trainer_does(work, tmp_path):
    networks = Networks(TrainSettings(str(work / "base"), decoder_width=16))
    prompt = "a red box"
    time = 400
    with torch.no_grad():
        for weight in networks.trained().values():
            weight.normal_(std=0.1)
        networks.checkpoint().write(tmp_path / CHECKPOINT, {})
        sigma, noise = latent.sigmas()[time], 8 * torch.randn(1, 4, 24, 8)
        noisy = sigma * noise / (1 + sigma**2).sqrt()
        v = networks.unet(noisy, time, networks.context([prompt])).sample
        expected = ((noisy - sigma * v) / (1 + sigma**2).sqrt()).clamp(-3, 3)
        model, clip, decoder = apply(
            Checkpoint.read(tmp_path / CHECKPOINT), *load_small_base(work / "base")
        )
        text, sigmas = encode_text(clip, prompt), torch.tensor([sigma, 0])
        result = comfy.sample.sample(
            model, noise, 1, 1, "euler", "simple", text, text, 0 * noise, sigmas=sigmas
        )
    assert_close(result * decoder.scale, expected, atol=1e-3, rtol=0)


def test_the_checkpoint_runs_through_the_workflow_to_valid_glbs(rig, work, run):
    shutil.copytree(work / "base", rig.home / "models/small_base")
    shutil.copy(run / CHECKPOINT, rig.home / "models/stablessdnerf")
    graph = reduced(rig.workflow("text_to_3d_stablessdnerf"), steps=2, views=2)
    on_small_base(graph, CHECKPOINT, "a red ball")
    set_inputs(graph, "KSampler", steps=8)
    set_inputs(graph, "MVEditDecodeTriplane", views=3, size=64)
    set_inputs(graph, "MVEditMultiViewLatents", size=64)
    refined, painted = (checked(glb) for glb in rig.run(graph).glbs)
    assert len(painted.surface.mesh.faces) == len(refined.surface.mesh.faces) > 100


def test_lpips_joins_the_rendering_loss(work, home):
    example = dataset.to_example(dataset.find_items(work / "data")[0], TINY, CPU)
    decoder, planes = Decoder(16), torch.randn(3, 16, 16, 16, requires_grad=True)
    plain, perceptual = (
        rendering_loss(decoder, planes, example, 1, 16, lpips, torch.Generator().manual_seed(0))
        for lpips in (None, Perceptual(home / "models/lpips/vgg16.tv_in1k.safetensors"))
    )
    assert perceptual > plain and torch.autograd.grad(perceptual - plain, planes)[0].any()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_captions_read_alike_however_they_were_saved(tmp_path, encoding):
    (tmp_path / "café.v2.glb").touch()
    (tmp_path / "café.v2.txt").write_bytes("a café\r\nchair \r\n".encode(encoding))
    assert [item.caption for item in dataset.find_items(tmp_path)] == ["a café chair"]


def test_bad_objects_are_all_named_before_training(work, tmp_path, capsys):
    data = shutil.copytree(work / "data", tmp_path / "data")
    arguments = command(work, tmp_path / "out", data=data)
    (data / "broken.glb").write_bytes(b"glTF")
    (data / "poseless/rgb").mkdir(parents=True)
    (data / "broken.txt").write_bytes(b"\xef\xbb\xbf\r\n")
    assert main(arguments) == 1
    error = capsys.readouterr().err
    assert "broken.glb: It has no caption" in error and "poseless: It has no caption" in error
    for name in ("broken.txt", "poseless/caption.txt"):
        (data / name).write_text("a thing")
    assert main(arguments) == 1
    error = capsys.readouterr().err
    assert "broken.glb: " in error and "poseless: It has no intrinsics.txt" in error
    assert "Training" not in error and "red_ball" not in error


def test_wrong_settings_are_refused(work, run, tmp_path, capsys):
    (tmp_path / "scheduler").mkdir()
    (tmp_path / "scheduler/scheduler_config.json").write_text(
        json.dumps({"prediction_type": "epsilon"})
    )
    shutil.copytree(work / "base/unet", tmp_path / "unet")
    for options, message in (
        (("--seed", "1"), "differs in seed (0, now 1)"),
        (("--patch", "64"), "no larger than the view size"),
        (("--base", str(tmp_path)), "it must predict v"),
        (("--base", str(work / "data")), "cannot be loaded"),
    ):
        assert main(command(work, run, *SHORT, *options)) == 1
        assert message in capsys.readouterr().err


@pytest.fixture
def duck(tmp_path):
    (tmp_path / "duck.glb").write_bytes(sample.lumps(sample.DUCK).to_glb())
    return dataset.Item("duck", tmp_path / "duck.glb", "a duck")


@pytest.mark.parametrize(("front", "side"), [("+Z", 1), ("-Z", -1)])
def test_a_meshs_front_lies_to_the_right_of_the_side_view(duck, front, side):
    flat = dataset.to_example(
        duck, TrainSettings(latent_size=8, views=2, front=front), CPU
    ).orthographic
    is_beak = (flat[1] - torch.tensor([0.95, 0.45, 0.1])).norm(dim=-1) < 0.1
    row, column = is_beak.nonzero().float().mean(0) - 32
    assert row < -5 and side * column > 15


@pytest.mark.parametrize("has_alpha", [False, True])
def test_srn_views_give_the_example_that_their_mesh_does(duck, tmp_path, has_alpha):
    mesh, folder = dataset.to_example(duck, TINY, CPU), tmp_path / "srn"
    for part in ("rgb", "pose"):
        (folder / part).mkdir(parents=True)
    views = mesh.views
    for index, (right, up, back, eye) in enumerate(views.cameras.poses[:, :3].mT):
        x, y, z = torch.stack([right, -up, -back, eye / 2], 1)
        pose = torch.stack([-x, z, y, torch.tensor([0.0, 0, 0, 1])])
        (folder / f"pose/{index:06}.txt").write_text(" ".join(map(str, pose.flatten().tolist())))
        image, alpha = views.images[index], views.masks[index]
        rgba = torch.cat([(image - 1 + alpha) / alpha.clamp_min(1e-6), alpha], -1)
        (folder / f"rgb/{index:06}.png").write_bytes(picture_file(rgba if has_alpha else image))
    focal = 64 * float(views.cameras.intrinsics[0, 0])
    (folder / "intrinsics.txt").write_text(f"{focal} 32. 32. 0.\n0. 0. 0.\n1.\n64 64\n")
    posed = dataset.to_example(dataset.Item("srn", folder, "a duck"), TINY, CPU)
    assert posed.has_alpha == has_alpha
    assert_close(posed.views.cameras.poses, views.cameras.poses)
    assert_close(posed.views.images, views.images, atol=0.01, rtol=0)
    assert (posed.orthographic - mesh.orthographic).abs().mean() < 0.03
