"""Polygons, as OBJ, FBX, PLY and STL hold them, and the glTF primitives that they become."""

from dataclasses import dataclass, field

import mapbox_earcut
import numpy as np

from ...core.colour import to_linear
from ..document import Array, Document, Json
from ..limits import MAX_FACES, check_limit
from ..writers.prune import texture_references

Channel = tuple[Array, Array]
"""Values [N, k], and each corner's index among them [C], or -1 where it has none."""


@dataclass(frozen=True)
class Polygons:
    """Faces of any number of corners, which are numbered through the faces."""

    sizes: Array
    """[P] each face's number of corners. Points and lines are left out of the triangles."""
    positions: Channel
    channels: dict[str, Channel] = field(default_factory=dict)
    """By glTF's names. But UVs have their origin at the bottom, and colours are sRGB."""

    def triangles(self) -> tuple[Array, Array]:
        """Returns the corners [T, 3] of its triangles, and the face [T] that each is from."""
        points, vertices = self.positions
        counts, starts = np.maximum(self.sizes - 2, 0), self.sizes.cumsum() - self.sizes
        check_limit(int(counts.sum()), MAX_FACES, "faces")
        if len(vertices) and not 0 <= vertices.min() <= vertices.max() < len(points):
            raise ValueError("a face names a vertex that does not exist")
        faces, firsts = np.repeat(np.arange(len(counts)), counts), counts.cumsum() - counts
        fan = np.arange(len(faces)) - firsts[faces]
        corners = starts[faces, None] + np.stack([0 * fan, fan + 1, fan + 2], 1)
        some = (counts[faces] > 1).nonzero()[0]
        a, b, c = (points[vertices[corners[some, k]]] for k in range(3))
        vectors = np.cross(b - a, c - a)
        normals = np.stack([np.bincount(faces[some], v, len(counts)) for v in vectors.T], 1)
        # The fan of a concave face folds over.
        is_folded = (vectors * normals[faces[some]]).sum(1) < 0
        is_kept = np.ones(len(faces), bool)
        for face in np.unique(faces[some[is_folded]]):
            ring = points[vertices[starts[face] : starts[face] + self.sizes[face]]]
            ears = _ears(ring, normals[face]) + starts[face]
            corners[firsts[face] : firsts[face] + len(ears)] = ears
            is_kept[firsts[face] + len(ears) : firsts[face] + counts[face]] = False
        return (corners, faces) if is_kept.all() else (corners[is_kept], faces[is_kept])

    def primitive(
        self, document: Document, corners: Array, material: int | None, origin: Array
    ) -> tuple[Json, Array]:
        """Stores the triangles `corners` [T, 3]. Returns their primitive, and its vertices' positions' indices."""
        flat = corners.ravel()
        channels = {"POSITION": self.positions, **self.channels}
        indices = {name: own[flat] for name, (_, own) in channels.items()}
        indices = {name: own for name, own in indices.items() if own.max() >= 0}
        if "NORMAL" in indices and indices["NORMAL"].min() < 0:
            del indices["NORMAL"]
        numbers, first = distinct([own + 1 for own in indices.values()])
        faces, attributes = numbers.reshape(-1, 3), {}
        for name, own in indices.items():
            attributes[name] = np.where(own[first, None] < 0, np.nan, channels[name][0][own[first]])
        attributes["POSITION"] -= origin
        if not np.isfinite(attributes["POSITION"]).all():
            raise ValueError("it has NaN or infinite positions")
        _in_gltf_terms(attributes, faces, document, material)
        return document.new_primitive(faces, material, **attributes), indices["POSITION"][first]


def distinct(columns: list[Array]) -> tuple[Array, Array]:
    """Numbers the distinct rows of `columns`, each [N] below 2^32. Returns those, and a row of each."""
    numbers = np.zeros(len(columns[0]), np.int64)
    for index, column in enumerate(columns):
        if index == 0 or not np.array_equal(column, columns[0]):
            numbers = np.unique(numbers << 32 | column.astype(np.int64), return_inverse=True)[1]
    rows = np.zeros(numbers.max(initial=-1) + 1, np.int64)
    rows[numbers] = np.arange(len(numbers))
    return numbers, rows


def merged(values: Array, indices: Array | None = None) -> Channel:
    """Returns a channel in which corners with equal `values` have one index. By default each has its own."""
    numbers, rows = distinct(list((values.astype(np.float32) + 0.0).view(np.uint32).T))
    return values[rows], numbers if indices is None else np.append(numbers, -1)[indices]


def groups(labels: Array) -> list[Array]:
    """Returns the indices at which each of the `labels` stands."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.diff(labels[order]).nonzero()[0] + 1) if len(order) else []


def _ears(ring: Array, normal: Array) -> Array:
    axis = int(np.abs(normal).argmax())
    plane = np.ascontiguousarray((ring - ring[0])[:, [(axis + 1) % 3, (axis + 2) % 3]])
    ears = mapbox_earcut.triangulate_float64(plane, np.array([len(ring)], np.uint32)).reshape(-1, 3)
    a, b, c = ring[ears.T]
    is_backward = np.cross(b - a, c - a) @ normal < 0
    return np.where(is_backward[:, None], ears[:, ::-1], ears)[: len(ring) - 2]


def _filled(colours: Array, faces: Array, blank: float) -> Array:
    """A vertex without a colour takes that of the faces around it, or else `blank`."""
    is_known = np.isfinite(colours.sum(1))
    if is_known.all():
        return colours
    known = np.column_stack([np.where(is_known[:, None], colours, 0), is_known])
    sums = np.zeros_like(known)
    np.add.at(sums, faces, known[faces].sum(1, keepdims=True))
    around = np.where(sums[:, 3:] > 0, sums[:, :3] / np.maximum(sums[:, 3:], 1), blank)
    return np.where(is_known[:, None], colours, around)


def _in_gltf_terms(
    attributes: dict[str, Array], faces: Array, document: Document, material: int | None
) -> None:
    pbr = {} if material is None else document.json["materials"][material]["pbrMetallicRoughness"]
    for name in [name for name in attributes if name.startswith("TEXCOORD")]:
        attributes[name] = attributes[name] * [1, -1] + [0, 1]
    if material is not None:
        infos = list(texture_references(document.json["materials"][material]))
        sets = max((info.get("texCoord", 0) + 1 for info in infos), default=0)
        for index in range(sets):
            attributes.setdefault(f"TEXCOORD_{index}", np.zeros((len(attributes["POSITION"]), 2)))
    if "COLOR_0" in attributes:
        colours = _filled(attributes["COLOR_0"][:, :3], faces, 1 if pbr else 0.5)
        attributes["COLOR_0"] = to_linear(colours.clip(0, 1))
        if "baseColorTexture" in pbr:
            # Beside a texture they are a scan's copy of it, or a shader's masks, and no tint.
            attributes |= {"COLOR_1": attributes["COLOR_0"], "COLOR_0": np.ones_like(colours)}
