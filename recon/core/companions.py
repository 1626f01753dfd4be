"""Finds the files that a stranger's file points to, and never outside its folder."""

import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from .errors import InputError

PICTURE_FOLDERS = ("textures", "texture", "tex", "maps", "images", "materials")
PICTURE_SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".tga",
    ".tif",
    ".tiff",
    ".bmp",
    ".webp",
    ".dds",
    ".psd",
)
DEEPEST = 8
"""The most folders of a written path that are looked for."""

_found = ContextVar[list[Path] | None]("found", default=None)


class MissingCompanionError(InputError):
    """A file that another one names is not beside it."""


@contextmanager
def companions_found() -> Iterator[list[Path]]:
    """Yields a list that gains each file that `find_companion` returns meanwhile, or would have."""
    with ExitStack() as stack:
        found: list[Path] = []
        stack.callback(_found.reset, _found.set(found))
        yield found


def missing_files(names: list[str]) -> str:
    """Returns the sentences that ask for the files `names`."""
    listed = ", ".join(map(repr, names[:5])) + f" and {len(names) - 5} more" * (len(names) > 5)
    text = f"The file {listed} is" if len(names) == 1 else f"The files {listed} are"
    if any("\ufffd" in name for name in names):
        return f"{text} missing, or not named in UTF-8. Export the asset again with plain names."
    return (
        f"{text} missing. Upload {'it' if len(names) == 1 else 'them'} too, into the same folder."
    )


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _guesses(name: str, folders: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yields the places where `name` may be, likeliest first."""
    for spelling in dict.fromkeys([name, unquote(name)]):
        path = PureWindowsPath(spelling)
        parts = [part for part in path.parts[bool(path.anchor) :] if part != ".."]
        if not parts:
            continue
        *above, last = parts[-DEEPEST - 1 :]
        names, stem = [last], last.removesuffix(path.suffix)
        if path.suffix.lower() in PICTURE_SUFFIXES:
            names += [stem + suffix for suffix in PICTURE_SUFFIXES]
        for file in names:
            yield from ((*above[start:], file) for start in range(len(above) + 1))
            yield from ((folder, file) for folder in folders)


def find_companion(folder: Path, name: str, *others: str) -> Path:
    """Returns the file that a document in `folder` calls `name`. It is never outside `folder`.

    Exporters often write a path from the artist's own machine, so its ends are tried, and then the
    usual folders for pictures and `others`. Letter case is ignored where it has to be, as on
    Windows, and a picture may since have been saved in another format.
    """
    root, found, short = folder.resolve(), _found.get(), PureWindowsPath(name).name

    @cache
    def entries(path: Path) -> dict[str, Path]:
        listed = (
            sorted(path.iterdir()) if path.is_dir() and path.resolve().is_relative_to(root) else []
        )
        return {_folded(entry.name): entry for entry in listed} | {e.name: e for e in listed}

    for parts in _guesses(name, (*others, *PICTURE_FOLDERS)):
        path: Path | None = root
        for part in parts:
            path = path and (entries(path).get(part) or entries(path).get(_folded(part)))
        if path and path.is_file() and path.resolve().is_relative_to(root):
            if found is not None:
                found.append(path)
            return path
    if found is not None and short.isprintable() and len(short) < 100:
        found.append(root / short)
    raise MissingCompanionError(missing_files([short]))
