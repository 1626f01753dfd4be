"""Welds the new surface of a region to the faces around it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from torch import Tensor

from ..core.mesh import Mesh
from ..uv.unwrap import welded

STEP = 0.004
"""The rim is searched at points this far apart."""
DETOUR = 0.15
"""Two neighbours whose places on the rim are this much further apart along it are on different rims."""


def _sides(faces: Tensor) -> Tensor:
    """Returns [3 F, 2] where each side starts and ends."""
    return torch.stack([faces.flatten(), faces.roll(-1, 1).flatten()], 1)


@dataclass(frozen=True)
class Rim:
    """The edges between the old faces that go and those that stay."""

    vertices: Tensor
    """[R, 3]"""
    edges: csr_array
    """[R, R] their lengths."""
    tree: KDTree
    owners: Tensor
    """For each point of the tree, the nearer end of its edge."""

    @staticmethod
    def of(old: Mesh, removed: Tensor) -> "Rim | None":
        """Returns the rim of the faces `removed` [F]. A part that only overlaps the rest has none."""
        old = welded(old)
        keys = _sides(old.faces).sort(1).values @ torch.tensor([len(old.vertices), 1])
        gone, kept = (keys.view(-1, 3)[some].unique() for some in (removed, ~removed))
        if not len(keys := gone[torch.isin(gone, kept)]):
            return None
        ends = torch.stack([keys // len(old.vertices), keys % len(old.vertices)])
        used, ends = ends.unique(return_inverse=True)
        starts, stops = old.vertices[used][ends]
        lengths = (stops - starts).norm(dim=1)
        counts = (lengths / STEP).long() + 2
        edge = torch.repeat_interleave(counts)
        along = (torch.arange(len(edge)) - (counts.cumsum(0) - counts)[edge]) / (counts[edge] - 1)
        return Rim(
            old.vertices[used],
            coo_array((lengths.numpy(), tuple(ends.int().numpy())), (len(used),) * 2).tocsr(),
            KDTree(starts[edge].lerp(stops[edge], along[:, None]).numpy()),
            ends[along.round().long(), edge],
        )

    def closest(self, points: Tensor, reach: float) -> Tensor:
        """Returns the rim's vertex [N] for each of `points` [N, 3], or -1 if it is out of `reach`."""
        found = torch.from_numpy(self.tree.query(points.numpy(), distance_upper_bound=reach)[1])
        return torch.cat([self.owners, torch.tensor([-1])])[found]

    def _path(self, start: int, end: int) -> list[int]:
        """Returns the vertices along the rim from `start` to `end`, or none if that is a detour."""
        limit = 2 * float((self.vertices[start] - self.vertices[end]).norm()) + DETOUR
        lengths, next_to = dijkstra(self.edges, False, end, True, limit=limit)
        path = [start] if np.isfinite(lengths[start]) else []
        while path and path[-1] != end:
            path.append(int(next_to[path[-1]]))
        return path

    def zipped(self, patch: Mesh, partners: Tensor) -> Mesh:
        """Returns `patch` with a strip of faces from its open edges to the rim.

        `partners` [N] are the rim's vertices for the patch's, or -1 for those to leave open.
        """
        sides = _sides(patch.faces)[patch.neighbours().flatten() < 0]
        sides = sides[(partners[sides] >= 0).all(1)]
        first, strip = len(patch.vertices), []
        for (p, q), (start, end) in zip(sides.tolist(), partners[sides].tolist(), strict=True):
            path = [first + vertex for vertex in self._path(start, end)]
            strip += [(q, a, b) for a, b in pairwise([p, *path])]
        faces = torch.cat([patch.faces, torch.tensor(strip, dtype=torch.long).view(-1, 3)])
        return Mesh(torch.cat([patch.vertices, self.vertices]), faces).compacted()
