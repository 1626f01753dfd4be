"""Points that stand for the surface that an edit may change."""

import torch
from torch import Tensor

from ..core.errors import InputError
from ..core.mesh import Fragments
from .asset import Asset
from .region import touched_faces
from .surface import Surface

DRAWN, KEPT = 2**17, 6000
SMALL_PART_BOOST = 0.4
"""A part's share of the points goes with its area to the power of one minus this."""


def _random_sites(
    surface: Surface, chances: Tensor, count: int, generator: torch.Generator
) -> Fragments:
    totals = chances.double().cumsum(0)
    marks = (torch.arange(count, dtype=torch.float64) + 0.5) / count * totals[-1]
    u, v = torch.rand(2, count, generator=generator)
    weights = torch.stack([1 - u.sqrt(), u.sqrt() * (1 - v), u.sqrt() * v], 1)
    return surface.at(torch.searchsorted(totals, marks), weights)


def editable_sites(asset: Asset) -> tuple[Fragments, Tensor]:
    """Returns about KEPT points of the asset or its region, and each one's share of that area.

    Small parts get more than their share of the points. Raises InputError if there is no such area.
    """
    surface, region, generator = asset.surface, asset.region, torch.Generator().manual_seed(0)
    areas = surface.areas if region is None else surface.areas * touched_faces(surface, region)
    if not areas.sum() > 0:
        raise InputError(
            "The region holds none of the asset's surface. Select or paint more of it."
        )
    part_areas = areas.new_zeros(surface.part_count).index_add_(0, surface.face_parts, areas)
    sparseness = part_areas.clamp_min(1e-4 * areas.sum())[surface.face_parts] ** SMALL_PART_BOOST
    sites = _random_sites(surface, areas / sparseness, DRAWN, generator)
    kept = ~surface.is_cut_away(sites)
    if region is not None:
        kept &= region.weights(sites.faces, sites.interpolate(surface.mesh.vertices)) > 0
    sites = sites[kept.nonzero()[:, 0]]
    if region is not None and region.projected_mask is not None and len(sites.faces) < KEPT / 10:
        # The mask is a speck on its faces.
        sites = region.projected_mask.sites[
            region.chosen[region.projected_mask.sites.faces].nonzero()[:, 0]
        ]
    if not len(sites.faces):
        raise InputError("Nothing of the asset shows where it may change: it is transparent there.")
    sites = sites[:: 1 + len(sites.faces) // KEPT]
    return sites, sparseness[sites.faces] / sparseness[sites.faces].sum()
