"""Lines and numbers of the text formats."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from ..document import Array

PIECE = 2**22
"""Bytes that are parsed at once."""


def plain_lines(data: bytes) -> bytes:
    """Returns a text file without its byte order mark, and with a line feed after each line.

    Names in a legacy encoding keep their bytes.
    """
    text = data.decode(json.detect_encoding(data), "surrogateescape")
    lines = text.encode(errors="surrogateescape").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return lines.rstrip(b"\0\x1a") + b"\n"


def name_of(written: bytes) -> str:
    """Returns a name as text. What is not UTF-8 becomes the replacement character."""
    return written.strip().strip(b'"').decode(errors="replace")


def number(word: bytes) -> float:
    """Returns NaN for what is no number, such as Windows' -1.#IND. A decimal comma is read too."""
    with suppress(ValueError):
        return float(word.replace(b",", b"."))
    return np.nan


def numbers(text: bytes) -> Array:
    """Returns the `number` of each word."""

    def parsed(piece: bytes) -> Array:
        with suppress(ValueError):
            return np.array(piece.split(), float)
        return np.array(list(map(number, piece.split())))

    return np.concatenate([np.zeros(0), *map(parsed, pieces(text))])


def pieces(text: bytes) -> Iterator[bytes]:
    """Yields `text` in runs of whole lines."""
    start = 0
    while start < len(text):
        end = text.find(b"\n", start + PIECE) + 1 or len(text)
        yield text[start:end]
        start = end


def word_starts(text: bytes) -> Array:
    """Returns where each word of `text` begins."""
    is_word = np.frombuffer(b" " + text, np.uint8) > ord(" ")
    return (is_word[1:] > is_word[:-1]).nonzero()[0]


def places(text: bytes, character: str) -> Array:
    """Returns where `character` stands in `text`."""
    return (np.frombuffer(text, np.uint8) == ord(character)).nonzero()[0]


def words_in_lines(text: bytes) -> Array:
    """Returns how many words each line has."""
    return np.diff(np.searchsorted(word_starts(text), places(text, "\n")), prepend=0)


def ragged_rows(values: Array, counts: Array, width: int, fill: float) -> Array:
    """Returns rows [len(counts), width] of `counts` values each, cut or filled to one length."""
    columns = np.arange(width)
    taken = np.append(values, fill)
    at = (counts.cumsum() - counts)[:, None] + columns
    return taken[np.where(columns < counts[:, None], at, len(values))]


def in_pieces(parse: Callable[[bytes], Array], text: bytes) -> Array:
    """Parses `text` a few lines at a time, so that memory follows the result."""
    return np.concatenate([parse(piece) for piece in pieces(text)] or [parse(b"")])
