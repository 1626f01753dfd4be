"""Reads STL files."""

import re

import numpy as np

from ..document import Array, Document, origin_for
from ..limits import MAX_FACES, check_limit
from .companions import Companions
from .polygons import Polygons, merged
from .scene import flat_scene
from .text import in_pieces, numbers, plain_lines

HEADER = 84
FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
VERTEX = re.compile(rb"(?<!\S)vertex\s+(\S+\s+\S+\s+\S+)", re.IGNORECASE)


def check_stl_header(head: bytes, size: int) -> None:
    """Refuses a binary file of `size` bytes that has too many faces, from its first bytes."""
    count = int.from_bytes(head[80:HEADER], "little")
    if size >= HEADER + count * FACET.itemsize:
        check_limit(count, MAX_FACES, "faces")


def _corners(data: bytes) -> Array:
    check_stl_header(data, len(data))
    count = int.from_bytes(data[80:HEADER], "little")
    # Binary files too may begin with "solid", but no text spells so small a count.
    if len(data) >= HEADER + count * FACET.itemsize:
        count = count or (len(data) - HEADER) // FACET.itemsize
        return np.frombuffer(data, FACET, count, HEADER)["corners"].reshape(-1, 3)
    text = plain_lines(data)
    if not re.search(rb"end ?solid|endfacet\s*$", text[-4096:], re.IGNORECASE):
        raise ValueError("it ends before its last face")
    text = re.sub(rb"(?im)^[ \t]*(end)?solid(?!.*vertex \S+ \S+ \S+).*", b"", text)
    return in_pieces(lambda piece: numbers(b" ".join(VERTEX.findall(piece))), text).reshape(-1, 3)


def read_stl(data: bytes, companions: Companions) -> Document:
    """Reads a binary or text file. Its corners are joined, and its faces are flat."""
    corners = _corners(data)
    if len(corners) % 3:
        raise ValueError("a face does not have three corners")
    sizes = np.full(len(corners) // 3, 3)
    origin = origin_for(corners)
    points, indices = merged(corners - origin if origin.any() else corners)
    return flat_scene(Polygons(sizes, (points + origin, indices)), companions)
