"""Which distant lights reach a surface point, from their shadow maps."""

import warp as wp
from torch import Tensor

from .launch import launch

wp.set_module_options({"enable_backward": False})


@wp.func
def _reaches(
    point: wp.vec3, matrices: wp.array[wp.mat44], depths: wp.array3d[float], light: int
) -> float:
    at, size = wp.transform_point(matrices[light], point), depths.shape[1]
    x = wp.clamp(int(at[0] / at[2] * float(size)), 0, size - 1)
    y = wp.clamp(int(at[1] / at[2] * float(size)), 0, size - 1)
    return wp.where(at[2] <= depths[light, y, x], 1.0, 0.0)


@wp.kernel
def _gather_light(
    first: int,
    points: wp.array[wp.vec3],
    normals: wp.array[wp.vec3],
    lights: wp.array2d[wp.int32],
    directions: wp.array[wp.vec3],
    matrices: wp.array[wp.mat44],
    depths: wp.array3d[float],
    sums: wp.array[wp.vec3],
) -> None:
    row, _ = wp.tid()
    i = first + row
    total = wp.vec3()
    for k in range(lights.shape[1]):
        light = lights[i, k]
        cosine = wp.dot(normals[i], directions[light])
        if cosine > 0.0:
            reached = cosine * _reaches(points[i], matrices, depths, light)
            total += wp.vec3(cosine, reached, reached * directions[light][1])
    sums[i] = total


def gather_light(
    points: Tensor,
    normals: Tensor,
    lights: Tensor,
    directions: Tensor,
    matrices: Tensor,
    depths: Tensor,
) -> Tensor:
    """Returns [N, 3] the light on each point: without shadows, with them, and that times its height.

    `lights` [N, K] say which of the shadow maps `depths` [L, H, H] each point is lit by. Those were
    drawn with the projections `matrices` [L, 4, 4], from the unit `directions` [L, 3].
    """
    sums = points.new_empty(len(points), 3)
    geometry = points.contiguous(), normals.contiguous()
    launch(_gather_light, (len(points), 1), *geometry, lights, directions, matrices, depths, sums)
    return sums
