"""What lies between a texel's fused colour and its final one."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..assets.asset import Asset
from ..assets.region import Region
from ..assets.surface import Surface
from ..core.mesh import Fragments, rows
from ..kernels.sight import TAPS
from .fill import MAX_POINTS, ColourFill


@dataclass(frozen=True)
class TexelCompositor:
    """Combines fused colours with the old texture, the region and the fill."""

    surface: Surface
    region: Region | None
    has_flat_colour: Tensor
    """[F] whether a face's part had one flat colour, which is not worth keeping."""
    adds_to_old: bool = False
    retention: float | None = None
    """How much of the old colour is left where no view reaches, from 0 to 1.

    The rest comes from the painted surface around. None leaves such texels exactly as they are.
    """
    fill: ColourFill | None = None

    @staticmethod
    def of(asset: Asset) -> "TexelCompositor":
        """Returns the compositor of `asset`, with nothing to fill from yet."""
        return TexelCompositor(asset.surface, asset.region, _flat_coloured(asset))

    def filled_from(self, fused: Tensor, sites: Fragments, points: Tensor) -> "TexelCompositor":
        """Returns it with a fill made of the texels `fused` [N, 4], which are at `sites` and `points`."""
        if self.adds_to_old:
            return self
        some = slice(None, None, 1 + len(fused) // MAX_POINTS)
        colours, sites = fused[some].clone(), sites[some]
        if self.retention:
            colours[:, :3] -= self.retention * self.surface.colours(sites)[:, :3] * colours[:, 3:]
        parts = self.surface.face_parts[sites.faces]
        return replace(
            self, fill=ColourFill.of(points[some], colours, parts, self.surface.part_count)
        )

    def texels(
        self, fused: Tensor, taps: Tensor, sites: Fragments, points: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns opaque sRGB texels [N, 4] from those `fused` at `taps`, and how much of each is new.

        `sites` and `points` have several layers to a texel, of which the most changed one wins.
        """
        layers, texels = len(points) // len(fused), torch.ones_like(fused)
        seen = taps[:, ::TAPS, 3].sum(1) > 0
        colours, shares = self._colours(fused, seen, sites[::layers], points[::layers])
        for layer in range(1, layers):
            others, layer_shares = self._colours(
                fused, seen, sites[layer::layers], points[layer::layers]
            )
            colours = torch.where((layer_shares > shares)[:, None], others, colours)
            shares = shares.maximum(layer_shares)
        texels[:, :3] = colours
        return texels, shares

    def _colours(
        self, fused: Tensor, seen: Tensor, sites: Fragments, points: Tensor
    ) -> tuple[Tensor, Tensor]:
        colours = fused[:, :3].clone()
        share = torch.ones_like(fused[:, 3])
        if self.region is not None:
            share = self.region.weights(sites.faces, points)
        if self.adds_to_old:
            old = self.surface.colours(sites)[:, :3]
            return torch.addcmul(old, colours, share[:, None]).clamp(0, 1), share * fused[:, 3]
        # What is seen, but only in pixels that cannot be trusted, is filled too.
        renewed = seen | rows(self.has_flat_colour, sites.faces) | (self.retention is not None)
        filled = (renewed & (fused[:, 3] == 0) & (share > 0)).nonzero()[:, 0]
        assert self.fill is not None
        colours[filled] = self.fill.at(points[filled], self.surface.face_parts[sites.faces[filled]])
        if self.retention:
            colours[filled] += self.retention * self.surface.colours(sites[filled])[:, :3]
        share = share * renewed
        kept = (share < 1).nonzero()[:, 0]
        old = self.surface.colours(sites[kept])[:, :3]
        colours[kept] = torch.lerp(old, colours[kept].clamp(0, 1), share[kept, None])
        return colours.clamp(0, 1), share


def _flat_coloured(asset: Asset) -> Tensor:
    surface = asset.surface
    flat = [
        p.texture is None or bool((p.texture == p.texture[0, 0]).all())
        for p in surface.base_colours
    ]
    tints = surface.tints[:, :3].split([len(part.positions) for part in asset.parts])
    even = torch.tensor([bool((part_tints == part_tints[0]).all()) for part_tints in tints])
    return (even & torch.tensor(flat)[surface.part_materials])[surface.face_parts]
