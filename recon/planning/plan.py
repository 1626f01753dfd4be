"""Plans the views that paint an asset, or its region."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..assets.asset import Asset
from ..assets.sampling import editable_sites
from ..core.cameras import Cameras
from ..core.job import Job
from ..core.mesh import Fragments
from . import candidates
from .coverage import drop_order, greedy_choice, view_quality
from .hidden_parts import isolated_views, with_context
from .settings import Placement

DIRECTION_COUNT = 64
FILL, REGION_FILL = 0.94, 0.7
"""The share of a view that its subject takes up. A region needs surroundings to match."""
NATURAL = math.radians(-10), math.radians(40)
"""The elevations from which objects are usually pictured, and so are painted best."""
NATURAL_VIEWS, FIRST_PREFERENCE, LATER_PREFERENCE = 4, 0.4, 0.85
"""What another elevation counts for: in the first few views, and after them."""
ISOLATED_PREFERENCE = 0.7
ROOM_BACKS = 0.9
"""A closed room shows nothing but the backs of its faces to the outside."""
ROOM_NOTICE = (
    "All the asset's faces point inwards, so it is painted from inside, as a room. If its normals "
    "are only flipped, set cameras to outside."
)


@dataclass(frozen=True)
class Plan:
    """V cameras in the order in which they were chosen. The first shows the front, or the mask."""

    cameras: Cameras
    drop_ranks: Tensor
    """[V] the order in which a loop drops them."""
    protected: Tensor
    """[V] which of them coverage needs."""
    advice: str
    """Why surface is out of their reach, and what to set."""
    notice: str | None = None


def _target_points(asset: Asset, sites: Fragments) -> Tensor:
    """The points that the views must hold."""
    mesh, region = asset.surface.mesh, asset.region
    if region is not None and region.projected_mask is not None:
        return sites.interpolate(mesh.vertices)
    is_target = (asset.surface.areas > 0) & (True if region is None else region.chosen)
    return mesh.vertices[torch.bincount(mesh.faces[is_target].flatten()).nonzero()[:, 0]]


def _advice(reachable: float, reached: float, placement: Placement) -> str:
    if reachable - reached > (1 - reached) / 2:
        return "There are too few views for its shape: raise their number."
    if placement == Placement.INSIDE:
        return "It faces away from the inside: set cameras to outside, or give your own."
    return "It is enclosed by the asset. For a room, set cameras to inside, or give your own."


def plan_views(
    asset: Asset, count: int, placement: Placement, job: Job, given: Cameras | None = None
) -> Plan:
    """Chooses `count` cameras that see as much as they can, as squarely as they can.

    The `given` cameras come first, and are all kept.
    """
    surface, front, region = asset.surface, asset.front or 0, asset.region
    sites, shares = editable_sites(asset)
    points, fill = _target_points(asset, sites), FILL if region is None else REGION_FILL
    if placement == Placement.INSIDE:
        pool = candidates.inside(surface.mesh.vertices, front)
    else:
        pool = candidates.framing(candidates.directions(DIRECTION_COUNT, front), points, fill)
    if given is None and region is not None and region.projected_mask is not None:
        given = candidates.zoomed(region.projected_mask.camera, points, fill)
    pool, chosen = (
        (pool, []) if given is None else (Cameras.joined(given, pool), list(range(len(given))))
    )
    quality = view_quality(surface, sites, pool, job.part(0, 3))
    is_room = (
        -quality.clamp_max(0).sum() > ROOM_BACKS * quality.abs().sum()
        and (quality < 0).any(1).float().mean() > 0.5
    )
    if placement == Placement.PLANNED and region is None and is_room:
        return replace(
            plan_views(asset, count, Placement.INSIDE, job.part(1, 2), given), notice=ROOM_NOTICE
        )
    whole = len(pool)
    if placement != Placement.INSIDE:
        for cameras, seen in isolated_views(asset, sites, quality, job.part(1, 3)):
            pool, quality = Cameras.joined(pool, cameras), torch.cat([quality, seen], 1)
    is_natural = (pool.elevations >= NATURAL[0]) & (pool.elevations <= NATURAL[1])
    is_whole = torch.arange(len(pool)) < whole
    first = torch.where(is_natural, 1, FIRST_PREFERENCE) * is_whole
    later = torch.where(is_natural, 1, LATER_PREFERENCE) * torch.where(
        is_whole, 1, ISOLATED_PREFERENCE
    )
    if not chosen:
        chosen = greedy_choice(
            quality, first * (torch.arange(len(pool)) < len(candidates.FRONT_ELEVATIONS)), [], 1
        )
    protected_count = len(chosen)
    chosen = greedy_choice(quality, first, chosen, min(count // 3, NATURAL_VIEWS))
    chosen = greedy_choice(quality, later, chosen, count)
    cameras = Cameras.joined(
        *(
            pool[[k]] if k < whole else with_context(surface, pool[[k]])
            for k in job.part(2, 3).each(chosen)
        )
    )
    cameras = (
        cameras if cameras.hides(surface.part_count).any() else replace(cameras, hidden_parts=None)
    )
    protected = torch.arange(len(chosen)) < protected_count
    ranks, protected = drop_order(quality[:, chosen], surface.face_parts[sites.faces], protected)
    reachable, reached = (
        float(shares @ (q != 0).any(1).float()) for q in (quality, quality[:, chosen])
    )
    return Plan(cameras, ranks, protected, _advice(reachable, reached, placement))
