"""The triplane latent: three planes of 4 channels, stacked into one tall picture [4, 3S, S]."""

import torch
from torch import Tensor

CHANNELS = 4
STD, LIMIT = 0.5, 3.0


def betas() -> Tensor:
    """Truly linear, where Stable Diffusion's are linear in their square root."""
    return torch.linspace(1e-4, 0.02, 1000, dtype=torch.float64)


def sigmas() -> Tensor:
    """[1000] the ratio of noise to signal at each timestep, up to 157.4."""
    return (1 / (1 - betas()).cumprod(0) - 1).sqrt().float()


def side_by_side(latents: Tensor) -> Tensor:
    """[B, 4, 3S, S] to the decoder's [B, 12, S, S], plane after plane."""
    return latents.unflatten(2, (3, -1)).transpose(1, 2).flatten(1, 2)


def bounded(free: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """The latents behind the `free` values that are optimised: standardised, and within LIMIT."""
    return LIMIT * torch.tanh((free - mean) * STD / (variance.sqrt() + 1e-5) / LIMIT)
