"""Zero123++'s sheets of six views, and the cameras that they stand for (section 4.1.3)."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..core.cameras import Cameras
from ..core.errors import InputError
from ..core.images import erode
from . import cutout
from .camera_files import USER
from .normal_maps import decoded
from .posed_views import PosedViews, facing_unit_sphere, on_white

ROWS, COLUMNS, TILE = 3, 2, 320
LARGEST_TILE = 1024


@dataclass(frozen=True)
class Version:
    """The cameras and the framing of one release of Zero123++."""

    fill: float
    """The subject's longer side as a share of the input picture's."""
    elevations: tuple[float, float]
    """In degrees, of the left and the right column."""
    used: int
    """The width of the middle part of a 320 px tile that `fov` spans."""
    fov: float
    weights: tuple[float, ...]

    def cameras(self, mirrored: bool = False) -> Cameras:
        """Returns the input picture is at azimuth 0."""
        azimuths = torch.arange(30.0, 360, 60).deg2rad() * (-1 if mirrored else 1)
        elevations = torch.tensor(self.elevations).deg2rad().repeat(ROWS)
        return facing_unit_sphere(self.fov).cameras(azimuths, elevations)


VERSIONS = {
    "v1.2": Version(0.9, (20.0, -10.0), 320, math.radians(30), (1.1, 0.95, 0.9, 0.85, 1, 1.05)),
    "v1.1": Version(
        0.75, (30.0, -20.0), 288, 2 * math.atan(144 / 350), (1.5, 0.95, 0.93, 0.88, 1, 1.45)
    ),
}


def _has_columns(sheets: Tensor, columns: int) -> bool:
    return abs(sheets.shape[2] * ROWS / (sheets.shape[1] * columns) - 1) < 0.02


def tiles(sheets: Tensor, version: Version) -> Tensor:
    """Returns the views [6 R, S, S, C] on `sheets` [R, H, W, C], row by row."""
    height, width = sheets.shape[1:3]
    if not _has_columns(sheets, COLUMNS) or height < 32 * ROWS:
        raise InputError(
            f"The grid is {width}x{height}. It must hold six square views of 32 px or more, in 2 "
            "columns and 3 rows, as in 640x960. Their normal maps may stand to the right of them."
        )
    side = min(round(height / ROWS), LARGEST_TILE)
    sheets = cutout.stretched(sheets.float().cpu(), ROWS * side, COLUMNS * side)
    views = sheets.unflatten(2, (COLUMNS, side)).unflatten(1, (ROWS, side)).transpose(2, 3)
    margin = round(side * (1 - version.used / TILE) / 2)
    return views.flatten(0, 2)[:, margin : side - margin, margin : side - margin]


def _alpha_of_normals(maps: Tensor) -> Tensor | None:
    """Zero123++ draws the zero vector around the object, which gives a mask whatever its colour."""
    background = cutout.plain_background(maps[0])
    if background is None or max(abs(channel - 0.5) for channel in background) > 0.05:
        return None
    lengths = (2 * maps - 1).norm(dim=-1, keepdim=True)
    # Normals that cancel at a crease are short too.
    inner = erode(-erode(-(lengths > 0.5).float(), 3), 5)
    return torch.maximum(((lengths - 0.15) / 0.7).clamp(0, 1), inner)


def from_grids(
    grids: Tensor,
    version: Version,
    masks: Tensor | None = None,
    normals: Tensor | None = None,
    remover: cutout.Remover | None = None,
    alternating: bool = False,
) -> PosedViews:
    """Returns the views on `grids` [R, H, W, 3 or 4], in Zero123++'s units.

    With `alternating`, every second grid was made from the mirrored picture, and is turned back.
    """
    if masks is not None:
        masks = masks.reshape(-1, *masks.shape[-2:], 1) if masks.min() < masks.max() else None
    if normals is None and _has_columns(grids, 2 * COLUMNS):
        half = grids.shape[2] // 2
        grids, normals = grids[:, :, :half], grids[:, :, -half:]
        masks = None if masks is None else masks[:, :, : masks.shape[2] // 2]
    images, maps, alpha = tiles(grids, version), None, None
    if normals is not None:
        if len(normals) != len(grids):
            raise InputError(f"Got {len(normals)} grids of normals for {len(grids)} of views.")
        maps = cutout.stretched(tiles(normals[..., :3], version), *images.shape[1:3])
        alpha = _alpha_of_normals(maps)
    if images.shape[-1] == 4 and images[..., 3].min() > 0.99:
        images = images[..., :3]
    if alpha is not None and masks is None and images.shape[-1] == 3:
        cut_outs = cutout.unmixed(images, alpha)
    else:
        masks = None if masks is None else tiles(masks, version)[..., 0]
        cut_outs = cutout.cut_out(images, masks, remover, "A view of the grid")
    mirrored = [alternating and run % 2 == 1 for run in range(len(grids))]
    flips = torch.tensor(mirrored).repeat_interleave(ROWS * COLUMNS)[:, None, None, None]
    guides = None
    if maps is not None:
        guides = decoded(maps, cut_outs[..., 3:])
        guides = torch.where(flips, guides.flip(2) * torch.tensor([-1, 1, 1]), guides)
    cameras = Cameras.joined(*map(version.cameras, mirrored))
    views = on_white(cameras, torch.where(flips, cut_outs.flip(2), cut_outs))
    weights = torch.tensor(version.weights).repeat(len(grids))
    return PosedViews(replace(views, weights=weights, guide_normals=guides), USER)
