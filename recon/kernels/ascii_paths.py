"""Keeps Warp's files on paths that its CUDA compiler can open on Windows: ASCII ones."""

import shutil
import tempfile
from pathlib import Path

import warp as wp
from warp._src import build

POINTER = "mvedit-ascii-folder.txt"


def use_ascii_paths(parent: Path) -> None:
    """Moves Warp's kernel cache and headers to a folder in `parent`, unless both are ASCII already.

    A user's name is in the first, and in the second if ComfyUI is in their own folders. Call this
    after `wp.init`.
    """
    cache, home = Path(wp.config.kernel_cache_dir), Path(build.warp_home)
    if f"{cache}{home}".isascii():
        return
    # Other users can write to `parent`. So the folder is private and its name cannot be guessed;
    # that name is kept in the user's own cache, of which each version of Warp has one.
    pointer = cache / POINTER
    if not (pointer.is_file() and (parent / pointer.read_text() / "native").is_dir()):
        folder = Path(tempfile.mkdtemp(prefix="ComfyUI-MVEdit-", dir=parent))
        shutil.copytree(home / "native", folder / "native", copy_function=shutil.copyfile)
        pointer.write_text(folder.name)
    folder = parent / pointer.read_text()
    build.warp_home = str(folder)
    build.init_kernel_cache(folder / "cache")
