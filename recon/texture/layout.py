"""One texture of an asset's new base colour, and the faces that show it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..assets.region import Region
from ..assets.surface import Surface
from ..core.job import Job
from ..uv.analysis import MAX_LAYERS, chart_labels
from ..uv.texels import Charts, Shape, Texels, Wraps


@dataclass(frozen=True)
class TextureLayout:
    """One new texture."""

    faces: Tensor
    """[F] of the asset's surface, in rising order."""
    corners: Tensor
    """[F, 3, 2] where they sample the texture."""
    wraps: Wraps
    span: float
    """The length of surface, in the fit's units, that the texture's side stretches over."""
    layers: int = 1
    has_new_uvs: bool = False
    old: Tensor | None = None
    """[H, W, 4] the texture that this replaces texel for texel."""

    old_side: float = 0
    """The longer side below which it would have fewer texels than what it replaces."""
    is_cut_out: bool = False
    sources: Tensor | None = None
    """Which of `faces` the texels take their colour from, best first. By default all, in order."""

    def texels(self, shape: Shape, layers: int, job: Job) -> Iterator[Texels]:
        """Yields the texels that its faces cover at `shape`, with faces of the asset's surface."""
        sources = torch.arange(len(self.faces)) if self.sources is None else self.sources
        faces = self.faces[sources].to(job.device)
        for tile in Charts.of(self.corners[sources], self.wraps).texels(shape, layers, job):
            yield replace(tile, faces=faces[tile.faces])

    def seen_first(self, scores: Tensor, mesh_faces: Tensor) -> "TextureLayout":
        """Returns it with the best seen of the faces that share texels as its `sources`.

        `scores` [F] say how well each face of the surface is seen. Whole charts are ranked, so that
        a texel and its neighbours take their colour from the same ones.
        """
        if self.layers == 1:
            return self
        labels = chart_labels(mesh_faces[self.faces], self.corners)
        means = torch.bincount(labels, scores[self.faces]) / torch.bincount(labels)
        order = labels.argsort(stable=True)
        order = order[means[labels[order]].argsort(descending=True, stable=True)]
        _, twins, counts = (
            (self.corners[order].flatten(1) * 4096)
            .round()
            .unique(dim=0, return_inverse=True, return_counts=True)
        )
        ranks = twins.argsort(stable=True).argsort() - (counts.cumsum(0) - counts)[twins]
        return replace(self, sources=order[ranks < MAX_LAYERS])

    def slots(self, surface: Surface) -> list[int]:
        """Returns which of the surface's `base_colours` its faces have."""
        return surface.part_materials[surface.face_parts[self.faces]].unique().tolist()

    def is_partial(self, region: Region | None) -> bool:
        """Returns whether any of it lies outside `region`."""
        return region is not None and (
            region.projected_mask is not None or not region.chosen[self.faces].all()
        )

    def shape(self, longer: int) -> Shape:
        """Returns a size with the old texture's proportions."""
        height, width = (1, 1) if self.old is None else self.old.shape[:2]
        scale = longer / max(height, width)
        return max(round(height * scale), longer // 16, 1), max(
            round(width * scale), longer // 16, 1
        )

    def side_for(self, density: float) -> float:
        """Returns the longer side at which there are `density` texels to a unit of length."""
        shorter, longer = sorted(self.shape(1024))
        return self.span * density * math.sqrt(longer / shorter)
