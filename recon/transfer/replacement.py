"""Writes a new mesh into the document of the asset that it replaces, wholly or in part."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ..assets.document import Array, Document, Json, origin_for, placed_at, unit
from ..assets.materials import MaterialReader
from ..assets.parts import Part, ancestry, skin_of, world_matrices
from ..assets.surface import Surface
from ..assets.writers.material_maps import NewMaps, set_maps
from ..assets.writers.prune import pruned
from ..assets.writers.remove_faces import without_faces
from ..core.frame import Frame
from ..core.mesh import Mesh
from .inpainting import VertexTransfer
from .materials import plain_material
from .morphs import Morphs
from .old_surface import OldSurface
from .skin import add_skin, moving_nodes, skin_weights

NAME = "MVEdit"
"""Of a mesh that inherits none."""


@dataclass(frozen=True)
class Textured:
    """A finished mesh in the fit's coordinates."""

    mesh: Mesh
    """With no seams."""
    surface: Surface
    """The same faces, with their vertices split at UV seams and creases."""
    sources: Tensor
    """[M] the vertex of `mesh` that each of the surface's is a copy of."""
    colour: bytes
    maps: NewMaps

    def attributes(self, frame: Frame) -> dict[str, Array]:
        """Returns the surface's vertex attributes in the user's coordinates."""
        return {
            "POSITION": frame.to_user(self.surface.mesh.vertices.double().numpy()),
            "NORMAL": unit(self.surface.normals.numpy() @ frame.rotation),
            "TEXCOORD_0": self.surface.uvs.numpy(),
        }

    def add_materials(self, document: Document, olds: list[Json]) -> list[int]:
        """Adds a material like each of `olds`. They share the mesh's textures."""
        texture_of, added = cache(document.add_texture), []
        for material in map(plain_material, olds):
            material["pbrMetallicRoughness"]["baseColorTexture"] = {
                "index": texture_of(self.colour)
            }
            set_maps(material, self.maps, lambda picture, _: texture_of(picture))
            added.append(document.add("materials", material))
        return added


def standalone(new: Textured, frame: Frame) -> Document:
    """Returns a document of the new mesh alone."""
    document = Document.empty()
    faces, (material,) = new.surface.mesh.faces.numpy(), new.add_materials(document, [{}])
    attributes = new.attributes(frame)
    attributes["POSITION"] -= (origin := origin_for(attributes["POSITION"]))
    document.add_object(
        NAME, document.new_primitive(faces, material, **attributes), **placed_at(origin)
    )
    return document


def _host(old: OldSurface, removed: Tensor) -> int | None:
    """Returns the node that the new mesh can take over, with its pivot: the one that goes, whole."""
    node, *others = {part.node for part in old.asset.parts_of(removed)}
    if others or any(part.node == node for part in old.asset.parts_of(~removed)):
        return None
    # Mirrored or stretched, it would turn the faces round or skew the normal map.
    linear = world_matrices(old.asset.document.json)[node][:3, :3]
    scale = np.cbrt(np.linalg.det(linear))
    return node if scale > 0 and np.allclose(np.linalg.svd(linear)[1], scale, 1e-3, 0) else None


def _needs_skin(tree: Json, parts: list[Part], has_host: bool) -> bool:
    moving, above = moving_nodes(tree), ancestry(tree)
    is_skinned = any(skin_of(tree, part.node, part.primitive) for part in parts)
    return is_skinned or (not has_host and any(moving & set(above(part.node)) for part in parts))


def _primitives(
    document: Document,
    new: Textured,
    old: OldSurface,
    attributes: dict[str, Array],
    targets: list[Array],
) -> list[Json]:
    """One primitive for each old material, of the faces that are nearest to it."""
    surface, faces, primitives = old.asset.surface, new.surface.mesh.faces.numpy(), []
    closest = old.closest(new.mesh.vertices[new.mesh.faces].mean(1))[0].faces
    slots = surface.part_materials[surface.face_parts[closest]].numpy()
    part_of = dict(zip(surface.part_materials.tolist(), old.asset.parts, strict=True))
    reader, present = MaterialReader(old.asset.document), np.unique(slots)
    olds = [reader.material(part_of[slot].primitive) for slot in present]
    for slot, material in zip(present, new.add_materials(document, olds), strict=True):
        used, own = np.unique(faces[slots == slot], return_inverse=True)
        values = {name: table[used] for name, table in attributes.items()}
        joints = values.pop("JOINTS_0", None)
        primitives.append(primitive := document.new_primitive(own, material, **values))
        if joints is not None:
            primitive["attributes"]["JOINTS_0"] = document.add_accessor(joints)
        if targets:
            primitive["targets"] = [{"POSITION": document.add_accessor(t[used])} for t in targets]
    return primitives


def replaced(new: Textured, old: OldSurface, removed: Tensor | None) -> Document:
    """Returns the old asset with the new mesh in place of its faces `removed` [F], or of them all.

    It is the last of the document's meshes.
    """
    if removed is None:
        removed = torch.ones(len(old.asset.surface.mesh.faces), dtype=torch.bool)
    else:
        # A helmet that rests on a shoulder must not move with it.
        old = OldSurface.of(old.asset, removed)
    asset, parts, host = old.asset, old.asset.parts_of(removed), _host(old, removed)
    document, attributes = asset.document.copy(), new.attributes(asset.frame)
    tree, morphs, sources = document.json, Morphs.of(asset, parts), new.sources.numpy()
    transfer = cache(lambda: VertexTransfer(new.mesh, old))
    node: Json = {}
    to_own = np.eye(4)
    if _needs_skin(tree, parts, host is not None):
        bones, weights = skin_weights(asset, transfer())
        node["skin"], joints = add_skin(document, parts, bones, weights)
        attributes |= {"JOINTS_0": joints[sources], "WEIGHTS_0": weights[sources]}
    elif host is not None:
        to_own = np.linalg.inv(world_matrices(tree)[host])
    else:
        origin = origin_for(attributes["POSITION"])
        node, to_own[:3, 3] = placed_at(origin), -origin
    attributes["POSITION"] = attributes["POSITION"] @ to_own[:3, :3].T + to_own[:3, 3]
    attributes["NORMAL"] = attributes["NORMAL"] @ to_own[:3, :3].T
    targets, mesh = [], Json()
    if morphs is not None:
        for offsets, weight in zip(morphs.offsets(), morphs.weights, strict=True):
            targets.append((transfer()(offsets)[sources] @ to_own[:3, :3].T).astype(np.float32))
            attributes["POSITION"] -= weight * targets[-1]
        mesh |= morphs.mesh_entries
    mesh["primitives"] = _primitives(document, new, old, attributes, targets)
    if host is None:
        owner, *others = {part.node for part in parts}
        mesh["name"] = (not others and tree["nodes"][owner].get("name")) or asset.name or NAME
        document.add_root({"name": mesh["name"]})
        host = len(tree["nodes"]) - 1
        if morphs is not None:
            morphs.play_on(tree, host)
        document = without_faces(document, asset.parts, removed.numpy())
    else:
        mesh["name"] = tree["meshes"][tree["nodes"][host]["mesh"]].get("name", asset.name or NAME)
        tree["nodes"][host].pop("skin", None)
    document.json["nodes"][host] |= node | {"mesh": document.add("meshes", mesh)}
    return pruned(document, thoroughly=True)
