"""Reads PLY files, with the UVs and colours that scanners put on their faces."""

import re
import struct
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..damage import AssetError
from ..document import Array, Document
from ..limits import MAX_FACES, check_limit
from ..parts import NO_FACES
from .companions import Companions
from .materials import Map, Material
from .polygons import Channel, Polygons, merged
from .scene import flat_scene
from .text import in_pieces, name_of, numbers, plain_lines, words_in_lines

TYPES = {
    name: code
    for code, names in {
        "b": "char int8",
        "B": "uchar uint8",
        "h": "short int16",
        "H": "ushort uint16",
        "i": "int int32",
        "I": "uint uint32",
        "q": "int64",
        "Q": "uint64",
        "f": "float float32",
        "d": "double float64",
    }.items()
    for name in names.split()
}
VERTEX_NAMES = {
    "NORMAL": ["nx ny nz"],
    "TEXCOORD_0": ["s t", "u v", "texture_u texture_v", "texture_s texture_t"],
}
COLOUR_NAMES = ["red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b"]
ENDS_EARLY = "it has fewer numbers than its header says"
Table = dict[str, Array]
"""An element's properties. A list has its values end to end, and its lengths under "NAME sizes"."""


def _whole(values: Array) -> Array:
    """Returns indices or counts, with -1 for what cannot be one."""
    return np.where(np.abs(values) < 2**31, values, np.int64(-1)).astype(np.int64)


@dataclass(frozen=True)
class _Property:
    name: str
    kind: str
    size_kind: str | None
    """The type of its length, if it is a list."""


@dataclass
class _Body:
    """The data after the header. Text is read as if every number were a binary double."""

    data: bytes
    order: str
    at: int = 0
    is_text: bool = False
    lines: Array | None = None
    """Where the rest of its lines start, and where the last ends, if each is one row."""

    @staticmethod
    def of_text(text: bytes, rows: int) -> "_Body":
        words = in_pieces(words_in_lines, text)
        lines = 8 * np.append(0, words[words > 0].cumsum())
        return _Body(numbers(text).tobytes(), "=", 0, True, lines if len(lines) > rows else None)

    def _stored(self, kind: str | None) -> np.dtype[np.generic]:
        return np.dtype("V0" if kind is None else self.order + ("d" if self.is_text else kind))

    def _values(self, kind: str, starts: Array) -> Array:
        stored = self._stored(kind)
        count = len(self.data) - stored.itemsize + 1
        values: Array = np.ndarray(count, stored, self.data, strides=1)[starts.clip(0, count - 1)]
        return values

    def _lists(
        self, properties: list[_Property], at: Array
    ) -> tuple[list[tuple[Array, Array]], Array]:
        """Returns where each property starts in the rows `at` and its length, and where those rows end."""
        places = []
        for own in properties:
            lengths = np.broadcast_to(1, at.shape)
            if own.size_kind is not None:
                lengths = _whole(self._values(own.size_kind, at)).clip(0, None)
            places.append((at + self._stored(own.size_kind).itemsize, lengths))
            at = places[-1][0] + lengths * self._stored(own.kind).itemsize
        return places, at

    def _walk(self, properties: list[_Property], rows: int) -> Array:
        """Returns where each row starts, from the lengths of its lists."""
        layout = [
            (
                own.size_kind and struct.Struct(self.order + self._stored(own.size_kind).char),
                self._stored(own.kind).itemsize,
            )
            for own in properties
        ]
        at, starts = self.at, np.full(rows, len(self.data))
        with suppress(struct.error):
            for row in range(rows):
                starts[row] = at
                for head, width in layout:
                    at += (
                        head.size + int(head.unpack_from(self.data, at)[0]) * width
                        if head
                        else width
                    )
        return starts

    def element(self, properties: list[_Property], rows: int) -> Table:
        """Reads the next element. Most have lists of one length, and need no walk."""
        if rows <= 0 or not properties:
            return {}
        if self.at + rows > len(self.data):
            raise ValueError(ENDS_EARLY)
        if self.lines is not None:
            (places, ends), limits = (
                self._lists(properties, self.lines[:rows]),
                self.lines[1 : rows + 1],
            )
            self.lines = self.lines[rows:]
        else:
            stride = self._lists(properties, np.array([self.at]))[1][0] - self.at
            starts, limits = self.at + stride * np.arange(rows), np.array(len(self.data))
            places, ends = self._lists(properties, starts)
            if (ends != starts + stride).any():
                places, ends = self._lists(properties, self._walk(properties, rows))
        if (ends > limits).any():
            raise ValueError(ENDS_EARLY)
        self.at, table = int(ends[-1]), {}
        for own, (starts, lengths) in zip(properties, places, strict=True):
            if own.size_kind is not None:
                table[f"{own.name} sizes"], width = lengths, self._stored(own.kind).itemsize
                starts = np.repeat(starts - (lengths.cumsum() - lengths) * width, lengths)
                starts += np.arange(len(starts)) * width
            table[own.name] = self._values(own.kind, starts)
        return table


def _columns(table: Table, choices: list[str]) -> Array | None:
    for names in map(str.split, choices):
        if table.keys() >= set(names):
            return np.stack([table[name] for name in names], 1).astype(float)
    return None


def _colours(table: Table, properties: list[_Property]) -> Array | None:
    if (colours := _columns(table, COLOUR_NAMES)) is None:
        return None
    kind = next(p.kind for p in properties if p.name in ("red", "diffuse_red", "r"))
    peak = np.nan_to_num(colours).max()
    is_bytes = kind not in "fd" or peak > 2
    return colours / (65535 if peak > 255 else 255 if is_bytes else 1)


def _strip_faces(strips: Table) -> Table:
    """Returns triangle strips, in which -1 starts the next, as faces."""
    order = np.insert(_whole(strips["vertex_indices"]), strips["vertex_indices sizes"].cumsum(), -1)
    at = np.arange(len(order) - 2)
    is_odd = (
        at - np.maximum.accumulate(np.where(order < 0, np.arange(len(order)), -1))[:-2]
    ) % 2 == 0
    faces = order[np.stack([at + is_odd, at + ~is_odd, at + 2], 1)]
    faces = faces[faces.min(1) >= 0]
    return {"vertex_indices": faces.ravel(), "vertex_indices sizes": np.full(len(faces), 3)}


def _elements(header: bytes) -> dict[str, tuple[int, list[_Property]]]:
    elements: dict[str, tuple[int, list[_Property]]] = {}
    for line in header.decode(errors="replace").splitlines():
        match line.lower().split():
            case ["element", name, count]:
                elements[name] = int(count), (properties := [])
            case ["property", "list", size_kind, kind, name] if elements:
                properties.append(_Property(name, TYPES[kind], TYPES[size_kind]))
            case ["property", kind, name] if elements:
                properties.append(_Property(name, TYPES[kind], None))
    return elements


def read_ply(data: bytes, companions: Companions) -> Document:
    """Reads a text or binary file, and the pictures that its comments name."""
    if not (end := re.search(rb"end_header[ \t]*(\r\n|\n|\r)", data)):
        raise ValueError("it has no PLY header")
    header, elements = data[: end.start()], _elements(data[: end.start()])
    faces = elements.get("face", elements.get("tristrips", (0, [])))[0]
    check_limit(faces, MAX_FACES, "faces")
    if not faces:
        raise AssetError(NO_FACES)
    if re.search(rb"format\s+ascii", header, re.IGNORECASE):
        body = _Body.of_text(plain_lines(data[end.end() :]), sum(n for n, _ in elements.values()))
    else:
        body = _Body(data, ">" if b"binary_big_endian" in header else "<", end.end())
    tables: dict[str, Table] = {}
    for name, (rows, properties) in elements.items():
        if not ("vertex" in tables and (tables.get("face") or tables.get("tristrips"))):
            tables[name] = body.element(properties, rows)
    vertex, face = tables["vertex"], tables.get("face") or _strip_faces(tables["tristrips"])
    key = "vertex_index" if "vertex_index" in face else "vertex_indices"
    indices, sizes = _whole(face[key]), face[f"{key} sizes"]
    channels: dict[str, Channel] = {
        name: (values, indices)
        for name, choices in VERTEX_NAMES.items()
        if (values := _columns(vertex, choices)) is not None and values.any()
    }
    if (colours := _colours(vertex, elements["vertex"][1])) is not None:
        channels["COLOR_0"] = colours, indices
    elif "face" in elements and (colours := _colours(face, elements["face"][1])) is not None:
        channels["COLOR_0"] = merged(colours, np.repeat(np.arange(len(sizes)), sizes))
    if "texcoord" in face and len(face["texcoord"]):
        has_uvs = np.repeat(face["texcoord sizes"] > 0, sizes)
        own = np.where(has_uvs, has_uvs.cumsum() - 1, -1)
        channels["TEXCOORD_0"] = merged(face["texcoord"].reshape(-1, 2).astype(float), own)
    positions = np.stack([vertex[axis] for axis in "xyz"], 1).astype(float)
    names = re.findall(rb"(?i)comment\s+TextureFile[ \t]+([^\r\n]+)", header)
    pieces: list[tuple[str, Material | None]] = [
        ("", Material(name, maps={"colour": Map(name)}))
        for name in map(name_of, names * ("TEXCOORD_0" in channels))
    ]
    labels = _whole(face.get("texnumber", 0 * sizes))
    labels = np.where((labels >= 0) & (labels < len(pieces)), labels, len(pieces))
    polygons = Polygons(sizes, (positions, indices), channels)
    return flat_scene(polygons, companions, [*pieces, ("", None)], labels)
