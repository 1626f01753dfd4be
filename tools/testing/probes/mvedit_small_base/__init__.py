"""Loads tools.small_base into the host's own UNet and CLIP. The stock loaders know no such size."""

import json
from pathlib import Path
from typing import Any

import comfy.latent_formats
import comfy.model_base
import comfy.model_patcher
import comfy.sd
import comfy.sd1_clip
import comfy.supported_models_base
import comfy.utils
import folder_paths
import torch
from comfy_api.latest import ComfyExtension, io
from safetensors.torch import load_file

CPU = torch.device("cpu")


class _Family(comfy.supported_models_base.BASE):
    latent_format = comfy.latent_formats.SD15
    unet_extra_config: dict[str, Any] = {}  # noqa: RUF012


def _model(folder: Path) -> Any:
    published = json.loads((folder / "config.json").read_text())
    config = {
        "image_size": 8,
        "in_channels": 4,
        "out_channels": 4,
        "model_channels": published["block_out_channels"][0],
        "channel_mult": [1, 1],
        "num_res_blocks": [1, 1],
        "transformer_depth": [0, 1],
        "transformer_depth_middle": 1,
        "transformer_depth_output": [1, 1, 1, 1],
        "num_heads": published["attention_head_dim"],
        "use_spatial_transformer": True,
        "use_linear_in_transformer": True,
        "context_dim": published["cross_attention_dim"],
        "legacy": False,
        "dtype": torch.float32,
    }
    model = comfy.model_base.BaseModel(
        _Family(config), comfy.model_base.ModelType.V_PREDICTION, CPU
    )
    names = comfy.utils.unet_to_diffusers(config)
    weights = load_file(folder / "diffusion_pytorch_model.safetensors")
    model.diffusion_model.load_state_dict({names[key]: value for key, value in weights.items()})
    return comfy.model_patcher.ModelPatcher(model, CPU, CPU)


def _clip(folder: Path) -> Any:
    target = comfy.supported_models_base.ClipTarget(
        comfy.sd1_clip.SD1Tokenizer, comfy.sd1_clip.SD1ClipModel
    )
    config = json.loads((folder / "config.json").read_text())
    clip = comfy.sd.CLIP(
        target, model_options={"clip_l_model_config": config, "dtype": torch.float32}
    )
    weights = load_file(folder / "model.safetensors")
    clip.cond_stage_model.clip_l.transformer.text_model.load_state_dict(
        {key.removeprefix("text_model."): value for key, value in weights.items()}
    )
    return clip


def load_small_base(folder: Path) -> tuple[Any, Any]:
    return _model(folder / "unet"), _clip(folder / "text_encoder")


class LoadSmallBase(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(node_id="LoadSmallBase", outputs=[io.Model.Output(), io.Clip.Output()])

    @classmethod
    def execute(cls) -> io.NodeOutput:
        return io.NodeOutput(*load_small_base(Path(folder_paths.models_dir, "small_base")))


class _Probes(ComfyExtension):
    async def get_node_list(self) -> list[Any]:
        return [LoadSmallBase]


def comfy_entrypoint() -> Any:
    return _Probes()
