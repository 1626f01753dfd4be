"""A closed mesh's vertex normals and its two smoothness losses, in one pass over its faces."""

from typing import Any

import torch
import warp as wp
from torch import Tensor

from .launch import launch

wp.set_module_options({"enable_backward": False})


@wp.kernel
def _accumulate(
    first: int,
    vertices: wp.array[wp.vec3],
    faces: wp.array2d[wp.int64],
    face_vectors: wp.array[wp.vec3],
    sums: wp.array2d[wp.vec3],
) -> None:
    _, face = wp.tid()
    a = vertices[int(faces[face, 0])]
    b = vertices[int(faces[face, 1])]
    c = vertices[int(faces[face, 2])]
    vector, sides = wp.cross(b - a, c - a), wp.matrix_from_rows(b - a, c - b, a - c)
    face_vectors[face] = vector
    for k in range(3):
        wp.atomic_add(sums, 0, int(faces[face, k]), vector)
        wp.atomic_add(sums, 1, int(faces[face, k]), sides[k])


@wp.kernel
def _accumulate_gradient(
    first: int,
    vertices: wp.array[wp.vec3],
    faces: wp.array2d[wp.int64],
    d_face_vectors: wp.array[wp.vec3],
    d_sums: wp.array2d[wp.vec3],
    d_vertices: wp.array[wp.vec3],
) -> None:
    _, face = wp.tid()
    i, j, k = int(faces[face, 0]), int(faces[face, 1]), int(faces[face, 2])
    a, b, c = vertices[i], vertices[j], vertices[k]
    d_vector = d_face_vectors[face] + d_sums[0, i] + d_sums[0, j] + d_sums[0, k]
    wp.atomic_add(d_vertices, i, wp.cross(b - c, d_vector) + d_sums[1, k] - d_sums[1, i])
    wp.atomic_add(d_vertices, j, wp.cross(c - a, d_vector) + d_sums[1, i] - d_sums[1, j])
    wp.atomic_add(d_vertices, k, wp.cross(a - b, d_vector) + d_sums[1, j] - d_sums[1, k])


class _Accumulate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vertices: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
        face_vectors = vertices.new_empty(len(faces), 3)
        sums = vertices.new_zeros(2, len(vertices), 3)
        launch(_accumulate, (1, len(faces)), vertices, faces, face_vectors, sums)
        ctx.save_for_backward(vertices, faces)
        return face_vectors, sums

    @staticmethod
    def backward(ctx: Any, d_face_vectors: Tensor, d_sums: Tensor) -> tuple[Tensor, None]:
        vertices, faces = ctx.saved_tensors
        d_vertices = torch.zeros_like(vertices)
        upstream = (d_face_vectors.contiguous(), d_sums.contiguous())
        launch(_accumulate_gradient, (1, len(faces)), vertices, faces, *upstream, d_vertices)
        return d_vertices, None


def face_sums(vertices: Tensor, faces: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each face's cross product [F, 3], and two sums [N, 3] at each vertex: of those, and of its edges."""
    face_vectors, sums = _Accumulate.apply(vertices.contiguous(), faces)
    return face_vectors, *sums.unbind()


@wp.kernel
def _creases(
    first: int,
    face_vectors: wp.array[wp.vec3],
    neighbours: wp.array2d[wp.int64],
    least: float,
    values: wp.array[float],
    slopes: wp.array[wp.vec3],
) -> None:
    row, _ = wp.tid()
    face, around = first + row, wp.vec3()
    for side in range(3):
        other = face_vectors[int(neighbours[face, side])]
        around += other / (3.0 * wp.max(wp.length(other), least))
    length = wp.length(face_vectors[face])
    normal = face_vectors[face] / wp.max(length, least)
    values[face] = 1.0 - wp.dot(normal, around)
    # Each pair of faces is counted from both sides.
    slopes[face] = (
        -2.0
        * (around - normal * wp.where(length > least, wp.dot(normal, around), 0.0))
        / wp.max(length, least)
    )


def creases(face_vectors: Tensor, neighbours: Tensor, least: float) -> Tensor:
    """Returns the mean of 1 - n1 . n2 over adjacent faces. A vector shorter than `least` counts for less."""
    values, slopes = face_vectors.new_empty(len(face_vectors)), torch.empty_like(face_vectors)
    launch(_creases, (len(values), 1), face_vectors, neighbours, least, values, slopes)
    linear = torch.dot(face_vectors.flatten(), slopes.flatten()) / len(values)
    return values.mean() + linear - linear.detach()
