"""Reads one object in the layout of SRN's ShapeNet renders: rgb/, pose/ and intrinsics.txt."""

from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import binary_fill_holes
from torch import Tensor

from ..recon.core.cameras import Cameras
from ..recon.core.errors import InputError
from ..recon.core.files import open_image
from ..recon.core.images import WHITE, over, resize
from ..recon.core.views import Views
from .text import read_text
from .triplane import AXES

PARTS = ("intrinsics.txt", "rgb", "pose")
RADIUS = 0.5
"""SRN's objects lie within this of the origin along each axis."""


def _numbers(path: Path, count: int) -> Tensor:
    try:
        numbers = torch.tensor([float(word) for word in read_text(path).split()])
    except ValueError as error:
        raise InputError(f"{path.name} holds something other than numbers.") from error
    if len(numbers) < count or not numbers.isfinite().all():
        raise InputError(f"{path.name} must hold {count} finite numbers.")
    return numbers[:count]


def _pose(path: Path) -> Tensor:
    """The file's camera looks down +Z with Y down, in the model's own frame."""
    pose = _numbers(path, 16).view(4, 4)
    if not abs(torch.linalg.det(pose[:3, :3]) - 1) < 1e-2:
        raise InputError(f"{path.name} is not a camera-to-world matrix.")
    pose[:3] = AXES.T @ pose[:3] * torch.tensor([1, -1, -1, 1 / RADIUS])
    return pose


def _picture(path: Path, size: int) -> Tensor:
    """Premultiplied RGBA [1, size, size, 4]."""
    rgba = torch.from_numpy(np.array(open_image(path.read_bytes(), path.name))) / 255
    if rgba.shape[0] != rgba.shape[1]:
        raise InputError(f"{path.name} is not square.")
    rgba[..., :3] *= rgba[..., 3:]
    return resize(rgba[None], size)


def read_srn(folder: Path, size: int) -> tuple[Views, bool]:
    """The views, and whether their masks are the pictures' own and not guessed from white."""
    if missing := [name for name in PARTS if not (folder / name).exists()]:
        raise InputError(f"It has no {missing[0]}.")
    suffixes = (".png", ".jpg", ".jpeg", ".webp")
    files = sorted(p for p in (folder / "rgb").glob("[!.]*") if p.suffix.lower() in suffixes)
    if len(files) < 2:
        raise InputError("Its rgb folder must hold at least 2 pictures.")
    focal, cx, cy, *_, height, width = _numbers(folder / "intrinsics.txt", 10)
    if min(focal, width) <= 0 or width != height:
        raise InputError("intrinsics.txt must give a positive focal length and a square size.")
    poses = torch.stack([_pose(folder / "pose" / f"{file.stem}.txt") for file in files])
    cameras = Cameras(poses, (torch.stack([focal, focal, cx, cy]) / width).repeat(len(files), 1))
    colour, masks = torch.cat([_picture(file, size) for file in files]).split(3, -1)
    images, has_alpha = over(colour, masks, WHITE), bool((masks.amin((1, 2, 3)) < 0.5).all())
    if not has_alpha:
        filled = [binary_fill_holes(view) for view in (images.amin(-1) < 0.98).numpy()]
        masks = torch.from_numpy(np.stack(filled)).float()[..., None]
    return Views(cameras, images, masks, WHITE, torch.ones(len(files))), has_alpha
