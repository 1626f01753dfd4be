"""Measures the input view's pose, and six-view fits with and without normals, on reference meshes."""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

from ..recon.assets.asset import Asset
from ..recon.assets.readers.load import load_asset
from ..recon.core.job import CPU, Job
from ..recon.fitting.fit import Fit
from ..recon.fitting.input_view import rough_fit
from ..recon.fitting.recipes import FROM_IMAGE
from ..recon.inputs.grid import VERSIONS, from_grids
from ..recon.inputs.pose_estimation import locate
from ..recon.output.new_mesh import to_document
from ..tools.testing.grids import front_picture, sheets, shots, unit_frame

JOB, VERSION = Job(CPU), VERSIONS["v1.2"]
SHOTS = (-10, 30), (5, 45), (20, 20), (35, 30), (50, 45)
"""The elevation and the field of view of each input picture."""


def elevation_errors(asset: Asset, size: int) -> list[float]:
    frame = unit_frame(asset)
    colours, _ = sheets(shots(asset, frame, VERSION.cameras(), size))
    fit = rough_fit(from_grids(colours, VERSION).views, JOB)
    return [
        abs(locate(fit, front_picture(asset, frame, *shot, size), JOB).elevation - shot[0])
        for shot in SHOTS
    ]


def rebuilt(asset: Asset, size: int, with_normals: bool) -> bytes:
    """A GLB in the asset's own coordinates."""
    frame = unit_frame(asset)
    render = shots(asset, frame, VERSION.cameras(), size)
    colours, normals = sheets(render)
    views = from_grids(colours, VERSION, normals=normals).views
    if not with_normals:
        views = replace(views, guide_normals=None)
    fit = Fit.start(views, FROM_IMAGE, 0, JOB).finished(views, JOB)
    fit = fit.converted(JOB).finished(views, JOB)
    return to_document(fit, views.cameras, frame, 10_000, 512, JOB).to_glb()


def table(meshes: list[Path], size: int, yardstick: Path | None) -> None:
    errors = []
    for mesh in meshes:
        errors += (mesh_errors := elevation_errors(load_asset(mesh), size))
        print(mesh.stem, *(f"{error:.1f}" for error in mesh_errors), flush=True)
    print(f"median {median(errors):.1f}, worst {max(errors):.1f} degrees")
    if yardstick is None:
        return
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "result.glb")
        for mesh in meshes:
            for with_normals in (False, True):
                result.write_bytes(rebuilt(load_asset(mesh), size, with_normals))
                command = [sys.executable, str(yardstick), "score", str(result), str(mesh)]
                scores = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
                print(mesh.stem, "normals" if with_normals else "plain", scores, flush=True)
