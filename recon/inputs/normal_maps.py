"""Normal maps as pictures, and as targets of the fit (section 3.2.3)."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.errors import InputError
from ..core.images import resize
from ..core.views import Views


def decoded(maps: Tensor, masks: Tensor) -> Tensor:
    """Reads OpenGL `maps` in [0, 1] as unit normals inside `masks` [V, S, S, 1], and zeros elsewhere."""
    vectors = resize(maps[..., :3].float().cpu().nan_to_num(0.5), masks.shape[1]) * 2 - 1
    lengths, inside = vectors.norm(dim=-1, keepdim=True), masks > 0.5
    plausible = ((lengths - 1).abs() < 0.3) & (vectors[..., 2:] > -0.3)
    if (plausible & inside).sum() < 0.7 * inside.sum():
        raise InputError(
            "The normal maps do not hold normals that face the camera. They must be in camera "
            "space, as n / 2 + 0.5: mostly light blue, with red to the right and green up."
        )
    return F.normalize(vectors, dim=-1) * (plausible & inside)


def with_normals(views: Views, maps: Tensor, signs: tuple[int, int, int] = (1, 1, 1)) -> Views:
    """Returns `views` with the normal `maps` to aim for.

    `signs` turn the axes of `maps` into OpenGL's. Views that have normals already keep them.
    """
    if len(maps) != len(views) or maps.shape[1] != maps.shape[2]:
        raise InputError(
            f"Got {len(maps)} normal maps of {maps.shape[2]}x{maps.shape[1]} for {len(views)} "
            "square views. Connect one for each view, in the views' order."
        )
    normals = decoded(maps, views.masks) * torch.tensor(signs)
    if (old := views.guide_normals) is not None:
        normals = torch.where(old.flatten(1).any(1)[:, None, None, None], old, normals)
    return replace(views, guide_normals=normals)
