"""Times `mvedit reconstruct --mesh` on views of swelled meshes, and has a yardstick score the results."""

import tempfile
from pathlib import Path
from statistics import mean

import numpy as np

from ..recon.assets.readers.load import load_asset
from .measure import mvedit, yardstick_output


def _damage(result: Path, source: Path) -> tuple[float, float, float]:
    """Returns the share of flipped faces, and the furthest move and widest crack as shares of the size."""
    new, old = load_asset(result), load_asset(source)
    after, before = (np.concatenate([p.positions[p.faces] for p in a.parts]) for a in (new, old))
    size = 2 * old.frame.scale * float(old.surface.mesh.vertices.norm(dim=1).max())
    cosines = (new.surface.face_normals * old.surface.face_normals).sum(1)
    _, first, places = np.unique(before.reshape(-1, 3), True, True, axis=0)
    corners = after.reshape(-1, 3)
    move, crack = (
        np.linalg.norm(corners - other, axis=1).max() / size
        for other in (before.reshape(-1, 3), corners[first[places.ravel()]])
    )
    return float((cosines < 0).float().mean()), move, crack


def table(yardstick: Path, swell: Path, meshes: list[Path], jitter: bool, unchanged: bool) -> None:
    def show(name: str, row: list[float]) -> None:
        cells = "{:.0f} s | {:.1f} dB | {:.3f} | {:.2%} | {:.2%} | {:.5%}".format(*row)
        print(f"| {name} | {cells} |", flush=True)

    print(
        "| Object | Time | PSNR | F-score | Flipped | Furthest move | Widest crack |\n"
        + "|---" * 7
        + "|"
    )
    rows = []
    for mesh in meshes:
        with tempfile.TemporaryDirectory() as scratch:
            target, views, result = (Path(scratch, name) for name in ("a.glb", "views", "b.glb"))
            if unchanged:
                target = mesh
            else:
                yardstick_output(swell, "swell", mesh, target)
            yardstick_output(yardstick, "views", target, views, *["--jitter"] * jitter)
            seconds, _ = mvedit("reconstruct", views, "--mesh", mesh, "-o", result)
            scores = yardstick_output(yardstick, "score", result, target)
            rows.append([seconds, scores["psnr"], scores["fscore"], *_damage(result, mesh)])
        show(mesh.stem, rows[-1])
    show("**mean**", [mean(column) for column in zip(*rows, strict=True)])
