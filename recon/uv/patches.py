"""Gives faces texels of their own, by copying those that they share with others."""

import torch
from torch import Tensor

from .analysis import UvMap, chart_bounds, chart_labels
from .packing import shelf_packing
from .texels import CLAMP, wrap

MARGIN = 4
"""Texels that are copied around each chart, for filtering."""
MAX_SIDE = 8192


def copied_patches(uv_map: UvMap, texture: Tensor) -> tuple[Tensor, Tensor] | None:
    """Returns UVs [F, 3, 2] and a texture on which the faces look exactly as before, and none overlap.

    Each chart gets its own copy of the part of `texture` [H, W, 4] under it, repeats included.
    Returns None if that would be too large, or if a chart overlaps itself.
    """
    height, width = texture.shape[:2]
    texels = uv_map.corners.double() * torch.tensor([width, height])
    labels = chart_labels(uv_map.mesh.faces, uv_map.corners)
    low, high = chart_bounds(labels, texels)
    origins = low.floor().long() - MARGIN
    sizes = high.ceil().long() + MARGIN - origins
    places, extent = map(torch.from_numpy, shelf_packing(sizes.numpy()))
    if extent.max() > MAX_SIDE:
        return None
    corners = ((texels + (places - origins)[labels, None]) / extent).float()
    if UvMap(uv_map.mesh, corners, (CLAMP, CLAMP)).layers > 1:
        return None
    patches = texture.new_full((int(extent[1]), int(extent[0]), 4), 255)
    for (x, y), (across, down), (left, top) in zip(
        *(t.tolist() for t in (origins, sizes, places)), strict=True
    ):
        columns = wrap(torch.arange(x, x + across), width, uv_map.wraps[0])
        lines = wrap(torch.arange(y, y + down), height, uv_map.wraps[1])
        patches[top : top + down, left : left + across] = texture[lines[:, None], columns]
    return corners, patches
