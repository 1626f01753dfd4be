"""How well cameras see points of a surface, and which of them to take and to drop."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..assets.surface import CUT_OUT_LAYERS, SUPERSAMPLING, Surface
from ..assets.visibility import ViewVisibility
from ..core.cameras import Cameras
from ..core.job import Job, to_device
from ..core.mesh import Fragments

SIZE = 112
"""Of the views that are rendered to find out, before supersampling."""
MIN_SIZE, MAX_OVERDRAW = 32, 6
WORK_AT_ONCE = 2**21
BACK_FACE_WORTH = 0.3
"""No viewer shows the back of a single-sided face, though painting it paints the front."""
WELL_SEEN = 0.2
"""A view quality: the cosine of about 78 degrees."""
OVERLAP_WORTH = 0.05
MAX_LOSS, MAX_PART_LOSS = 0.01, 0.1
"""The shares of the well seen surface, and of any one part's, that dropping views may lose."""


def probe_size(surface: Surface) -> int:
    """Returns SIZE, or less for foliage and nested shells, where a pixel is drawn many times over."""
    overdraw = float(surface.areas.sum()) / (2 * math.pi)
    if any(colour.cutoff for colour in surface.base_colours):
        overdraw *= 1 + CUT_OUT_LAYERS
    return max(int(SIZE / math.sqrt(max(overdraw / MAX_OVERDRAW, 1))), MIN_SIZE)


def view_quality(surface: Surface, sites: Fragments, cameras: Cameras, job: Job) -> Tensor:
    """Returns the view cosine [N, V] at `sites`: 0 where hidden, and negative on single-sided backs."""
    surface, sites = to_device(surface, job.device), to_device(sites, job.device)
    materials = surface.part_materials[surface.face_parts[sites.faces]]
    is_double_sided = materials.new_tensor(
        [colour.is_double_sided for colour in surface.base_colours]
    )
    fronts = surface.face_normals[sites.faces] * surface.windings[sites.faces, None]
    step = max(WORK_AT_ONCE // job.chunk_divisor // max(len(surface.mesh.faces), 8 * SIZE**2), 1)
    size, columns = probe_size(surface), []
    for first in job.each(range(0, len(cameras), step)):
        some = cameras[first : first + step].to(job.device)
        seen = ViewVisibility.of(surface, some, surface.fragments(some, size * SUPERSAMPLING), size)
        points, scores = replace(seen, trust=torch.ones_like(seen.trust)).scores(surface, sites)
        is_front = fronts @ some.positions.T > (fronts * points).sum(1, keepdim=True)
        columns.append(
            torch.where(is_front | (is_double_sided[materials, None] > 0), 1, -1) * (scores / 255)
        )
    return torch.cat(columns, 1).cpu()


def worth(quality: Tensor) -> Tensor:
    """Returns what `quality` is worth: a first sight of a point counts for more than a better one."""
    return (1 - (1 - quality.abs()) ** 3) * torch.where(quality < 0, BACK_FACE_WORTH, 1)


def greedy_choice(quality: Tensor, preference: Tensor, chosen: list[int], count: int) -> list[int]:
    """Adds to the `chosen` columns of `quality` [N, V], up to `count`, each time the one that adds most.

    `preference` [V] multiplies what a column adds. Once all is seen, views go where the fewest overlap.
    """
    values, chosen = worth(quality), list(chosen)
    sharp = values * quality.abs()
    while len(chosen) < min(count, len(preference)):
        best = F.pad(values[:, chosen], (0, 1)).amax(1, keepdim=True)
        lacking = (1 - 0.5 * sharp[:, chosen]).prod(1)
        gains = ((values - best).clamp_min(0).sum(0) + OVERLAP_WORTH * lacking @ sharp) * preference
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
    return chosen


def drop_order(quality: Tensor, parts: Tensor, protected: Tensor) -> tuple[Tensor, Tensor]:
    """Returns when each view [V] is dropped, the most dispensable first, and which never are.

    `quality` [N, V] is at points of the `parts` [N]. The `protected` views stay, with a rank of V.
    So do all that coverage needs, which rank next.
    """
    values, is_seen = worth(quality), (quality.abs() >= WELL_SEEN).float()
    kept, ranks = torch.ones_like(protected), torch.full((len(protected),), len(protected))
    # A crevice that no view sees squarely counts for less.
    wanted, members = (
        is_seen.amax(1) * quality.abs().amax(1) ** 2,
        F.one_hot(parts.unique(return_inverse=True)[1]).float(),
    )
    stays = None
    for rank in range(int((~protected).sum()) - (not protected.any())):
        left = is_seen @ kept.float()
        lost = (wanted * (left == 0))[:, None] + is_seen * (wanted * (left == 1))[:, None]
        is_needed = lost.sum(0) > MAX_LOSS * wanted.sum()
        is_needed |= (lost.T @ members > MAX_PART_LOSS * (wanted @ members) + 2).any(1)
        (first, second), (best, _) = (part.T for part in (values * kept).topk(2))
        costs = torch.zeros(len(kept)).index_add_(0, best, first - second)
        costs[protected | ~kept] = torch.inf
        if stays is None and costs[~is_needed].isinf().all():
            stays = kept.clone()
        costs[is_needed & (stays is None)] = torch.inf
        kept[costs.argmin()], ranks[costs.argmin()] = False, rank
    return ranks, kept if stays is None else stays
