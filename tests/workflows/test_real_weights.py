"""The workflows on trained weights. Each runs if `mvedit doctor` finds its models, and else skips."""

import copy
from pathlib import Path

import pytest
import torch
from helpers import checked, iou, look, lumps, mean_colour

from comfyui_mvedit.benchmarks import vae
from comfyui_mvedit.benchmarks.consistency import measure
from comfyui_mvedit.cli.install import find_host
from comfyui_mvedit.cli.workflow import ids, out, set_inputs
from comfyui_mvedit.recon.assets import sample
from comfyui_mvedit.recon.core.cameras import Orbit
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.recon.core.files import picture_file
from comfyui_mvedit.recon.core.images import WHITE, erode
from comfyui_mvedit.tools.testing.rig import start_rig, watch
from comfyui_mvedit.tools.workflow_builder.catalogue import WORKFLOWS

pytestmark = [pytest.mark.slow, pytest.mark.thorough]

DUCK = lumps(sample.DUCK)
MODELS = find_host().data / "models"
# retexture_pocket needs no files, and so keeps this test in working order.
TRAINED = ["retexture_pocket", *(name for name in WORKFLOWS if "pocket" not in name)]


def painted(colour):
    return sample.lumps([(centre, radii, colour) for centre, radii, _ in sample.DUCK])


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    home = tmp_path_factory.mktemp("trained")
    (home / "models").mkdir()
    for folder in filter(Path.is_dir, MODELS.glob("*")):
        for entry in folder.iterdir():
            (home / "models" / folder.name).mkdir(exist_ok=True)
            (home / "models" / folder.name / entry.name).symlink_to(entry)
    has_bfloat16 = not torch.cuda.is_available() and torch.cpu._is_avx512_bf16_supported()
    with start_rig(home, *["--bf16-vae"] * has_bfloat16) as running:
        yield running


def asking_for_blue(rig, name):
    """A yellow duck, and a blue one in words or in a picture, whichever the workflow takes."""
    graph = rig.workflow(name)
    words = "make it bright blue" if "instruct" in name else "a bright blue rubber duck"
    blue = checked(painted((0.1, 0.2, 0.9)).to_glb())
    front = Orbit().cameras(torch.tensor([0.5]), torch.tensor([0.2]))
    picture = picture_file(look(blue, cameras=front, size=512).image(WHITE)[0])
    set_inputs(graph, "LoadImage", image=rig.add_input("blue.png", picture))
    if "super_resolution" in name:
        set_inputs(graph, "MVEditLoadAsset", file=rig.add_input("blue.glb", blue.document.to_glb()))
    set_inputs(graph, "PrimitiveStringMultiline", value="a bright blue car")
    for entry in graph.values():
        text = entry["inputs"].get("text")
        if isinstance(text, str) and (entry["class_type"] == "MVEditViewPrompts" or "duck" in text):
            entry["inputs"]["text"] = text.replace("a rubber duck", words) if "," in text else words
    return graph


@pytest.mark.parametrize("name", TRAINED)
def test_a_workflow_follows_a_colour_keeps_the_outline_and_unites_its_views(request, name):
    needed = {model for node in WORKFLOWS[name]().nodes for model in node.models}
    if lacking := sorted(m.name for m in needed if not (MODELS / m.folder / m.name).exists()):
        pytest.skip(f"needs {', '.join(lacking)}")
    rig = request.getfixturevalue("rig")
    graph = asking_for_blue(rig, name)
    result = checked(rig.run(graph).glbs[-1])
    red, green, blue = mean_colour(result)
    assert blue > red + 0.15 and blue > green
    if ids(graph, "MVEditLoadAsset"):
        assert iou(result, DUCK) > 0.8
    elif ids(graph, "LoadImage"):
        # A picture tells no scale, so each is framed by itself.
        a, b = look(result).alpha, look(DUCK).alpha
        assert a.minimum(b).sum() / a.maximum(b).sum() > 0.6
    if "super_resolution" not in name:  # Nothing feeds back in it.
        if "pocket" in name:  # Its plain blue gives the views nothing to disagree on.
            set_inputs(graph, "MVEditViewPrompts", text="red spotted")
            set_inputs(graph, "MVEditMultiViewLatents", views=12)
        alone = copy.deepcopy(graph)
        set_inputs(alone, "MVEditLoopOpen", feedback="off")
        assert measure(rig, graph).disagreement <= measure(rig, alone).disagreement / 2


@pytest.fixture(scope="module")
def graphs(rig):
    try:
        vae.install_vae(rig.home)
    except InputError as error:
        pytest.skip(str(error))
    red = rig.add_input("red.glb", painted((0.8, 0.15, 0.3)).to_glb())
    return vae.texture_graphs(rig, "sample duck", red, views=3, size=128, steps=4)


def test_through_the_real_vae_no_background_reaches_the_texture(rig, graphs):
    graph = graphs["The loop"]
    set_inputs(graph, "MVEditMultiViewLatents", background="#00ff00")
    set_inputs(graph, "BasicScheduler", steps=2)
    set_inputs(graph, "MVEditTextureSettings", delight=0)
    render = look(checked(rig.run(graph).glbs[0]), size=256)
    red, green, blue = render.colour[render.alpha[..., 0] == 1].T
    assert (green > red).float().mean() < 1e-3
    assert torch.stack([red, green, blue]).mean(1).tolist() == pytest.approx(
        [0.8, 0.15, 0.3], abs=0.02
    )


def test_the_real_vae_s_drift_does_not_add_up(rig, graphs):
    graph = graphs["The loop, echoing its render"]
    for name, socket in (("rgb", 1), ("mask", 4)):
        watch(graph, name, out(graph, "MVEditRenderRGBD", socket))
    watch(graph, "decoded", out(graph, "VAEDecode"))
    tensors = rig.run(graph).tensors
    inside = erode(tensors["mask"][0][..., None], 5)[..., 0] == 1
    first, last, once = (
        views[inside].mean(0) for views in (*tensors["rgb"][::3], tensors["decoded"][0])
    )
    assert (last - first).abs().max() < (once - first).abs().max()
