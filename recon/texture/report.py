"""What the user is told about a new texture."""

import torch

from ..assets.asset import Asset
from .fused_texture import FusedTexture
from .layout import TextureLayout
from .settings import TextureSettings

MUCH_OUT_OF_REACH = 0.2
PROJECT_ADVICE = "Add views of it: `mvedit views` and Save Views plan them."


def texture_report(fusion: FusedTexture, advice: str) -> str:
    """Returns the share that the views paint, with `advice` if it is low, and what gets new UVs."""
    asset, share = fusion.asset, fusion.painted_share
    lines = [
        f"The views paint {share:.0%} of the {'surface' if asset.region is None else 'region'}."
    ]
    if share < 1 - MUCH_OUT_OF_REACH:
        lines.append(f"The rest is out of their reach. {advice}")
    return " ".join(filter(None, [*lines, new_uvs_report(asset, fusion.layouts, fusion.settings)]))


def new_uvs_report(
    asset: Asset, layouts: list[TextureLayout], settings: TextureSettings
) -> str | None:
    """Returns which objects get new UVs, and why, if any do."""
    if not (moved := [layout.faces for layout in layouts if layout.has_new_uvs]):
        return None
    nodes = (part.node for part in asset.parts_of(torch.cat(moved)))
    tree = asset.document.json
    names = list(dict.fromkeys(str(tree["nodes"][n].get("name", f"node {n}")) for n in nodes))
    listed = ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)
    reason = "the faces have none, or share their texels with others"
    reason = "that was asked for" if settings.new_uvs else reason
    return f"The base colour gets new UVs on {listed}, since {reason}. Any old ones stay as the next set."
