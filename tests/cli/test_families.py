"""The options that choose a workflow's models."""

import shutil
from pathlib import Path

import pytest
from helpers import checked, reduced

from comfyui_mvedit.adapters.models import catalogue as hub
from comfyui_mvedit.cli import commands, families
from comfyui_mvedit.cli.main import main, parser
from comfyui_mvedit.cli.workflow import ids, out, set_inputs
from comfyui_mvedit.recon.assets import sample
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.tools.testing.rig import with_random_clip
from comfyui_mvedit.tools.workflow_builder.graph import PICTURE


def chosen(rig, line):
    args = parser().parse_args(
        ["retexture", "a.glb", "-o", "b.glb", "--prompt", "x", *line.split()]
    )
    graph = rig.workflow(families.workflow_name("retexture", args))
    families.choose_models(graph, rig.schemas, args)
    return graph


def test_a_checkpoint_loras_a_negative_and_a_picture_reach_their_nodes(rig):
    lora = Path(hub.HYPER_SD.name).stem
    line = f"--checkpoint {hub.SD15.name} --lora {lora}:0.5 --lora {lora} --negative rust --image a.png"
    graph = chosen(rig, line)
    assert graph[ids(graph, "CheckpointLoaderSimple")[0]]["inputs"]["ckpt_name"] == hub.SD15.name
    assert graph["lora 0"]["inputs"]["strength_model"] == 0.5
    assert graph["lora 0"]["inputs"]["model"] == ["lora 1", 0]
    assert graph["lora 1"]["inputs"]["model"] == out(graph, "CheckpointLoaderSimple")
    assert graph[ids(graph, "MVEditIPAdapter")[0]]["inputs"]["model"] == ["lora 0", 0]
    assert graph[ids(graph, "CLIPTextEncode")[0]]["inputs"] == {
        "clip": ["lora 0", 1],
        "text": "rust",
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--models klein --negative rust", "reads no negative"),
        ("--models zimage --image a.png", "takes no --image"),
        ("--models pocket --lora a", "pocket"),
        ("--lora absent", "absent is no model file"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(rig, line, message):
    with pytest.raises(InputError, match=message):
        chosen(rig, line)


def test_a_family_without_such_a_workflow_is_refused_with_the_choices(capsys, tmp_path):
    assert main(
        ["edit", "a.glb", "-o", str(tmp_path / "b.glb"), "--prompt", "x", "--models", "qwen"]
    )
    assert "edit takes --models sd15, klein, pocket" in capsys.readouterr().err


@pytest.mark.thorough
def test_an_editor_runs_from_a_file_anywhere_with_a_style_picture(home, tmp_path, monkeypatch):
    def small(graph, args, customise=commands.customise):
        customise(graph, args)
        set_inputs(with_random_clip(reduced(graph, steps=2)), "MVEditMultiViewLatents", size=64)

    probes = Path(sample.__file__).parents[2] / "tools/testing/probes.yaml"
    monkeypatch.setattr(
        commands.server, "ONLY_THIS_PACK", ["--extra-model-paths-config", str(probes)]
    )
    monkeypatch.setattr(commands, "customise", small)
    monkeypatch.setenv("MVEDIT_HOME", str(home))
    monkeypatch.chdir(tmp_path)
    Path("a.glb").write_bytes(sample.lumps(sample.DUCK).to_glb())
    shutil.copy(home / "models" / hub.KLEIN.folder / hub.KLEIN.name, "my klëin.safetensors")
    style = str(probes.parents[2] / "samples" / PICTURE)
    options = "--models", "klein", "--checkpoint", "my klëin.safetensors", "--image", style
    assert main(["retexture", "a.glb", "-o", "b.glb", "--prompt", "Like image 2", *options]) == 0
    prompt = checked(Path("b.glb")).document.json["asset"]["extras"]["prompt"]
    assert all(text in prompt for text in ("my kl", "Like image 2", "style.png"))
