"""From a deformation to the user's asset, reshaped and painted."""

from dataclasses import replace

import torch

from ..assets.asset import Asset
from ..assets.document import Array
from ..assets.parts import scene_parts
from ..assets.region import Region, touched_faces
from ..assets.surface import Surface
from ..assets.writers.reshape import reshaped
from ..core.job import CPU
from ..deform.deformation import Deformation


def _moved_region(asset: Asset) -> Region | None:
    """A mask's faces may have moved out from under it, so those that it covered whole are named."""
    region, mesh = asset.region, asset.surface.mesh
    if region is None or region.projected_mask is None:
        return region
    corners = region.projected_mask.weights(mesh.vertices)[mesh.faces]
    through = replace(
        region.projected_mask, nearness=torch.zeros_like(region.projected_mask.nearness)
    )
    return Region(touched_faces(asset.surface, region), through, corners.amin(1) > 0.5)


def deformed_asset(deformation: Deformation) -> Asset:
    """Returns the asset with its vertices moved, in the same frame and with the same region."""
    asset, groups = deformation.asset, deformation.rest.on(CPU).groups
    moved = deformation.surface(CPU).mesh

    def turned(vectors: Array) -> Array:
        return groups.turned(torch.from_numpy(vectors).float(), asset.surface.mesh, moved).numpy()

    document = reshaped(asset, deformation.offsets(CPU).double().numpy(), turned)
    parts = scene_parts(document)
    surface = Surface.of(document, parts, asset.frame)
    return replace(
        asset, document=document, parts=parts, surface=surface, region=_moved_region(asset)
    )
