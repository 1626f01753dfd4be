"""The sparse matrices between a frozen mesh's texels and the pixels of its views."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..assets.surface import SUPERSAMPLING, Surface
from ..assets.visibility import ViewVisibility
from ..core.cameras import Cameras
from ..core.job import Job, to_device
from ..core.mesh import Fragments, rows
from ..kernels.gather import gather
from ..kernels.interpolate import interpolate
from ..kernels.sight import best_taps
from ..uv.packing import shelf_packing
from ..uv.texels import Shape, into_square, pad, wrap
from .layout import TextureLayout

SAMPLES_AT_ONCE = 2**19


@dataclass(frozen=True)
class Projection:
    """The layouts lie side by side in one image, of which faces cover N texels."""

    visibility: ViewVisibility
    lookup: Tensor
    """[H, W] for each texel of that image, the nearest of the N."""
    layers: int
    sites: Fragments
    """[N layers] the surface points that they show."""
    points: Tensor
    scores: Tensor
    """[N layers, V] how well each view sees those."""
    pixels: Tensor
    """[P] the pixels that show a layout, among the flattened views."""
    taps: Tensor
    """[P, 4, 4] where their four samples fall in the image."""
    painted_fraction: Tensor
    """[V, h, w, 1] how much of what a pixel shows of the asset is on a layout."""

    @staticmethod
    def of(
        surface: Surface,
        layouts: list[TextureLayout],
        shapes: list[Shape],
        cameras: Cameras,
        size: int,
        job: Job,
    ) -> tuple["Projection", list[TextureLayout]]:
        """Rasterises the texels and the views, and links the two.

        `surface`, `cameras` and the projection are on the job's device. The layouts come back with
        their best seen faces first.
        """
        corners, extent = shelf_packing(np.array(shapes)[:, ::-1] + 2)
        places = [(top, left) for left, top in corners.tolist()]
        mapping = to_device(_Mapping.of(surface, layouts, shapes, places), job.device)
        fine, columns = size * SUPERSAMPLING, []
        step = -(-SAMPLES_AT_ONCE // job.chunk_divisor // fine**2)
        for first in job.part(0, 2).each(range(0, len(cameras), step)):
            some = cameras[first : first + step]
            fragments = surface.fragments(some, fine)
            seen = ViewVisibility.of(surface, some, fragments, size)
            pixels, taps, painted_fraction = mapping.taps(fragments, len(some), size)
            columns.append(
                (seen.depths, seen.trust, pixels + first * size**2, taps, painted_fraction)
            )
        depths, trust, *rest = (torch.cat(column) for column in zip(*columns, strict=True))
        columns.clear()
        visibility = ViewVisibility(cameras, depths, trust)
        if any(layout.layers > 1 for layout in layouts):
            faces = torch.arange(len(surface.mesh.faces), device=job.device)
            centres = surface.at(faces, surface.uvs.new_full((len(faces), 3), 1 / 3))
            best = visibility.scores(surface, centres)[1].amax(1).float().cpu()
            layouts = [layout.seen_first(best, surface.mesh.faces.cpu()) for layout in layouts]
        whole = int(extent[1]), int(extent[0])
        lookup, layers, sites = _texels(surface, layouts, shapes, places, whole, job.part(1, 2))
        points, scores = visibility.scores(surface, sites)
        return Projection(visibility, lookup, layers, sites, points, scores, *rest), layouts

    @property
    def size(self) -> int:
        """The views' width."""
        return self.painted_fraction.shape[1]

    def of_views(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Returns `pixels` and `taps` for the views `ids` alone."""
        if len(ids) == len(self.painted_fraction):
            return self.pixels, self.taps
        ends = torch.stack([ids, ids + 1], 1) * self.size**2
        spans = [slice(*span) for span in torch.searchsorted(self.pixels, ends).tolist()]
        return torch.cat([self.pixels[s] for s in spans]), torch.cat([self.taps[s] for s in spans])

    def among(self, pixels: Tensor, ids: Tensor) -> Tensor:
        """Renumbers `pixels` as indices into the views `ids` alone, which are in rising order."""
        area = self.size**2
        return pixels % area + torch.searchsorted(ids, pixels // area) * area

    def forward(self, texels: Tensor, taps: Tensor) -> Tensor:
        """Renders pixels [P, 4] from `texels` [N, 4]."""
        return gather(rows(texels, self.lookup)[None], taps)

    def backward_taps(self, weights: Tensor, focus: float) -> Tensor:
        """Returns [N, K, 4] the pixels that each texel takes its colour from, for view `weights` [V]."""
        taps = best_taps(
            self.points, self.scores, self.visibility.cameras, weights, self.size, focus
        )
        return taps.view(len(taps) // self.layers, -1, 4)


@dataclass(frozen=True)
class _Mapping:
    """From a point on a face to its place in the image."""

    corners: Tensor
    """[3 F, 2]"""
    layouts: Tensor
    """[F, 7] the width, height, left, top and two wrapping modes of each face's layout, and 1."""

    @staticmethod
    def of(
        surface: Surface,
        layouts: list[TextureLayout],
        shapes: list[Shape],
        places: list[tuple[int, int]],
    ) -> "_Mapping":
        count = len(surface.mesh.faces)
        corners, placement = torch.zeros(count, 3, 2), torch.zeros(count, 7)
        for layout, (height, width), (top, left) in zip(layouts, shapes, places, strict=True):
            corners[layout.faces] = layout.corners
            placement[layout.faces] = torch.tensor(
                [width, height, left + 1, top + 1, *layout.wraps, 1.0]
            )
        return _Mapping(corners.flatten(0, 1), placement)

    def taps(self, fragments: Fragments, views: int, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """`Projection`'s last three fields, from supersampled `fragments`."""
        corners = 3 * fragments.faces[:, None] + torch.arange(3, device=self.corners.device)
        uvs = interpolate(self.corners, corners, fragments.weights)
        scale, place, modes, painted = rows(self.layouts, fragments.faces).split(2, 1)
        if uvs.numel() and (uvs.min() < 0 or uvs.max() > 1):
            uvs = into_square(uvs, uvs.floor(), modes).clamp(0, 1)
        samples = torch.cat([torch.addcmul(place, uvs, scale), 0 * painted, painted / 4], 1)
        # Row 0 stands for the background.
        samples = torch.cat([samples.new_zeros(1, 4), samples])
        order = torch.arange(1, len(samples), device=samples.device)
        found = order.new_zeros(views, size, 2, size, 2).put_(fragments.pixels, order)
        found = found.transpose(2, 3).reshape(-1, 4)
        pixels = (found[:, 0] | found[:, 1] | found[:, 2] | found[:, 3]).nonzero()[:, 0]
        found = rows(found, pixels)
        taps = rows(samples, found)
        share = 4 * taps[..., 3].sum(1) / (found > 0).sum(1)
        return pixels, taps, taps.new_zeros(views, size, size, 1).put_(pixels, share)


def _texels(
    surface: Surface,
    layouts: list[TextureLayout],
    shapes: list[Shape],
    places: list[tuple[int, int]],
    whole: Shape,
    job: Job,
) -> tuple[Tensor, int, Fragments]:
    """Each layout gets a border of one texel, filled as its sampler would."""
    lookup, layers = torch.zeros(whole, dtype=torch.int32), max(layout.layers for layout in layouts)
    faces, weights, count = [], [], 0
    for index, (layout, (height, width)) in enumerate(zip(layouts, shapes, strict=True)):
        numbers = torch.full((height * width,), -1, dtype=torch.int32)
        for tile in layout.texels((height, width), layers, job.part(index, len(layouts))):
            numbers[tile.indices.cpu()] = count + torch.arange(len(tile.indices), dtype=torch.int32)
            faces.append(tile.faces.flatten())
            weights.append(tile.weights.flatten(0, 1))
            count += len(tile.indices)
        numbers = numbers.view(height, width)
        pad(numbers >= 0, numbers)
        numbers = numbers[wrap(torch.arange(-1, height + 1), height, layout.wraps[1])]
        numbers = numbers.index_select(1, wrap(torch.arange(-1, width + 1), width, layout.wraps[0]))
        top, left = places[index]
        lookup[top : top + height + 2, left : left + width + 2] = numbers
    return lookup.to(job.device), layers, surface.at(torch.cat(faces), torch.cat(weights))
