"""Model files of the real shapes that hold only zeros, and so take no time and no room."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import comfy.clip_model
import torch
from torch import Tensor

from ...adapters.models import catalogue as hub
from .random_image_weights import ip_adapter, write_zero123
from .random_weights import OPS, models_in, weights_of

SD15_ATTENTION = [320] * 2 + [640] * 2 + [1280] * 5 + [640] * 3 + [320] * 3 + [1280]
"""The widths of its cross-attention layers: down, up and middle."""
VIT_H = Path(comfy.clip_model.__file__).with_name("clip_vision_config_h.json")


def _write_zeros(shapes: dict[str, Tensor], path: Path) -> None:
    """Writes a sparse safetensors file."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for key, tensor in shapes.items():
        start, end = end, end + 2 * tensor.numel()
        header[key] = {"dtype": "F16", "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)


def _shapes(model: hub.Model) -> dict[str, Tensor]:
    with torch.device("meta"):
        if model == hub.CLIP_VISION:
            config = json.loads(VIT_H.read_text())
            return comfy.clip_model.CLIPVisionModelProjection(config, None, None, OPS).state_dict()
        if model == hub.IP_ADAPTER:
            return ip_adapter(SD15_ATTENTION, states=1280, inner=768)
        return weights_of(model, full=True, seed=0)


def _write_zero123(folder: Path) -> None:
    """SD2's UNet and VAE, and ViT-H. The text encoder only runs while it loads, and stays narrow."""
    import diffusers
    import transformers

    widths: dict[str, Any] = {"block_out_channels": (128, 256, 512, 512), "layers_per_block": 2}
    text = transformers.CLIPTextConfig(hidden_size=1024, num_hidden_layers=1)
    write_zero123(folder, folder / "normals")
    transformers.CLIPTextModel(text).save_pretrained(folder / "text_encoder")
    with torch.device("meta"):
        vision = transformers.CLIPVisionModelWithProjection(
            transformers.CLIPVisionConfig(**json.loads(VIT_H.read_text()))
        )
        networks: dict[str, Any] = {
            "unet": diffusers.UNet2DConditionModel(
                cross_attention_dim=1024,
                attention_head_dim=(5, 10, 20, 20),
                use_linear_projection=True,
            ),
            "vae": diffusers.AutoencoderKL(
                down_block_types=("DownEncoderBlock2D",) * 4,
                up_block_types=("UpDecoderBlock2D",) * 4,
                **widths,
            ),
        }
    vision.config.save_pretrained(folder / "vision_encoder")
    _write_zeros(vision.state_dict(), folder / "vision_encoder/model.safetensors")
    for name, network in networks.items():
        network.save_config(folder / name)
        _write_zeros(network.state_dict(), folder / name / "diffusion_pytorch_model.safetensors")


def write_blank_models(folder: Path, workflows: Iterable[str]) -> None:
    """Fills a ComfyUI models folder for the shipped `workflows`."""
    models = models_in(workflows)
    for model in models:
        path = folder / model.folder / model.name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".pth":
            torch.save(weights_of(model, full=True, seed=0), path)
        else:
            _write_zeros(_shapes(model), path)
    if hub.MOGE in models:
        _write_zero123(folder / hub.ZERO123.folder / hub.ZERO123.name)
