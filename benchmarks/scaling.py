"""Time and peak memory of `mvedit project`, as the mesh and the texture grow."""

import tempfile
from pathlib import Path

from ..recon.assets import sample
from ..recon.assets.asset import Asset
from ..tools.testing.views import write_views
from .measure import mvedit

EGG = [((0.0, 0.0, 0.0), (0.6, 1.0, 0.7), (0.8, 0.5, 0.2))]
CASES = [(50_000, 1024, True), (500_000, 1024, True), (50_000, 4096, True), (500_000, 4096, True)]
CASES += [(50_000, 1024, False), (500_000, 1024, False)]


def table() -> None:
    print("| Faces | UVs | Texture | Time | Peak memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        views = write_views(Path(scratch, "views"), Asset.of(sample.lumps(EGG)), 32, 256)
        for index, (faces, size, has_uvs) in enumerate(CASES):
            document = sample.lumps(EGG, rings=round((faces / 4) ** 0.5))
            mesh = Path(scratch, "mesh.glb")
            if not has_uvs:
                del document.json["meshes"][0]["primitives"][0]["attributes"]["TEXCOORD_0"]
            mesh.write_bytes(document.to_glb())
            result = Path(scratch, f"{index}.glb")
            seconds, peak = mvedit(
                "project", mesh, views, "-o", result, "--texture-size", str(size)
            )
            uvs = "kept" if has_uvs else "new"
            print(
                f"| {faces:,} | {uvs} | {size}² | {seconds:.1f} s | {peak / 2**30:.2f} GB |",
                flush=True,
            )
