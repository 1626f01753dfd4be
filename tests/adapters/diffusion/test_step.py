"""The 3D Adapter's step in this process, on a random SD1.5 through the host's own loaders."""

from dataclasses import replace
from unittest.mock import patch

import comfy.controlnet
import comfy.model_management as management
import comfy.sample
import comfy.samplers
import comfy.sd
import nodes
import pytest
import torch
from helpers import CPU
from stepping import denoised_by, stepped
from torch.testing import assert_close

from comfyui_mvedit.adapters.diffusion.conditioning import view_prompts
from comfyui_mvedit.adapters.diffusion.curves import Curve, CurveOverrides
from comfyui_mvedit.adapters.diffusion.schedule import Feedback, Schedule
from comfyui_mvedit.adapters.diffusion.step import Diffusion, noise_levels
from comfyui_mvedit.adapters.edit import start
from comfyui_mvedit.adapters.host.controlnets import check_controlnets
from comfyui_mvedit.adapters.host.memory import run_with_oom_retry
from comfyui_mvedit.adapters.host.sampling import encode_text
from comfyui_mvedit.adapters.host.vae import as_draft, encode_images
from comfyui_mvedit.pocket.loader import load_pocket
from comfyui_mvedit.recon.assets import sample
from comfyui_mvedit.recon.assets.asset import Asset
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.recon.core.images import WHITE
from comfyui_mvedit.recon.core.resident import Resident

SIGMAS = torch.tensor([3.0, 2.0, 0.5, 0.0])
KEPT = torch.tensor([0, 1, 3, 4, 5, 7])


@pytest.fixture(autouse=True)
def as_the_host_runs_nodes():
    with torch.inference_mode():
        yield


@pytest.fixture(scope="module")
def sd(home):
    model, clip, vae, _ = comfy.sd.load_checkpoint_guess_config(
        str(next((home / "models/checkpoints").glob("v1-5*")))
    )
    return (
        model,
        clip,
        vae,
        [
            comfy.controlnet.load_controlnet(str(path))
            for path in sorted((home / "models/controlnet").glob("control_*"))
        ],
    )


@pytest.fixture
def state(sd):
    """Six of eight views, of four directions."""
    first = start.from_asset(
        Asset.of(sample.lumps(sample.DUCK), front="+Z"), 8, 64, WHITE, 2**64 - 1, CPU
    )
    schedule = Schedule(noise_levels(sd[0], SIGMAS), feedback=Feedback.OFF)
    views = replace(first.views, latents=encode_images(sd[2], first.views.initial.images))
    return replace(first, views=views).in_loop(schedule).with_views(KEPT)


def diffusion(sd, hints=(), positive=None):
    model, clip, vae, controls = sd
    pair = positive or view_prompts(clip, "a duck", "sharp"), encode_text(clip, "blurry")
    for control, images in zip(controls, hints, strict=False):
        pair = nodes.ControlNetApplyAdvanced().apply_controlnet(*pair, control, images, 0.8, 0, 1)
    return Diffusion(model, vae, *pair, cfg=3.0, solver="dpmpp_2m")


def test_views_are_told_their_side(sd, state):
    assert state.views.directions.tolist() == [0, 1, 2, 2, 1, 4]
    prompts = view_prompts(sd[1], "a duck ", "sharp")
    for (tokens, _), text in zip(
        prompts,
        [
            "a duck, sharp",
            "a duck, side view, sharp",
            "a duck, view from behind, sharp",
            "a duck, view from above, sharp",
            "a duck, view from below, sharp",
        ],
        strict=True,
    ):
        assert torch.equal(tokens, encode_text(sd[1], text)[0][0])


@pytest.mark.parametrize("chunk_size", [1, 2, None])
def test_chunks_agree_with_one_batch_given_three_controlnets_and_a_prompt_for_each_view(
    sd, state, chunk_size
):
    hints = [torch.rand(count, 64, 64, 3) for count in (6, 8, 1)]
    chunked = denoised_by(state, diffusion(sd, hints), chunk_size)
    # The reference is the host's own sampler, on one batch that is put together by hand.
    tokens = torch.cat([entry[0] for entry in view_prompts(sd[1], "a duck", "sharp")])[
        state.views.directions
    ]
    whole = diffusion(sd, [hints[0], hints[1][KEPT], hints[2]], [[tokens, {}]])
    noise = comfy.sample.prepare_noise(state.views.latents[:1], state.seed).repeat(6, 1, 1, 1)
    euler = comfy.samplers.sampler_object("euler")
    expected = comfy.sample.sample_custom(
        sd[0],
        noise,
        3.0,
        euler,
        SIGMAS[[0, -1]],
        whole.positive,
        whole.negative,
        state.views.latents,
        disable_pbar=True,
    )
    assert_close(chunked * 0.18215, expected * 0.18215, atol=1e-4, rtol=0)


@pytest.mark.parametrize("changed", range(3))
def test_each_controlnet_steers_only_the_view_whose_hint_changed(sd, state, changed):
    hints = [torch.rand(6, 64, 64, 3) for _ in range(3)]
    before = denoised_by(state, diffusion(sd, hints))
    hints[changed] = hints[changed].index_fill(0, torch.tensor([4]), 1)
    difference = (denoised_by(state, diffusion(sd, hints)) - before).abs().amax((1, 2, 3))
    assert (difference > 1e-2).tolist() == [False] * 4 + [True, False]


def test_hints_that_do_not_match_the_views_are_refused(sd, state):
    with pytest.raises(
        InputError, match=r"Got 5 ControlNet images.*6 for this step.*8 for the initial"
    ):
        stepped(state, diffusion(sd, [torch.rand(5, 64, 64, 3)]))


def test_the_render_is_blended_in_with_the_weight_of_the_step_that_it_came_from(sd, state):
    euler, rendered = replace(diffusion(sd), solver="euler"), torch.rand(6, 64, 64, 3)
    schedule = replace(state.loop.schedule, feedback=Feedback.FULL)
    first = replace(stepped(state, euler).loop, schedule=schedule, rendered=Resident(rendered))
    w = schedule.blend_weight(0)
    x0 = w * sd[2].encode(rendered) * 0.18215 + (1 - w) * first.sampling.now.x0
    assert w > schedule.blend_weight(1) + 0.1
    second = stepped(replace(state, loop=first), euler).loop
    assert_close(second.sampling.x, x0 + 2 / 3 * (first.sampling.x - x0))


def test_a_draft_vae_blends_in_only_what_the_render_changed(sd, state):
    draft = replace(diffusion(sd), solver="euler", vae=as_draft(sd[2], sd[2]))
    first = stepped(state, draft).loop
    schedule, decoded = (
        replace(first.schedule, feedback=Feedback.FULL),
        sd[2].decode(first.sampling.denoised),
    )

    def moved(rendered):
        loop = replace(first, schedule=schedule, rendered=Resident(rendered))
        return (
            stepped(replace(state, loop=loop), draft).loop.sampling.before.x0
            - first.sampling.now.x0
        )

    assert (sd[2].encode(decoded) - first.sampling.denoised).abs().mean() > 0.1
    assert moved(decoded).abs().max() < 1e-4
    change = (sd[2].encode(1 - decoded) - sd[2].encode(decoded)) * 0.18215
    assert_close(moved(1 - decoded), schedule.blend_weight(0) * change, atol=1e-4, rtol=0)


def test_a_pass_stages_its_networks_once_and_batches_all_directions(sd, state):
    batches, model = [], sd[0].clone()

    def counted(apply, arguments):
        batches.append(len(arguments["input"]))
        return apply(arguments["input"], arguments["timestep"], **arguments["c"])

    model.set_model_unet_function_wrapper(counted)
    setup = replace(diffusion(sd, [torch.rand(6, 64, 64, 3)] * 2), model=model)
    with patch.object(management, "load_models_gpu", wraps=management.load_models_gpu) as load:
        stepped(state, setup, 3)
    assert load.call_count == 1 and batches == [6, 6]


def test_prompts_of_different_lengths_are_not_batched_together(sd, state):
    prompts = view_prompts(sd[1], "duck " * 73, "")
    assert len({tokens.shape for tokens, _ in prompts}) == 2
    setup = diffusion(sd, positive=prompts)
    assert_close(denoised_by(state, setup), denoised_by(state, setup, 1), atol=1e-3, rtol=0)


def test_a_view_that_rests_takes_one_long_step_and_the_last_pass_wakes_it(sd, state):
    sigmas, ranks = torch.tensor([3.0, 2.5, 2.0, 1.0, 0.5, 0.0]), torch.tensor([8, 0, 1, 2, 3, 4])
    views = replace(state.views, drop_ranks=ranks)
    overrides = CurveOverrides(blend=Curve.parse("0", 1))
    schedule = Schedule(noise_levels(sd[0], sigmas), 2, curve_overrides=overrides)
    state, euler = (
        replace(state, views=views).in_loop(schedule),
        replace(diffusion(sd), solver="euler"),
    )
    passes = [(state := stepped(state, euler)).loop.sampling for _ in range(5)]
    fresh = torch.stack([sampling.fresh for sampling in passes])
    assert fresh[[0, -1]].all() and fresh[:, 0].all() and fresh[1:4].any(0).all()
    assert all(schedule.view_count(k, 8) <= fresh[k].sum() < 6 for k in (1, 2, 3))
    view = int((~fresh[1]).nonzero()[0])
    first = passes[0]
    assert_close(
        passes[2].x[view], first.now.x0[view].lerp(first.x[view], 2 / 3), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("solver", ["dpmpp_2m", "dpmpp_2m_sde", "euler_ancestral"])
def test_dropping_a_view_leaves_the_others_on_their_course(sd, state, solver):
    setup, kept = replace(diffusion(sd), solver=solver), torch.tensor([1, 2, 5])
    second = stepped(stepped(state, setup), setup)
    assert_close(
        denoised_by(second.with_views(kept), setup),
        denoised_by(second, setup)[kept],
        atol=1e-3,
        rtol=0,
    )


def test_a_vae_or_controlnet_of_another_family_is_named(sd, state):
    model, clip, _, tile, _ = load_pocket()
    check_controlnets(model, [tile])
    with pytest.raises(InputError, match=r"another model family.*SD15"):
        check_controlnets(sd[0], [*sd[3], tile])
    empty = encode_text(clip, "")
    with pytest.raises(InputError, match="VAE makes latents of 4 channels"):
        stepped(state, Diffusion(model, sd[2], empty, empty, 1.0, "euler"))


def test_a_denoise_that_runs_out_of_memory_is_redone_in_smaller_chunks(sd, state):
    def cramped(apply, arguments):
        if len(arguments["input"]) > 2:
            raise torch.OutOfMemoryError
        return apply(arguments["input"], arguments["timestep"], **arguments["c"])

    model = sd[0].clone()
    model.set_model_unet_function_wrapper(cramped)
    retried = denoised_by(state, replace(diffusion(sd), model=model), 4)
    usual = denoised_by(state, diffusion(sd), 4)
    assert_close(retried, usual, atol=1e-3, rtol=0)


def test_nan_from_the_model_names_the_step(sd, state):
    broken = sd[0].clone()
    broken.set_model_unet_function_wrapper(lambda _, call: call["input"] * torch.nan)
    with pytest.raises(InputError, match="NaN at step 1 of 3"):
        stepped(state, replace(diffusion(sd), model=broken))


def test_the_pocket_model_is_float32_under_the_host_s_dynamic_vram(monkeypatch):
    """There, as on every NVIDIA GPU, a linear layer takes on the type of the file's weights."""
    monkeypatch.setattr("comfy.memory_management.aimdo_enabled", True)
    model, _, _, tile, _ = load_pocket()
    weights = [*model.model.parameters(), *tile.control_model.parameters()]
    assert {weight.dtype for weight in weights} == {torch.float32}


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("CUDA error: out of memory")]
)
def test_3d_work_that_runs_out_of_memory_is_redone_without_the_models(sd, error):
    def cramped(job):
        if management.loaded_models():
            raise error
        return job.chunk_divisor

    management.load_models_gpu([sd[0]])
    assert run_with_oom_retry(cramped) == 2
