"""Carries values from the old surface's vertices to a new mesh's (Abdrashitov et al. 2023).

A vertex copies the closest old place only if that is near and faces the same way. The others are
interpolated along the new surface, so that an arm takes nothing from the hip beside it.
"""

import math

import numpy as np
import torch
from scipy.sparse import coo_array, diags_array
from scipy.sparse.linalg import splu

from ..assets.document import Array
from ..core.connectivity import pieces
from ..core.mesh import Mesh
from .old_surface import OldSurface

REACH, WIDEST_ANGLE = 0.1, math.radians(35)
TOUCHING = 1e-3
"""A vertex this near to the old surface is part of it, whichever way either faces."""


class VertexTransfer:
    """A linear map from values at the old vertices to values at the new."""

    def __init__(self, mesh: Mesh, old: OldSurface) -> None:
        normals, count = mesh.vertex_normals(), len(mesh.vertices)
        sites, anchors = old.closest(mesh.vertices)
        gaps, cosines = (anchors - mesh.vertices).norm(dim=1), (old.normals(sites) * normals).sum(1)
        matched = ((gaps < TOUCHING) | (gaps < REACH) & (cosines > math.cos(WIDEST_ANGLE))).numpy()
        self.copies = coo_array(
            (
                sites.weights.flatten().numpy(),
                (np.arange(count).repeat(3), sites.corners.flatten().numpy()),
            ),
            (count, len(old.asset.surface.mesh.vertices)),
        ).tocsr()
        ends = torch.stack([mesh.faces.flatten(), mesh.faces.roll(1, 1).flatten()])
        lengths = (mesh.vertices[ends[0]] - mesh.vertices[ends[1]]).norm(dim=1).clamp_min(1e-4)
        links = coo_array((1 / lengths.double().numpy(), tuple(ends.numpy())), (count, count))
        links = (links + links.T).tocsr()
        labels = pieces(mesh.faces.numpy(), count)
        # A piece with no match at all has only its closest places to go by.
        self.free = ~matched & np.isin(labels, labels[matched])
        self.pulls = links[self.free][:, ~self.free]
        laplacian = (diags_array(links.sum(1)) - links).tocsr()[self.free][:, self.free]
        self.solver = splu(laplacian.tocsc()) if self.free.any() else None

    def __call__(self, values: Array) -> Array:
        """Returns [N, C] for the old vertices' `values` [M, C]."""
        carried: Array = (self.copies @ values).astype(np.float64)
        if self.solver is not None:
            carried[self.free] = self.solver.solve(self.pulls @ carried[~self.free])
        return carried
