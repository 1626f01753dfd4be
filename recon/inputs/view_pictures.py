"""Reads the picture of one frame of a transforms.json: upright, cut out and undistorted."""

import math
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from ..core.companions import PICTURE_SUFFIXES, find_companion
from ..core.errors import InputError
from ..core.files import image_size, open_image
from ..core.images import resize
from ..core.views import check_masks
from .camera_files import lens_of
from .cutout import Remover, find_alpha, padded_square, unmixed

SMALLEST_SIZE = 32
MOST_ZOOM, MARGIN = 2, 1.08
SKEW = 0.02
"""How far two shapes' proportions may differ, and be one picture resized."""
Frame = dict[str, Any]
Size = tuple[float, float]


def _is_like(size: Size, other: Size) -> bool:
    return abs(size[0] * other[1] / (size[1] * other[0]) - 1) < SKEW + 1 / min(size)


def _stated_size(frame: Frame) -> Size | None:
    if "w" in frame and "h" in frame:
        return float(frame["w"]), float(frame["h"])
    return None


def _read(folder: Path, name: str, largest: int) -> tuple[Image.Image, Size]:
    """Returns the picture with a side of at most `largest`, and its size in the file."""
    has_suffix = PureWindowsPath(name).suffix.lower() in PICTURE_SUFFIXES
    data = find_companion(folder, name if has_suffix else f"{name}.png").read_bytes()
    image = open_image(data, name, 2 * largest)
    image.thumbnail((largest, largest), Image.Resampling.BILINEAR, None)
    return image, image_size(data, name)


def _is_upright_meant(frame: Frame, stored: Size) -> bool:
    """Returns whether the cameras are for a picture that is turned on its side as its EXIF says."""
    stated = _stated_size(frame)
    if stated is None and "cx" in frame and "cy" in frame:
        centre = 2 * float(frame["cx"]), 2 * float(frame["cy"])
        return math.dist(centre, stored[::-1]) < math.dist(centre, stored) / 2
    return stated is not None and not _is_like(stored, stated) and _is_like(stored[::-1], stated)


def _mask(folder: Path, name: str, stored: Image.Image, image: Image.Image) -> Tensor:
    """Returns [H, W, 1] for `image`. The mask may lie on its side, as the picture was `stored`."""
    mask = _read(folder, name, max(image.size))[0]
    if not _is_like(mask.size, image.size):
        mask.info["exif"] = stored.info.get("exif", b"")
        mask = ImageOps.exif_transpose(mask)
    if not _is_like(mask.size, image.size):
        raise InputError(f"The mask {name} does not have the shape of its picture.")
    pixels = torch.from_numpy(np.array(mask.resize(image.size, Image.Resampling.BILINEAR))) / 255
    grey, alpha = pixels[..., :3].amax(-1, keepdim=True), pixels[..., 3:]
    # Some tools write 1 for the object, and some only alpha.
    return alpha if alpha.min() < 1 else grey / grey.max().clamp_min(1 / 255)


def _distorted(frame: Frame, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor] | None:
    """Returns where the lens shows the pinhole's points, by OpenCV's two models. None is unmoved."""
    model = str(
        frame.get("camera_model", "OPENCV_FISHEYE" if frame.get("is_fisheye") else "OPENCV")
    )
    if model not in (
        "OPENCV",
        "OPENCV_FISHEYE",
        "PINHOLE",
        "SIMPLE_PINHOLE",
        "SIMPLE_RADIAL",
        "RADIAL",
    ):
        raise ValueError(f"its camera_model is {model}, and only pinholes and fisheyes can be read")
    listed = frame.get("distortion_params") or [
        frame.get(k, 0) for k in ["k1", "k2", "k3", "k4", "p1", "p2"]
    ]
    *radial, p1, p2 = map(float, listed)
    squared = x * x + y * y
    if model == "OPENCV_FISHEYE":
        angle = squared.sqrt().atan()
        bend = 1 + sum(k * angle ** (2 * n) for n, k in enumerate(radial, 1))
        scale = bend * angle / squared.sqrt().clamp_min(1e-12)
        return x * scale, y * scale
    if not any([*radial, p1, p2]):
        return None
    bend = 1 + sum(k * squared**n for n, k in enumerate(radial, 1))
    return (
        x * bend + 2 * p1 * x * y + p2 * (squared + 2 * x * x),
        y * bend + p1 * (squared + 2 * y * y) + 2 * p2 * x * y,
    )


def _undistorted(square: Tensor, lens: Tensor, frame: Frame) -> Tensor:
    centres = (torch.arange(square.shape[1]) + 0.5) / square.shape[1]
    x, y = (centres - lens[2]) / lens[0], (centres[:, None] - lens[3]) / lens[1]
    if (moved := _distorted(frame, x, y)) is None:
        return square
    grid = 2 * (torch.stack(moved, -1) * lens[:2] + lens[2:]) - 1
    if not grid.isfinite().all():
        raise ValueError("its lens distortion is not made of finite numbers")
    # Past the edge of the picture that it was fitted to, a polynomial may turn back into it.
    folds = torch.linalg.det(torch.stack(torch.gradient(grid, dim=(1, 0)), -1)) <= 0
    radii = torch.hypot(x, y)
    grid[radii >= radii.where(folds, torch.inf).min()] = 2
    return F.grid_sample(square.movedim(-1, 1), grid[None], align_corners=False).movedim(1, -1)


def _cropped(square: Tensor, lens: Tensor, least: int) -> tuple[Tensor, Tensor]:
    """Cuts a square of at least `least` pixels around the object, with its intrinsics."""
    full, shown = square.shape[1], square[0, ..., 3] > 0
    ends = torch.stack([shown.any(axis).nonzero()[[0, -1], 0] for axis in (0, 1)])
    side = min(max(int(MARGIN * (ends.diff().max() + 1)), least), full)
    left, top = ((ends.sum(1) + 1 - side) // 2).clamp(0, full - side).tolist()
    lens = (lens * full - torch.tensor([0, 0, left, top])) / side
    return square[:, top : top + side, left : left + side].clone(), lens


def view_picture(
    folder: Path, frame: Frame, largest: int, remover: Remover | None
) -> tuple[Tensor, Tensor]:
    """Returns a view as premultiplied RGBA [1, S, S, 4], padded to a square, and its intrinsics.

    One that is wider than `largest` is cropped to the object before it is shrunk.
    """
    name = str(frame["file_path"])
    stored, size = _read(folder, name, MOST_ZOOM * largest)
    image = stored
    if stored.getexif().get(ExifTags.Base.Orientation, 1) > 4 and _is_upright_meant(frame, size):
        image, size = ImageOps.exif_transpose(stored), size[::-1]
    if (stated := _stated_size(frame)) and not _is_like(size, stated):
        raise InputError(
            f"{name} is {size[0]} x {size[1]}, and its camera is for {stated[0]:g} x {stated[1]:g}."
        )
    colour, alpha = (torch.from_numpy(np.array(image))[None] / 255).split(3, -1)
    is_opaque = alpha.min() == 1
    if frame.get("mask_path") and is_opaque:
        alpha = _mask(folder, str(frame["mask_path"]), stored, image)[None]
    elif frame.get("mask_path"):
        alpha = alpha.minimum(_mask(folder, str(frame["mask_path"]), stored, image))
    elif is_opaque:
        alpha = find_alpha(colour, remover, name)
    if alpha.max() == 0:
        raise InputError(f"{name} is fully transparent: it shows no foreground.")
    check_masks(alpha)
    rgba = unmixed(colour, alpha) if is_opaque else torch.cat([colour * alpha, alpha], -1)
    across = float(frame.get("w", size[0]))
    lens = lens_of({"w": across, "h": size[1] * across / size[0]} | frame, *image.size)
    square = _undistorted(padded_square(rgba), lens, frame)
    if square.shape[1] > largest and square.any():
        square, lens = _cropped(square, lens, largest)
    return resize(square, min(max(square.shape[1], SMALLEST_SIZE), largest)), lens
