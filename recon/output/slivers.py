"""Removes the faces with next to no area that laying a mesh on sharp edges leaves."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.connectivity import adjacency
from ..core.mesh import Mesh

THINNEST, SHORTEST = 5e-4, 1.5e-3
"""A face that is thinner is a sliver. If a side of it is shorter, that side is collapsed."""
ROUNDS = 12


def _apart(quads: Tensor, count: int) -> Tensor:
    """Returns a choice [K] among `quads` [K, 4] of vertices in which no two share one."""
    ranks = torch.randperm(len(quads), generator=torch.Generator().manual_seed(0))[:, None]
    claims = torch.zeros(count, dtype=torch.long)
    claims.scatter_reduce_(0, quads.flatten(), ranks.expand(-1, 4).flatten(), "amax")
    return (claims[quads] == ranks).all(1)


def _mended_once(mesh: Mesh) -> Mesh:
    """Collapses some slivers' short sides, and flips the long sides of others and of folded faces."""
    faces, across, vectors = mesh.faces.clone(), mesh.neighbours(), mesh.face_vectors()
    corners, normals = mesh.vertices[faces], F.normalize(vectors, eps=1e-30)
    lengths = (corners.roll(-1, 1) - corners).norm(dim=2)
    is_folded = ((normals[:, None] * normals[across]).sum(2) < -0.8).sum(1) > 1
    is_bad = is_folded | (vectors.norm(dim=1) <= THINNEST * lengths.amax(1))
    bad = (is_bad & (across >= 0).all(1)).nonzero()[:, 0]
    if not len(bad):
        return mesh
    collapses = lengths[bad].amin(1) < SHORTEST
    sides = lengths[bad].argmin(1).where(collapses, lengths[bad].argmax(1))
    others = across[bad, sides]
    a, b, c = (faces[bad, (sides + k) % 3] for k in range(3))
    d, links = faces[others].sum(1) - a - b, adjacency(faces.numpy(), len(mesh.vertices))
    shared = torch.from_numpy((links[a.numpy()] * links[b.numpy()]).sum(1))
    is_joined = torch.from_numpy(links[c.tolist(), d.tolist()]) | (c == d)
    on_border = torch.isin(torch.stack([a, b]), faces[across < 0]).any(0)
    # Any other would leave an edge with more than two faces, or open a weld.
    chosen = ((shared == 2) & ~on_border).where(collapses, ~is_joined)
    chosen[chosen.clone()] = _apart(torch.stack([a, b, c, d], 1)[chosen], len(mesh.vertices))
    flips, merges = chosen & ~collapses, chosen & collapses
    faces[bad[flips]] = torch.stack([c, a, d], 1)[flips]
    faces[others[flips]] = torch.stack([d, b, c], 1)[flips]
    faces = torch.arange(len(mesh.vertices)).index_copy(0, a[merges], b[merges])[faces]
    return Mesh(mesh.vertices, faces[(faces != faces.roll(1, 1)).all(1)])


def without_slivers(mesh: Mesh) -> Mesh:
    """Returns nearly the same surface, with few slivers or none."""
    for _ in range(ROUNDS):
        before, mesh = mesh, _mended_once(mesh)
        if mesh.faces.equal(before.faces):
            break
    return mesh.compacted()
