"""Marching tetrahedra on a cubic lattice, each cube cut into six around its long diagonal."""

from functools import cache
from itertools import permutations

import torch
from torch import Tensor

from ..core.job import constant

CORNERS = [(corner >> 2, corner >> 1 & 1, corner & 1) for corner in range(8)]
TETS = [(0, a, a | b, 7) for a, b in permutations((1, 2, 4), 2)]


def _triangles(tet: tuple[int, ...], code: int) -> list[list[tuple[int, int]]]:
    """The outward triangles in `tet`, as (inside, outside) corner pairs; `code` has a bit a corner."""
    inside = [corner for corner in tet if code >> corner & 1]
    ring = [(a, b) for a in inside for b in tet if b not in inside]
    if len(ring) == 4:
        ring[2:] = ring[:1:-1]
    if not ring:
        return []
    ends = torch.tensor([[CORNERS[a], CORNERS[b]] for a, b in ring])
    p, q, r = ends.sum(1)[:3]
    if torch.linalg.cross(q - p, r - p) @ (ends[0, 1] - ends[0, 0]) < 0:
        ring.reverse()
    return [[ring[0], ring[k], ring[k + 1]] for k in range(1, len(ring) - 1)]


@cache
def _cases(device: torch.device) -> tuple[Tensor, Tensor]:
    """For each of a cube's 256 codes, its triangles [12, 3, 2] and which of the 12 exist."""
    cases = [
        [triangle for tet in TETS for triangle in _triangles(tet, code)] for code in range(256)
    ]
    table = [case + [[(0, 0)] * 3] * (12 - len(case)) for case in cases]
    used = [[slot < len(case) for slot in range(12)] for case in cases]
    return torch.tensor(table, device=device), torch.tensor(used, device=device)


def march_tets(inside: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the surface around the true nodes of `inside` [X, Y, Z]. It is closed if the rim is false.

    Returns each vertex's lattice edge [N, 2], as flat (inside, outside) nodes, and faces [F, 3].
    """
    nx, ny, nz = inside.shape
    bits = inside.to(torch.uint8)
    codes = torch.zeros_like(bits)
    for corner, (x, y, z) in enumerate(CORNERS):
        codes[:-1, :-1, :-1] |= bits[x : nx - 1 + x, y : ny - 1 + y, z : nz - 1 + z] << corner
    cubes = ((codes != 0) & (codes != 255)).flatten().nonzero()[:, 0]
    table, used = _cases(inside.device)
    cube_codes = codes.flatten()[cubes].long()
    cube, slot = used[cube_codes].nonzero(as_tuple=True)
    strides = constant(tuple((x * ny + y) * nz + z for x, y, z in CORNERS), inside.device).long()
    nodes = cubes[cube, None, None] + strides[table][cube_codes[cube], slot]
    keys, faces = (nodes[..., 0] * inside.numel() + nodes[..., 1]).unique(return_inverse=True)
    return torch.stack([keys // inside.numel(), keys % inside.numel()], 1), faces
