"""Times `mvedit reconstruct` on views of reference meshes, and has a yardstick score the results."""

import tempfile
from pathlib import Path
from statistics import mean

from .measure import mvedit, yardstick_output

SCORES = "psnr", "fscore", "detail", "iou"


def table(yardstick: Path, meshes: list[Path], recipes: list[str], jitter: bool) -> None:
    def show(name: str, recipe: str, row: list[float]) -> None:
        print(
            f"| {name} | {recipe} | {row[0]:.0f} s | {row[1]:.1f} dB | "
            + " | ".join(f"{x:.3f}" for x in row[2:])
            + " |",
            flush=True,
        )

    print("| Object | Recipe | Time | PSNR | F-score | Detail | IoU |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for index, mesh in enumerate(meshes):
            yardstick_output(
                yardstick, "views", mesh, Path(scratch, str(index)), *["--jitter"] * jitter
            )
        for recipe in recipes:
            rows = []
            for index, mesh in enumerate(meshes):
                result = Path(scratch, f"{index}-{recipe}.glb")
                seconds, _ = mvedit(
                    "reconstruct", Path(scratch, str(index)), "-o", result, "--recipe", recipe
                )
                scores = yardstick_output(yardstick, "score", result, mesh)
                rows.append([seconds, *(scores[name] for name in SCORES)])
                show(mesh.stem, recipe, rows[-1])
            show("**mean**", recipe, [mean(column) for column in zip(*rows, strict=True)])
