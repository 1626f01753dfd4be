"""Rewrites the pictures that the workflows open with: `python -m comfyui_mvedit.tools.samples`."""

import math
from pathlib import Path

import torch

from ..recon.assets import sample
from ..recon.assets.asset import Asset
from ..recon.core.files import picture_file
from ..recon.core.job import CPU, Job
from ..recon.inputs.grid import TILE, VERSIONS
from ..recon.output.pictures import shaded_views, turntable
from .testing import grids
from .workflow_builder.graph import GRID, MASK, PICTURE


def write_samples(folder: Path) -> None:
    duck = Asset.of(sample.lumps(sample.DUCK))
    frame, camera = grids.unit_frame(duck), turntable(1, 0, math.radians(10))
    colour, alpha = grids.front_picture(duck, frame, 15, 30, 512)[0].split(3, -1)
    view = shaded_views(duck.surface, camera, 512, Job(CPU))[0]
    # The mask editor keeps a mask as transparency.
    below_the_head = (torch.arange(512) > 245).float()[:, None, None].expand(-1, 512, 1)
    pictures = {
        PICTURE: torch.cat([colour / alpha.clamp_min(1e-6), alpha], -1),
        GRID: grids.sheets(grids.shots(duck, frame, VERSIONS["v1.2"].cameras(), TILE))[0][0],
        MASK: torch.cat([view, below_the_head], -1),
    }
    folder.mkdir(exist_ok=True)
    for name, picture in pictures.items():
        (folder / name).write_bytes(picture_file(picture))


if __name__ == "__main__":
    write_samples(Path(__file__).parents[1] / "samples")
