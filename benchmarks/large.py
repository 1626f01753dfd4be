"""Time and peak memory of `mvedit project` on large and awkward inputs."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from .measure import measured

BALL, VIEWS = "scan 5000 1024", "views 32 256"
CASES = [
    (BALL, VIEWS),
    (BALL, "views 16 3840 2160"),
    (BALL, "views 300 256"),
    ("shared 250 200000", VIEWS),
    ("shared 400 200000", VIEWS),
    ("onion 24", "views 32 512"),
    ("mats 500", VIEWS),
    ("obj 5000", VIEWS),
    ("inst 500 200", VIEWS),
    ("mirror 2048", VIEWS),
    ("leaves 20000", VIEWS),
    ("ext 1024", VIEWS),
    ("stl 10100000", VIEWS),
    ("scan 5000 16384", VIEWS),
]
AT_THE_LIMITS = [
    ("scan 9990000 4096", VIEWS),
    ("stl 2000000", VIEWS),
    ("mats 16 8192", VIEWS),
    ("empties 199000", VIEWS),
    (BALL, "views 512 2048"),
]


def _made(generator: Path, recipe: str, folder: Path) -> Path:
    kind, *numbers = recipe.split()
    suffix = {"views": "", "obj": ".obj", "stl": ".stl"}.get(kind, ".glb")
    if not (path := folder / (recipe.replace(" ", "_") + suffix)).exists():
        subprocess.run([sys.executable, generator, kind, path, *numbers], check=True)
    return path


def table(generator: Path, limits: bool, only: str) -> None:
    print("| Mesh | Views | Time | Peak memory | Result |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for index, case in enumerate(AT_THE_LIMITS if limits else CASES):
            if re.search(only, " ".join(case)):
                mesh, views = (_made(generator, recipe, Path(scratch)) for recipe in case)
                result = Path(scratch, f"{index}.glb")
                seconds, peak, error = measured("project", mesh, views, "-o", result)
                sizes = (
                    error
                    or " to ".join(f"{p.stat().st_size / 1e6:.1f}" for p in (mesh, result)) + " MB"
                )
                cells = (
                    *(f"`{recipe}`" for recipe in case),
                    f"{seconds:.0f} s",
                    f"{peak / 1e9:.1f} GB",
                )
                print(f"| {' | '.join(cells)} | {sizes} |", flush=True)
