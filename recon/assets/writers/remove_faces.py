"""Takes faces out of a document."""

import copy

import numpy as np

from ..document import Array, Document, Json
from ..parts import Part
from .revisions import Revisions


def without_faces(source: Document, parts: list[Part], removed: Array) -> Document:
    """Returns `source` without the faces `removed` [F] of `parts`. The rest keep all that they had."""
    document = source.copy()
    tree, mesh_copies = document.json, dict[int, Json]()
    for part, gone in zip(
        parts, np.split(removed, np.cumsum([len(p.faces) for p in parts])), strict=False
    ):
        if not gone.any():
            continue
        if part.node not in mesh_copies:
            mesh_copies[part.node] = copy.deepcopy(tree["meshes"][tree["nodes"][part.node]["mesh"]])
        primitive = mesh_copies[part.node]["primitives"][part.slot]
        primitive.pop("mode", None)
        primitive["indices"] = None if gone.all() else document.add_indices(part.faces[~gone])
    meshes = Revisions(document, "meshes")
    for node, mesh in mesh_copies.items():
        mesh["primitives"] = [p for p in mesh["primitives"] if p.get("indices", 0) is not None]
        if mesh["primitives"]:
            meshes.revise(tree["nodes"][node], "mesh", mesh)
        else:
            _empty(tree, node)
    meshes.settle({node.get("mesh") for node in tree["nodes"]})
    return document


def _empty(tree: Json, node: int) -> None:
    for key in ("mesh", "skin", "weights"):
        tree["nodes"][node].pop(key, None)
    for clip in tree.get("animations", []):
        clip["channels"] = [
            c for c in clip["channels"] if c["target"] != {"node": node, "path": "weights"}
        ]
    tree["animations"] = [clip for clip in tree.get("animations", []) if clip["channels"]]
