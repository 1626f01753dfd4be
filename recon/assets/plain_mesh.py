"""One mesh with one texture, as the host's MESH type holds it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.errors import InputError
from ..core.files import picture_file
from ..core.job import Job
from ..core.mesh import Mesh
from ..uv.bake import bake
from ..uv.texels import MIRROR
from ..uv.unwrap import unwrap, welded
from .asset import Asset
from .document import Document
from .limits import MAX_FACES, check_limit


@dataclass(frozen=True)
class PlainMesh:
    """One triangle mesh, in the user's coordinates."""

    vertices: Tensor
    faces: Tensor
    uvs: Tensor | None = None
    colours: Tensor | None = None
    """[N, 3] or [N, 4], linear."""
    texture: Tensor | None = None
    """[H, W, 3] sRGB in [0, 1]."""

    def to_document(self) -> Document:
        """Returns it as glTF, with one node."""
        check_limit(len(self.faces), MAX_FACES, "faces")
        if not len(self.faces):
            raise InputError("The mesh has no faces.")
        document, texture = Document.empty(), None
        if self.texture is not None and self.uvs is not None:
            texture = document.add_texture(picture_file(self.texture))
        colours = None if self.colours is None else self.colours.clamp(0, 1)
        given = {"POSITION": self.vertices, "TEXCOORD_0": self.uvs, "COLOR_0": colours}
        attributes = {
            name: v.detach().float().cpu().numpy() for name, v in given.items() if v is not None
        }
        material = None if texture is None and colours is None else document.add_material(texture)
        document.add_object(
            "Mesh", document.new_primitive(self.faces.cpu().numpy(), material, **attributes)
        )
        return document

    @staticmethod
    def of(asset: Asset, job: Job) -> "PlainMesh":
        """Returns the asset at rest. Its colours are baked into a new texture unless they are one already."""
        surface, base_colours = asset.surface, asset.surface.base_colours
        mirrored = torch.tensor([part.is_mirrored for part in asset.parts])[
            surface.face_parts, None
        ]
        first, wraps = base_colours[0].texture, base_colours[0].wraps
        is_plain = not surface.is_tinted and MIRROR not in wraps
        if (
            first is not None
            and is_plain
            and all(base_colour.texture is first for base_colour in base_colours)
        ):
            mesh, uvs, texture = surface.mesh, surface.uvs, first[..., :3]
        else:
            mesh = welded(surface.mesh)
            size = min(
                max([1024, *(len(p.texture) for p in base_colours if p.texture is not None)]), 4096
            )
            atlas = unwrap(mesh, size, job.part(0, 2))
            texture = bake(
                atlas.uvs[atlas.faces],
                lambda *at: surface.colours(surface.at(*at))[:, :3],
                size,
                job.part(1, 2),
            )
            mesh, uvs = Mesh(mesh.vertices[atlas.sources], atlas.faces), atlas.uvs
        vertices = torch.from_numpy(asset.frame.to_user(mesh.vertices.double().numpy())).float()
        return PlainMesh(
            vertices,
            torch.where(mirrored, mesh.faces.flip(1), mesh.faces),
            uvs,
            None,
            texture / 255,
        )
