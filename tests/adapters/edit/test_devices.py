"""Every kind of 3D work on a GPU: a real one where there is one, else a make-believe one."""

import gc
from contextlib import nullcontext
from dataclasses import replace

import comfy.model_management as management
import pytest
import torch
from helpers import CPU, checked, iou, mean_colour
from torch.testing import assert_close

from comfyui_mvedit.adapters.edit import start
from comfyui_mvedit.adapters.edit.deformed_mesh import deform_mesh
from comfyui_mvedit.adapters.edit.hints import render_hints
from comfyui_mvedit.adapters.edit.new_mesh import fit_mesh, fit_nerf, fit_posed_views
from comfyui_mvedit.adapters.edit.new_texture import fit_texture
from comfyui_mvedit.adapters.edit.tasks import RETEXTURE, UPSCALE
from comfyui_mvedit.adapters.host import memory
from comfyui_mvedit.recon.assets import sample
from comfyui_mvedit.recon.assets.asset import Asset
from comfyui_mvedit.recon.assets.plain_mesh import PlainMesh
from comfyui_mvedit.recon.assets.region import Region
from comfyui_mvedit.recon.assets.selection import faces_named
from comfyui_mvedit.recon.core.images import WHITE
from comfyui_mvedit.recon.core.job import Job
from comfyui_mvedit.recon.core.resident import Resident, evict_residents, resident_bytes
from comfyui_mvedit.recon.fitting.recipes import DEFAULT, FitSettings
from comfyui_mvedit.recon.inputs.posed_views import PosedViews
from comfyui_mvedit.recon.kernels.gather import pack
from comfyui_mvedit.recon.output.pictures import shaded_views
from comfyui_mvedit.ssdnerf.triplane import Decoder
from comfyui_mvedit.ssdnerf.volume import surround
from comfyui_mvedit.tools.testing.probes.mvedit_meter.second_device import second_device
from comfyui_mvedit.tools.testing.views import ring

pytestmark = pytest.mark.slow

DUCK = Asset.of(sample.lumps(sample.DUCK, rings=10))
HEAD = replace(DUCK, region=Region(faces_named(DUCK, ["lump 1"])))
CONSTANTS = 2**18
"""Bytes. Only small tables stay on the GPU between nodes."""
QUICK = replace(DEFAULT, first_iterations=16, nerf_iterations=2, mesh_iterations=2, mesh_cells=32)


@pytest.fixture
def gpu():
    real = nullcontext(torch.device("cuda", 0))
    with real if torch.cuda.is_available() else second_device() as device, torch.inference_mode():
        yield Job(device)


def bytes_on_the_gpu():
    gc.collect()
    tensors = (own for own in gc.get_objects() if type(own) in (torch.Tensor, torch.nn.Parameter))
    return sum(own.untyped_storage().nbytes() for own in tensors if own.is_cuda)


def test_the_make_believe_gpu_refuses_what_cuda_does():
    with second_device() as device:
        here = torch.ones(1, 2, 2, 3)
        there = here.to(device) * 2
        assert there.device == device and there.cpu().numpy().max() == 2
        for wrong in (here.add, lambda own: own.numpy(), lambda own: pack(here, own)):
            with pytest.raises(RuntimeError, match="wrong device"):
                wrong(there)


@pytest.mark.parametrize(
    "asset", [pytest.param(DUCK, marks=pytest.mark.thorough), HEAD], ids=["whole", "region"]
)
def test_a_new_mesh(gpu, asset):
    state = start.from_asset(asset, 9, 64, WHITE, 0, gpu)
    state = fit_nerf(state, None, None, FitSettings(QUICK), gpu)
    state = fit_mesh(fit_nerf(state, None, None, None, gpu), gpu)
    assert 0 < bytes_on_the_gpu() < CONSTANTS
    assert (
        render_hints(state, None, gpu)[1].rgb.cpu() - state.views.initial.images
    ).abs().mean() < 0.02
    assert (
        iou(checked(state.reconstruction.export(state.views, 1000, 128, gpu).to_glb()), DUCK) > 0.85
    )


@pytest.mark.parametrize(
    "asset", [pytest.param(DUCK, marks=pytest.mark.thorough), HEAD], ids=["whole", "region"]
)
def test_a_deformed_mesh(gpu, asset):
    state = start.from_asset(asset, 6, 64, WHITE, 0, gpu)
    initial = state.views.initial
    state = deform_mesh(state, initial.images, initial.masks[..., 0], None, None, gpu)
    assert (render_hints(state, None, gpu)[1].rgb.cpu() - initial.images).abs().mean() < 0.02
    evict_residents()
    assert bytes_on_the_gpu() < CONSTANTS
    result = checked(state.reconstruction.export(state.views, 0, 128, gpu).to_glb())
    assert iou(result, DUCK) > 0.97
    assert_close(mean_colour(result), mean_colour(DUCK), atol=0.02, rtol=0)


def test_a_mesh_from_posed_views_with_normals(gpu):
    views = start.from_asset(DUCK, 9, 64, WHITE, 0, gpu, RETEXTURE).views.initial
    views = replace(views, depths=None, normals=None, guide_normals=views.normals)
    state = fit_posed_views(PosedViews(views, DUCK.frame), None, None, FitSettings(QUICK), gpu)
    state = fit_mesh(state, gpu)
    assert (
        iou(checked(state.reconstruction.export(state.views, 1000, 128, gpu).to_glb()), DUCK) > 0.85
    )


@pytest.mark.parametrize(
    ("asset", "task"),
    [pytest.param(DUCK, RETEXTURE, marks=pytest.mark.thorough), (HEAD, RETEXTURE), (DUCK, UPSCALE)],
)
def test_a_new_texture_is_the_cpu_s(gpu, asset, task):
    def painted(job):
        state = start.from_asset(asset, 6, 64, WHITE, 0, job, task)
        state = fit_texture(state, None, None, job).with_views(torch.tensor([0, 2, 3, 5]))
        state = fit_texture(state, state.views.initial.images.flip(-1), None, job)
        assert job is CPU or bytes_on_the_gpu() > resident_bytes() / 2 > CONSTANTS
        evict_residents()
        assert bytes_on_the_gpu() < CONSTANTS
        result = checked(state.reconstruction.export(state.views, 0, 128, job).to_glb())
        return render_hints(state, None, job)[1].rgb.cpu().mean((1, 2)), mean_colour(result)

    assert_close(painted(gpu), painted(CPU), atol=0.005, rtol=0)


def test_pictures_bakes_and_triplanes_are_the_cpu_s(gpu):
    decoder, latent = Decoder(16), torch.randn(4, 24, 8)

    def means(job):
        pictures = (
            shaded_views(DUCK.surface, ring(2), 32, job),
            PlainMesh.of(DUCK, job).texture,
            surround(decoder, latent, 2, 32, job).views.images,
        )
        return [picture.mean() for picture in pictures]

    assert_close(means(gpu), means(CPU), atol=0.005, rtol=0)


def test_the_host_evicts_resident_data_when_it_needs_the_room(gpu, monkeypatch):
    evict_residents()
    monkeypatch.setattr(memory, "node_job", lambda: gpu)
    monkeypatch.setattr(management, "current_loaded_models", [])
    monkeypatch.setattr(
        management,
        "get_free_memory",
        lambda device=None, torch_free_too=False: (2**32, 0) if torch_free_too else 2**32,
    )
    data = memory.run_with_oom_retry(
        lambda job: Resident(torch.ones(99, device=job.device), job.device)
    )
    management.free_memory(2**31, gpu.device)
    assert resident_bytes() == 396
    management.free_memory(2**33, gpu.device)
    assert resident_bytes() == 0 and data.on(gpu.device).sum() == 99
    memory.run_with_oom_retry(lambda job: None)
    management.free_memory(2**32 + 100, gpu.device)
    assert resident_bytes() == 0
