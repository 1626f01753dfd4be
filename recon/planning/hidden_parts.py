"""Cameras for the parts that other parts hide."""

from dataclasses import replace

import torch
from torch import Tensor

from ..assets.asset import Asset
from ..assets.surface import SUPERSAMPLING, Surface
from ..core.cameras import Cameras
from ..core.job import Job
from ..core.mesh import Fragments
from .candidates import directions, framing
from .coverage import WELL_SEEN, probe_size, view_quality

MAX_OBJECTS = 12
MIN_HIDDEN, MIN_POINTS = 0.08, 8
"""The share of an object, and the number of its points, that must be out of sight."""
DIRECTION_COUNT, FILL, PEELS = 12, 0.85, 6


def _objects(asset: Asset) -> Tensor:
    """The node [F] of each face. A node's primitives are one object in several materials."""
    return torch.tensor([part.node for part in asset.parts])[asset.surface.face_parts]


def isolated_views(
    asset: Asset, sites: Fragments, quality: Tensor, job: Job
) -> list[tuple[Cameras, Tensor]]:
    """Returns cameras that show one hidden object alone, with their quality [N, V] at `sites`.

    `quality` is that of the cameras that show everything.
    """
    surface, objects = asset.surface, _objects(asset)
    if objects.min() == objects.max():
        return []
    owners, is_hidden = objects[sites.faces], quality.amax(1) < WELL_SEEN
    hidden = torch.bincount(owners, is_hidden.float())
    hidden *= (hidden >= MIN_POINTS) & (hidden > MIN_HIDDEN * torch.bincount(owners))
    nodes = hidden.argsort(descending=True)[: min(int(hidden.count_nonzero()), MAX_OBJECTS)]
    found = []
    for node in job.each(nodes.tolist()):
        faces, members = (objects == node).nonzero()[:, 0], (owners == node).nonzero()[:, 0]
        alone = surface.only(faces)
        local = alone.at(torch.searchsorted(faces, sites.faces[members]), sites.weights[members])
        is_whole = asset.region is None or asset.region.projected_mask is None
        points = alone.mesh.vertices if is_whole else local.interpolate(alone.mesh.vertices)
        cameras = framing(directions(DIRECTION_COUNT, asset.front or 0), points, FILL)
        seen = quality.new_zeros(len(quality), len(cameras))
        # The back of a face is no reason to take an asset apart.
        seen[members] = view_quality(alone, local, cameras, Job(job.device)).clamp_min(0)
        others = torch.tensor([part.node != node for part in asset.parts]).expand(len(cameras), -1)
        found.append((replace(cameras, hidden_parts=others), seen))
    return found


def with_context(surface: Surface, camera: Cameras) -> Cameras:
    """Returns one isolated `camera` with only those parts hidden that are in front of its object."""
    size, others = probe_size(surface) * SUPERSAMPLING, camera.hides(surface.part_count)
    pixels, hidden = surface.fragments(camera, size).pixels, torch.zeros_like(others)
    for _ in range(PEELS):
        fragments = surface.fragments(replace(camera, hidden_parts=hidden), size)
        in_front = surface.face_parts[fragments.faces[torch.isin(fragments.pixels, pixels)]]
        in_front = in_front[others[0, in_front]]
        if not len(in_front):
            return replace(camera, hidden_parts=hidden)
        hidden[0, in_front] = True
    return camera
