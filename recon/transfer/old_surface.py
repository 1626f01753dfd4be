"""The asset that a new mesh replaces, ready to be searched."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..assets.asset import Asset
from ..core.mesh import Fragments
from ..kernels.nearest import Nearest


@dataclass(frozen=True)
class OldSurface:
    """An asset with a search tree over its faces."""

    asset: Asset
    faces: Tensor
    """The indices of those that are searched."""
    nearest: Nearest

    @staticmethod
    def of(asset: Asset, only: Tensor | None = None) -> "OldSurface":
        """Builds the tree, over all the faces or `only` [F] some."""
        mesh = asset.surface.mesh
        faces = torch.arange(len(mesh.faces)) if only is None else only.nonzero()[:, 0]
        return OldSurface(asset, faces, Nearest(mesh.vertices, mesh.faces[faces]))

    def closest(self, points: Tensor) -> tuple[Fragments, Tensor]:
        """Returns the places that are closest to `points` [N, 3], and their positions [N, 3]."""
        found, weights = self.nearest(points)
        sites = self.asset.surface.at(self.faces[found], weights)
        return sites, sites.interpolate(self.asset.surface.mesh.vertices)

    def normals(self, sites: Fragments) -> Tensor:
        """Returns the outward normals [N, 3] of the faces at `sites`."""
        surface = self.asset.surface
        return surface.face_normals[sites.faces] * surface.windings[sites.faces, None]
