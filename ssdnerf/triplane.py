"""From a latent to three feature planes, and from those to density and colour."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import latent
from .upsampler import upsampler

FEATURES, HIDDEN = 16, 64
AXES = torch.tensor([[-1.0, 0, 0], [0, 0, 1], [0, 1, 0]])
"""The model's x, y and z in the world. Its z is up and its objects face +y, which becomes +Z."""
_X, _Y, _Z = AXES
PLANES = torch.stack([torch.stack(pair) for pair in ((_Y, _X), (_Y, -_Z), (_X, -_Z))])
"""[3, 2, 3] the world directions in which each plane runs rightwards and downwards."""


def look_up(planes: Tensor, points: Tensor) -> Tensor:
    """The features [N, 3C] of `planes` [3, C, R, R] at `points` [N, 3], as 3 channel + plane."""
    places = (points @ PLANES.to(points).mT)[:, None]
    features = F.grid_sample(planes, places, padding_mode="border", align_corners=False)
    return features[:, :, 0].transpose(0, 1).flatten(0, 1).T


def harmonics(directions: Tensor) -> Tensor:
    """The 16 real spherical harmonics of unit `directions` [N, 3], with Condon-Shortley signs."""
    x, y, z = directions.unbind(-1)
    xx, yy, zz = x * x, y * y, z * z
    terms = [
        (1 / 4, torch.ones_like(x)),
        (3 / 4, -y),
        (3 / 4, z),
        (3 / 4, -x),
        (15 / 4, x * y),
        (15 / 4, -y * z),
        (5 / 16, 3 * zz - 1),
        (15 / 4, -x * z),
        (15 / 16, xx - yy),
        (35 / 32, y * (yy - 3 * xx)),
        (105 / 4, x * y * z),
        (21 / 32, y * (1 - 5 * zz)),
        (7 / 16, z * (5 * zz - 3)),
        (21 / 32, x * (1 - 5 * zz)),
        (105 / 16, z * (xx - yy)),
        (35 / 32, x * (3 * yy - xx)),
    ]
    return torch.stack([math.sqrt(square / math.pi) * term for square, term in terms], -1)


def _layer(before: int, after: int, gain: float = 1) -> nn.Sequential:
    linear = nn.Linear(before, after)
    nn.init.xavier_uniform_(linear.weight, gain)
    nn.init.zeros_(linear.bias)
    return nn.Sequential(linear)


class Decoder(nn.Module):
    """The latent decoder and the MLP. The attributes' names are the checkpoint's keys."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.preprocessor = upsampler(3 * latent.CHANNELS, 3 * FEATURES, width)
        self.base_net, self.dir_net = _layer(3 * FEATURES, HIDDEN), _layer(16, HIDDEN, gain=0)
        self.density_net, self.color_net = _layer(HIDDEN, 1), _layer(HIDDEN, 3)

    def planes(self, latents: Tensor) -> Tensor:
        """[B, 4, 3S, S] to [B, 3, 16, 2S, 2S]."""
        return self.preprocessor(latent.side_by_side(latents)).unflatten(1, (3, FEATURES)).float()

    def hidden(self, planes: Tensor, points: Tensor) -> Tensor:
        """[N, 64] for one object's `planes`."""
        return self.base_net(look_up(planes, points))

    def log_density(self, hidden: Tensor) -> Tensor:
        return self.density_net(F.silu(hidden))[:, 0]

    def tint(self, directions: Tensor) -> Tensor:
        """[R, 64] what rays along the unit world `directions` [R, 3] add to `hidden` for colour."""
        return self.dir_net(harmonics(directions @ AXES.to(directions).T))

    def colour(self, tinted: Tensor) -> Tensor:
        """[N, 3] sRGB."""
        return self.color_net(F.silu(tinted)).sigmoid() * 1.002 - 0.001
