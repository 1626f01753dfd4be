"""The closest point on a mesh."""

import torch
import warp as wp
from torch import Tensor

from .launch import launch

wp.set_module_options({"enable_backward": False})


@wp.kernel
def _closest(
    first: int,
    points: wp.array[wp.vec3],
    mesh: wp.uint64,
    faces: wp.array[wp.int64],
    weights: wp.array[wp.vec3],
) -> None:
    row, _ = wp.tid()
    found = wp.mesh_query_point_no_sign(mesh, points[first + row], 1.0e6)
    faces[first + row] = wp.int64(found.face)
    weights[first + row] = wp.vec3(found.u, found.v, 1.0 - found.u - found.v)


class Nearest:
    """A search tree over triangles, on the CPU."""

    def __init__(self, vertices: Tensor, faces: Tensor) -> None:
        points = wp.array(vertices.numpy(), wp.vec3, device="cpu")
        self._tree = wp.Mesh(points, wp.array(faces.flatten().numpy(), wp.int32, device="cpu"))

    def __call__(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The faces [N] and barycentric weights [N, 3] of the places closest to `points` [N, 3]."""
        faces, weights = torch.empty(len(points), dtype=torch.int64), torch.empty(len(points), 3)
        launch(_closest, (len(points), 1), points.contiguous(), self._tree.id, faces, weights)
        return faces, weights
