"""The image workflows on a real ComfyUI server, and the `image-to-3d` command."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import Log, bounds, checked, iou, lumps, reduced
from safetensors.torch import save_file

from comfyui_mvedit.cli import image
from comfyui_mvedit.cli.main import main, parser
from comfyui_mvedit.cli.workflow import ids, node, out, set_inputs
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.recon.core.files import picture_file
from comfyui_mvedit.recon.fitting.recipes import DEFAULT, RECIPES
from comfyui_mvedit.recon.inputs.camera_files import USER
from comfyui_mvedit.recon.inputs.grid import VERSIONS
from comfyui_mvedit.tools.testing import random_image_weights
from comfyui_mvedit.tools.testing.grids import LOPSIDED, front_picture, sheets, shots
from comfyui_mvedit.tools.testing.rig import watch

pytestmark = pytest.mark.slow

THING = lumps(LOPSIDED)


def write_inputs(folder):
    colour, alpha = front_picture(THING, USER, 15, 30, 64)[0].split(3, -1)
    grid, _ = sheets(shots(THING, USER, VERSIONS["v1.2"].cameras(), 64))
    rgba = torch.cat([colour / alpha.clamp_min(1e-6), alpha], -1)
    Path(folder, "image.png").write_bytes(picture_file(rgba))
    Path(folder, "grid.png").write_bytes(picture_file(grid[0]))


@pytest.fixture(scope="module")
def ready(rig):
    models = rig.home / "models"
    write_inputs(rig.home / "input")
    folders = "zero123plus-v1.2", "controlnet-zp12-normal-gen-v1"
    random_image_weights.write_zero123(*(models / "diffusers" / name for name in folders))

    weights = random_image_weights.ip_adapter([320] * 4, states=32, inner=64)
    save_file(weights, models / "ipadapter/ip-adapter-plus_sd15.safetensors")
    return rig


def small(graph):
    """Stand-ins for the models that only load at full size, and the least work."""
    for kind, probe in ("CLIPVisionLoader", "SmallClipVision"), ("LoadMoGeModel", "FlatMoGe"):
        graph |= {key: node(probe) for key in ids(graph, kind)}
    reduced(graph, steps=2, views=2)
    set_inputs(graph, "MVEditMultiViewLatents", size=64)
    set_inputs(graph, "MVEditCrossImageAttention", size=64)
    set_inputs(graph, "MVEditMatte", method="colour key")
    return graph


def arguments(*options):
    return parser().parse_args(["image-to-3d", "image.png", "-o", "out.glb", *options])


def test_image_to_3d_runs_through_normals_guidance_and_super_resolution(ready):
    graph = ready.workflow("image_to_3d_sd15")
    image.customise(graph, arguments("--views", "grid.png", "--strength", "1", "--seed", "4"))
    assert [graph[key]["inputs"]["denoise"] for key in ids(graph, "SplitSigmasDenoise")] == [1, 0.4]
    del small(graph)[ids(graph, "MVEditZero123Init")[0]]["inputs"]["remover"]
    watch(graph, "elevation", out(graph, "MVEditAddInputView", 3))
    result = ready.run(graph, log := Log(graph))
    assert abs(result.tensors["elevation"][0] - 15) < 6
    assert log.count("MVEditAdapterStep") == 3
    first, sharpened = map(checked, result.glbs)
    np.testing.assert_allclose(bounds(sharpened), bounds(first))


@pytest.mark.parametrize("name", ["image_retexture_sd15", "image_super_resolution_sd15"])
def test_guided_painting_runs(ready, name):
    graph = small(ready.workflow(name))
    set_inputs(graph, "LoadImage", image="image.png")
    checked(ready.run(graph, log := Log(graph)).glbs[0])
    assert {"MVEditIPAdapter", "MVEditCrossImageAttention"} <= set(log)


@pytest.mark.thorough
def test_text_to_3d_runs_from_a_drawn_picture(ready):
    graph = small(ready.workflow("text_to_3d_sd15"))
    graph |= {key: node("CentreRemover") for key in ids(graph, "LoadBackgroundRemovalModel")}
    set_inputs(graph, "EmptyLatentImage", width=64, height=64)
    set_inputs(graph, "KSampler", steps=1)
    set_inputs(graph, "MVEditZero123Init", runs=1, steps=1)
    assert len(list(map(checked, ready.run(graph).glbs))) == 2


def test_a_hunyuan3d_mesh_is_painted_and_refined(ready):
    """The host loads Hunyuan3D only at full size, so a mesh of its type stands in for its result."""
    graph = small(ready.workflow("refine_hunyuan3d_sd15"))
    set_inputs(graph, "LoadImage", image="image.png")
    graph["duck"] = node("MVEditLoadAsset", file="sample duck", front="none", up="+Y")
    graph[ids(graph, "VoxelToMesh")[0]] = node("MVEditAssetToMesh", asset=["duck", 0])
    assert len(list(map(checked, ready.run(graph).glbs))) == 2


def test_the_pocket_model_refines_a_ready_grid(ready):
    graph = ready.workflow("image_to_3d_pocket")
    image.customise(graph, arguments("--views", "grid.png", "--models", "pocket"))
    assert iou(checked(ready.run(reduced(graph, steps=4, iterations=8)).glbs[0]), THING) > 0.7


def test_zero123_init_generates_views_and_names_a_missing_model(ready):
    graph = {
        "image": node("LoadImage", image="image.png"),
        "model": node("MVEditLoadZero123", name="zero123plus-v1.2", normals=False),
        "remover": node("CentreRemover"),
    }
    links = {"image": ["image", 0], "mask": ["image", 1], "zero123": ["model", 0]}
    widgets = {"runs": 2, "steps": 1, "cfg": 4.0, "seed": 2**64 - 1, "grid_version": "v1.2"}
    graph["init"] = node("MVEditZero123Init", **links, **widgets, remover=["remover", 0])
    watch(graph, "views", ["init", 1])
    views = ready.run(graph).tensors["views"][0]
    assert views.shape == (12, 320, 320, 3) and views[:, 160].std() > 0.1
    assert ready.schemas["MVEditZero123Init"]["display_name"] == "Zero123++ Init"
    set_inputs(graph, "MVEditLoadZero123", name="zero123plus-v1.1")
    with pytest.raises(InputError, match=r"hf download sudo-ai/zero123plus-v1\.1"):
        ready.run(graph)


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    write_inputs(tmp_path)


def test_the_command_puts_the_object_back_unmirrored_and_in_place(workplace, monkeypatch):
    quick = replace(
        DEFAULT, first_iterations=32, nerf_iterations=4, mesh_iterations=4, mesh_cells=48
    )
    monkeypatch.setitem(RECIPES, "default", quick)
    options = "--views grid.png --strength 0 --faces 2000 --texture-size 128"
    assert main(f"image-to-3d image.png -o out.glb {options}".split()) == 0
    assert iou(checked(Path("out.glb")), THING) > 0.85


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("image.png --views image.png", "2 columns and 3 rows"),
        ("absent.png --views grid.png", "absent.png"),
        ("clear.png", "clear.png is fully transparent"),
        ("image.png --strength 0.01", "leaves none"),
    ],
)
def test_the_command_refuses_bad_input_in_one_line(workplace, capsys, line, message):
    Path("clear.png").write_bytes(picture_file(torch.zeros(8, 8, 4)))
    assert main(f"image-to-3d {line} -o out.glb".split()) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error


def test_at_strength_0_without_a_grid_only_zero123_and_the_fit_remain(rig):
    image.customise(graph := rig.workflow("image_to_3d_pocket"), arguments("--strength", "0"))
    steps = "LoadZero123 Zero123Init AddInputView FitSettings NeRFRecon DMTetConvert ExportGLB"
    expected = ["LoadImage", *("MVEdit" + name for name in steps.split())]
    assert sorted(entry["class_type"] for entry in graph.values()) == sorted(expected)
