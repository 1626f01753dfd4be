"""What each camera sees of a frozen mesh. The mesh is rasterised here, once."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.cameras import Cameras
from ..core.images import box_blur, shrink
from ..core.mesh import Fragments, rows
from ..kernels.sight import view_scores
from .surface import SUPERSAMPLING, Surface

EDGE_DEPTH = 3
"""A kink in depth of this many pixel widths is an outline."""
MIN_TRUST = 0.4
WORK_AT_ONCE = 2**21


@dataclass(frozen=True)
class ViewVisibility:
    """The depth that each camera sees, and how far each pixel can be trusted."""

    cameras: Cameras
    depths: Tensor
    """[V, H, W] supersampled: negative on the backs of faces, and 0 on the background."""
    trust: Tensor
    """[V, h, w] low near outlines, where a pixel may show the surface next to it."""

    @staticmethod
    def of(surface: Surface, cameras: Cameras, fragments: Fragments, size: int) -> "ViewVisibility":
        """Measures the surface's `fragments`, which are at SUPERSAMPLING times `size`."""
        fine, vertices = size * SUPERSAMPLING, surface.mesh.vertices
        view = fragments.pixels // fine**2
        along = cameras.project(vertices)[..., 2].reshape(-1, 1)
        per_view = Fragments(
            view, view, fragments.corners + view[:, None] * len(vertices), fragments.weights
        )
        level = (surface.face_normals * rows(vertices, surface.mesh.faces[:, 0])).sum(1)
        facing = (cameras.positions @ surface.face_normals.T - level).sign()
        signed = per_view.interpolate(along)[:, 0] * facing.take(
            view * len(level) + fragments.faces
        )
        depths = signed.new_zeros(len(cameras), fine, fine).put_(fragments.pixels, signed)
        return ViewVisibility(
            cameras, depths, _trust(depths[:, ::SUPERSAMPLING, ::SUPERSAMPLING].abs(), cameras)
        )

    @staticmethod
    def at_size(surface: Surface, cameras: Cameras, size: int) -> "ViewVisibility":
        """Rasterises the surface for views of `size`, a few at a time, and measures it."""
        fine = size * SUPERSAMPLING
        step = max(WORK_AT_ONCE // max(len(surface.mesh.faces), fine**2), 1)
        chunks = (cameras[first : first + step] for first in range(0, len(cameras), step))
        parts = [
            ViewVisibility.of(surface, some, surface.fragments(some, fine), size) for some in chunks
        ]
        return ViewVisibility(
            cameras, torch.cat([p.depths for p in parts]), torch.cat([p.trust for p in parts])
        )

    def __getitem__(self, ids: Tensor) -> "ViewVisibility":
        return ViewVisibility(self.cameras[ids], self.depths[ids], self.trust[ids])

    def coverage(self) -> Tensor:
        """Returns the surface's masks [V, h, w, 1]."""
        return shrink((self.depths != 0).float()[..., None], SUPERSAMPLING)

    def scores(self, surface: Surface, sites: Fragments) -> tuple[Tensor, Tensor]:
        """Returns the points [N, 3] at `sites`, and how well each view sees them: [N, V] bytes."""
        points, face_normals = (
            sites.interpolate(surface.mesh.vertices),
            rows(surface.face_normals, sites.faces),
        )
        normals = sites.interpolate(surface.normals)
        normals = torch.where(normals.abs().sum(1, keepdim=True) > 0.5, normals, face_normals)
        scores = view_scores(points, face_normals, normals, self.cameras, self.depths, self.trust)
        if self.cameras.hidden_parts is not None:
            scores *= rows(
                ~self.cameras.hides(surface.part_count).T, surface.face_parts[sites.faces]
            )
        return points, scores


def _trust(depths: Tensor, cameras: Cameras) -> Tensor:
    size = depths.shape[1]
    around = F.pad(depths, [1] * 4)
    kink = around[:, 1:-1, 2:] + around[:, 1:-1, :-2] + around[:, 2:, 1:-1] + around[:, :-2, 1:-1]
    pixel = depths / (cameras.intrinsics[:, 0, None, None] * size)
    outline = ((kink - 4 * depths).abs() > EDGE_DEPTH * pixel).float()
    width = 2 * max(size // 128, 1) + 1
    return (1 - width / 3 * box_blur(outline[..., None], width)[..., 0]).clamp_min(MIN_TRUST)
