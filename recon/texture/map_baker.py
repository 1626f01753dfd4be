"""Bakes the new roughness, metallic, normal, emissive and occlusion maps of a fusion's layouts."""

import math
from functools import cached_property, partial

import torch
from torch import Tensor

from ..assets.map_kinds import NEUTRAL, MapKind
from ..assets.maps import MaterialMap
from ..assets.tangents import TangentFrames
from ..assets.writers.material_maps import NewMaps, encoded_maps
from ..core.files import encode_picture
from ..core.images import Colour, resize, to_bytes
from ..core.job import Job
from ..core.mesh import Fragments, rows
from ..kernels.gather import gather
from ..kernels.sight import best_taps
from ..lighting.normals import SmoothSurface
from ..lighting.shadows import ShadowMaps
from ..uv.texels import Shape, pad
from .fused_texture import FusedTexture, Paint
from .fusion import normalised
from .layout import TextureLayout
from .material_edit import FromMesh, MaterialEdit, ViewMap
from .normal_detail import normal_detail, with_detail

PAIR = MapKind.ROUGHNESS, MapKind.METALLIC
"""glTF keeps these in one texture."""
SKY_LIGHTS, SKY_SIZE = 160, 384


class MapBaker:
    """Fuses what an edit has views of, once, and then bakes any layout."""

    def __init__(self, fusion: FusedTexture, edit: MaterialEdit, job: Job) -> None:
        self.fusion, self.edit, self.job = fusion, edit, job
        geometry = fusion.geometry.on(job.device)
        self.surface, self.region = geometry.compositor.surface, geometry.compositor.region
        self.seen = geometry.projection.visibility
        kinds = {*edit.sources, *(PAIR if edit.sources.keys() & set(PAIR) else ())}
        self.old = {kind: MaterialMap.of(fusion.asset, kind, job.device) for kind in sorted(kinds)}
        views = [
            (kind, source) for kind, source in edit.sources.items() if isinstance(source, ViewMap)
        ]
        self.paints = {
            kind: self._fused(kind, source, job.part(index, len(views)))
            for index, (kind, source) in enumerate(views)
        }

    @cached_property
    def frames(self) -> TangentFrames:
        """Those of the new textures."""
        corners = rows(self.surface.uvs, self.surface.mesh.faces)
        for layout in self.fusion.layouts:
            corners[layout.faces] = layout.corners.to(corners.device)
        return TangentFrames.of(self.surface, corners)

    @cached_property
    def _sky(self) -> tuple[SmoothSurface, ShadowMaps]:
        return SmoothSurface.of(self.surface), ShadowMaps.of_sky(
            self.surface, SKY_LIGHTS, SKY_SIZE, self.job
        )

    def _fused(self, kind: MapKind, source: ViewMap, job: Job) -> Paint:
        images = resize(source.images.to(job.device), self.seen.trust.shape[1])
        if kind == MapKind.NORMAL:
            cameras = self.seen.cameras[source.ids]
            images = normal_detail(images, cameras, self.old[kind], self.frames, job.part(0, 2))
        return self.fusion.fused_map(images, source.ids, job.part(1, 2))

    def _occlusion(self, sites: Fragments) -> Tensor:
        """The more open of a face's two sides counts, since files get their winding wrong."""
        smooth, sky = self._sky
        points, normals = smooth.at(sites)
        front, back = (sky.openness(points, side)[:, :1] for side in (normals, -normals))
        return front.maximum(back).expand(-1, 3)

    def _values(self, kind: MapKind, sites: Fragments, layers: int) -> Tensor:
        """Returns the texels [N, 3] that show `sites` [N layers]."""
        first, source = sites[::layers], self.edit.sources.get(kind)
        old = self.old[kind].at(first, self.frames if kind == MapKind.NORMAL else None)
        if source is None:
            return old
        points, scores = self.seen.scores(self.surface, sites)
        if isinstance(source, FromMesh):
            new = self._occlusion(sites).view(-1, layers, 3).mean(1)
        elif isinstance(source, ViewMap):
            paint, size = self.paints[kind], self.seen.trust.shape[1]
            taps = best_taps(points, scores, self.seen.cameras, paint.weights, size, paint.focus)
            new, is_seen = normalised(gather(paint.canvases, taps.view(len(old), -1, 4))).split(
                3, 1
            )
            if kind == MapKind.NORMAL:
                new = with_detail(old, new).where(is_seen > 0, old)
            elif paint.fill is not None:
                filled = paint.fill.at(points[::layers], self.surface.face_parts[first.faces])
                new = new.where(is_seen > 0, filled)
        else:
            new = old.new_tensor(source).expand_as(old)
        if self.region is None:
            return new
        return old.lerp(
            new, self.region.weights(sites.faces, points).view(-1, layers).amax(1, keepdim=True)
        )

    def _baked(
        self, kinds: list[MapKind], layout: TextureLayout, shape: Shape, job: Job
    ) -> dict[MapKind, Tensor]:
        texture = torch.zeros(math.prod(shape), 3 * len(kinds), dtype=torch.uint8)
        painted = torch.zeros(math.prod(shape), dtype=torch.bool)
        for tile in layout.texels(shape, layout.layers, job):
            sites = self.surface.at(tile.faces.flatten(), tile.weights.flatten(0, 1))
            values = torch.cat([self._values(kind, sites, layout.layers) for kind in kinds], 1)
            indices = tile.indices.cpu()
            texture[indices], painted[indices] = to_bytes(values).cpu(), True
        texture = texture.view(*shape, -1)
        pad(painted.view(shape), texture)
        return dict(zip(kinds, texture.split(3, -1), strict=True))

    def _old_textures(self, kind: MapKind, layout: TextureLayout) -> list[bool]:
        """Whether each of the layout's old pictures of a map is a JPEG."""
        pictures = (
            self.old[kind].surface.base_colours[slot]
            for slot in layout.slots(self.fusion.asset.surface)
        )
        return [picture.is_jpeg for picture in pictures if picture.texture is not None]

    def _encoded(self, kinds: list[MapKind], pixels: Tensor, layout: TextureLayout) -> bytes:
        were_jpeg = [flag for kind in kinds for flag in self._old_textures(kind, layout)]
        return encode_picture(pixels, self.edit.keeps_jpeg and bool(were_jpeg) and all(were_jpeg))

    def maps(self, layout: TextureLayout, shape: Shape, job: Job) -> NewMaps:
        """Returns the layout's new maps. One that is the same everywhere needs no picture."""
        sources, is_whole = self.edit.sources, not layout.is_partial(self.fusion.asset.region)
        plain: dict[MapKind, Colour] = {
            k: s for k, s in sources.items() if is_whole and isinstance(s, tuple)
        }
        kinds = [kind for kind in self.old if kind not in plain]
        if not any(
            kind in sources or self._old_textures(kind, layout) for kind in kinds if kind in PAIR
        ):
            kinds = [kind for kind in kinds if kind not in PAIR]
        baked = self._baked(kinds, layout, shape, job) if kinds else {}
        for kind in kinds:
            texel = baked[kind][0, 0]
            is_neutral = (
                kind not in NEUTRAL
                or (texel / 255 - torch.tensor(NEUTRAL[kind])).abs().max() < 0.003
            )
            if is_neutral and (baked[kind] == texel).all():
                plain[kind] = NEUTRAL.get(kind) or (int(texel[0]) / 255,) * 3
                del baked[kind]
        return {**plain, **encoded_maps(baked, partial(self._encoded, layout=layout))}
