"""Zero123++ (Shi et al. 2023), on diffusers' networks and from its published folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from ...recon.core.errors import InputError
from ...recon.core.images import over, to_bytes
from ...recon.core.job import Job
from ...recon.inputs.grid import COLUMNS, ROWS, TILE
from .pretrained import END_TOKEN, START_TOKEN, load_network

GREY = (127 / 255,) * 3
CLIP_MEAN, CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
EMPTY_PROMPT = [START_TOKEN, END_TOKEN] + [0] * 75
"""Start and end, padded with SD2's "!" and not with SD1's end token."""


class _ReferenceAttention:
    """A first pass leaves each self-attention layer's input in `bank`. A second attends to it too."""

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: None = None,
        bank: dict[Any, Tensor] | None = None,
    ) -> Tensor:
        assert bank is not None
        context = encoder_hidden_states
        if context is None and attn in bank:
            context = torch.cat([hidden_states, bank.pop(attn)], 1)
        elif context is None:
            context = bank[attn] = hidden_states
        q, k, v = (
            part.unflatten(2, (attn.heads, -1)).transpose(1, 2)
            for part in (attn.to_q(hidden_states), attn.to_k(context), attn.to_v(context))
        )
        return attn.to_out[0](F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class Zero123(nn.Module):
    """Zero123++'s networks, loaded from its diffusers folder."""

    empty: Tensor
    """[1, 77, C] the empty prompt's embedding."""
    ramp: Tensor
    """[77, 1] how much of the picture's CLIP embedding each token gets."""

    def __init__(self, folder: Path, normal_folder: Path | None, dtype: torch.dtype) -> None:
        import diffusers
        import transformers

        super().__init__()
        try:
            ramp = json.loads((folder / "model_index.json").read_bytes())["ramping_coefficients"]
            self.schedule = json.loads((folder / "scheduler/scheduler_config.json").read_bytes())
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"{folder} is not a whole Zero123++ folder: {error!r}") from error
        self.register_buffer("ramp", torch.tensor(ramp, dtype=dtype)[:, None])
        text = load_network(transformers.CLIPTextModel, folder / "text_encoder", torch.float32)
        self.register_buffer("empty", text(torch.tensor([EMPTY_PROMPT]))[0].to(dtype))
        del text
        vision = transformers.CLIPVisionModelWithProjection
        self.vision = load_network(vision, folder / "vision_encoder", dtype)
        self.vae = load_network(diffusers.AutoencoderKL, folder / "vae", dtype)
        self.unet = load_network(diffusers.UNet2DConditionModel, folder / "unet", dtype)
        self.unet.set_attn_processor(_ReferenceAttention())
        self.normal_net: Any = normal_folder and load_network(
            diffusers.ControlNetModel, normal_folder, dtype
        )

    def _conditions(self, picture: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The reference latents and the contexts, each for the unguided and the guided branch."""
        image = Image.fromarray(to_bytes(picture).numpy())

        def pixels(size: int, how: Image.Resampling, mean: Any, std: Any) -> Tensor:
            values = torch.from_numpy(np.array(image.resize((size, size), how))) / 255
            values = (values - torch.tensor(mean)) / torch.tensor(std)
            return values.movedim(-1, 0)[None].to(self.empty)

        large = pixels(512, Image.Resampling.BILINEAR, 0.5, 0.8)
        # Unlike the grid's latents, these are not scaled.
        reference, blank = (
            self.vae.encode(x).latent_dist.sample(generator) for x in (large, 0 * large)
        )
        seen = self.vision(pixels(224, Image.Resampling.BICUBIC, CLIP_MEAN, CLIP_STD)).image_embeds
        return torch.cat([blank, reference]), torch.cat([self.empty, self.empty + self.ramp * seen])

    @torch.no_grad()
    def grid(
        self,
        picture: Tensor,
        sampler: "Sampler",
        generator: torch.Generator,
        job: Job,
        colours: Tensor | None = None,
    ) -> Tensor:
        """Returns the six views [960, 640, 3] of a square `picture` on grey; given those, their normals."""
        from diffusers import EulerAncestralDiscreteScheduler

        # The folder's own schedule: its betas are linear, where the host's "linear" ones are not.
        scheduler: Any = EulerAncestralDiscreteScheduler.from_config(
            self.schedule, timestep_spacing="trailing"
        )
        scheduler.set_timesteps(sampler.steps)
        references, context = self._conditions(picture, generator)

        def noise(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator).to(context.device)

        x = noise(1, 4, ROWS * TILE // 8, COLUMNS * TILE // 8) * scheduler.init_noise_sigma
        if colours is not None:
            colours = (to_bytes(colours).movedim(-1, 0)[None] / 127.5 - 1).to(context)
        for t, sigma in job.each(list(zip(scheduler.timesteps, scheduler.sigmas, strict=False))):
            noised = references + sigma * noise(*references.shape)
            noised, both = (scheduler.scale_model_input(z, t).to(context) for z in (noised, x))
            unguided, guided = self._predict(both.repeat(2, 1, 1, 1), noised, t, context, colours)
            v = unguided.lerp(guided, sampler.cfg)[None]
            x = scheduler.step(v, t, x, generator=generator).prev_sample
        latents = (x / 0.75 + 0.22) / self.vae.config.scaling_factor
        grid: Tensor = 0.5 + 0.8 * self.vae.decode(latents.to(context)).sample[0].float().cpu()
        if not grid.isfinite().all():
            raise InputError("Zero123++ returned NaN. Start ComfyUI with --force-fp32.")
        return grid.movedim(0, -1).clamp(0, 1)

    def _predict(
        self, x: Tensor, references: Tensor, t: Tensor, context: Tensor, colours: Tensor | None
    ) -> Tensor:
        t, options = t.to(x.device), dict[str, Any](cross_attention_kwargs={"bank": {}})
        self.unet(references, t, context, **options)
        if colours is not None:
            down, middle = self.normal_net(x, t, context, colours, return_dict=False)
            options["down_block_additional_residuals"] = down
            options["mid_block_additional_residual"] = middle
        return self.unet(x, t, context, **options).sample.float()


@dataclass(frozen=True)
class Sampler:
    """The settings of one Zero123++ run."""

    steps: int
    cfg: float


def generate(
    model: Zero123, subject: Tensor, runs: int, sampler: Sampler, seed: int, job: Job
) -> tuple[Tensor, Tensor | None]:
    """Returns grids [R, 960, 640, 3] of colours and, with the normal ControlNet, of normals.

    `subject` is premultiplied RGBA [1, S, S, 4]. Every second run sees it mirrored.
    """
    picture = over(subject[0, ..., :3], subject[0, ..., 3:], GREY)
    generator = torch.Generator().manual_seed(seed)
    colours, normals = [], []
    for run in range(runs):
        source, part = picture.flip(1) if run % 2 else picture, job.part(run, runs)
        if model.normal_net is None:
            colours.append(model.grid(source, sampler, generator, part))
        else:
            colours.append(model.grid(source, sampler, generator, part.part(0, 2)))
            normals.append(model.grid(source, sampler, generator, part.part(1, 2), colours[-1]))
    return torch.stack(colours), torch.stack(normals) if normals else None
