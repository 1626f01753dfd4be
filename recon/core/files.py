"""Reading and writing pictures, and writing files without losing anything."""

import io
import math
import os
import platform
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from .errors import InputError
from .images import to_bytes

LARGEST_IMAGE = 16384
"""Pixels a side."""
FORMATS = ["PNG", "JPEG", "WEBP", "TIFF", "BMP", "TGA", "DDS", "PSD"]
DRAFT = f".mvedit-{zlib.crc32(platform.node().encode()):08x}-"
"""Starts the name of a passing folder of this machine's. Its process follows."""


@contextmanager
def _opened(data: bytes, name: str) -> Iterator[Image.Image]:
    # Pillow's own limit is lower, and is ComfyUI's too, so it is put back.
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, LARGEST_IMAGE**2
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        if max(image.size) > LARGEST_IMAGE:
            raise Image.DecompressionBombError
        yield image
    except Image.DecompressionBombError:
        raise InputError(
            f"The picture {name!r} is more than {LARGEST_IMAGE:,} pixels wide or high."
        ) from None
    except (OSError, ValueError, SyntaxError, NotImplementedError) as error:
        raise InputError(f"The picture {name!r} cannot be read: {error}") from error
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def image_size(data: bytes, name: str) -> tuple[int, int]:
    """Returns a picture's width and height, from its header."""
    with _opened(data, name) as image:
        return image.size


def open_image(data: bytes, name: str, largest: int = LARGEST_IMAGE) -> Image.Image:
    """Decodes a picture to RGBA, shrunk by a whole factor to a side of at most `largest`.

    Raises InputError if it is broken or too large.
    """
    with _opened(data, name) as image:
        if max(image.size) > largest:
            width, height = (side * largest // max(image.size) or 1 for side in image.size)
            image.draft(None, (width, height))
        if image.mode == "I;16":
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if (factor := math.ceil(max(image.size) / largest)) > 1:
            bands = image if image.mode in ("RGB", "RGBA", "L") else image.convert("RGBA")
            # Shrunk as RGBA, it would be copied whole, and lose its colour where it is see-through.
            small = [bands.getchannel(band).reduce(factor) for band in bands.getbands()]
            bands.close()
            image = Image.merge(bands.mode, small)
        return image.convert("RGBA")


def encode_png(pixels: NDArray[np.uint8]) -> bytes:
    """Returns a PNG file of `pixels` [H, W, C]."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def encode_picture(pixels: Tensor, is_jpeg: bool) -> bytes:
    """Returns a file of `pixels` [H, W, 3 or 4] bytes. What is see-through can only be a PNG."""
    if pixels.shape[2] == 4 and pixels[..., 3].min() == 255:
        pixels = pixels[..., :3]
    if not is_jpeg or pixels.shape[2] == 4:
        return encode_png(pixels.contiguous().numpy())
    buffer = io.BytesIO()
    Image.fromarray(pixels.contiguous().numpy()).save(buffer, "JPEG", quality=95, subsampling=0)
    return buffer.getvalue()


def picture_file(image: Tensor) -> bytes:
    """Returns a PNG of `image` [H, W, C] in [0, 1]."""
    return encode_png(to_bytes(image).cpu().numpy())


@contextmanager
def draft_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yields a passing folder, and clears those that killed runs have left beside it.

    By default it is a private, temporary one. One in `parent` is for what will be moved into place,
    and is not private, since on Windows a file that leaves it would stay so.
    """
    mode, parent = (0o700, Path(tempfile.gettempdir())) if parent is None else (0o777, parent)
    for old in parent.glob(f"{DRAFT}*-*"):
        process = old.name.split("-")[2]
        if process.isdecimal() and not psutil.pid_exists(int(process)):
            shutil.rmtree(old, ignore_errors=True)
    folder = parent / f"{DRAFT}{os.getpid()}-{uuid.uuid4().hex[:8]}"
    folder.mkdir(mode)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    """Yields where to write what will become `path`. A failure, such as a full disk, names `path`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft_folder(path.parent) as scratch:
            yield scratch / "draft"
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_new(data: bytes, candidates: Iterable[Path]) -> Path:
    """Writes `data`, whole or not at all, under the first of `candidates` that is not taken."""
    for path in candidates:
        if os.path.lexists(path):
            continue
        with _draft_of(path) as draft:
            draft.write_bytes(data)
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                continue
            draft.replace(path)
        return path
    raise InputError(f"{path} already exists. Choose another name, or remove it first.")


def replace_file(path: Path, data: bytes) -> None:
    """Writes `data` in place of any file at `path`, whole or not at all."""
    with _draft_of(path) as draft:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def write_new_folder(files: dict[str, bytes], path: Path) -> None:
    """Writes `files` into a new folder at `path`, whole or not at all."""
    with _draft_of(path) as draft:
        draft.mkdir()
        for name, data in files.items():
            (draft / name).write_bytes(data)
        draft.rename(path)
