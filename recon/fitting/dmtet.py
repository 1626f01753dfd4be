"""DMTet: a mesh that is the zero set of signed values on a deformable lattice (Shen et al. 2021)."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor, nn

from ..core.cameras import Cameras
from ..core.errors import InputError
from ..core.images import dilate
from ..core.job import constant
from ..core.mesh import Fragments, Mesh, rows, shade_fragments, to_screen
from ..core.render import Render
from ..core.views import Views
from ..core.visibility import look_up
from ..kernels.antialias import antialias
from . import backends
from .marching_tets import march_tets
from .nerf import SURFACE, Nerf, filter_neighbours

MARGIN = 0.1
SMALLEST_PART = 1e-3
"""Lumps with less than this share of the volume are floaters."""
_EMPTY = (
    "The fit ended with nothing in it. Check that the masks are 1 on the object and that the "
    "views agree with their cameras; in an edit, lower the strength."
)


def _solid(inside: Tensor) -> Tensor:
    """`inside` [X, Y, Z] without its floaters and its sealed cavities."""
    labels, _ = ndimage.label(inside.cpu().numpy(), np.ones((3, 3, 3)))
    volumes = np.bincount(labels.ravel())
    volumes[0] = 0
    kept = (volumes > SMALLEST_PART * volumes.sum())[labels]
    air, _ = ndimage.label(~np.pad(kept, 1))
    return torch.from_numpy(air[1:-1, 1:-1, 1:-1] != air[0, 0, 0]).to(inside.device)


class TetMesh(nn.Module):
    """A closed surface, coloured by the field of the NeRF that it came from."""

    corner: Tensor
    sdf: Tensor
    """[X, Y, Z] positive inside."""
    nodes: Tensor
    """[B] the flat indices of the narrow band around the surface. Only these nodes are trained."""
    band: nn.Parameter
    """[B, 4] their offsets in cells, and their signed values."""
    slots: Tensor
    """[2, N] for each vertex, the band's rows of the inside and the outside end of its edge."""
    places: Tensor
    """[2, N, 3] those nodes' lattice coordinates."""
    faces: Tensor
    neighbours: Tensor

    def __init__(self, nerf: Nerf, cells: int) -> None:
        """Converts `nerf`, with `cells` cubes along the longest side. Raises InputError if empty."""
        super().__init__()
        self.field = nerf.field
        dense = nerf.centres((nerf.cached > SURFACE).nonzero())
        if not len(dense):
            raise InputError(_EMPTY)
        self.register_buffer("corner", dense.amin(0) - MARGIN)
        extent = dense.amax(0) + MARGIN - self.corner
        self.spacing = float(extent.max()) / max(cells, 16)
        shape = [math.ceil(side / self.spacing) + 1 for side in extent.tolist()]
        points = self.corner + torch.ones(shape, device=dense.device).nonzero() * self.spacing
        sampled = (
            F.grid_sample(
                (nerf.grid >= 0).float()[None, None],
                points.flip(-1)[None, None, None],
                align_corners=False,
            ).flatten()
            > 0.5
        )
        values = points.new_full((len(points),), -1)
        with torch.no_grad():
            values[sampled] = ((nerf(points[sampled])[0] - math.log(SURFACE)) / 4).clamp(-1, 1)
        values = values.view(shape)
        solid = _solid(values > 0)
        self.register_buffer("sdf", torch.where(solid == (values > 0), values, solid * 2 - 1))
        self.register_buffer("nodes", torch.zeros(0, dtype=torch.long, device=dense.device))
        self.band = nn.Parameter(values.new_zeros(0, 4))
        for name in ("slots", "places", "faces", "neighbours"):
            self.register_buffer(name, None)
        self.recentre()

    @torch.no_grad()
    def carve(self, views: Views) -> None:
        """Empties the nodes that some view sees past."""
        nodes = (self.sdf > 0).nonzero()
        points, gone = self.corner + nodes * self.spacing, torch.zeros_like(nodes[:, 0]) > 0
        for index, mask in enumerate(dilate(views.masks, 3)):
            alpha, in_view = look_up(mask[None], views.cameras[[index]].project(points))
            gone |= (in_view & (alpha < 0.05))[0]
        self.sdf[nodes[gone].unbind(1)] = -0.2
        self.recentre()

    @torch.no_grad()
    def with_sdf(self, sdf: Tensor) -> "TetMesh":
        """Returns a copy with other signed values."""
        other = copy.deepcopy(self)
        other.sdf = sdf
        other.recentre()
        return other

    @torch.no_grad()
    def recentre(self) -> Callable[[Tensor], Tensor]:
        """Moves the band onto the surface. Returns a function that moves other rows [B, 4] alike."""
        inside, old = self.sdf > 0, self.nodes
        near = filter_neighbours(inside, torch.maximum) != filter_neighbours(inside, torch.minimum)
        self.nodes = filter_neighbours(near, torch.maximum).flatten().nonzero()[:, 0]
        if not len(self.nodes):
            raise InputError(_EMPTY)
        found = torch.searchsorted(self.nodes, old).clamp_max(len(self.nodes) - 1)
        kept = self.nodes[found] == old

        def carried(values: Tensor) -> Tensor:
            return values.new_zeros(len(self.nodes), 4).index_copy(0, found[kept], values[kept])

        self.band = nn.Parameter(carried(self.band))
        self.band[:, 3] = self.sdf.take(self.nodes)
        self.refresh()
        return carried

    @torch.no_grad()
    def refresh(self) -> None:
        """Rebuilds the faces from the signs. Between calls, vertices slide but stay connected."""
        self.sdf.view(-1).index_copy_(0, self.nodes, self.band[:, 3])
        edges, self.faces = march_tets(F.pad(self.sdf[1:-1, 1:-1, 1:-1] > 0, [1] * 6))
        if not len(self.faces):
            raise InputError(_EMPTY)
        _, ny, nz = self.sdf.shape
        found = torch.searchsorted(self.nodes, edges).clamp_max(len(self.nodes) - 1)
        beyond = len(self.nodes) + (self.sdf.take(edges) > 0)
        self.slots = torch.where(self.nodes[found] == edges, found, beyond).T.contiguous()
        self.places = (
            torch.stack([edges // (ny * nz), edges // nz % ny, edges % nz], -1)
            .transpose(0, 1)
            .float()
            .contiguous()
        )
        self.neighbours = Mesh(self.places[0], self.faces).neighbours()

    def mesh(self) -> Mesh:
        """Returns the surface, differentiably in the band."""
        # Two fixed rows stand for all the nodes outside and inside that the band leaves out.
        fixed = constant((0, 0, 0, -1, 0, 0, 0, 1), self.band.device).view(2, 4)
        offsets, values = rows(torch.cat([self.band, fixed]), self.slots).split(3, -1)
        (start, end), (depth, height) = self.places + offsets, values
        depth, height = depth.clamp_min(1e-3), (-height).clamp_min(1e-3)
        cells = torch.lerp(start, end, depth / (depth + height))
        return Mesh(torch.add(self.corner, cells, alpha=self.spacing), self.faces)

    def draw(
        self, mesh: Mesh, normals: Tensor, cameras: Cameras, lights: Tensor | None, size: int
    ) -> Render:
        """Renders `mesh`, which is `self.mesh()`, for a caller that also needs it."""
        screen = to_screen(cameras, mesh.vertices, size)
        ids, depths = backends.rasteriser(self.field.backend, screen.device)(
            screen, mesh.faces, size
        )
        fragments = Fragments.of(ids, screen, mesh.faces)
        points, normals = fragments.interpolate(mesh.vertices), fragments.interpolate(normals)
        albedo = self.field(points)[1]
        aliased = shade_fragments(fragments, points, normals, albedo, cameras, lights, size)
        return Render(antialias(aliased.layers, screen, mesh.faces, self.neighbours, ids, depths))

    def render(self, cameras: Cameras, lights: Tensor | None, size: int) -> Render:
        """Renders the surface, with antialiased outlines."""
        mesh = self.mesh()
        return self.draw(mesh, mesh.vertex_normals(), cameras, lights, size)
