"""Views with their cameras: from a transforms.json in the NeRF-synthetic layout, or from angles."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..core.cameras import Cameras, Orbit
from ..core.errors import InputError
from ..core.frame import Frame
from ..core.hull import hull_indices
from ..core.images import WHITE, over, resize
from ..core.views import Views
from .camera_files import (
    OBJECT_BOUNDS,
    USER,
    camera_file,
    camera_file_in,
    cameras_in_frame,
    cameras_of,
    stated_frame,
)
from .cutout import Remover, padded_square
from .view_pictures import view_picture

MAX_VIEWS = 512
LARGEST_SIZE, MAX_PIXELS = 2048, 2**24
"""Larger pictures are cropped to the object and shrunk: to this width, and to these pixels in all."""
HULL_SIZE = 512
ORTHOGRAPHIC = math.radians(2)
"""The field of view that stands in for parallel rays."""


@dataclass(frozen=True)
class PosedViews:
    """Views, and the frame that their cameras are in."""

    views: Views
    frame: Frame
    has_input: bool = False
    """Whether the first view is the picture that the others were generated from."""

    def within(self, frame: Frame) -> Views:
        """Returns the views in another frame of the same user coordinates."""
        return _in_frame(self.views, frame, self.frame)


def facing_unit_sphere(fov: float) -> Orbit:
    """Returns the orbit from which the unit sphere just fills `fov`."""
    return Orbit(distance=1 / math.sin(fov / 2), fov=fov)


def on_white(cameras: Cameras, cut_outs: Tensor) -> Views:
    """Returns views of equal weight from premultiplied RGBA `cut_outs` [V, S, S, 4]."""
    colour, masks = cut_outs.split(3, -1)
    return Views(cameras, over(colour, masks, WHITE), masks.clone(), WHITE, torch.ones(len(masks)))


def from_angles(
    cut_outs: Tensor, azimuths: list[float], elevations: list[float], fov: float
) -> PosedViews:
    """Gives RGBA `cut_outs` [V, H, W, 4] cameras that face one point. Angles are in degrees.

    No azimuths mean a full turn that ends at the front. One elevation serves all views.
    """
    count = len(cut_outs)
    azimuths = azimuths or [360 * (index + 1) / count for index in range(count)]
    if count < 2 or len(azimuths) != count or len(elevations) not in (1, count):
        raise InputError(
            f"Got {count} images, {len(azimuths)} azimuths and {len(elevations)} elevations. Give "
            "two or more images, an azimuth for each, and one elevation or one for each."
        )
    angles = torch.tensor(azimuths).deg2rad(), torch.tensor(elevations).deg2rad().expand(count)
    cameras = facing_unit_sphere(max(math.radians(fov), ORTHOGRAPHIC)).cameras(*angles)
    advice = "Check the angles' order and sign: azimuth 90 sees the side on the front view's right."
    return _framed(on_white(cameras, padded_square(cut_outs)), advice)


def load_posed_views(
    folder: Path, remover: Remover | None = None, frame: Frame | None = None
) -> PosedViews:
    """Loads a folder of views. Raises InputError, with the cause, if they cannot be used.

    Pictures without transparency or a mask are cut out. The object is looked for in the views,
    unless its `frame` is given or the file states it.
    """
    path = camera_file_in(folder)
    with camera_file(path) as (document, frames):
        if not 2 <= len(frames) <= MAX_VIEWS:
            raise InputError(f"{path} lists {len(frames)} views; it takes 2 to {MAX_VIEWS}.")
        largest = min(LARGEST_SIZE, math.isqrt(MAX_PIXELS // len(frames)))
        read = [view_picture(folder, entry, largest, remover) for entry in frames]
        cameras = cameras_of(frames, [lens for _, lens in read])
        if frame is None and OBJECT_BOUNDS in document:
            frame = stated_frame(document[OBJECT_BOUNDS])
    size = max(picture.shape[1] for picture, _ in read)
    images, masks = (torch.empty(len(read), size, size, channels) for channels in (3, 1))
    while read:
        colour, masks[len(read) - 1] = resize(read[-1][0], size)[0].split(3, -1)
        images[len(read) - 1] = over(colour, masks[len(read) - 1], WHITE)
        read.pop()
    views = Views(cameras, images, masks, WHITE, torch.ones(len(masks)))
    if frame is not None:
        return PosedViews(_in_frame(views, frame), frame)
    advice = (
        "transform_matrix must be camera-to-world, with the camera looking down -Z and +Y up (the "
        "OpenGL and Blender convention)."
    )
    return _framed(views, advice)


def _in_frame(views: Views, frame: Frame, old: Frame = USER) -> Views:
    return replace(views, cameras=cameras_in_frame(views.cameras, frame, old))


def _framed(views: Views, advice: str) -> PosedViews:
    """Finds the object: first where the cameras look, then twice by its visual hull."""
    small = views.resized(min(views.size, HULL_SIZE))
    eyes, axes = views.cameras.positions, views.cameras.rotations[:, :, 2]
    across = torch.eye(3) - axes[:, :, None] * axes[:, None]
    target = torch.linalg.pinv(across.sum(0)) @ (across @ eyes[:, :, None]).sum(0)[:, 0]
    half_width = ((eyes - target).norm(dim=1) / (2 * views.cameras.intrinsics[:, 0])).median()
    frame = Frame(target.numpy(), 1.3 * float(half_width))
    lattice = torch.cartesian_prod(*[torch.linspace(-1, 1, 96)] * 3)
    for _ in range(2):
        inside = lattice[hull_indices(lattice, _in_frame(small, frame), slack=0)].double().numpy()
        if not len(inside):
            raise InputError(
                "No point lies inside the outlines of all the views, so the cameras do not match "
                f"the pictures. {advice}"
            )
        frame = Frame.around(frame.to_user(np.concatenate([inside - 1 / 95, inside + 1 / 95])))
    return PosedViews(_in_frame(views, frame), frame)
