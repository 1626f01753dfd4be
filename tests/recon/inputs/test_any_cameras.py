"""Camera files from strangers."""

import json

import pytest
from damage import damage
from helpers import lumps
from hypothesis import given, settings
from hypothesis import strategies as st

from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.recon.inputs.posed_views import load_posed_views
from comfyui_mvedit.tools.testing import shapes
from comfyui_mvedit.tools.testing.views import write_views


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("readers")


@pytest.fixture(scope="module")
def cameras(folder):
    write_views(folder / "views", lumps(shapes.MUSHROOM), count=3, size=32)
    tree = json.loads((folder / "views/transforms.json").read_text())
    return json.dumps(tree | {"w": 32, "cx": 16, "cy": 16})


@settings(max_examples=60)
@given(st.data())
def test_any_damaged_camera_file_loads_or_is_refused(folder, cameras, data):
    damage(tree := json.loads(cameras), data)
    (folder / "views/transforms.json").write_text(json.dumps(tree))
    try:
        posed = load_posed_views(folder / "views")
    except InputError:
        return
    assert posed.views.cameras.matrices().isfinite().all() and posed.frame.scale > 0
