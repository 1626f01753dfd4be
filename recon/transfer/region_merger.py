"""Confines a 3D-to-3D edit to a region: the new mesh is joined to the rest of the asset."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..assets.asset import Asset
from ..assets.region import Region
from ..core.errors import InputError
from ..core.hull import silhouettes
from ..core.images import blur, resize
from ..core.mesh import Fragments, Mesh
from ..core.views import Views
from ..core.visibility import lies_behind
from .old_surface import OldSurface
from .rim import STEP, Rim

CELLS = 48
SEAM = 0.06
"""Within this distance of a rim, the new surface stops short and is welded to it."""


@dataclass(frozen=True)
class RegionMerger:
    """Joins a new surface to the rest of an asset. A point may change if the asset's closest one may."""

    old: OldSurface
    region: Region

    @staticmethod
    def of(asset: Asset | None) -> "RegionMerger | None":
        """Returns the merger for the asset's region, if it has one."""
        if asset is None or asset.region is None:
            return None
        return RegionMerger(OldSurface.of(asset), asset.region)

    def _anchors(self, points: Tensor) -> tuple[Fragments, Tensor, Tensor]:
        """The asset's closest places, their positions, and how far each [N, 1] may change."""
        sites, anchors = self.old.closest(points)
        return sites, anchors, self.region.weights(sites.faces, anchors)[:, None]

    def editable_mask(self, views: Views) -> Tensor:
        """Returns [V, H, W, 1]: 1 where the asset's `views` look through space that may change."""
        assert views.depths is not None
        lattice = torch.cartesian_prod(*[torch.linspace(-1, 1, CELLS)] * 3)
        free = lattice[self._anchors(lattice)[2][:, 0] > 0.5]
        if not len(free):
            raise InputError("The region is too small to reshape. Select more of the asset.")
        masks, nearness = [], views.depths / views.masks.clamp_min(1e-6)
        for index in range(len(views)):
            camera = views.cameras[[index]]
            hidden, _ = lies_behind(nearness[[index]], camera.project(free), 2 / CELLS)
            masks.append(silhouettes(free[~hidden[0]], camera, 2 * CELLS))
        return resize(blur(torch.cat(masks), 0.7, 5), views.size)

    def cut(
        self, dense: Mesh, face_count: int, decimated: Callable[[Mesh, int], Mesh]
    ) -> tuple[Mesh, Tensor]:
        """Returns the part of `dense` that replaces the region, and the old faces [F] that it replaces.

        It is welded to the faces that the region was joined to. Where the region only overlapped
        others, its border lies exactly on them.
        """
        old = self.old.asset.surface.mesh
        sites, anchors, free = self._anchors(dense.vertices)
        centres = old.vertices[old.faces].mean(1)
        removed = self.region.weights(torch.arange(len(centres)), centres) > 0.5
        removed[sites.faces[free[:, 0] > 0.5]] = True
        rim, wanted = Rim.of(old, removed), removed[sites.faces]
        is_over_rim = torch.zeros_like(wanted)
        if rim is not None:
            is_over_rim = (rim.closest(anchors, STEP) >= 0) | ~wanted & (
                rim.closest(anchors, SEAM) >= 0
            )
        for _ in range(2):
            kept = wanted[dense.faces].any(1) & ~is_over_rim[dense.faces].any(1)
            wanted[dense.faces[kept]] = True
        if not kept.any():
            raise InputError("Nothing is left in the region. Lower the strength, or select more.")
        patch = Mesh(torch.lerp(anchors, dense.vertices, free), dense.faces[kept]).compacted()
        if rim is None:
            return decimated(patch, face_count), removed
        count = face_count
        while True:
            mesh = decimated(patch, count)
            mesh = rim.zipped(mesh, rim.closest(self.old.closest(mesh.vertices)[1], SEAM))
            count -= (excess := len(mesh.faces) - face_count)
            if excess <= 0 or count < face_count // 2:
                return mesh, removed

    def colours(self, points: Tensor, new: Tensor) -> Tensor:
        """Fades the colours `new` at `points` into the asset's, outside the region."""
        sites, _, free = self._anchors(points)
        return torch.lerp(self.old.asset.surface.colours(sites)[:, :3], new, free)
