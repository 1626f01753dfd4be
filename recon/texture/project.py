"""Fusion alone: paints posed views onto a mesh."""

import torch

from ..assets.asset import Asset
from ..core.errors import InputError
from ..core.job import Job
from ..core.views import Views
from ..inputs.posed_views import PosedViews
from .detail import with_detail
from .fused_texture import FusedTexture, working_size
from .settings import TextureSettings

MIN_OVERLAP = 0.5


def lined_up(asset: Asset, posed: PosedViews, overlap: float) -> Views:
    """Returns the views in the asset's frame. Raises InputError unless their outlines `overlap` its own."""
    views = posed.within(asset.frame)
    hidden = views.cameras.hidden_parts
    if hidden is not None and hidden.shape[1] > asset.surface.part_count:
        raise InputError(
            "The views hide parts that this mesh does not have. They are of another one."
        )
    few = views[:: -(-len(views) // 4)].resized(64)
    drawn = asset.surface.render(few.cameras, None, 64).alpha
    shown = few.masks / few.masks.max()
    if torch.minimum(drawn, shown).sum() < overlap * torch.maximum(drawn, shown).sum():
        raise InputError(
            "The mesh does not line up with the outlines in the views. Their cameras must be in "
            "the mesh's own coordinates: the same position, scale and up axis."
        )
    return views


def project(
    asset: Asset,
    posed: PosedViews,
    settings: TextureSettings,
    job: Job,
    texture_size: int = 0,
    delight: float = 0,
) -> FusedTexture:
    """Fuses views whose cameras are in the asset's own coordinates, less the share `delight` of their light."""
    views = lined_up(asset, posed, MIN_OVERLAP)
    return fuse_all(asset, views, settings, job, texture_size, delight)


def fuse_all(
    asset: Asset,
    views: Views,
    settings: TextureSettings,
    job: Job,
    texture_size: int = 0,
    delight: float = 0,
) -> FusedTexture:
    """The same for views in the asset's frame, in memory that does not grow with their pixels."""
    ids, small = torch.arange(len(views)), views.resized(working_size(views))
    final = texture_size * (small.size == views.size)
    fusion = FusedTexture.start(
        asset, views.cameras, small.size, settings, job.part(0, 2), texture_size=final
    )
    small = fusion.delighted(small, ids, delight, job.part(2, 4))
    fusion = fusion.fused(small, ids, job.part(6, 8), is_last=True)
    return with_detail(fusion, views, job.part(7, 8))
