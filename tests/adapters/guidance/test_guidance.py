"""IP-Adapter and cross-image attention on a random SD1.5, against diffusers and by hand."""

from dataclasses import replace

import comfy.controlnet
import comfy.samplers
import comfy.sd
import comfy.utils
import diffusers
import nodes
import pytest
import torch
from comfy.ldm.modules.diffusionmodules.openaimodel import UNetModel
from diffusers.models.attention_processor import AttnProcessor2_0
from helpers import CPU, lumps
from safetensors.torch import save_file
from stepping import denoised_by
from torch.testing import assert_close

from comfyui_mvedit.adapters.diffusion.schedule import Feedback, Schedule
from comfyui_mvedit.adapters.diffusion.step import Diffusion, noise_levels
from comfyui_mvedit.adapters.edit import start
from comfyui_mvedit.adapters.guidance import cross_image, ip_adapter
from comfyui_mvedit.adapters.host.patches import attend, clip_states, cross_attentions
from comfyui_mvedit.adapters.host.sampling import _OneCall
from comfyui_mvedit.recon.assets import sample
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.recon.core.images import WHITE
from comfyui_mvedit.tools.testing import random_image_weights, random_weights

SIGMA, KEPT = 2.0, torch.tensor([0, 2, 3])


@pytest.fixture(autouse=True)
def as_the_host_runs_nodes():
    with torch.inference_mode():
        yield


@pytest.fixture(scope="module")
def model(home):
    path = home / "models/checkpoints/v1-5-pruned-emaonly-fp16.safetensors"
    return comfy.sd.load_checkpoint_guess_config(str(path), output_vae=False, output_clip=False)[0]


@pytest.fixture(scope="module")
def weights():
    return random_image_weights.ip_adapter([320] * 4, states=32, inner=128)


def load(weights, folder):
    save_file(weights, folder / "adapter.safetensors")
    return ip_adapter.IpAdapter(folder / "adapter.safetensors")


@pytest.fixture(scope="module")
def adapter(weights, tmp_path_factory):
    return load(weights, tmp_path_factory.mktemp("adapter"))


@pytest.fixture(scope="module")
def twin(model):
    """The same UNet in diffusers, made anew for each call."""

    def build():
        unet = diffusers.UNet2DConditionModel(
            block_out_channels=(320,),
            layers_per_block=1,
            cross_attention_dim=768,
            down_block_types=("CrossAttnDownBlock2D",),
            up_block_types=("CrossAttnUpBlock2D",),
        )
        names = comfy.utils.unet_to_diffusers(random_weights.unet_config(False))
        own = model.model.diffusion_model.state_dict()
        unet.load_state_dict({key: own[names[key]] for key in unet.state_dict()})
        return unet

    return build


def nested(weights):
    return {
        part: {k.removeprefix(part + "."): v for k, v in weights.items() if k.startswith(part)}
        for part in ("image_proj", "ip_adapter")
    }


def noise_of(model, x, positive, negative, cfg):
    """The guided prediction of the noise, through the host's own sampler."""
    guider = comfy.samplers.CFGGuider(model)
    guider.set_conds([[positive, {}]], [[negative, {}]])
    guider.set_cfg(cfg)
    x0 = guider.sample(x, 0 * x, _OneCall(SIGMA), torch.tensor([SIGMA, 0]), disable_pbar=True)
    return (x - model.model.process_latent_in(x0)) / SIGMA


def twin_noise(unet, model, x, context, **options):
    t = model.model.model_sampling.timestep(torch.tensor([SIGMA]))
    return unet(x / (1 + SIGMA**2) ** 0.5, t, context.expand(len(x), -1, -1), **options).sample


def test_the_ip_adapter_agrees_with_diffusers(model, twin, weights, adapter):
    vision = random_image_weights.small_clip_vision()
    states = clip_states(vision, torch.rand(2, 64, 64, 3))
    mean = torch.tensor(vision.image_mean).expand(1, 56, 56, 3)
    rounded = vision.encode_image(mean).penultimate_hidden_states
    assert (states[:1] - rounded).norm() < 0.1 * (states[:1] - states[1:2]).norm()
    x, (positive, negative), unet = torch.randn(2, 4, 8, 8), torch.randn(2, 1, 77, 768), twin()
    unet._load_ip_adapter_weights([nested(weights)], low_cpu_mem_usage=False)
    for processor in unet.attn_processors.values():
        processor.scale = [0.7]
    guided, unguided = (
        twin_noise(unet, model, x, text, added_cond_kwargs={"image_embeds": [seen[:, None]]})
        for text, seen in ((positive, states[1:]), (negative, states[[0, 0]]))
    )
    ours = noise_of(ip_adapter.apply(model, adapter, states, 0.7), x, positive, negative, 3.0)
    assert_close(ours, unguided.lerp(guided, 3.0), atol=1e-3, rtol=0)
    assert (ours - noise_of(model, x, positive, negative, 3.0)).abs().max() > 0.1


def test_a_full_shape_ip_adapter_finds_its_layers_in_diffusers_order(tmp_path):
    with torch.device("meta"):
        theirs = diffusers.UNet2DConditionModel(cross_attention_dim=768)
        ours = UNetModel(out_channels=4, **random_weights.unet_config(True))
    names = comfy.utils.unet_to_diffusers(random_weights.unet_config(True))
    order = [
        names[n.replace("processor", "to_q.weight")] for n in theirs.attn_processors if "attn2" in n
    ]
    layers = list(cross_attentions(ours).values())
    assert layers == [ours.get_submodule(name.removesuffix(".to_q.weight")) for name in order]
    weights = random_image_weights.ip_adapter([a.to_q.out_features for a in layers], 1280, 768)
    adapter, states = load(weights, tmp_path), torch.randn(1, 257, 1280)
    assert len(adapter.projections) == 16
    resampler = theirs._convert_ip_adapter_image_proj_to_diffusers(
        nested(weights)["image_proj"], False
    )
    assert_close(adapter.resampler(states), resampler(states), atol=1e-3, rtol=0)


class OneSequence(AttnProcessor2_0):
    """The definition: all the tokens of the batch attend to each other."""

    def __call__(self, attn, x, encoder_hidden_states=None, attention_mask=None):
        if encoder_hidden_states is not None:
            return super().__call__(attn, x, encoder_hidden_states)
        return super().__call__(attn, x.flatten(0, 1)[None]).view_as(x)


def test_only_the_guided_branch_shares_one_sequence_with_the_reference(model, twin):
    (x, latent), (positive, negative) = torch.randn(2, 1, 4, 8, 8), torch.randn(2, 1, 77, 768)
    noise = torch.randn(4, 8, 8, generator=torch.Generator().manual_seed(cross_image.NOISE_SEED))
    unguided = twin_noise(unet := twin(), model, x, negative)
    unet.set_attn_processor(OneSequence())
    guided = twin_noise(unet, model, torch.cat([x, 0.18215 * latent + SIGMA * noise]), positive)[:1]
    ours = noise_of(cross_image.apply(model, latent), x, positive, negative, 3.0)
    assert_close(ours, unguided.lerp(guided, 3.0), atol=1e-3, rtol=0)


@pytest.fixture
def state(model):
    first = start.from_asset(lumps(sample.DUCK), 4, 64, WHITE, 0, CPU)
    schedule = Schedule(noise_levels(model, torch.tensor([SIGMA, 0])), feedback=Feedback.OFF)
    views = replace(first.views, latents=torch.randn(4, 4, 8, 8))
    return replace(first, views=views).in_loop(schedule)


@pytest.fixture
def setup(model, home):
    control = comfy.controlnet.load_controlnet(
        str(next((home / "models/controlnet").glob("control_*")))
    )
    prompts = ([[torch.randn(1, 77, 768), {}]] for _ in "pn")
    hints = torch.rand(4, 64, 64, 3)
    pair = nodes.ControlNetApplyAdvanced().apply_controlnet(*prompts, control, hints, 0.8, 0, 1)
    return Diffusion(model, None, *pair, cfg=3.0, solver="euler")


def test_references_stay_with_their_views_through_chunks_and_drops(model, adapter, state, setup):
    states, latents = torch.randn(5, 17, 32), 5 * torch.randn(4, 4, 8, 8)

    def denoised(state, seen, attended, chunk_size=None):
        patched = ip_adapter.apply(model, adapter, states[[0, *(i + 1 for i in seen)]], 1.0)
        patched = cross_image.apply(patched, latents[attended])
        return denoised_by(state, replace(setup, model=patched), chunk_size) * 0.18215

    each, fewer = [0, 1, 2, 3], state.with_views(KEPT)
    whole = denoised(state, each, each)
    assert_close(denoised(fewer, each, each, chunk_size=2), whole[KEPT], atol=1e-3, rtol=0)
    for seen, attended in ([2], each), (each, [2]):
        changed = (denoised(fewer, seen, attended) - whole[KEPT]).abs().amax((1, 2, 3)) > 1e-2
        assert changed.tolist() == [True, False, True]
    with pytest.raises(InputError, match="Got 2 reference images"):
        denoised(fewer, [0, 1], each)


def test_another_packs_attention_replacement_keeps_working(model, adapter, state, setup):
    """Community IP-Adapters replace attn2, and cut the batch by `cond_or_uncond`."""

    def community(scale):
        def attention(q, k, v, options):
            branches = torch.tensor(options["cond_or_uncond"])
            extra = (1 - branches).repeat_interleave(len(q) // len(branches))[:, None, None]
            return attend(q, k, v, options["n_heads"]) + scale * extra

        patched = model.clone()
        patched.set_model_attn2_replace(attention, "input", 1, 0)
        return patched

    def denoised(base):
        patched = cross_image.apply(
            ip_adapter.apply(base, adapter, states, 1.0), state.views.latents
        )
        return denoised_by(state.with_views(KEPT[:2]), replace(setup, model=patched)) * 0.18215

    states = torch.randn(2, 17, 32)
    alone = denoised(model)
    assert_close(denoised(community(0.0)), alone, atol=1e-3, rtol=0)
    assert (denoised(community(1.0)) - alone).abs().max() > 0.1


def test_parts_that_do_not_belong_together_are_named(model, adapter, weights, tmp_path):
    with pytest.raises(InputError, match="CLIP-ViT-H-14"):
        ip_adapter.apply(model, adapter, torch.zeros(2, 17, 48), 1.0)
    other = load(random_image_weights.ip_adapter([640] * 4, 32, 64), tmp_path)
    with pytest.raises(InputError, match="another model family"):
        ip_adapter.apply(model, other, torch.zeros(2, 17, 32), 1.0)
    with pytest.raises(InputError, match="not an IP-Adapter Plus file"):
        load({k: v for k, v in weights.items() if "norm_out" not in k}, tmp_path)
    with pytest.raises(InputError, match="only once"):
        cross_image.apply(
            cross_image.apply(model, torch.zeros(1, 4, 8, 8)), torch.zeros(1, 4, 8, 8)
        )
