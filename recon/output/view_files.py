"""Views of an asset as files, to paint over anywhere and project back."""

import json

import numpy as np
import torch

from ..assets.asset import Asset
from ..core.cameras import Cameras
from ..core.depth import depth_hint
from ..core.files import picture_file
from ..core.job import Job
from ..core.render import Render, render_views
from ..inputs.camera_files import HIDDEN_PARTS, OBJECT_BOUNDS
from ..planning.plan import Plan, plan_views
from ..planning.settings import Placement


def planned_views(
    asset: Asset, count: int, size: int, placement: Placement, job: Job
) -> tuple[Plan, Render]:
    """Plans `count` views of the asset, and renders them unlit."""
    plan = plan_views(asset, count, placement, job.part(0, 2))
    return plan, render_views(
        asset.surface.to(job.device).render, plan.cameras, None, size, job.part(1, 2)
    )


def view_files(asset: Asset, cameras: Cameras, render: Render) -> dict[str, bytes]:
    """Returns, by name, each view's colour, depth, normals and mask, and their transforms.json."""
    size, frame = render.alpha.shape[1], asset.frame
    pictures = {
        "view": torch.cat([render.colour / render.alpha.clamp_min(1e-6), render.alpha], -1),
        "depth": depth_hint(render.depth, render.alpha)[..., 0],
        "normal": render.normal_map(),
        "mask": render.alpha[..., 0],
    }
    poses, hidden = cameras.poses.double().numpy(), cameras.hides(asset.surface.part_count)
    poses[:, :3, :3], poses[:, :3, 3] = (
        frame.rotation.T @ poses[:, :3, :3],
        frame.to_user(poses[:, :3, 3]),
    )
    files: dict[str, bytes] = {}
    frames = []
    for index, lens in enumerate((cameras.intrinsics * size).tolist()):
        names = {kind: f"{kind}_{index:03}.png" for kind in pictures}
        files |= {names[kind]: picture_file(batch[index]) for kind, batch in pictures.items()}
        entry = {
            "file_path": names["view"],
            "mask_path": names["mask"],
            "transform_matrix": poses[index].tolist(),
        }
        entry |= dict(zip(("fl_x", "fl_y", "cx", "cy"), lens, strict=True))
        frames.append(
            entry
            | (
                {HIDDEN_PARTS: hidden[index].nonzero()[:, 0].tolist()}
                if hidden[index].any()
                else {}
            )
        )
    points = frame.to_user(asset.surface.mesh.vertices.double().numpy())
    bounds = np.stack([points.min(0), points.max(0)]).tolist()
    document = {"w": size, "h": size, OBJECT_BOUNDS: bounds, "frames": frames}
    return files | {"transforms.json": json.dumps(document, indent=1).encode()}
