"""Turns an artist's normals with the faces around them, so that hard edges stay hard."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.mesh import Mesh, rows, same_rows


@dataclass(frozen=True)
class NormalGroups:
    """Vertices of one place and one normal, which a UV seam has split, turn as one."""

    groups: Tensor
    """[N] each vertex's."""

    @staticmethod
    def of(mesh: Mesh, normals: Tensor) -> "NormalGroups":
        """`normals` [N, 3] are the mesh's vertices'."""
        return NormalGroups(same_rows(torch.cat([mesh.vertices, normals], 1)))

    def _mean_normals(self, mesh: Mesh) -> Tensor:
        corners, vectors = rows(self.groups, mesh.faces).flatten(), mesh.face_vectors()
        sums = torch.zeros_like(mesh.vertices).index_add_(
            0, corners, vectors.repeat_interleave(3, 0)
        )
        return F.normalize(rows(sums, self.groups), eps=1e-30)

    def turned(self, vectors: Tensor, before: Mesh, after: Mesh) -> Tensor:
        """Returns `vectors` [N, 3] at the vertices, turned as the faces there have turned."""
        old, new = self._mean_normals(before), self._mean_normals(after)
        axes, cosines = torch.linalg.cross(old, new), (old * new).sum(1, keepdim=True)
        across = torch.linalg.cross(axes, vectors)
        return vectors + across + torch.linalg.cross(axes, across) / (1 + cosines).clamp_min(0.1)
