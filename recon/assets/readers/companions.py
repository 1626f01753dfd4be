"""The files that a mesh file names."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from ...core.companions import MissingCompanionError, find_companion
from ..limits import MAX_BYTES, check_limit


@dataclass
class Companions:
    """Reads them from the mesh's folder, and notes those that an edit can do without."""

    folder: Path | None
    stem: str = ""
    """The mesh file's own name, without its suffix."""
    missing: dict[str, bool] = field(default_factory=dict)
    """See `Document.missing`."""
    size: int = 0

    def _path(self, name: str) -> Path:
        if self.folder is None:
            raise MissingCompanionError(
                f"The mesh needs the separate file {PureWindowsPath(name).name!r}. Export it as one GLB."
            )
        return find_companion(self.folder, name, f"{self.stem}.fbm")

    def has(self, name: str) -> bool:
        """Returns whether the file is there."""
        with suppress(MissingCompanionError):
            return bool(self._path(name))
        return False

    def read(self, name: str) -> bytes:
        """Returns a file that the mesh cannot do without. Raises InputError."""
        path = self._path(name)
        self.size += path.stat().st_size
        check_limit(self.size, MAX_BYTES, "bytes with its companion files")
        return path.read_bytes()

    def optional(self, name: str, is_colour: bool) -> bytes | None:
        """Returns a picture or a material library, or notes that it is missing."""
        with suppress(MissingCompanionError):
            return self.read(name)
        short = PureWindowsPath(name).name
        self.missing[short] = is_colour or self.missing.get(short, False)
        return None
