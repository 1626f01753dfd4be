"""Gives a fitted surface the old one's flat faces and sharp edges, where the edit left it in place.

Each face takes the plane of the old surface beside it, and each vertex goes to where its faces'
planes meet (Ohtake and Belyaev 2002). A vertex between two planes so lands on their edge.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ..core.mesh import Mesh
from .old_surface import OldSurface

IN_PLACE, MOVED = 0.014, 0.026
"""A fit is no more exact than the first of these distances. Past the second, the edit meant it."""
NEIGHBOURHOOD = 12
"""Rounds of averaging, so that a rounded corner counts as in place with the faces around it."""
ROUNDS, SLIDING = 4, 0.02
LOOK_OUT = 0.005
"""Faces search from this far outside, and so find the near side of a thin plate."""
THICKNESS = 0.006
"""What an old sheet gets on its back, so that the new mesh's two sides do not cross."""
CREASE = math.radians(35)


def _vertex_sums(mesh: Mesh, values: Tensor) -> Tensor:
    """Returns each vertex's sum of its faces' `values` [F, C]."""
    sums = values.new_zeros(len(mesh.vertices), values.shape[1])
    for corners in mesh.faces.T:
        sums.index_add_(0, corners, values)
    return sums


def _averaged(mesh: Mesh, values: Tensor, rounds: int) -> Tensor:
    """Returns the vertices' `values` [N, C], averaged with their neighbours' again and again."""
    counts = 3 * _vertex_sums(mesh, torch.ones(len(mesh.faces), 1))
    for _ in range(rounds):
        values = _vertex_sums(mesh, values[mesh.faces].sum(1)) / counts
    return values


def in_place(mesh: Mesh, old: OldSurface) -> Tensor:
    """Returns [N, 1] from 1, where `mesh` follows the old surface, to 0 where it has left it."""
    gaps = (old.closest(mesh.vertices)[1] - mesh.vertices).norm(dim=1, keepdim=True)
    around = _averaged(mesh, gaps.clamp_max(4 * MOVED), NEIGHBOURHOOD).maximum(gaps / 2)
    return ((MOVED - around) / (MOVED - IN_PLACE)).clamp(0, 1)


def _on_planes(mesh: Mesh, outward: Tensor, start: Tensor, old: OldSurface) -> Tensor:
    """Returns the vertices moved from `start`, as little as may be, onto their faces' old planes."""
    sites, anchors = old.closest(mesh.vertices[mesh.faces].mean(1) + LOOK_OUT * outward)
    normals = old.normals(sites)
    cosines = (normals * outward).sum(1, keepdim=True)
    normals, weights = normals * cosines.sign(), cosines.square() + 1e-3
    levels = (normals * anchors).sum(1, keepdim=True) + THICKNESS * (cosines < -0.5)
    quadrics = torch.cat([(normals[:, :, None] * normals[:, None]).flatten(1), normals * levels], 1)
    sums = _vertex_sums(mesh, quadrics * weights) / _vertex_sums(mesh, weights)
    matrices, moved = sums[:, :9].view(-1, 3, 3), start[..., None]
    inverses = torch.linalg.inv(matrices + SLIDING * torch.eye(3))
    for _ in range(3):
        moved = moved + inverses @ (sums[:, 9:, None] - matrices @ moved)
    return moved[..., 0]


def restored(mesh: Mesh, shares: Tensor, old: OldSurface) -> Mesh:
    """Returns `mesh` laid on the old surface, by the `shares` [N, 1] of `in_place`."""
    if not (is_near := shares[mesh.faces].any(1)[:, 0]).any():
        return mesh
    used, faces = mesh.faces[is_near].unique(return_inverse=True)
    near = Mesh(mesh.vertices[used], faces)
    outward = F.normalize(_averaged(near, near.vertex_normals(), 2)[faces].sum(1))
    for _ in range(ROUNDS):
        placed = _on_planes(near, outward, _averaged(near, near.vertices, 1), old)
        moves = (placed - mesh.vertices[used]).renorm(2, 0, 2 * MOVED)
        near = Mesh(mesh.vertices[used] + shares[used] * moves, faces)
    return Mesh(mesh.vertices.index_copy(0, used, near.vertices), mesh.faces)


def corner_normals(mesh: Mesh, shares: Tensor) -> Tensor:
    """Returns normals [F, 3, 3] that are split at the creases whose `shares` [N, 1] are in place."""
    vectors, across = mesh.face_vectors(), mesh.neighbours()
    normals, count = F.normalize(vectors, eps=1e-30), 3 * len(mesh.faces)
    is_sharp = (normals[:, None] * normals[across]).sum(2) < math.cos(CREASE)
    is_sharp &= (shares[mesh.faces, 0] + shares[mesh.faces.roll(-1, 1), 0]) > 1
    faces, sides = ((across >= 0) & ~is_sharp).nonzero().T
    others = across[faces, sides]
    same_vertex = (mesh.faces[others] == mesh.faces[faces, sides, None]).int().argmax(1)
    links = (3 * faces + sides).numpy(), (3 * others + same_vertex).numpy()
    graph = coo_array((np.ones(len(faces)), links), (count, count))
    groups = torch.from_numpy(connected_components(graph, directed=False)[1]).long()
    sums = torch.zeros(count, 3).index_add_(0, groups, vectors.repeat_interleave(3, 0))
    return F.normalize(sums[groups], eps=1e-30).view(-1, 3, 3)
