"""One skin for a new mesh, over the bones of all the parts that it replaces."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array

from ..assets.asset import Asset
from ..assets.document import Array, Document, Json
from ..assets.parts import Part, ancestry, skin_of, world_matrices
from .inpainting import VertexTransfer

INFLUENCES, JOINTS_AT_ONCE = 4, 32


def moving_nodes(tree: Json) -> set[int]:
    """Returns the nodes that are bones, or that an animation moves."""
    targets = (c["target"] for clip in tree.get("animations", []) for c in clip["channels"])
    animated = {t["node"] for t in targets if "node" in t and t["path"] != "weights"}
    return animated.union(*(skin["joints"] for skin in tree.get("skins", [])))


def _influences(asset: Asset) -> Iterator[tuple[Array, Array, Array]]:
    """Yields some of the surface's vertices [K], a node [K] for each, and its weight [K]."""
    document, first = asset.document, 0
    moving, above = moving_nodes(document.json), ancestry(document.json)
    for part in asset.parts:
        vertices, attributes = first + np.arange(len(part.positions)), part.primitive["attributes"]
        first += len(vertices)
        if (skin := skin_of(document.json, part.node, part.primitive)) is None:
            line = list(above(part.node))
            bone = next((node for node in line if node in moving), line[-1])
            yield vertices, np.full(len(vertices), bone), np.ones(len(vertices))
            continue
        for name in (name for name in attributes if name.startswith("JOINTS_")):
            weights = document.read(attributes[name.replace("JOINTS", "WEIGHTS")])
            nodes = np.array(skin["joints"])[document.raw(attributes[name])]
            yield vertices.repeat(4), nodes.ravel(), weights.ravel()


def skin_weights(asset: Asset, transfer: VertexTransfer) -> tuple[Array, Array]:
    """Returns each new vertex's strongest nodes [N, 4], and their weights [N, 4], which sum to 1."""
    vertices, nodes, weights = map(np.concatenate, zip(*_influences(asset), strict=True))
    bones, columns = np.unique(nodes, return_inverse=True)
    old = coo_array((weights.astype(np.float32), (vertices, columns))).tocsc()
    best = np.zeros((len(transfer.free), INFLUENCES))
    chosen = np.full(best.shape, bones[0])
    for first in range(0, len(bones), JOINTS_AT_ONCE):
        some = slice(first, first + JOINTS_AT_ONCE)
        best = np.hstack([best, transfer(old[:, some].toarray())])
        chosen = np.hstack([chosen, np.tile(bones[some], (len(best), 1))])
        order = np.argsort(-best, 1, kind="stable")[:, :INFLUENCES]
        best, chosen = (np.take_along_axis(table, order, 1) for table in (best, chosen))
    best[best < 1e-3 * best[:, :1]] = 0
    best[best[:, 0] <= 0, 0] = 1
    return chosen, best / best.sum(1, keepdims=True)


def _under_one_root(document: Document, joints: list[int]) -> None:
    """glTF asks that a skin's joints have an ancestor in common."""
    tree, above = document.json, ancestry(document.json)
    roots = sorted({list(above(joint))[-1] for joint in joints})
    if len(roots) > 1:
        root = document.add("nodes", {"name": "Root", "children": roots})
        for scene in tree.get("scenes", []):
            nodes = (root if node in roots else node for node in scene.get("nodes", []))
            scene["nodes"] = list(dict.fromkeys(nodes))


def add_skin(
    document: Document, parts: list[Part], nodes: Array, weights: Array
) -> tuple[int, Array]:
    """Adds a skin that is bound at rest, for the `nodes` and `weights` of `skin_weights`.

    It has every joint of the skins of `parts` too. Returns it, and its JOINTS_0 [N, 4].
    """
    tree = document.json
    skins = [s for part in parts if (s := skin_of(tree, part.node, part.primitive)) is not None]
    listed = [joint for skin in skins for joint in skin["joints"]]
    joints = list(dict.fromkeys(listed + np.unique(nodes[weights > 0]).tolist()))
    _under_one_root(document, joints)
    worlds = world_matrices(tree)
    binds = np.stack([np.linalg.pinv(worlds[joint]) for joint in joints])
    binds[:, 3] = 0, 0, 0, 1
    matrices = document.add_accessor(binds.swapaxes(1, 2).reshape(-1, 16).astype(np.float32), None)
    named = {"name": skins[0]["name"]} if skins and "name" in skins[0] else {}
    places = np.zeros(len(tree["nodes"]), np.uint16)
    places[joints] = np.arange(len(joints))
    skin = document.add("skins", named | {"joints": joints, "inverseBindMatrices": matrices})
    return skin, places[nodes] * (weights > 0)
