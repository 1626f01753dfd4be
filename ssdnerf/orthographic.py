"""An object's three views along the planes, whose VAE encodings are its first latent."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..recon.core.cameras import Cameras
from ..recon.core.hull import hull_indices
from ..recon.core.images import WHITE, over, resize
from ..recon.core.views import Views
from .triplane import PLANES

DISTANCE = 200.0
"""From here, perspective moves no point of [-1, 1]^3 by more than a tenth of a latent pixel."""
HULL_CELLS = 64


def plane_cameras() -> Cameras:
    """Three cameras, each of which sees the square of its plane."""
    right, up = PLANES[:, 0], -PLANES[:, 1]
    back = torch.linalg.cross(right, up)
    poses = torch.eye(4).repeat(3, 1, 1)
    poses[:, :3] = torch.stack([right, up, back, DISTANCE * back], -1)
    return Cameras(poses, torch.tensor([DISTANCE / 2, DISTANCE / 2, 0.5, 0.5]).repeat(3, 1))


def from_hull(views: Views, size: int) -> Tensor:
    """[3, size, size, 3]: the visual hull, coloured by the view that stands nearest each axis."""
    along = (torch.arange(HULL_CELLS) + 0.5) * (2 / HULL_CELLS) - 1
    lattice = torch.cartesian_prod(along, along, along)
    inside = lattice[hull_indices(lattice, views, slack=0)]
    pictures = []
    for rotation in plane_cameras().rotations:
        right, up, back = (inside @ rotation).unbind(1)
        row, column = (((place + 1) * HULL_CELLS / 2).long() for place in (-up, right))
        height = torch.full((HULL_CELLS**2,), -1.0)
        height.scatter_reduce_(0, row * HULL_CELLS + column, back, "amax")
        rows, columns = torch.cartesian_prod(along, along).unbind(1)
        points = torch.stack([columns, -rows, height], 1) @ rotation.T
        nearest = (F.normalize(views.cameras.positions) @ rotation[:, 2]).argmax()[None]
        places = views.cameras[nearest].project(points)[..., :2].unflatten(1, (HULL_CELLS, -1))
        colour = F.grid_sample(
            views.images[nearest].movedim(-1, 1),
            resize(places, size) * 2 - 1,
            padding_mode="border",
            align_corners=False,
        )
        alpha = resize((height > -1).float().view(1, HULL_CELLS, HULL_CELLS, 1), size)
        pictures.append(over(colour.movedim(1, -1) * alpha, alpha, WHITE))
    return torch.cat(pictures)
