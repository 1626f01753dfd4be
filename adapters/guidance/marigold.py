"""Marigold (Ke et al. 2025), which tells albedo, roughness, metallic and normals from a picture."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...recon.core.errors import InputError
from ...recon.core.job import Job
from .pretrained import END_TOKEN, START_TOKEN, load_network

APPEARANCE = ["albedo", "material"], ["roughness", "metallicity", None]
"""The appearance model's targets, and the channels of the second. Albedo is sRGB, and the rest linear."""


class Marigold(nn.Module):
    """One of Marigold's models, as diffusers' pipeline around the networks of its folder."""

    def __init__(self, folder: Path, dtype: torch.dtype) -> None:
        import diffusers
        import transformers

        super().__init__()
        try:
            index = json.loads((folder / "model_index.json").read_bytes())
            schedule = json.loads((folder / "scheduler/scheduler_config.json").read_bytes())
            options = {
                key: index[key]
                for key in (
                    "prediction_type",
                    "default_denoising_steps",
                    "default_processing_resolution",
                )
            }
            kind: Any = diffusers.MarigoldNormalsPipeline
            if options["prediction_type"] == "normals":
                options["use_full_z_range"] = index.get("use_full_z_range", True)
            else:
                kind, targets = diffusers.MarigoldIntrinsicsPipeline, index["target_properties"]
                if (targets["target_names"], targets["material"]["sub_target_names"]) != APPEARANCE:
                    raise ValueError("it predicts other maps")
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"{folder} is not Marigold's appearance or normals model: {error!r}"
            ) from error
        text = load_network(transformers.CLIPTextModel, folder / "text_encoder", torch.float32)
        empty = text(torch.tensor([[START_TOKEN, END_TOKEN]]))[0]
        del text
        self.unet = load_network(diffusers.UNet2DConditionModel, folder / "unet", dtype)
        self.vae = load_network(diffusers.AutoencoderKL, folder / "vae", dtype)
        scheduler = diffusers.DDIMScheduler.from_config(schedule)
        self.pipeline = kind(self.unet, self.vae, scheduler, None, None, **options)
        self.pipeline.empty_text_embedding = empty
        self.pipeline.set_progress_bar_config(disable=True)

    def predictions(self, images: Tensor, seed: int, job: Job) -> Tensor:
        """Returns [V, T, H, W, 3] for sRGB `images` [V, H, W, 3], on the CPU.

        The appearance model's two are in [0, 1]. The other's one is a unit normal in OpenGL's axes.
        """
        found = [
            self.pipeline(
                image.movedim(-1, 0)[None].clamp(0, 1),
                generator=torch.Generator().manual_seed(seed),
                output_type="pt",
            )
            .prediction.float()
            .cpu()
            for image in job.each(list(images))
        ]
        return torch.stack(found).movedim(2, -1)
