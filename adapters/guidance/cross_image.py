"""Cross-image attention (section 4.1.3) as a patch on a MODEL.

In the guided branch, each view is denoised beside a noised reference, and the two share every
self-attention layer. The reference gets no ControlNet residuals.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...recon.core.errors import InputError
from ..diffusion.conditioning import references_for
from ..host.patches import Options, is_wrapped, unet_of, wrap_model_call
from ..host.sampling import to_model_space

KEY, PARTNERS_KEY = "mvedit_cross_image", "mvedit_partners"
NOISE_SEED = 0x5EED


def _share_attention(q: Tensor, k: Tensor, v: Tensor, options: Options) -> tuple[Tensor, ...]:
    """An unguided row is its own partner, and attending to a sequence twice changes nothing."""
    if (partners := options.get(PARTNERS_KEY)) is None:
        return q, k, v
    keys = torch.cat([k, k[partners]], 1)
    return q, keys, keys if v is k else torch.cat([v, v[partners]], 1)


class _WithReferences:
    """Adds the references as further guided branches, so that other patches treat them as views."""

    def __init__(self, latents: Tensor) -> None:
        self.latents = latents

    def _noised(self, like: Tensor, sigma: Tensor, sampling: Any, options: Options) -> Tensor:
        """One fixed noise keeps a reference on the path that a solver with its exact noise takes."""
        clean = references_for(self.latents, len(like), options)
        clean = F.interpolate(clean, like.shape[2:], mode="bilinear").to(like)
        noise = torch.randn(like.shape[1:], generator=torch.Generator().manual_seed(NOISE_SEED))
        return sampling.noise_scaling(sigma, noise.to(like).expand_as(like).clone(), clean)

    def __call__(
        self,
        call: Any,
        x: Tensor,
        sigma: Tensor,
        concat: Tensor | None,
        context: Tensor,
        control: dict[str, list[Tensor | None]] | None,
        options: Options,
        **others: Any,
    ) -> Tensor:
        branches = options["cond_or_uncond"]
        guided = [index for index, unguided in enumerate(branches) if not unguided]
        if not guided:
            return call(x, sigma, concat, context, control, options, **others)
        count, size = len(x), len(x) // len(branches)
        partners = torch.arange(count, device=x.device)
        rows = torch.cat([partners[index * size : (index + 1) * size] for index in guided])
        partners[rows] = count + torch.arange(len(rows), device=x.device)

        def repeated(value: Any) -> Any:
            is_batch = isinstance(value, Tensor) and value.shape[:1] == (count,)
            return torch.cat([value, value[rows.to(value.device)]]) if is_batch else value

        def padded(residual: Tensor | None) -> Tensor | None:
            return None if residual is None else F.pad(residual, (0,) * 7 + (len(rows),))

        noised = self._noised(x[:size], sigma[:1], call.class_obj.model_sampling, options)
        options = options | {
            PARTNERS_KEY: torch.cat([partners, rows]),
            "cond_or_uncond": branches + [0] * len(guided),
            "uuids": options["uuids"] + [options["uuids"][index] for index in guided],
        }
        return call(
            torch.cat([x, *[noised] * len(guided)]),
            *map(repeated, (sigma, concat, context)),
            control
            and {stage: list(map(padded, residuals)) for stage, residuals in control.items()},
            options,
            **{name: repeated(value) for name, value in others.items()},
        )[:count]


def apply(model: Any, latents: Tensor) -> Any:
    """Returns a clone of `model` whose views attend to reference pictures.

    `latents` are the VAE's, of one picture for all views, or of one for each.
    """
    unet_of(model, "Cross-image attention")
    if is_wrapped(model, KEY):
        raise InputError("The model has cross-image attention already. Apply it only once.")
    model = model.clone()
    wrap_model_call(model, KEY, _WithReferences(to_model_space(model, latents)))
    model.set_model_attn1_patch(_share_attention)
    return model
