"""Moves a document's vertices, and changes nothing else."""

import copy
from collections.abc import Callable

import numpy as np

from ..asset import Asset
from ..document import Array, Document, Json, unit
from ..parts import vertex_matrices
from .prune import pruned
from .revisions import Revisions


def _applied(matrices: Array, vectors: Array) -> Array:
    product: Array = (matrices @ vectors[:, :, None])[:, :, 0]
    return product


def reshaped(asset: Asset, offsets: Array, turned: Callable[[Array], Array]) -> Document:
    """Returns the asset's document with its surface's vertices moved by `offsets` [N, 3], at rest.

    `turned` gives the new directions of vectors [N, 3] at those vertices. Both are in the fit's
    coordinates. Each vertex moves in its own node's or bones' space, and so stays with them.
    """
    document, frame = asset.document.copy(), asset.frame
    tree, ends = document.json, np.cumsum([len(part.positions) for part in asset.parts])[:-1]
    to_fit = [frame.rotation @ m[:, :3, :3] for m in vertex_matrices(asset.document, asset.parts)]
    to_own = [np.linalg.pinv(matrices) for matrices in to_fit]
    shifts = np.split(offsets * frame.scale, ends)
    changed: list[dict[str, Array]] = [{} for _ in asset.parts]
    # A normal takes a transform's inverse transpose.
    for name, there, back in (
        ("NORMAL", [m.swapaxes(1, 2) for m in to_own], [m.swapaxes(1, 2) for m in to_fit]),
        ("TANGENT", to_fit, to_own),
    ):
        olds = [
            document.read(p.primitive["attributes"][name])
            if name in p.primitive["attributes"]
            else 0 * p.positions
            for p in asset.parts
        ]
        news = np.split(
            turned(
                np.concatenate(
                    [_applied(m, old[:, :3]) for m, old in zip(there, olds, strict=True)]
                )
            ),
            ends,
        )
        for values, matrices, old, new, shift in zip(
            changed, back, olds, news, shifts, strict=True
        ):
            is_moved = shift.any(1)
            old[is_moved, :3] = unit(_applied(matrices, new))[is_moved]
            values[name] = old
    copies: dict[int, Json] = {}
    for part, values, matrices, shift in zip(asset.parts, changed, to_own, shifts, strict=True):
        if not shift[part.faces].any():
            continue
        if part.node not in copies:
            copies[part.node] = copy.deepcopy(tree["meshes"][tree["nodes"][part.node]["mesh"]])
        attributes = copies[part.node]["primitives"][part.slot]["attributes"]
        values["POSITION"] = document.read(attributes["POSITION"]) + _applied(matrices, shift)
        for name in sorted(values.keys() & attributes.keys()):
            attributes[name] = document.add_accessor(values[name].astype(np.float32))
    meshes = Revisions(document, "meshes")
    for node, mesh in copies.items():
        meshes.revise(tree["nodes"][node], "mesh", mesh)
    meshes.settle({node.get("mesh") for node in tree["nodes"]})
    return pruned(document)
