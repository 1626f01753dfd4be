"""The fit's encoder and rasteriser: the Warp kernels, or NVIDIA's libraries where they are chosen."""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ..core.errors import InputError
from ..kernels.hashgrid import Levels, hash_encode
from ..kernels.raster import rasterise
from .recipes import Backend

NEAR, FAR = 0.05, 100.0

Encoder = Callable[[Tensor, Tensor, Levels], Tensor]
Rasteriser = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]


@cache
def library(name: str) -> Any:
    """Returns the module, or None if it is absent or was built for another GPU or another torch."""
    try:
        return importlib.import_module(name)
    except (ImportError, OSError):
        return None


def _uses(name: str, choice: Backend, device: torch.device) -> bool:
    """Another pack may have installed the library, so only the user's own choice brings it in."""
    if choice != Backend.NVIDIA:
        return False
    if device.type != "cuda" or library(name) is None:
        raise InputError(
            f"The back end is set to {choice}, which needs a CUDA device and the package "
            f"{name.partition('.')[0]}. Install it, or choose {Backend.AUTO}."
        )
    return True


def encoder(choice: Backend, device: torch.device) -> Encoder:
    """Returns the hash grid of the back end `choice`. Raises InputError if it cannot run."""
    return tcnn_encode if _uses("tinycudann", choice, device) else hash_encode


def rasteriser(choice: Backend, device: torch.device) -> Rasteriser:
    """Returns the rasteriser of the back end `choice`. Raises InputError if it cannot run."""
    return nvdiffrast_rasterise if _uses("nvdiffrast.torch", choice, device) else rasterise


@cache
def _tcnn_grid(levels: Levels, device: torch.device) -> Any:
    config = {
        "otype": "HashGrid",
        "n_levels": levels.count,
        "n_features_per_level": 2,
        "log2_hashmap_size": levels.log2_capacity,
        "base_resolution": levels.coarsest,
        "per_level_scale": levels.growth,
        "interpolation": "Smoothstep",
    }
    with torch.cuda.device(device), torch.inference_mode(False):
        grid = library("tinycudann").Encoding(3, config, dtype=torch.float32)
    if grid.params.numel() != 2 * levels.rows:
        raise InputError(
            f"This tinycudann lays its grid out differently. Set the back end to {Backend.WARP}."
        )
    return grid.cpu()


def tcnn_encode(points: Tensor, table: Tensor, levels: Levels) -> Tensor:
    """Does what `hash_encode` does, with tinycudann."""
    if not len(points):
        return hash_encode(points, table, levels)
    grid, unit = _tcnn_grid(levels, points.device), (points * 0.5 + 0.5).clamp(0, 1)
    features: Tensor = torch.func.functional_call(grid, {"params": table.flatten()}, unit)
    return features


@cache
def _nvdiffrast_context(device: torch.device) -> Any:
    return library("nvdiffrast.torch").RasterizeCudaContext(device)


def nvdiffrast_rasterise(screen: Tensor, faces: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Does what `rasterise` does, with nvdiffrast. Its row 0 is at y = -1, so y needs no flip."""
    x, y, depth = screen.detach().unbind(-1)
    # Older releases draw only multiples of 8.
    drawn = -(-size // 8) * 8
    slope, offset = (FAR + NEAR) / (FAR - NEAR), 2 * FAR * NEAR / (FAR - NEAR)
    clip = torch.stack(
        [(2 * x / drawn - 1) * depth, (2 * y / drawn - 1) * depth, slope * depth - offset, depth],
        -1,
    )
    context = _nvdiffrast_context(screen.device)
    found = library("nvdiffrast.torch").rasterize(
        context, clip, faces.int(), (drawn, drawn), grad_db=False
    )[0]
    ids = found[:, :size, :size, 3].long() - 1
    return ids, torch.where(ids < 0, torch.inf, offset / (slope - found[:, :size, :size, 2]))
