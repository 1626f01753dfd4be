"""The names that nodes save under, and the files whose change must run a node again."""

import re
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from ..adapters.host.folders import input_folder, output_folder
from ..recon.core.errors import InputError

DATE_FIELDS = {"yyyy": "%Y", "yy": "%y", "M": "%m", "d": "%d", "h": "%H", "m": "%M", "s": "%S"}
PREFIX_TOOLTIP = (
    "The start of the name, in ComfyUI's output folder. A slash makes a folder, "
    "%date:yyyy-MM-dd% gives the date, and a running number is added."
)


def _date_field(match: re.Match[str]) -> str:
    field = match[0]
    text = time.strftime(DATE_FIELDS.get(field) or DATE_FIELDS[field[0]])
    return str(int(text)) if len(field) == 1 else text


def _with_date(prefix: str) -> str:
    return re.sub(
        r"%date:([^%]*)%", lambda m: re.sub(r"yyyy|yy|([Mdhms])\1?", _date_field, m[1]), prefix
    )


def prefix_problem(prefix: str) -> str | None:
    root, dated = output_folder().resolve(), _with_date(prefix)
    if Path(dated).anchor or not Path(root, dated + "_").resolve().is_relative_to(root):
        return f"The filename prefix {prefix!r} leads outside ComfyUI's output folder."
    if set(dated) & set('<>:"|?*\0\n'):
        return f"The filename prefix {prefix!r} has a character that file names cannot hold."
    return None


def full_prefix(prefix: str, name: str = "mvedit") -> str:
    """Returns a widget's prefix with its date, and with `name` if it has none. Raises InputError."""
    if problem := prefix_problem(prefix):
        raise InputError(problem)
    *folders, last = re.split(r"[/\\]", _with_date(prefix).strip())
    if ".." in PureWindowsPath(*folders).parts:
        raise InputError(f"The filename prefix {prefix!r} may not have a folder named '..'.")
    return "/".join([*filter(None, folders), last.lstrip(". ") or name])


def input_files(pattern: str) -> list[Path]:
    root = input_folder()
    return sorted(path.relative_to(root) for path in root.rglob(pattern) if path.is_file())


def input_path(name: str) -> Path:
    """A linked value skips ComfyUI's check of a combo's options, so it is checked here."""
    root = input_folder()
    if Path(name).anchor or ".." in Path(name).parts:
        raise InputError(f"{name!r} is not inside ComfyUI's input folder.")
    return root / name


def file_stamps(files: Iterable[Path]) -> str:
    stats = ((file.name, file.stat()) for file in sorted(files) if file.is_file())
    return repr([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats])


class FileWatch:
    """A fingerprint for files that only running a node finds out about."""

    def __init__(self) -> None:
        self._files: dict[object, dict[Path, str]] = {}
        self._changes = Counter[object]()

    def watch(self, key: object, files: Iterable[Path]) -> None:
        """Notes `files` as they are now, for the node whose widget holds `key`."""
        self._files.setdefault(key, {}).update({file: self._stamp(file) for file in files})

    def changes(self, key: object) -> int:
        """Returns how often any of them has been found changed or gone."""
        if any(self._stamp(file) != stamp for file, stamp in self._files.get(key, {}).items()):
            del self._files[key]
            self._changes[key] += 1
        return self._changes[key]

    @staticmethod
    def _stamp(path: Path) -> str:
        return "a folder" if path.is_dir() else file_stamps([path])


SAVED = FileWatch()
"""What nodes have saved, by their filename prefix."""
