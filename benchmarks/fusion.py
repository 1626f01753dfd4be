"""Times texture fusion beside Open3D's `project_images_to_albedo` (`pip install open3d`)."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import open3d
import torch

from ..recon.assets.asset import Asset
from ..recon.assets.readers.load import load_asset
from ..recon.core.images import to_bytes
from ..recon.core.job import CPU, Job
from ..recon.core.views import Views
from ..recon.inputs.posed_views import load_posed_views
from ..recon.texture.fused_texture import FusedTexture
from ..recon.texture.settings import TextureSettings

SIZE = 1024


def _seconds(work: Callable[[], object]) -> float:
    """The best of three, so that neither side pays for loading its libraries."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def _open3d(asset: Asset, views: Views) -> Callable[[], object]:
    tensor, surface = open3d.core.Tensor, asset.surface
    mesh = open3d.t.geometry.TriangleMesh(
        tensor(surface.mesh.vertices.numpy()), tensor(surface.mesh.faces.numpy())
    )
    uvs = surface.uvs * torch.tensor([1, -1]) + torch.tensor([0, 1])
    mesh.triangle.texture_uvs = tensor(uvs[surface.mesh.faces].numpy())
    images = [
        open3d.t.geometry.Image(tensor(to_bytes(i).contiguous().numpy())) for i in views.images
    ]
    lenses = [
        tensor(np.array([[fx, 0, cx - 0.5], [0, fy, cy - 0.5], [0, 0, 1]]))
        for fx, fy, cx, cy in (views.cameras.intrinsics * views.size).tolist()
    ]
    to_opencv = np.diag([1.0, -1, -1, 1])
    poses = [tensor(to_opencv @ np.linalg.inv(pose)) for pose in views.cameras.poses.numpy()]
    return lambda: mesh.project_images_to_albedo(images, lenses, poses, SIZE, False)


def measure(mesh: Path, folder: Path) -> str:
    asset, job = load_asset(mesh), Job(CPU)
    views = load_posed_views(folder).within(asset.frame)
    ids = torch.arange(len(views))

    def first() -> FusedTexture:
        start = FusedTexture.start(
            asset, views.cameras, views.size, TextureSettings(), job, texture_size=SIZE
        )
        return start.fused(views, ids, job)

    fusion = first()
    theirs, ours = _seconds(_open3d(asset, views)), _seconds(first)
    later = _seconds(lambda: fusion.fused(views, ids, job))
    return (
        f"| {mesh.stem} | {folder.name} | {theirs:.2f} s | {ours:.2f} s ({theirs / ours:.1f}x) "
        f"| {later:.2f} s ({theirs / later:.1f}x) |"
    )


def table(pairs: list[Path]) -> None:
    print("| Mesh | Views | Open3D | First fusion | Each later one |\n|---|---|---|---|---|")
    for mesh, folder in zip(pairs[::2], pairs[1::2], strict=True):
        print(measure(mesh, folder), flush=True)
