"""StableSSDNeRF's conventions, and its checkpoint in the host."""

import os

import comfy.model_patcher
import comfy.sd
import comfy.supported_models
import pytest
import torch
from diffusers import UNet2DConditionModel
from diffusers.models.autoencoders.vae import Decoder as DiffusersDecoder
from helpers import CPU
from safetensors.torch import save_file
from scipy.special import sph_harm_y
from torch.testing import assert_close

from comfyui_mvedit.adapters.host.triplane import LatentDecoder, apply
from comfyui_mvedit.nodes.generation.ssdnerf import LoadStableSsdnerf
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.recon.core.views import border_pixels
from comfyui_mvedit.ssdnerf import latent
from comfyui_mvedit.ssdnerf.checkpoint import Checkpoint
from comfyui_mvedit.ssdnerf.orthographic import plane_cameras
from comfyui_mvedit.ssdnerf.settings import TrainSettings
from comfyui_mvedit.ssdnerf.storage import prefixed
from comfyui_mvedit.ssdnerf.triplane import Decoder, harmonics, look_up
from comfyui_mvedit.ssdnerf.volume import surround
from comfyui_mvedit.tools.testing.random_weights import unet_config


def published_upsampler():
    blocks = ("UpDecoderBlock2D",) * 2
    return DiffusersDecoder(12, 48, blocks, block_out_channels=(128, 256), layers_per_block=2)


def lora(name, width, context, rank):
    inputs = {"q": width, "k": context, "v": context, "out": width}
    return {
        f"{name}.to_{role}_lora.{half}.weight": torch.zeros(shape)
        for role, columns in inputs.items()
        for half, shape in (("down", (rank, columns)), ("up", (width, rank)))
    }


@pytest.fixture(scope="module")
def published():
    """The published file's keys and shapes, from diffusers' own networks."""
    with torch.device("meta"):
        unet = UNet2DConditionModel(
            cross_attention_dim=1024, attention_head_dim=(5, 10, 20, 20), use_linear_projection=True
        )
    weights = prefixed("decoder_ema.preprocessor.", published_upsampler().state_dict())
    for name in unet.attn_processors:
        keys = unet.get_submodule(name.removesuffix(".processor")).to_k
        weights |= lora(f"diffusion_ema.denoising.unet.{name}", *keys.weight.shape, 32)
    for layer in range(23):
        weights |= lora(f"diffusion_ema.text_encoder.lora_layers.{layer}", 1024, 1024, 4)
    for name, shape in {
        "base": (48, 64),
        "density": (64, 1),
        "dir": (16, 64),
        "color": (64, 3),
    }.items():
        weights |= prefixed(f"decoder_ema.{name}_net.0.", torch.nn.Linear(*shape).state_dict())
    return weights | {
        "code_activation.running_mean": torch.zeros(1),
        "code_activation.running_var": torch.ones(1),
        "decoder_ema.aabb": torch.tensor([-1.0, -1, -1, 1, 1, 1]),
        "diffusion_ema.text_encoder.text_encoder.text_model.embeddings.position_ids": torch.arange(
            77
        ),
    }


def stock(family):
    """The host's MODEL and CLIP at full shape. Their weights are never touched."""
    config = unet_config(full=True, out_channels=4, dtype=torch.float16) | family.unet_config
    del config["operations"]
    config, cpu = family(config), torch.device("cpu")
    model = comfy.model_patcher.ModelPatcher(config.get_model({}, device=cpu), cpu, cpu)
    return model, comfy.sd.CLIP(config.clip_target())


@pytest.fixture(scope="module")
def sd2():
    return stock(comfy.supported_models.SD20)


def read(tmp_path, weights):
    torch.save({"meta": {"iter": 40000}, "state_dict": weights}, tmp_path / "cars.bin")
    return Checkpoint.read(tmp_path / "cars.bin")


def test_the_published_layout_loads_with_no_missing_or_unused_key(tmp_path, published, sd2):
    assert sum(w.nbytes for w in published.values()) == pytest.approx(61.2e6, abs=0.1e6)
    checkpoint = read(tmp_path, published)
    model, clip, decoder = apply(checkpoint, *sd2)
    assert (len(model.patches), len(clip.patcher.patches)) == (16 * 2 * 4, 23 * 4)
    patched = len(model.patches) + len(clip.patcher.patches)
    assert 2 * patched + len(checkpoint.decoder.state_dict()) + 4 == len(published)
    assert decoder.empty().shape == (1, 4, 120, 40)
    assert float(model.get_model_object("model_sampling").sigma_max) == pytest.approx(
        157.4, abs=0.1
    )
    assert not (sd2[0].patches or sd2[0].object_patches or sd2[1].patcher.patches)


@pytest.mark.parametrize(
    "key",
    [
        "decoder_ema.dir_net.0.bias",
        "diffusion_ema.text_encoder.lora_layers.22.to_q_lora.up.weight",
        "diffusion_ema.denoising.unet.mid_block.attentions.0.transformer_blocks.0.attn2.processor.to_v_lora.up.weight",
    ],
)
def test_a_missing_key_is_refused(tmp_path, published, sd2, key):
    with pytest.raises(InputError, match=r"broken decoder|only one of them"):
        apply(read(tmp_path, {k: v for k, v in published.items() if k != key}), *sd2)


def test_another_base_is_refused(tmp_path, published):
    with pytest.raises(InputError, match="does not fit the base model"):
        apply(read(tmp_path, published), *stock(comfy.supported_models.SD15))


def test_other_files_are_refused_and_no_code_runs(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match="more than plain weights"):
        read(tmp_path, {"weight": Payload()})
    assert not (tmp_path / "ran").exists()
    with pytest.raises(InputError, match="not a StableSSDNeRF checkpoint"):
        read(tmp_path, {"weight": torch.zeros(1)})
    with pytest.raises(InputError, match="not known, such as extra"):
        read(
            tmp_path, prefixed("decoder_ema.", Decoder(16).state_dict()) | {"extra": torch.ones(1)}
        )
    save_file(
        {"weight": torch.zeros(1)}, path := tmp_path / "new.safetensors", {"stablessdnerf": "2"}
    )
    with pytest.raises(InputError, match="format version 2"):
        Checkpoint.read(path)
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(InputError, match="damaged"):
        Checkpoint.read(path)


@torch.no_grad()
def test_the_latent_decoder_is_diffusers_decoder_on_plane_major_latents():
    reference, decoder = published_upsampler(), Decoder(128)
    decoder.preprocessor.load_state_dict(reference.state_dict())
    code = torch.randn(2, 3, 4, 6, 6)
    expected = reference(code.reshape(2, 12, 6, 6)).reshape(2, 3, 16, 12, 12)
    assert_close(decoder.planes(torch.cat(code.unbind(1), 2)), expected, atol=1e-4, rtol=0)


def test_the_lookup_reads_each_plane_along_its_axes():
    ramp = torch.tensor([-0.75, -0.25, 0.25, 0.75]).expand(4, 4)
    planes = torch.stack([ramp, ramp.T]).expand(3, 2, 4, 4)
    x, y, z = 0.1, 0.4, -0.6
    features = look_up(planes, torch.tensor([[-x, z, y], [-1.0, 0, 0]]))
    assert_close(features, torch.tensor([[y, y, x, x, -z, -z], [0, 0, 0.75, 0.75, 0, 0]]))


def test_each_orthographic_view_lies_on_its_plane():
    ramp = ((torch.arange(16) + 0.5) / 16).expand(16, 16)
    points = torch.rand(50, 3) * 1.8 - 0.9
    places = look_up(torch.stack([ramp, ramp.T]).expand(3, 2, 16, 16), points).view(50, 2, 3)
    assert_close(
        plane_cameras().project(points)[..., :2], places.permute(2, 0, 1), atol=3e-3, rtol=0
    )


def test_the_harmonics_are_scipys():
    directions = torch.nn.functional.normalize(torch.randn(20, 3, dtype=torch.float64))
    x, y, z = directions.T
    expected = []
    for degree in range(4):
        for order in range(-degree, degree + 1):
            value = sph_harm_y(degree, abs(order), z.acos().numpy(), y.atan2(x).numpy())
            expected.append(
                torch.tensor(value.imag if order < 0 else value.real) * 2 ** (bool(order) / 2)
            )
    assert_close(harmonics(directions), torch.stack(expected, 1))


def test_the_schedule_is_the_papers():
    settings = TrainSettings()
    assert settings.rates(0) == pytest.approx((2e-7, 1e-6, 0))
    assert settings.rates(500) == settings.rates(4999) == pytest.approx((2e-4, 1e-3, 0))
    assert settings.rates(5000) == pytest.approx((2e-4, 1e-3, 0.01))
    assert settings.rates(35000) == pytest.approx((1e-4, 5e-4, 0.005))
    assert [settings.patch_count(step) * 64**2 for step in (1999, 2000)] == [4096, 16384]
    bounded = latent.bounded(torch.tensor([1.0, 3, 1e6]), torch.tensor(1.0), torch.tensor(4.0))
    assert_close(bounded, torch.tensor([0, 0.49542, 3]), atol=1e-4, rtol=0)


def test_a_wrong_or_empty_latent_is_refused():
    decoder = LatentDecoder(Decoder(16).requires_grad_(False), 8, 1)
    with pytest.raises(InputError, match="not the checkpoint's triplane"):
        decoder.unscaled(torch.zeros(1, 4, 64, 64))
    with pytest.raises(InputError, match="Got 2 latents"):
        decoder.unscaled(torch.zeros(2, 4, 24, 8))
    decoder.decoder.density_net[0].bias.fill_(-20)
    with pytest.raises(InputError, match="is empty"):
        surround(decoder.decoder, decoder.empty()[0], 2, 16, CPU)


@torch.no_grad()
def test_an_object_that_fills_the_cube_is_seen_whole():
    decoder = Decoder(16)
    decoder.density_net[0].bias.fill_(6)
    views = surround(decoder, torch.randn(4, 24, 8), 8, 32, CPU).views
    assert views.masks[:, 16, 16].min() > 0.99 and not border_pixels(views.masks).any()


def test_the_loader_stays_in_its_folder(tmp_path):
    Checkpoint(Decoder(16), {}, {}, 8).write(path := tmp_path / "outside.safetensors", {})
    with pytest.raises(InputError, match="There is no checkpoint"):
        LoadStableSsdnerf.execute(None, None, str(path))
