"""Seeded random weights for Zero123++, Marigold and IP-Adapter Plus, in their published layouts."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

SCHEDULE = {
    "_class_name": "EulerAncestralDiscreteScheduler",
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "beta_schedule": "linear",
    "num_train_timesteps": 1000,
    "prediction_type": "v_prediction",
}
MARIGOLD_SCHEDULE = SCHEDULE | {
    "_class_name": "DDIMScheduler",
    "beta_schedule": "scaled_linear",
    "clip_sample": False,
    "rescale_betas_zero_snr": True,
    "timestep_spacing": "trailing",
}


def _seeded(network: Any, seed: int) -> Any:
    """By the keys' sorted order, so that no library's own initialisation has a say."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, value in sorted(network.named_parameters()):
            noise = torch.randn(value.shape, generator=generator)
            if value.ndim > 1:
                value.copy_(
                    noise * (1.5 if "cond_embedding" in name else 1) / value[0].numel() ** 0.5
                )
            else:
                value.copy_(0.1 * noise + name.endswith("weight"))
    return network


def _narrow_networks(**unet_options: int) -> dict[str, Any]:
    """Those of a pipeline like SD2's, which still work at the real picture sizes."""
    import diffusers
    import transformers

    clip: dict[str, Any] = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    down: dict[str, Any] = {
        "block_out_channels": (8, 8, 16),
        "down_block_types": ("DownBlock2D", "DownBlock2D", "CrossAttnDownBlock2D"),
        "layers_per_block": 1,
        "norm_num_groups": 4,
        "cross_attention_dim": 16,
        "attention_head_dim": 2,
        "use_linear_projection": True,
    }
    return {
        "text_encoder": transformers.CLIPTextModel(transformers.CLIPTextConfig(**clip)),
        "vision_encoder": transformers.CLIPVisionModelWithProjection(
            transformers.CLIPVisionConfig(**clip, projection_dim=16)
        ),
        "vae": diffusers.AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(4,) * 4,
            norm_num_groups=2,
            mid_block_add_attention=False,
        ),
        "unet": diffusers.UNet2DConditionModel(
            **down, **unet_options, up_block_types=("CrossAttnUpBlock2D", "UpBlock2D", "UpBlock2D")
        ),
        "controlnet": diffusers.ControlNetModel(
            **down, conditioning_embedding_out_channels=(4,) * 4
        ),
    }


def _write_pipeline(folder: Path, index: dict[str, Any], schedule: dict[str, Any]) -> None:
    (folder / "model_index.json").write_text(json.dumps(index))
    (folder / "scheduler").mkdir()
    (folder / "scheduler/scheduler_config.json").write_text(json.dumps(schedule))


def write_zero123(folder: Path, normal_folder: Path) -> None:
    for seed, (name, network) in enumerate(_narrow_networks().items()):
        _seeded(network, seed).save_pretrained(
            normal_folder if name == "controlnet" else folder / name
        )
    _write_pipeline(folder, {"ramping_coefficients": torch.linspace(0, 1.2, 77).tolist()}, SCHEDULE)


def write_marigold(folder: Path, is_normals: bool) -> None:
    channels = 4 if is_normals else 8
    networks = _narrow_networks(in_channels=4 + channels, out_channels=channels)
    for seed, name in enumerate(("text_encoder", "vae", "unet")):
        _seeded(networks[name], seed).save_pretrained(folder / name)
    stack = {"prediction_space": "stack", "sub_target_names": ["roughness", "metallicity", None]}
    targets = {"target_names": ["albedo", "material"], "material": stack}
    index = {"default_denoising_steps": 2, "default_processing_resolution": 64}
    kind = (
        {"prediction_type": "normals"}
        if is_normals
        else {"prediction_type": "intrinsics", "target_properties": targets}
    )
    _write_pipeline(folder, index | kind, MARIGOLD_SCHEDULE)


def ip_adapter(widths: list[int], states: int, inner: int) -> dict[str, Tensor]:
    """For a UNet whose cross-attention layers have `widths`, and CLIP states `states` wide."""
    layers = {
        str(2 * index + 1): nn.ModuleDict(
            {f"to_{kind}_ip": nn.Linear(768, width, bias=False) for kind in "kv"}
        )
        for index, width in enumerate(widths)
    }

    def linear(before: int, after: int) -> nn.Linear:
        return nn.Linear(before * inner, after * inner, bias=False)

    def block() -> nn.ModuleList:
        norms = {name: nn.LayerNorm(inner) for name in ("norm1", "norm2")}
        maps = {"to_q": linear(1, 1), "to_kv": linear(1, 2), "to_out": linear(1, 1)}
        feed = nn.Sequential(nn.LayerNorm(inner), linear(1, 4), nn.GELU(), linear(4, 1))
        return nn.ModuleList([nn.ModuleDict(norms | maps), feed])

    resampler = nn.Module()
    resampler.latents = nn.Parameter(torch.zeros(1, 16, inner))
    resampler.proj_in, resampler.proj_out = nn.Linear(states, inner), nn.Linear(inner, 768)
    resampler.norm_out, resampler.layers = (
        nn.LayerNorm(768),
        nn.ModuleList(block() for _ in range(4)),
    )
    network = nn.ModuleDict({"image_proj": resampler, "ip_adapter": nn.ModuleDict(layers)})
    return dict(_seeded(network, 0).state_dict())


def small_clip_vision() -> Any:
    """The host's CLIP_VISION, with states 32 wide."""
    from comfy.clip_vision import ClipVisionModel

    sizes = {"hidden_size": 32, "intermediate_size": 32, "projection_dim": 8, "image_size": 56}
    layers = {"num_hidden_layers": 3, "num_attention_heads": 2, "hidden_act": "gelu"}
    kind = {"model_type": "clip_vision_model", "patch_size": 14, "num_channels": 3}
    vision = ClipVisionModel(sizes | layers | kind)
    _seeded(vision.model, 0)
    return vision
