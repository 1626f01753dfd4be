"""The normals that a painter would shade a surface by."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..assets.surface import Surface
from ..core.cameras import Cameras
from ..core.mesh import Fragments, rows
from ..uv.unwrap import welded

CREASE = math.radians(35)
"""A face that turns further than this from the mean normal of a corner has an edge there."""


@dataclass(frozen=True)
class SmoothSurface:
    """A surface whose parts without normals count as smooth, as far as their creases."""

    surface: Surface
    corner_normals: Tensor
    """[F, 3, 3] on the side from which a face is counter-clockwise."""

    @staticmethod
    def of(surface: Surface) -> "SmoothSurface":
        """Returns it on the device of `surface`."""
        flat, given = surface.face_normals[:, None], rows(surface.normals, surface.mesh.faces)
        normals = given * (given * flat).sum(2, keepdim=True).sign()
        if not normals.any(2).all():
            mesh = welded(surface.mesh.to(torch.device("cpu"))).to(flat.device)
            mean = rows(mesh.vertex_normals(), mesh.faces)
            mean = mean.where((mean * flat).sum(2, keepdim=True) > math.cos(CREASE), flat)
            normals = normals.where(normals.any(2, keepdim=True), mean)
        return SmoothSurface(surface, normals)

    def at(self, sites: Fragments) -> tuple[Tensor, Tensor]:
        """Returns the points and the unit normals [P, 3] at `sites`."""
        normals = (rows(self.corner_normals, sites.faces) * sites.weights[..., None]).sum(1)
        return sites.interpolate(self.surface.mesh.vertices), F.normalize(normals)

    def seen(self, cameras: Cameras, size: int) -> tuple[Fragments, Tensor, Tensor]:
        """Returns the pixels that `cameras` see, their points, and their normals on the side that shows."""
        fragments = self.surface.fragments(cameras, size)
        points, normals = self.at(fragments)
        sight = rows(cameras.positions, fragments.pixels // size**2) - points
        side = (rows(self.surface.face_normals, fragments.faces) * sight).sum(1, keepdim=True)
        return fragments, points, normals.where(side >= 0, -normals)
