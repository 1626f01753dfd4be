"""An asset's whole surface as one triangle soup in the fit's coordinates, and its rendering."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.cameras import Cameras
from ..core.frame import Frame
from ..core.images import shrink
from ..core.job import to_device
from ..core.mesh import Fragments, Mesh, rows, shade_fragments, to_screen
from ..core.render import Render
from ..kernels.raster import rasterise
from .document import Document
from .materials import BaseColour, MaterialReader, tinted
from .parts import Part

SUPERSAMPLING = 2
CUT_OUT_LAYERS = 8
"""How many see-through faces a ray passes before the next one counts as solid."""


@dataclass(frozen=True)
class Surface:
    """All the triangles of an asset, with what colours them."""

    mesh: Mesh
    normals: Tensor
    """[N, 3], zero where the file has none and the faces are flat."""
    uvs: Tensor
    tints: Tensor
    """[N, 4] linear RGBA."""
    face_parts: Tensor
    """[F] the part that each face is from."""
    windings: Tensor
    """[F] 1 where a face's front is counter-clockwise, and -1 where a mirroring has turned it."""
    part_materials: Tensor
    """For each part, an index into `base_colours`."""
    base_colours: list[BaseColour]

    @staticmethod
    def of(document: Document, parts: list[Part], frame: Frame) -> "Surface":
        """Returns the parts' vertices and faces, in their order."""
        materials, columns, first = MaterialReader(document), [], 0
        painters = {part.primitive.get("material"): part.primitive for part in parts}
        materials.check_texels(painters.values())
        slots = {material: slot for slot, material in enumerate(painters)}
        for part in parts:
            count, uvs = len(part.positions), materials.uvs(part.primitive)
            normals = np.zeros((count, 3)) if part.normals is None else part.normals
            uvs = np.zeros((count, 2)) if uvs is None else uvs
            if not count == len(normals) == len(uvs):
                raise ValueError("a mesh's attributes differ in length")
            placed = frame.to_fit(part.positions), normals @ frame.rotation.T
            columns.append(
                (*placed, uvs, materials.tints(part.primitive, count), part.faces + first)
            )
            first += count
        *floats, faces = (torch.from_numpy(np.concatenate(c)) for c in zip(*columns, strict=True))
        vertices, smooth, coordinates, tints = (values.float() for values in floats)
        face_parts = torch.repeat_interleave(torch.tensor([len(part.faces) for part in parts]))
        return Surface(
            Mesh(vertices, faces.long().contiguous()),
            smooth,
            coordinates,
            tints,
            face_parts,
            torch.tensor([1.0 - 2 * part.is_mirrored for part in parts])[face_parts],
            torch.tensor([slots[part.primitive.get("material")] for part in parts]),
            [materials.base_colour(primitive) for primitive in painters.values()],
        )

    def to(self, device: torch.device) -> "Surface":
        """Returns it on `device`."""
        return to_device(self, device)

    def only(self, faces: Tensor) -> "Surface":
        """Returns the surface of `faces` [F] alone."""
        used, corners = self.mesh.faces[faces].unique(return_inverse=True)
        return replace(
            self,
            mesh=Mesh(self.mesh.vertices[used], corners),
            normals=self.normals[used],
            uvs=self.uvs[used],
            tints=self.tints[used],
            face_parts=self.face_parts[faces],
            windings=self.windings[faces],
        )

    @property
    def part_count(self) -> int:
        """The number of the asset's parts."""
        return len(self.part_materials)

    @cached_property
    def areas(self) -> Tensor:
        """The faces' areas [F]."""
        return self.mesh.face_vectors().norm(dim=1) / 2

    def at(self, faces: Tensor, weights: Tensor) -> Fragments:
        """Returns the points with barycentric `weights` [P, 3] on `faces` [P], which are no pixels."""
        return Fragments(faces[:0], faces, rows(self.mesh.faces, faces), weights)

    def colours(self, fragments: Fragments) -> Tensor:
        """Returns [P, 4] the base colour in sRGB, and the texture's own alpha."""
        uvs = fragments.interpolate(self.uvs)
        if len(self.base_colours) == 1:
            colours = self.base_colours[0].texels(uvs)
        else:
            slots, order = self.part_materials[self.face_parts[fragments.faces]].sort(stable=True)
            present, counts = slots.unique_consecutive(return_counts=True)
            colours = uvs.new_empty(len(uvs), 4)
            for slot, indices in zip(present.tolist(), order.split(counts.tolist()), strict=False):
                colours[indices] = self.base_colours[slot].texels(uvs[indices])
        if self.is_tinted:
            colours[:, :3] = tinted(colours[:, :3], fragments.interpolate(self.tints[:, :3]))
        return colours

    @cached_property
    def is_tinted(self) -> bool:
        """Whether a factor or a vertex colour changes any texture's colour."""
        return bool((self.tints[:, :3] != 1).any())

    @cached_property
    def face_normals(self) -> Tensor:
        """[F, 3] the faces' unit normals."""
        return F.normalize(self.mesh.face_vectors(), eps=1e-30)

    def is_cut_away(self, fragments: Fragments) -> Tensor:
        """Returns which points [P] fall in the holes of a cut-out."""
        cutoffs = self.tints.new_tensor([base_colour.cutoff for base_colour in self.base_colours])
        alpha = self.colours(fragments)[:, 3] * fragments.interpolate(self.tints[:, 3:])[:, 0]
        return alpha < cutoffs[self.part_materials[self.face_parts[fragments.faces]]]

    def fragments(self, cameras: Cameras, size: int) -> Fragments:
        """Returns the nearest surface at each pixel that is not cut away."""
        ids, _, screen = self._rasterised(cameras, size)
        return Fragments.of(ids, screen, self.mesh.faces)

    def depths(self, cameras: Cameras, size: int) -> Tensor:
        """Returns the depths [V, H, W] of `fragments`, and infinity on the background."""
        return self._rasterised(cameras, size)[1]

    def _rasterised(self, cameras: Cameras, size: int) -> tuple[Tensor, Tensor, Tensor]:
        screen, faces = to_screen(cameras, self.mesh.vertices, size), self.mesh.faces
        if cameras.hidden_parts is not None:
            vertex_parts = faces.new_zeros(screen.shape[1]).index_put_(
                (faces,), self.face_parts[:, None]
            )
            screen[..., 2].masked_fill_(cameras.hides(self.part_count)[:, vertex_parts], -1)
        beyond = screen.new_zeros(len(cameras), size, size)
        for _ in range(1 + CUT_OUT_LAYERS):
            ids, depths = rasterise(screen, faces, size, beyond, self.windings)
            if not any(base_colour.cutoff for base_colour in self.base_colours):
                break
            fragments = Fragments.of(ids, screen, faces)
            holes = fragments.pixels[self.is_cut_away(fragments)]
            if not len(holes):
                break
            beyond.view(-1)[holes] = depths.flatten()[holes]
        return ids, depths, screen

    def geometry(self, fragments: Fragments, cameras: Cameras, size: int) -> tuple[Tensor, Tensor]:
        """Returns points and normals [P, 3]. Files get their winding wrong, so normals face the camera."""
        points = fragments.interpolate(self.mesh.vertices)
        smooth, flat = fragments.interpolate(self.normals), rows(self.face_normals, fragments.faces)
        sight = rows(cameras.positions, fragments.pixels // size**2) - points
        flat = flat * (flat * sight).sum(1, keepdim=True).sign()
        agreement = (smooth * flat).sum(1, keepdim=True).sign()
        return points, torch.where(agreement == 0, flat, smooth * agreement)

    def render(
        self,
        cameras: Cameras,
        lights: Tensor | None,
        size: int,
        colours: Callable[[Fragments], Tensor] | None = None,
        supersampling: int = SUPERSAMPLING,
    ) -> Render:
        """Renders it under `lights` or unlit, in its own base colour or in `colours`."""
        fine = size * supersampling
        fragments = self.fragments(cameras, fine)
        points, normals = self.geometry(fragments, cameras, fine)
        albedo = (colours or self.colours)(fragments)[:, :3]
        render = shade_fragments(fragments, points, normals, albedo, cameras, lights, fine)
        return Render(shrink(render.layers, supersampling))
