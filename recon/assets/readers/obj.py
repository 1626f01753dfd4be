"""Reads OBJ files."""

import re
from collections import defaultdict

import numpy as np

from ..document import Array, Document
from ..limits import MAX_FACES, MAX_NODES, check_limit
from .companions import Companions
from .materials import Material
from .mtl import read_mtl
from .polygons import Channel, Polygons
from .scene import flat_scene
from .text import (
    in_pieces,
    name_of,
    numbers,
    places,
    plain_lines,
    ragged_rows,
    word_starts,
    words_in_lines,
)

RUN = re.compile(
    rb"^[ \t]*(v|vt|vn|f)[ \t].*\n(?:[ \t]*\1[ \t].*\n)*+|^[ \t]*(o|g|usemtl|mtllib)(?!\S)(.*)",
    re.MULTILINE,
)
"""Lines of data that follow each other with one keyword, or a statement."""
WRAPPED = re.compile(rb"^[ \t]*(?:v[tn]?|f)[ \t](?:.*\\\n)+", re.MULTILINE)
LISTS = b"v", b"vt", b"vn"


def _unwrapped(text: bytes) -> bytes:
    """Joins lines of data that go on after a backslash. A comment or a name may just end in one."""
    if b"\\\n" not in text:
        return text
    return WRAPPED.sub(lambda found: found[0].replace(b"\\\n", b" "), text)


def _joined(runs: list[bytes], keyword: bytes) -> bytes:
    text = b"".join(runs)
    text = re.sub(rb"[ \t]#.*", b"", text) if b"#" in text else text
    return (b"\n" + text).replace(b"\t", b" ").replace(keyword + b" ", b" ")[1:]


def _rows(text: bytes, width: int, fill: float) -> Array:
    return in_pieces(lambda p: ragged_rows(numbers(p), words_in_lines(p), width, fill), text)


def _corners(text: bytes) -> Array:
    """Returns each corner's three indices as written, with 0 for those left out."""
    text = text.replace(b"//", b"/0/").replace(b"/ ", b" ").replace(b"/\n", b"\n")
    slashes = places(text, "/")
    counts = 1 + np.diff(np.searchsorted(slashes, word_starts(text)), append=len(slashes))
    values = numbers(text.replace(b"/", b" "))
    if len(values) != counts.sum() or not (np.abs(values) < 2**31).all():
        raise ValueError("a face has a corner that is no number")
    return ragged_rows(values, counts, 3, 0).astype(np.int32)


def _colours(rest: Array) -> Array | None:
    """`rest` [N, 3] is what follows each vertex's position."""
    is_given = np.isfinite(rest).all(1, keepdims=True)
    if not is_given.any():
        return None
    colours = np.where(is_given, rest, np.nan)
    return colours / 255 if np.nanmax(colours) > 2 else colours


def _library(statements: list[bytes], companions: Companions) -> dict[bytes, Material]:
    """A statement names one file, which may have spaces in its name, or several."""
    materials: dict[bytes, Material] = {}
    for whole in dict.fromkeys(filter(None, map(name_of, statements))):
        choices = [whole], re.split(r"(?i)(?<=\.mtl)\s+", whole), [f"{companions.stem}.mtl"]
        for name in next((names for names in choices if any(map(companions.has, names))), [whole]):
            materials |= read_mtl(companions.optional(name, is_colour=True) or b"", name)
    return materials


def read_obj(data: bytes, companions: Companions) -> Document:
    """Reads the faces of an OBJ file, with a node for each object or group."""
    runs, counts = defaultdict[bytes, list[bytes]](list), dict.fromkeys((*LISTS, b"f"), 0)
    pieces, spans = dict[tuple[bytes, bytes | None], int](), []
    name, material = b"", None
    for found in RUN.finditer(_unwrapped(plain_lines(data))):
        if keyword := found[1]:
            runs[keyword].append(run := found[0])
            counts[keyword] += (lines := run.count(b"\n"))
            if keyword == b"f":
                piece = pieces.setdefault((name, material), len(pieces))
                spans.append((lines, piece, *(counts[kind] for kind in LISTS)))
        elif found[2] == b"mtllib":
            runs[b"mtllib"].append(found[3])
        elif found[2] == b"usemtl":
            material = found[3].strip()
        else:
            name = found[3].strip()
    check_limit(counts[b"f"], MAX_FACES, "faces")
    check_limit(len(pieces), MAX_NODES, "parts")
    text = {kind: _joined(runs.pop(kind, []), kind) for kind in counts}
    sizes, corners = in_pieces(words_in_lines, text[b"f"]), in_pieces(_corners, text.pop(b"f"))
    table = np.array(spans, int).reshape(-1, 5)
    span = np.repeat(np.arange(len(table)), table[:, 0])

    def channel(slot: int, values: Array) -> Channel:
        """A negative index counts back from the entries so far."""
        own = corners[:, slot].astype(np.int64)
        if own.min(initial=0) < 0:
            own = np.where(own < 0, own + np.repeat(table[span, 2 + slot], sizes) + 1, own)
        return values, np.where((own > 0) & (own <= len(values)), own - 1, -1)

    points, rest = np.hsplit(_rows(text.pop(b"v"), 6, np.nan), 2)
    positions = channel(0, points)
    channels = {
        "TEXCOORD_0": channel(1, _rows(text.pop(b"vt"), 2, 0)),
        "NORMAL": channel(2, _rows(text.pop(b"vn"), 3, 0)),
    }
    channels = {key: own for key, own in channels.items() if len(own[0])}
    if (colours := _colours(rest)) is not None:
        is_given = np.isfinite(colours[:, 0])
        channels["COLOR_0"] = colours, np.where(is_given[positions[1]], positions[1], -1)
    library = _library(runs[b"mtllib"], companions)
    by_case = {key.lower(): entry for key, entry in library.items()}
    for _, key in pieces:
        if key and key not in library:
            library[key] = by_case.get(key.lower()) or Material(name_of(key))
    named = [(name_of(name), library.get(key or b"")) for name, key in pieces]
    return flat_scene(Polygons(sizes, positions, channels), companions, named, table[span, 1])
