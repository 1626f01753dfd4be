"""Baking colour into a texture."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..core.images import to_bytes
from ..core.job import Job
from .texels import Charts, pad


def bake(
    corners: Tensor, colour: Callable[[Tensor, Tensor], Tensor], size: int, job: Job
) -> Tensor:
    """Returns a texture [size, size, C] of bytes, for faces with the UVs `corners` [F, 3, 2].

    `colour` maps faces [P] and barycentric weights [P, 3] to values [P, C] in [0, 1].
    """
    texture, painted = None, torch.zeros(size, size, dtype=torch.bool)
    for tile in Charts.of(corners).texels((size, size), 1, job):
        values = to_bytes(colour(tile.faces[:, 0].cpu(), tile.weights[:, 0].cpu()))
        if texture is None:
            texture = values.new_zeros(size, size, values.shape[1])
        indices = tile.indices.cpu()
        texture.flatten(0, 1)[indices], painted.view(-1)[indices] = values, True
    assert texture is not None
    pad(painted, texture)
    return texture
