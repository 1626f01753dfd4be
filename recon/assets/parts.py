"""What a document's scene shows at rest: each triangle primitive, placed in the world."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from ..core.errors import InputError
from .damage import AssetError
from .document import Array, Document, Json, unit
from .limits import MAX_FACES, MAX_NODES, check_limit

TRIANGLES, STRIP = 4, 5
"""Primitive modes. The one after these is a fan."""
NO_FACES = "has no faces. A point cloud, curves or an empty scene cannot be edited."


@dataclass(frozen=True)
class Part:
    """One primitive of one node."""

    node: int
    slot: int
    """The primitive's place in the node's mesh."""
    primitive: Json
    positions: Array
    normals: Array | None
    faces: Array
    """[F, 3] indices into the primitive's own vertices, in its own winding."""
    is_mirrored: bool
    """Whether its transform turns that winding inside out."""


def scene_parts(document: Document) -> list[Part]:
    """Raises InputError if there is no surface, or it is not made of finite numbers."""
    tree = document.json
    check_limit(len(tree.get("nodes", [])), MAX_NODES, "nodes")
    worlds = world_matrices(tree)
    shown = [
        (node, slot, primitive)
        for node in _shown_nodes(tree)
        if "mesh" in tree["nodes"][node]
        for slot, primitive in enumerate(tree["meshes"][tree["nodes"][node]["mesh"]]["primitives"])
        if primitive.get("mode", TRIANGLES) >= TRIANGLES and "POSITION" in primitive["attributes"]
    ]
    for_count = [
        (p.get("indices", p["attributes"]["POSITION"]), p["attributes"]["POSITION"])
        for *_, p in shown
    ]
    check_limit(
        sum(tree["accessors"][corners]["count"] // 3 for corners, _ in for_count),
        MAX_FACES,
        "faces",
    )
    check_limit(
        sum(tree["accessors"][own]["count"] for _, own in for_count), 3 * MAX_FACES, "vertices"
    )
    parts = [part for entry in shown if len((part := _placed(document, worlds, *entry)).faces)]
    if not parts:
        raise AssetError(NO_FACES)
    return parts


def _descend(tree: Json, roots: list[int]) -> Iterator[tuple[int | None, int]]:
    """(parent, node) pairs, parents first."""
    queue: list[tuple[int | None, int]] = [(None, root) for root in roots]
    for parent, node in queue:
        if len(queue) > len(tree["nodes"]):
            raise ValueError("its nodes do not form a tree")
        yield parent, node
        queue += [(node, child) for child in tree["nodes"][node].get("children", [])]


def ancestry(tree: Json) -> Callable[[int], Iterator[int]]:
    """Returns a function that yields a node and then those above it."""
    parents = {node: parent for parent, node in _descend(tree, _roots(tree))}

    def above(node: int | None) -> Iterator[int]:
        while node is not None:
            yield node
            node = parents[node]

    return above


def _roots(tree: Json) -> list[int]:
    children = {child for node in tree.get("nodes", []) for child in node.get("children", [])}
    return [index for index in range(len(tree.get("nodes", []))) if index not in children]


def _shown_nodes(tree: Json) -> list[int]:
    roots = (
        tree["scenes"][tree.get("scene", 0)].get("nodes", [])
        if tree.get("scenes")
        else _roots(tree)
    )
    return [node for _, node in _descend(tree, roots)]


def world_matrices(tree: Json) -> dict[int | None, Array]:
    """Returns each node's matrix at rest."""
    worlds: dict[int | None, Array] = {None: np.eye(4)}
    for parent, index in _descend(tree, _roots(tree)):
        node, local = tree["nodes"][index], np.eye(4)
        if "matrix" in node:
            local = np.reshape(node["matrix"], (4, 4)).T
        else:
            local[:3, :3] = Rotation.from_quat(
                node.get("rotation", [0, 0, 0, 1])
            ).as_matrix() * node.get("scale", 1)
            local[:3, 3] = node.get("translation", 0)
        worlds[index] = worlds[parent] @ local
    return worlds


def _triangles(document: Document, primitive: Json, vertex_count: int) -> Array:
    indexed = "indices" in primitive
    order = (
        document.raw(primitive["indices"])[:, 0].astype(np.int64)
        if indexed
        else np.arange(vertex_count)
    )
    if len(order) and order.max() >= vertex_count:
        raise ValueError("a face names a vertex that does not exist")
    mode, k = primitive.get("mode", TRIANGLES), np.arange(max(len(order) - 2, 0))
    if mode == TRIANGLES:
        return order[: len(order) // 3 * 3].reshape(-1, 3)
    corners = [k, k + 1 + k % 2, k + 2 - k % 2] if mode == STRIP else [k + 1, k + 2, 0 * k]
    return order[np.stack(corners, 1)]


def _skinning(
    document: Document, worlds: dict[int | None, Array], skin: Json, attributes: Json
) -> Array:
    """Each vertex's matrix [N, 4, 4]: the weighted sum of its joints'."""
    joints = np.stack([worlds[joint] for joint in skin["joints"]])
    if "inverseBindMatrices" in skin:
        binds = document.read(skin["inverseBindMatrices"]).reshape(-1, 4, 4).transpose(0, 2, 1)
        joints = joints @ binds[: len(joints)]
    total: Array = np.zeros((1, 4, 4))
    for name in (name for name in attributes if name.startswith("JOINTS_")):
        weights = document.read(attributes[name.replace("JOINTS", "WEIGHTS")])
        for joint, weight in zip(document.raw(attributes[name]).T, weights.T, strict=True):
            total = total + joints[joint] * weight[:, None, None]
    return total / np.where(total[:, 3:, 3:] > 0, total[:, 3:, 3:], 1)


def skin_of(tree: Json, node: int, primitive: Json) -> Json | None:
    """Returns the skin that moves a node's primitive, if one does."""
    is_skinned = "skin" in tree["nodes"][node] and "JOINTS_0" in primitive["attributes"]
    return tree["skins"][tree["nodes"][node]["skin"]] if is_skinned else None


def _matrices(
    document: Document, worlds: dict[int | None, Array], index: int, primitive: Json
) -> Array:
    if (skin := skin_of(document.json, index, primitive)) is not None:
        return _skinning(document, worlds, skin, primitive["attributes"])
    return worlds[index][None]


def vertex_matrices(document: Document, parts: list[Part]) -> list[Array]:
    """Returns for each part what takes its vertices into the world at rest: [N or 1, 4, 4]."""
    worlds = world_matrices(document.json)
    return [_matrices(document, worlds, part.node, part.primitive) for part in parts]


def _placed(
    document: Document, worlds: dict[int | None, Array], index: int, slot: int, primitive: Json
) -> Part:
    node, attributes = document.json["nodes"][index], primitive["attributes"]
    morph_weights = node.get("weights", document.json["meshes"][node["mesh"]].get("weights", []))

    def morphed(name: str) -> Array:
        values = document.read(attributes[name])
        for weight, target in zip(morph_weights, primitive.get("targets", []), strict=False):
            if weight and name in target:
                values += weight * document.read(target[name])
        return values

    matrix = _matrices(document, worlds, index, primitive)
    positions = (matrix[:, :3, :3] @ morphed("POSITION")[:, :, None])[:, :, 0] + matrix[:, :3, 3]
    if not np.isfinite(positions).all():
        raise InputError(
            f"The mesh of node {node.get('name', index)!r} has NaN or infinite positions."
        )
    normals = None
    if "NORMAL" in attributes:
        x, y, z = matrix[:, :3, :3].transpose(2, 0, 1)
        cofactors = np.stack([np.cross(y, z), np.cross(z, x), np.cross(x, y)], -1)
        normals = unit((cofactors @ np.nan_to_num(morphed("NORMAL"))[:, :, None])[:, :, 0])
    faces = _triangles(document, primitive, len(positions))
    is_mirrored = np.linalg.det(matrix[0]) < 0
    return Part(index, slot, primitive, positions, normals, faces, bool(is_mirrored))
