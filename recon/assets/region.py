"""The part of an asset that an edit may change."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.cameras import Cameras
from ..core.errors import InputError
from ..core.images import dilate
from ..core.mesh import Fragments, rows
from ..core.visibility import lies_behind, look_up
from .surface import SUPERSAMPLING, Surface

PROBES = 2**20


@dataclass(frozen=True)
class ProjectedMask:
    """A mask that was painted on one view."""

    camera: Cameras
    mask: Tensor
    """[1, H, W, 1]"""
    nearness: Tensor
    """[1, H', W', 1] 1/z of the surface that the mask stops at, or 0."""
    sites: Fragments
    """The surface under the mask's pixels, as the view shows it."""

    @staticmethod
    def of(surface: Surface, camera: Cameras, mask: Tensor, through: bool) -> "ProjectedMask":
        """Lays `mask` [1, H, W, 1] on the `surface` as `camera` sees it.

        With `through`, the mask also takes in what the view does not show behind it.
        """
        if len(mask) != 1 or mask.shape[1] != mask.shape[2]:
            raise InputError(
                "The region takes one square mask. Paint it on the picture from Asset View."
            )
        if mask.max() <= 0:
            raise InputError(
                "Nothing is painted in the mask. It must be 1 where the asset may change."
            )
        size = min(mask.shape[1], 1024) * SUPERSAMPLING
        fragments = surface.fragments(camera, size)
        projected = camera.project(fragments.interpolate(surface.mesh.vertices))
        depths = torch.zeros(1, size, size, 1).put_(fragments.pixels, projected[0, :, 2])
        # A slanted surface runs deeper than the centre of its pixel, as far as the next one's.
        nearness = torch.where((depths == 0) | through, 0, 1 / dilate(depths, 3))
        under = look_up(mask, projected)[0][0].nonzero()[:, 0]
        return ProjectedMask(camera, mask.clamp(0, 1), nearness, fragments[under])

    def weights(self, points: Tensor) -> Tensor:
        """Returns the mask's value [N] at `points` [N, 3]."""
        projected = self.camera.project(points)
        hidden, in_view = lies_behind(self.nearness, projected, 0.01)
        return (look_up(self.mask, projected)[0] * (in_view & ~hidden))[0]


@dataclass(frozen=True)
class Region:
    """The faces that an edit may change, and optionally a mask on them."""

    chosen: Tensor
    """[F] whether each face of the asset's surface belongs to a part that may change."""
    projected_mask: ProjectedMask | None = None
    covered: Tensor | None = None
    """[F] faces that count as under the mask, wherever they are."""

    def weights(self, faces: Tensor, points: Tensor) -> Tensor:
        """Returns [N] from 0 to 1: how far `points` [N, 3] on `faces` [N] of the surface may change."""
        chosen = rows(self.chosen, faces).float()
        if self.projected_mask is None:
            return chosen
        masked = self.projected_mask.weights(points)
        return chosen * (
            masked if self.covered is None else masked.maximum(rows(self.covered, faces))
        )


def touched_faces(surface: Surface, region: Region) -> Tensor:
    """Returns which faces [F] have any point that may change."""
    mask = region.projected_mask
    if mask is None:
        return region.chosen
    touched = torch.zeros_like(region.chosen).index_fill_(0, mask.sites.faces, True)
    touched = touched if region.covered is None else touched | region.covered
    # Faces too small for a pixel, or behind others, are tried at points all over them.
    count, candidates = len(touched), (region.chosen & ~touched).nonzero()[:, 0]
    steps = max(2, min(int((2 * PROBES / count) ** 0.5), 256))
    along = torch.cartesian_prod(*[torch.arange(steps + 1)] * 2)
    along = along[along.sum(1) <= steps]
    weights = torch.cat([along, steps - along.sum(1, keepdim=True)], 1) / steps
    for faces in candidates.split(max(PROBES // len(weights), 1)):
        points = weights @ surface.mesh.vertices[surface.mesh.faces[faces]]
        touched[faces] = (
            mask.weights(points.flatten(0, 1)).view(len(faces), len(weights)).amax(1) > 0
        )
    return touched & region.chosen
