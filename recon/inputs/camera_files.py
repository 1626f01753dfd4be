"""Reads the cameras of a transforms.json."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.cameras import Cameras
from ..core.errors import InputError
from ..core.frame import Frame

MAX_CAMERAS, MAX_PARTS = 64, 2**18


HIDDEN_PARTS, OBJECT_BOUNDS = "mvedit_hidden_parts", "mvedit_bounds"
"""The keys that the pack's own views add: to a frame, and to the file."""


USER = Frame(np.zeros(3), 1)


def camera_file_in(folder: Path) -> Path:
    """Returns a folder's transforms.json, or else that of its training split, or its only split's."""
    splits = list(folder.glob("transforms_*.json"))
    choices = [
        folder / "transforms.json",
        folder / "transforms_train.json",
        *splits * (len(splits) == 1),
    ]
    return next(filter(Path.is_file, choices), choices[0])


@contextmanager
def camera_file(path: Path) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
    """Yields a transforms.json and its frames, and names it in whatever then goes wrong."""
    if not path.is_file():
        raise InputError(f"There is no {path.name} in {path.parent}.")
    try:
        document = json.loads(path.read_bytes())
        yield document, [document | frame for frame in document["frames"]]
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path} has no {error} entry.") from error
    except (
        ValueError,
        TypeError,
        IndexError,
        RuntimeError,
        ZeroDivisionError,
        OverflowError,
    ) as error:
        raise InputError(f"{path} is not a valid camera file: {error}") from error


def cameras_of(frames: list[dict[str, Any]], intrinsics: Sequence[Tensor]) -> Cameras:
    """Returns the cameras of a file's `frames`, in the file's own coordinates."""
    hidden = [[int(part) for part in frame.get(HIDDEN_PARTS, [])] for frame in frames]
    if not all(0 <= part < MAX_PARTS for parts in hidden for part in parts):
        raise ValueError(f"{HIDDEN_PARTS} names a part that no asset has")
    mask = torch.zeros(
        len(frames), 1 + max(max(parts, default=0) for parts in hidden), dtype=torch.bool
    )
    for row, parts in zip(mask, hidden, strict=True):
        row[parts] = True
    return Cameras(
        torch.stack(list(map(_pose, frames))),
        torch.stack(list(intrinsics)),
        mask if mask.any() else None,
    )


def load_cameras(path: Path, frame: Frame) -> Cameras:
    """Returns the cameras of a transforms.json in `frame`, with no need of its pictures."""
    with camera_file(path) as (_, frames):
        if not 1 <= len(frames) <= MAX_CAMERAS:
            raise InputError(
                f"{path} lists {len(frames)} cameras; an edit takes 1 to {MAX_CAMERAS}."
            )
        widths = [
            float(entry.get("w", 1 if "fl_x" not in entry else 2 * entry["cx"])) for entry in frames
        ]
        lenses = [
            lens_of(entry, width, float(entry.get("h", width)))
            for entry, width in zip(frames, widths, strict=True)
        ]
        return cameras_in_frame(cameras_of(frames, lenses), frame)


def stated_frame(bounds: Any) -> Frame:
    """Returns the frame of an object whose lowest and highest corners a file states."""
    low, high = np.array(bounds, float).reshape(2, 3)
    if not (np.isfinite([low, high]).all() and (high - low).max() > 0):
        raise ValueError(f"{OBJECT_BOUNDS} is not a box")
    return Frame.around(np.array(list(product(*zip(low, high, strict=True)))))


def _pose(frame: dict[str, Any]) -> Tensor:
    pose = torch.eye(4, dtype=torch.float64)
    pose[:3] = torch.tensor(frame["transform_matrix"], dtype=torch.float64)[:3]
    rotation = pose[:3, :3] = F.normalize(pose[:3, :3], dim=0)
    if not (pose.isfinite().all() and abs(torch.linalg.det(rotation) - 1) < 1e-2):
        raise ValueError(
            f"the matrix of {frame.get('file_path', 'a camera')} is not a rotation and a position"
        )
    return pose


def lens_of(frame: dict[str, Any], width: float, height: float) -> Tensor:
    """The intrinsics of a frame's picture of this size, once it is padded to a square."""
    side = max(width, height)
    left, top = (side - width) // 2, (side - height) // 2
    # Pixel figures refer to the stated size, which a resized picture no longer has.
    across = float(frame.get("w", width))
    down = float(frame.get("h", height * across / width))
    fx, fy = _focal(frame, "x", across), _focal(frame, "y", down)
    if fx is None and fy is None:
        raise KeyError("camera_angle_x")
    pixels = [fy if fx is None else fx, fx if fy is None else fy]
    pixels += [float(frame.get("cx", across / 2)), float(frame.get("cy", down / 2))]
    zooms = torch.tensor([width / across, height / down] * 2)
    intrinsics = (torch.tensor(pixels) * zooms + torch.tensor([0, 0, left, top])) / side
    if not (intrinsics.isfinite().all() and intrinsics[:2].min() > 0):
        raise ValueError(
            f"the focal length of {frame.get('file_path', 'a camera')} is not a positive number"
        )
    return intrinsics


def _focal(frame: dict[str, Any], axis: str, extent: float) -> float | None:
    """Returns the focal length in pixels, if the frame gives one for `axis`."""
    if f"fl_{axis}" in frame:
        return float(frame[f"fl_{axis}"])
    if (key := f"camera_angle_{axis}") not in frame or (axis == "y" and "fl_x" in frame):
        return None
    if not 0 < (angle := float(frame[key])) < math.pi:
        raise ValueError(f"{key} is {angle}, but must be in radians, between 0 and pi")
    return extent / 2 / math.tan(angle / 2)


def cameras_in_frame(cameras: Cameras, frame: Frame, old: Frame = USER) -> Cameras:
    """Returns `cameras`, which are in the frame `old`, in another of the same user coordinates."""
    poses = cameras.poses.double().numpy().copy()
    poses[:, :3, 3] = frame.to_fit(old.to_user(poses[:, :3, 3]))
    poses[:, :3, :3] = frame.rotation @ old.rotation.T @ poses[:, :3, :3]
    return replace(cameras, poses=torch.from_numpy(poses).float())
