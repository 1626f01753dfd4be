"""What a user should see of an asset before spending minutes on it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..assets.asset import Asset
from ..assets.selection import part_names
from ..core.cameras import Cameras
from ..core.job import Job
from ..texture.report import new_uvs_report
from ..texture.settings import TextureSettings
from ..texture.uv_choice import plan_layouts
from .pictures import shaded_views, turntable

SIZE = 160


@dataclass(frozen=True)
class Summary:
    """An asset in a picture and a few words."""

    picture: Tensor
    """[H, 3 H, 3] from its front, its side and above, as the cameras take those to be."""
    facts: str
    uvs: str
    names: list[str]
    """All that Select Region takes."""
    notice: str | None

    @staticmethod
    def of(asset: Asset, job: Job) -> "Summary":
        """Renders the asset, and tries its UVs."""
        front, tree = asset.front or 0, asset.document.json
        angles = (0, 0.1), (torch.pi / 2, 0.1), (0, 1.5)
        cameras = Cameras.joined(*(turntable(1, front + turn, rise) for turn, rise in angles))
        counts = {
            "triangle": len(asset.surface.mesh.faces),
            "part": len(asset.parts),
            "animation": len(tree.get("animations", [])),
        }
        settings = TextureSettings()
        verdict = new_uvs_report(asset, plan_layouts(asset, settings, job), settings)
        return Summary(
            torch.cat(list(shaded_views(asset.surface, cameras, SIZE, job)), 1),
            ", ".join(f"{n:,} {what}{'s' * (n > 1)}" for what, n in counts.items() if n),
            verdict or "Its UVs can be painted as they are.",
            sorted(set().union(*part_names(asset)), key=str.casefold),
            asset.notice,
        )
