"""The tangent space of a normal map, as MikkTSpace builds it for glTF viewers and engines."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.mesh import Fragments, rows, same_rows
from .surface import Surface


def _across(vectors: Tensor, normals: Tensor) -> Tensor:
    """Returns unit `vectors` [..., 3] without their parts along `normals`."""
    return F.normalize(
        vectors - normals * (vectors * normals).sum(-1, keepdim=True), dim=-1, eps=1e-30
    )


@dataclass(frozen=True)
class TangentFrames:
    """Tangents and outward normals [F, 3, 3] at the corners of a surface's faces."""

    tangents: Tensor
    normals: Tensor
    signs: Tensor
    """[F, 1] -1 where the UVs are mirrored."""

    @staticmethod
    def of(surface: Surface, corners: Tensor) -> "TangentFrames":
        """`corners` [F, 3, 2] are glTF's UVs, whose v runs down the picture."""
        points, normals = (
            rows(t, surface.mesh.faces) for t in (surface.mesh.vertices, surface.normals)
        )
        normals = normals.where(normals.any(2, keepdim=True), surface.face_normals[:, None])
        normals = normals * surface.windings[:, None, None]
        (p, q), (s, t) = (
            (points[:, 1:] - points[:, :1]).unbind(1),
            (corners[:, 1:] - corners[:, :1]).unbind(1),
        )
        turn = (s[:, :1] * t[:, 1:] - s[:, 1:] * t[:, :1]).sign()
        along_u, signs = (p * t[:, 1:] - q * s[:, 1:]) * turn, -turn * surface.windings[:, None]
        edges = F.normalize(points.roll(-1, 1) - points, dim=2, eps=1e-30)
        angles = (-edges * edges.roll(1, 1)).sum(2, keepdim=True).clamp(-1, 1).acos()
        # Corners that agree in place, normal, UV and handedness share a tangent.
        traits = torch.cat([points, normals, corners, signs[:, None].expand(-1, 3, -1)], 2)
        groups = same_rows(traits.flatten(0, 1)).view(-1, 3)
        weighted = (angles * _across(along_u[:, None], normals)).flatten(0, 1)
        sums = torch.zeros_like(weighted).index_add_(0, groups.flatten(), weighted)
        return TangentFrames(_across(rows(sums, groups), normals), normals, signs)

    def at(self, sites: Fragments) -> Tensor:
        """Returns [P, 3, 3] with the unit tangent, bitangent and normal of each site as its rows."""
        tangents, normals = (
            (rows(table, sites.faces) * sites.weights[..., None]).sum(1)
            for table in (self.tangents, self.normals)
        )
        normals = F.normalize(normals)
        tangents = _across(tangents, normals)
        bitangents = torch.linalg.cross(normals, tangents) * rows(self.signs, sites.faces)
        return torch.stack([tangents, bitangents, normals], 1)
