"""Text files as people's editors save them."""

import codecs
from pathlib import Path

from ..recon.core.errors import InputError


def read_text(path: Path) -> str:
    """The words of a UTF-8 or UTF-16 file, with one space between them."""
    if not path.is_file():
        raise InputError(f"{path.parent.name}/{path.name} is missing.")
    data = path.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return " ".join(data.decode("utf-16" if is_wide else "utf-8-sig").split())
    except UnicodeDecodeError as error:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from error
