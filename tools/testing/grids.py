"""Known objects as Zero123++ would show them, for tests and benchmarks."""

import math

import numpy as np
import torch
from torch import Tensor

from ...recon.assets.asset import Asset
from ...recon.assets.sample import Lump
from ...recon.assets.surface import Surface
from ...recon.core.cameras import Cameras
from ...recon.core.frame import Frame
from ...recon.core.images import over
from ...recon.core.job import CPU, Job
from ...recon.core.render import Render, render_views
from ...recon.inputs.cutout import framed
from ...recon.inputs.grid import COLUMNS, ROWS
from ...recon.inputs.pose_estimation import FILL
from ...recon.inputs.posed_views import facing_unit_sphere

LOPSIDED: list[Lump] = [
    ((0, -0.2, 0), (0.42, 0.4, 0.5), (0.9, 0.75, 0.2)),
    ((0.1, 0.38, 0.25), (0.27, 0.27, 0.27), (0.2, 0.4, 0.85)),
    ((0.58, 0, 0.05), (0.3, 0.12, 0.14), (0.85, 0.15, 0.1)),
    ((-0.3, -0.55, 0.35), (0.17, 0.17, 0.25), (0.1, 0.6, 0.3)),
    ((-0.2, 0.25, -0.45), (0.1, 0.35, 0.1), (0.5, 0.2, 0.6)),
]
"""Inside the unit sphere, with a red arm on +X, and unlike its mirror image from every side."""


def unit_frame(asset: Asset) -> Frame:
    """The frame in which `asset` just fits the unit sphere."""
    points = np.concatenate([part.positions for part in asset.parts])
    centre = (points.min(0) + points.max(0)) / 2
    return Frame(centre, float(np.linalg.norm(points - centre, axis=1).max()) / 0.95)


def shots(asset: Asset, frame: Frame, cameras: Cameras, size: int) -> Render:
    surface = Surface.of(asset.document, asset.parts, frame)
    return render_views(surface.render, cameras, None, size, Job(CPU))


def sheet(views: Tensor) -> Tensor:
    """Six `views` [6, S, S, C] as one grid [1, 3 S, 2 S, C]."""
    return torch.cat([torch.cat(list(row), 1) for row in views.unflatten(0, (ROWS, COLUMNS))])[None]


def sheets(render: Render) -> tuple[Tensor, Tensor]:
    """The grids of colours and of normals, both on grey as Zero123++ draws them."""
    grey = 0.5, 0.5, 0.5
    normals = over((render.normals + render.alpha) / 2, render.alpha, grey)
    return sheet(render.image(grey)), sheet(normals)


def front_picture(asset: Asset, frame: Frame, elevation: float, fov: float, size: int) -> Tensor:
    """Premultiplied RGBA [1, S, S, 4], cropped as a user's picture would be. Degrees."""
    angles = torch.zeros(1), torch.tensor([math.radians(elevation)])
    camera = facing_unit_sphere(math.radians(fov)).cameras(*angles)
    return framed(shots(asset, frame, camera, size).layers[..., :4], FILL, size)
