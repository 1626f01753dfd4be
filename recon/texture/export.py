"""From fused views to the asset with its new textures."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ..assets.document import Document
from ..assets.limits import MAX_TEXELS
from ..assets.map_kinds import MapKind
from ..assets.materials import tinted
from ..assets.writers.repaint import TextureUpdate, repainted
from ..core.errors import InputError
from ..core.files import encode_picture
from ..core.images import shrink, to_bytes
from ..core.job import Job
from ..kernels.gather import gather
from ..kernels.sight import best_taps
from ..uv.texels import Shape, pad
from .fused_texture import FusedTexture
from .fusion import normalised
from .layout import TextureLayout
from .map_baker import MapBaker
from .material_edit import PLAIN_MATT, MaterialEdit, ViewMap

SMALLEST, LARGEST = 128, 4096
"""Of a size that is chosen automatically."""
LARGEST_KEPT = 8192
"""The same, where the old texture's detail is to show in the result."""


def _shape(fusion: FusedTexture, layout: TextureLayout, size: int, job: Job) -> Shape:
    """Without a `size`: about two texels to a pixel of the views, and never coarser than it was."""
    if size:
        return layout.shape(size)
    compositor = fusion.compositor(job.device)
    is_partial = layout.is_partial(fusion.asset.region)
    keeps_texels = (layout.is_cut_out and not compositor.adds_to_old) or (
        is_partial and not compositor.has_flat_colour[layout.faces].all()
    )
    if layout.old is not None and keeps_texels:
        return layout.old.shape[0], layout.old.shape[1]
    needed = max(layout.side_for(1.5 * fusion.density), SMALLEST)
    if layout.old is None:
        # New UVs for a tiled texture could ask for any size.
        largest = LARGEST_KEPT if is_partial or compositor.adds_to_old else LARGEST
        return layout.shape(_power_of_two(max(min(needed, LARGEST), min(layout.old_side, largest))))
    old = round(layout.old_side)
    return layout.shape(
        max(min(max(_power_of_two(needed), 2 * old * compositor.adds_to_old), LARGEST), old)
    )


def _power_of_two(least: float) -> int:
    return int(2 ** math.ceil(math.log2(least)))


def _tiles(
    fusion: FusedTexture, layout: TextureLayout, shape: Shape, job: Job
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Texels' indices [N], their sRGB and alpha [N, 4] as bytes, and whether each has changed."""
    assert fusion.paint is not None
    compositor, paint = fusion.compositor(job.device), fusion.paint.on(job.device)
    seen = fusion.geometry.on(job.device).projection.visibility
    canvases = paint.canvases if paint.finer is None else paint.finer
    surface, layers = compositor.surface, layout.layers
    has_alpha = any(surface.base_colours[slot].has_alpha for slot in layout.slots(surface))
    for tile in layout.texels(shape, layers, job):
        sites = surface.at(tile.faces.flatten(), tile.weights.flatten(0, 1))
        points, scores = seen.scores(surface, sites)
        taps = best_taps(
            points, scores, seen.cameras, paint.weights, canvases.shape[1], paint.focus
        )
        taps = taps.view(len(tile.indices), -1, 4)
        texels, shares = compositor.texels(normalised(gather(canvases, taps)), taps, sites, points)
        if has_alpha:
            texels[:, 3] = surface.colours(sites[::layers])[:, 3]
        yield tile.indices.int().cpu(), to_bytes(texels).cpu(), (shares > 0).cpu()


def _texture(fusion: FusedTexture, layout: TextureLayout, shape: Shape, job: Job) -> Tensor:
    """[H, W, 4] bytes. Made tile by tile, so that memory follows the texture and not the views."""
    texture = torch.zeros(math.prod(shape), 4, dtype=torch.uint8)
    painted, changed = torch.zeros(2, math.prod(shape), dtype=torch.bool)
    for indices, texels, is_new in _tiles(fusion, layout, shape, job):
        texture[indices], painted[indices], changed[indices] = texels, True, is_new
    texture, changed, surface = texture.view(*shape, 4), changed.view(shape), fusion.asset.surface
    pad(painted.view(shape), texture, changed)
    if layout.old is None or layout.old.shape[:2] != shape:
        return texture
    # Where the old texture still holds, its very bytes are kept, gutters included.
    texture[..., 3] = layout.old[..., 3]
    tints, old = surface.tints[surface.mesh.faces[layout.faces].unique(), :3], layout.old
    if (tints != tints[0]).any():
        return texture
    if (tints != 1).any():
        table = to_bytes(tinted(torch.arange(256)[:, None] / 255, tints[0]))
        old = torch.stack([*(table[:, k][old[..., k].int()] for k in range(3)), old[..., 3]], -1)
    return torch.where(changed[..., None], texture, old, out=texture)


def _picture(
    fusion: FusedTexture, layout: TextureLayout, shape: Shape, keeps_jpeg: bool, job: Job
) -> bytes:
    """A texture coarser than the views is made finer first, so that it does not alias."""
    factor = max(int(min(layout.side_for(fusion.density), 2048) / max(shape)), 1)
    if (
        layout.old is not None
        and layout.old.shape[:2] == shape
        and (fusion.asset.region or layout.is_cut_out)
    ):
        factor = 1
    texture = _texture(fusion, layout, (shape[0] * factor, shape[1] * factor), job)
    if factor > 1:
        texture = to_bytes(shrink(texture[None] / 255, factor)[0])
    surface = fusion.asset.surface
    olds = (surface.base_colours[slot] for slot in layout.slots(surface))
    were_jpeg = {old.is_jpeg for old in olds if old.texture is not None}
    return encode_picture(texture, keeps_jpeg and were_jpeg == {True})


def to_document(
    fusion: FusedTexture, size: int, job: Job, edit: MaterialEdit | None = None
) -> Document:
    """Returns the asset with its new base colour, if any was fused, and the maps of `edit`.

    `size` is the longer side of each texture, or 0 to suit the views and the old textures.
    """
    edit, layouts, asset = edit or MaterialEdit(), fusion.layouts, fusion.asset
    sources = (PLAIN_MATT.sources if fusion.settings.reset_surface else {}) | edit.sources
    if isinstance(colours := sources.pop(MapKind.BASE_COLOUR, None), ViewMap):
        fusion = fusion.repainted(colours.images, colours.ids, job.part(0, 8))
    shapes = [_shape(fusion, layout, size, job) for layout in layouts]
    if sum(map(math.prod, shapes)) > MAX_TEXELS:
        raise InputError(
            f"{len(layouts)} textures of this size are too many. Lower the texture size."
        )
    baker, updates = MapBaker(fusion, replace(edit, sources=sources), job.part(1, 8)), []
    for index, (layout, shape) in enumerate(zip(layouts, shapes, strict=True)):
        part = job.part(index, len(layouts))
        picture = None
        if fusion.paint is not None:
            picture = _picture(fusion, layout, shape, edit.keeps_jpeg, part.part(0, 2))
        corners = layout.corners.numpy() if layout.has_new_uvs else None
        maps = baker.maps(layout, shape, part.part(1, 2))
        updates.append(TextureUpdate(layout.faces.numpy(), picture, corners, maps))
    return repainted(asset.document, asset.parts, updates)
