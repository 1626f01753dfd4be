"""Model downloads, from a hub on loopback."""

import hashlib
import shutil
import urllib.error
from dataclasses import replace
from functools import partial

import pytest
from huggingface_hub import HfApi, hf_hub_url

from comfyui_mvedit.adapters.models import catalogue
from comfyui_mvedit.adapters.models.download import download
from comfyui_mvedit.cli import client, models, server
from comfyui_mvedit.cli.workflow import node, read_workflow, set_inputs
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.tools.testing.hub import start_hub
from comfyui_mvedit.tools.workflow_builder.catalogue import WORKFLOWS

DATA = bytes(range(256)) * 4
WANTED = ["model_index.json", "text/model.bin", "unet/config.json", "unet/model.safetensors"]
UNWANTED = ["all.safetensors", "unet/model.bin", "unet/model.fp16.safetensors", "unet/code.py"]
VGG16, ZERO123, NORMALS = catalogue.VGG16, catalogue.ZERO123, catalogue.ZERO123_NORMALS
CONTROLNET = ["config.json", "diffusion_pytorch_model.safetensors"]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    (source := tmp_path / "source").write_bytes(DATA)
    paths = [(VGG16.repository, VGG16.file)]
    paths += [(ZERO123.repository, path) for path in WANTED + UNWANTED]
    paths += [(NORMALS.repository, path) for path in [*CONTROLNET, "diffusion_pytorch_model.bin"]]
    with start_hub(dict.fromkeys(paths, source)) as hub:
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr("huggingface_hub.hf_hub_url", partial(hf_hub_url, endpoint=hub.address))
        monkeypatch.setattr("huggingface_hub.list_repo_files", HfApi(hub.address).list_repo_files)
        yield hub


def as_if_cut_short(hub, folder):
    (draft,) = filter(lambda path: path.is_file(), (folder / ".downloads").iterdir())
    draft.write_bytes(DATA[:300])
    hub.refused.clear()


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}


def test_a_file_resumes_reports_and_names_the_manual_step(hub, tmp_path):
    hub.refused, reports = {VGG16.file}, []
    with pytest.raises(InputError, match=r"again to resume, or save http.* as .*vgg16.tv_in1k"):
        download(VGG16, tmp_path / "lpips")
    assert not (tmp_path / "lpips").exists()
    as_if_cut_short(hub, tmp_path)
    download(VGG16, tmp_path / "lpips", lambda *counts: reports.append(counts))
    assert contents(tmp_path / "lpips") == {VGG16.name: DATA}
    assert [start for _, start in hub.asked] == [0, 300] and reports[-1] == (1024, 1024)


def test_a_cancelled_download_keeps_what_has_arrived(hub, tmp_path):
    def cancel(done, total):
        raise ConnectionResetError

    with pytest.raises(InputError):
        download(VGG16, tmp_path / "lpips", cancel)
    assert not (tmp_path / "lpips").exists()
    assert download(VGG16, tmp_path / "lpips").read_bytes() == DATA and len(hub.asked) == 1


def test_a_pipeline_resumes_and_appears_only_whole(hub, tmp_path):
    hub.refused = {WANTED[-1]}
    with pytest.raises(InputError, match="again to resume, or run: hf download sudo-ai/zero123"):
        download(ZERO123, tmp_path / "diffusers")
    assert not (tmp_path / "diffusers").exists()
    as_if_cut_short(hub, tmp_path)
    for _ in range(2):
        download(ZERO123, tmp_path / "diffusers")
    assert contents(tmp_path / "diffusers/zero123plus-v1.2") == dict.fromkeys(WANTED, DATA)
    assert hub.asked == [*((name, 0) for name in WANTED), (WANTED[-1], 300)]


def test_a_single_network_s_repository_comes_and_an_empty_one_does_not(hub, tmp_path):
    assert contents(download(NORMALS, tmp_path / "diffusers")) == dict.fromkeys(CONTROLNET, DATA)
    with pytest.raises(InputError, match="could not be downloaded"):
        download(catalogue.ZERO123_V1_1, tmp_path / "diffusers")


def test_a_released_file_arrives_only_if_it_is_the_published_one(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(
        catalogue.ReleasedModel,
        "url",
        f"{hub.address}/{VGG16.repository}/resolve/main/{VGG16.file}",
    )
    with pytest.raises(InputError, match="could not be downloaded"):
        download(catalogue.UPSCALER, tmp_path / "upscalers")
    assert not (tmp_path / "upscalers").exists()
    model, reports = replace(catalogue.UPSCALER, sha256=hashlib.sha256(DATA).hexdigest()), []
    assert (
        download(model, tmp_path / "upscalers", lambda *counts: reports.append(counts)).read_bytes()
        == DATA
    )
    assert reports[-1] == (1024, 1024)


def test_only_listed_models_that_are_missing_are_asked_for(rig):
    graph = rig.workflow("instruct_3d_to_3d_sd15")
    assert models.missing_models(graph, rig.address) == {}
    set_inputs(graph, "CheckpointLoaderSimple", ckpt_name="https://example.com/x.safetensors")
    assert models.missing_models(graph, rig.address) == {}
    with pytest.raises(urllib.error.HTTPError, match="404"):
        client.post(rig.address, "/mvedit/models/download/x.safetensors", url="http://127.0.0.1:1")


def test_zero123_lands_where_its_loader_looks(hub, rig):
    model = catalogue.ZERO123_V1_1
    hub.files |= {(model.repository, path): hub.files[ZERO123.repository, path] for path in WANTED}
    graph = {"load": node("MVEditLoadZero123", name=model.name, normals=False)}
    graph["show"] = node("PreviewAny", source=["load", 0])
    with pytest.raises(InputError, match=r"is not installed.*Get Missing Models"):
        rig.run(graph)
    models.download_missing(graph, rig.address)
    assert models.missing_models(graph, rig.address) == {}
    with pytest.raises(InputError, match="is not a whole Zero123"):
        rig.run(graph)
    shutil.rmtree(rig.home / "models" / model.folder / model.name)
    graph["load"]["inputs"]["normals"] = True
    assert catalogue.models_of(graph) == [model, NORMALS]


@pytest.mark.parametrize("name", WORKFLOWS)
def test_a_workflow_s_models_are_listed_and_a_browser_saves_its_links_rightly(name):
    for entry in read_workflow(server.WORKFLOWS / f"{name}.json")["nodes"]:
        for value in entry["widgets_values"]:
            assert (
                not str(value).endswith((".safetensors", ".bin", ".pth"))
                or value in catalogue.MODELS
            )
        for link in entry["properties"].get("models", []):
            assert link["url"].endswith("/" + link["name"])
