"""Posed views of generated objects, for tests and benchmarks."""

import json
import math
from pathlib import Path

import torch

from ...recon.assets.asset import Asset
from ...recon.core.cameras import Cameras, Orbit
from ...recon.core.files import picture_file
from ...recon.core.job import CPU, Job
from ...recon.core.render import render_views


def ring(count: int, elevation: float = 0.3) -> Cameras:
    azimuths = 0.4 + torch.arange(count) * 2.4
    return Orbit(distance=4.4).cameras(azimuths, elevation * torch.linspace(-1, 2, count))


def write_views(folder: Path, asset: Asset, count: int = 16, size: int = 64) -> Path:
    """A posed-views folder, with the cameras in the asset's own coordinates."""
    cameras, frames = ring(count), []
    render = render_views(asset.surface.render, cameras, None, size, Job(CPU))
    rgba = torch.cat([render.colour / render.alpha.clamp_min(1e-6), render.alpha], -1)
    folder.mkdir(exist_ok=True)
    for index, pose in enumerate(cameras.poses.double().numpy()):
        pose[:3, 3] = asset.frame.to_user(pose[:3, 3])
        (folder / f"{index}.png").write_bytes(picture_file(rgba[index]))
        frames.append({"file_path": f"{index}.png", "transform_matrix": pose.tolist()})
    cameras_file = {"camera_angle_x": math.radians(30), "frames": frames}
    (folder / "transforms.json").write_text(json.dumps(cameras_file))
    return folder
