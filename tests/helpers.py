import json
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from comfyui_mvedit.cli.workflow import set_inputs
from comfyui_mvedit.recon.assets import sample
from comfyui_mvedit.recon.assets.asset import Asset
from comfyui_mvedit.recon.assets.readers.load import read_document
from comfyui_mvedit.recon.assets.surface import Surface
from comfyui_mvedit.recon.core.images import WHITE
from comfyui_mvedit.recon.core.job import Job
from comfyui_mvedit.recon.core.render import render_views
from comfyui_mvedit.tools.testing import rig
from comfyui_mvedit.tools.testing.views import ring

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
CPU = Job(torch.device("cpu"))
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the public test files in ../shared are absent"
)


def reduced(graph, *counts, **named_counts):
    """A small graph, less the de-lighting and the planning of cameras, whose cost does not shrink."""
    set_inputs(graph, "MVEditTextureSettings", delight=0)
    set_inputs(graph, "MVEditMultiViewLatents", cameras="ring")
    return rig.reduced(graph, *counts, **named_counts)


def checked(glb):
    """Runs the Khronos validator on a GLB (bytes or a path), and loads it."""
    data = glb if isinstance(glb, bytes) else glb.read_bytes()
    modules = Path(sys.prefix, "node_modules")
    if shutil.which("node") and (modules / "gltf-validator").is_dir():
        command = ["node", ROOT / "tests/validate.js"]
        environment = os.environ | {"NODE_PATH": str(modules)}
        report = subprocess.run(
            command, input=data, env=environment, capture_output=True, check=True
        )
        assert json.loads(report.stdout) == []
    else:
        assert not os.environ.get("CI"), "CI must have the Khronos validator"
        warnings.warn(
            "GLBs are not validated: install Node.js, then run `quickstart.py test`", stacklevel=1
        )
    return Asset.of(read_document(data, "result.glb"))


def lumps(ellipsoids):
    return Asset.of(sample.lumps(ellipsoids))


def look(asset, like=None, cameras=None, size=96):
    """Unlit views of `asset`, placed as the asset `like` is."""
    surface = Surface.of(asset.document, asset.parts, (like or asset).frame)
    return render_views(surface.render, cameras or ring(6), None, size, CPU)


def iou(result, reference):
    a, b = look(result, reference).alpha, look(reference).alpha
    return float(torch.minimum(a, b).sum() / torch.maximum(a, b).sum())


def mean_colour(asset):
    render = look(asset)
    return render.colour.sum((0, 1, 2)) / render.alpha.sum()


def f_score(result, reference):
    """Of the surface that twelve cameras see, within 1% of the reference's diameter."""
    surfaces = (Surface.of(a.document, a.parts, reference.frame) for a in (result, reference))
    ours, theirs = (s.fragments(ring(12), 256).interpolate(s.mesh.vertices) for s in surfaces)
    reach = 0.02 * float(reference.surface.mesh.vertices.norm(dim=1).max())
    precision, recall = (
        (KDTree(b).query(a[::16])[0] < reach).mean() for a, b in ((ours, theirs), (theirs, ours))
    )
    return 2 * precision * recall / (precision + recall)


def psnr(result, reference, cameras=None, size=96):
    """On white, over the pixels that either covers."""
    a, b = look(result, reference, cameras, size), look(reference, None, cameras, size)
    errors = (a.image(WHITE) - b.image(WHITE)).square()[a.alpha.maximum(b.alpha)[..., 0] > 0]
    return float(-10 * errors.mean().log10())


def bounds(asset):
    points = np.concatenate([part.positions[part.faces.ravel()] for part in asset.parts])
    return np.stack([points.min(0), points.max(0)])


def _tables(part):
    return [part.primitive["attributes"], *part.primitive.get("targets", [])]


def _faces(corners):
    return {face.tobytes() for face in corners}


def rejoined(result, source):
    """For each part of `source`, the parts of `result` that hold its faces. A region may split one."""
    groups = {(part.node, part.slot): [] for part in source.parts}
    for index, part in enumerate(result.parts):
        owner = part.node, part.slot
        if owner not in groups:
            faces = _faces(part.positions[part.faces])
            owner = next(
                (old.node, old.slot)
                for old in source.parts
                if old.node == part.node and faces <= _faces(old.positions[old.faces])
            )
        groups[owner].append(index)
    return list(groups.values())


def assert_intact(result, source):
    """Everything but base colour is the same, corner for corner."""
    new, old = result.document, source.document
    assert [n | {"mesh": 0} for n in new.json["nodes"]] == [
        n | {"mesh": 0} for n in old.json["nodes"]
    ]

    def resolved(document, entry):
        if isinstance(entry, list):
            return [resolved(document, item) for item in entry]
        if not isinstance(entry, dict):
            return entry
        arrays = ("input", "output", "inverseBindMatrices")
        return {
            k: document.raw(v).tolist() if k in arrays else resolved(document, v)
            for k, v in entry.items()
        }

    for kind in ("skins", "animations", "scenes"):
        assert resolved(new, new.json.get(kind)) == resolved(old, old.json.get(kind))
    for group, before in zip(rejoined(result, source), source.parts, strict=True):
        pieces = [result.parts[index] for index in group]
        assert sum(len(piece.faces) for piece in pieces) == len(before.faces)
        for table, had in enumerate(_tables(before)):
            for name, accessor in had.items():
                expected = old.raw(accessor)[before.faces]
                for piece in pieces:
                    kept = _tables(piece)[table]
                    places = [other for other in kept if other.split("_")[0] == name.split("_")[0]]
                    found = [new.raw(kept[place])[piece.faces] for place in places]
                    if len(pieces) == 1:
                        assert any(np.array_equal(values, expected) for values in found), name
                    else:
                        assert any(_faces(values) <= _faces(expected) for values in found), name
        after = pieces[-1]
        if "material" in before.primitive:
            materials = [
                d.json["materials"][p.primitive["material"]]
                for d, p in ((new, after), (old, before))
            ]
            for key in ("name", "alphaMode", "alphaCutoff", "doubleSided", "emissiveFactor"):
                assert materials[0].get(key) == materials[1].get(key)
    assert np.array_equal(bounds(result), bounds(source))


class Log(list):
    """The classes of the nodes that ran, by the node that they show on."""

    def __init__(self, graph):
        self.graph = graph

    def __call__(self, kind, data):
        if kind == "executing" and data.get("display_node"):
            self.append(self.graph[data["display_node"]]["class_type"])


def is_rigged(asset):
    moves = asset.document.json.get("skins") or asset.document.json.get("animations")
    return bool(moves) or any(part.primitive.get("targets") for part in asset.parts)


def posed(source):
    """The document at the end of its first animation."""
    document = source.copy()
    clip = document.json["animations"][0]
    for channel in clip["channels"]:
        sampler, target = clip["samplers"][channel["sampler"]], channel["target"]
        keys = document.read(sampler["output"]).reshape(len(document.raw(sampler["input"])), -1)
        document.json["nodes"][target["node"]][target["path"]] = keys[-1].tolist()
    return document
