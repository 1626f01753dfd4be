"""Triangle meshes, their connectivity, and the pixels that they cover."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels.interpolate import barycentrics, interpolate
from ..kernels.surface import face_sums
from .cameras import Cameras
from .job import constant
from .render import Render
from .shading import shade


def rows(table: Tensor, index: Tensor) -> Tensor:
    """Returns `table[index]`, by a route whose gradient is quick and repeatable on the CPU."""
    return table.index_select(0, index.flatten()).view(*index.shape, *table.shape[1:])


def same_rows(table: Tensor) -> Tensor:
    """Returns a number [N] for each row of the floats `table` [N, C], which equal rows share."""
    salts = torch.randint(2**62, table.shape[1:], generator=torch.Generator().manual_seed(0))
    # Adding zero makes -0 the same bits as 0.
    keys = ((table + 0.0).view(torch.int32) * salts.to(table.device)).sum(1)
    return keys.unique(return_inverse=True)[1]


@dataclass(frozen=True)
class Mesh:
    """A triangle mesh."""

    vertices: Tensor
    """[N, 3]"""
    faces: Tensor
    """[F, 3], counter-clockwise seen from outside."""

    def to(self, device: torch.device) -> "Mesh":
        """Returns it on `device`."""
        return Mesh(self.vertices.to(device), self.faces.to(device))

    def compacted(self) -> "Mesh":
        """Returns it without the vertices that no face uses."""
        used, faces = self.faces.unique(return_inverse=True)
        return Mesh(self.vertices[used], faces)

    def face_vectors(self) -> Tensor:
        """Returns [F, 3] outward normals, each twice as long as its face's area."""
        return face_sums(self.vertices, self.faces)[0]

    def vertex_normals(self) -> Tensor:
        """Returns unit normals [N, 3], weighted by the faces' areas."""
        return F.normalize(face_sums(self.vertices, self.faces)[1])

    def neighbours(self) -> Tensor:
        """Returns [F, 3] the face across side k, which runs from corner k to corner k + 1, or -1."""
        start, end = self.faces.flatten(), self.faces.roll(-1, 1).flatten()
        keys, order = (start * len(self.vertices) + end).sort()
        opposite = end * len(self.vertices) + start
        found = torch.searchsorted(keys, opposite).clamp_max(len(keys) - 1)
        return torch.where(keys[found] == opposite, order[found] // 3, -1).view(-1, 3)


@dataclass(frozen=True)
class Fragments:
    """The P pixels that a mesh covers."""

    pixels: Tensor
    """[P] indices into the flattened [V, H, W] pixels."""
    faces: Tensor
    corners: Tensor
    """[P, 3] vertex indices."""
    weights: Tensor
    """[P, 3] barycentric coordinates."""

    @staticmethod
    def of(ids: Tensor, screen: Tensor, faces: Tensor) -> "Fragments":
        """Collects the covered pixels of `rasterise`'s `ids`."""
        size = ids.shape[1]
        pixels = (ids.flatten() >= 0).nonzero()[:, 0]
        covering = ids.flatten()[pixels]
        corners = rows(faces, covering)
        return Fragments(pixels, covering, corners, barycentrics(screen, corners, pixels, size))

    def __getitem__(self, index: Tensor | slice) -> "Fragments":
        """Some of the points, no longer as pixels."""
        return Fragments(
            self.pixels[:0], self.faces[index], self.corners[index], self.weights[index]
        )

    def interpolate(self, attribute: Tensor) -> Tensor:
        """Returns a vertex attribute [N, C] at each pixel: [P, C]."""
        return interpolate(attribute, self.corners, self.weights)


def to_screen(cameras: Cameras, vertices: Tensor, size: int) -> Tensor:
    """Projects `vertices` [N, 3] to [V, N, 3]: x and y in pixels, and depth."""
    return cameras.project(vertices) * constant((size, size, 1), vertices.device)


def shade_fragments(
    fragments: Fragments,
    points: Tensor,
    normals: Tensor,
    albedo: Tensor,
    cameras: Cameras,
    lights: Tensor | None,
    size: int,
) -> Render:
    """Turns each fragment's world point, normal and sRGB albedo, all [P, 3], into pictures."""
    view = fragments.pixels // size**2
    rotations, sight = rows(cameras.rotations, view), rows(cameras.positions, view) - points
    normals = F.normalize((normals[:, :, None] * rotations).sum(1))
    depth = 1 / (sight * rotations[:, :, 2]).sum(1, keepdim=True)
    colour = albedo if lights is None else shade(albedo, normals, rows(lights, view))
    values = torch.cat([colour, torch.ones_like(depth), depth, normals], 1)
    layers = values.new_zeros(len(cameras) * size**2, 8).index_copy_(0, fragments.pixels, values)
    return Render(layers.view(-1, size, size, 8))
