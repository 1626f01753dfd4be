"""The nodes that set, estimate and export materials, on a real ComfyUI server."""

import pytest
import torch
from helpers import Log, checked, reduced

from comfyui_mvedit.adapters.models import catalogue
from comfyui_mvedit.cli.main import parser
from comfyui_mvedit.cli.materials import add_material_nodes
from comfyui_mvedit.cli.workflow import ids, node, out, set_inputs
from comfyui_mvedit.recon.assets.map_kinds import MapKind
from comfyui_mvedit.recon.assets.maps import MaterialMap
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.tools.testing.random_image_weights import write_marigold
from comfyui_mvedit.tools.testing.rig import watch

pytestmark = pytest.mark.slow

MAPS = {"normalTexture", "occlusionTexture"}


@pytest.fixture(scope="module")
def ready(rig):
    for model in (catalogue.MARIGOLD_APPEARANCE, catalogue.MARIGOLD_NORMALS):
        write_marigold(
            rig.home / "models" / model.folder / model.name, model == catalogue.MARIGOLD_NORMALS
        )
    return rig


def mean_of(asset, kind):
    count = len(asset.surface.mesh.faces)
    sites = asset.surface.at(torch.arange(count), torch.full((count, 3), 1 / 3))
    return float(MaterialMap.of(asset, kind, torch.device("cpu")).at(sites).mean())


def test_the_pbr_workflow_fuses_marigold_s_maps_and_writes_them_for_an_engine(ready):
    graph = reduced(ready.workflow("retexture_pbr_sd15"), steps=2)
    set_inputs(graph, "MVEditMultiViewLatents", size=64, cameras="planned")
    set_inputs(graph, "MVEditTextureSettings", new_uvs=True)
    for output, name in enumerate(("roughness", "metallic", "normal")):
        watch(graph, name, out(graph, "MVEditEstimateMaterials", output))
    result = ready.run(graph, log := Log(graph))
    asset = checked(glb := result.glbs[0])
    assert log.count("MVEditEstimateMaterials") == 1
    assert all(material.keys() >= MAPS for material in asset.document.json["materials"])
    for kind in (MapKind.ROUGHNESS, MapKind.METALLIC):
        assert mean_of(asset, kind) == pytest.approx(
            float(result.tensors[kind][0].mean()), abs=0.05
        )
    assert ((2 * result.tensors["normal"][0] - 1).norm(dim=-1) - 1).abs().max() < 0.01
    files = {path.name for path in glb.with_name(glb.stem + "textures").iterdir()}
    assert files == {f"mvedit_{name}.png" for name in ("BaseColor", "ORM", "Normal")}


def test_the_command_s_options_give_a_new_mesh_its_maps(ready):
    graph = reduced(ready.workflow("text_3d_to_3d_pocket"))
    arguments = [
        "edit",
        "in.glb",
        "-o",
        "out.glb",
        "--prompt",
        "red",
        "--pbr",
        "--metallic",
        "0.25",
    ]
    add_material_nodes(graph, ids(graph, "MVEditExportGLB")[0], parser().parse_args(arguments))
    asset = checked(ready.run(graph).glbs[0])
    for material in asset.document.json["materials"]:
        assert material.keys() >= MAPS
        assert "metallicRoughnessTexture" in material["pbrMetallicRoughness"]
    assert mean_of(asset, MapKind.METALLIC) == pytest.approx(0.25)


def test_export_variants_joins_two_looks_and_a_wrong_batch_is_refused(rig):
    graph = reduced(rig.workflow("retexture_pocket"))
    state = out(graph, "MVEditLoopClose")
    graph["gold"] = node(
        "MVEditSetSurface",
        state=state,
        roughness=0.2,
        metallic=1,
        normal="keep",
        emissive="keep",
        occlusion="keep",
    )
    first = out(graph, "MVEditExportGLB", 2)
    graph["second"] = node("MVEditExportGLB", **graph[first[0]]["inputs"] | {"state": ["gold", 0]})
    looks = {"assets.asset0": first, "assets.asset1": ["second", 2]}
    graph["both"] = node(
        "MVEditExportVariants", **looks, names="matt\ngold", filename_prefix="looks"
    )
    (glb,) = (path for path in rig.run(graph).glbs if path.name.startswith("looks"))
    tree = checked(glb).document.json
    assert [v["name"] for v in tree["extensions"]["KHR_materials_variants"]["variants"]] == [
        "matt",
        "gold",
    ]
    graph["one"] = node("EmptyImage", width=8, height=8, batch_size=1, color=0)
    graph["gold"] = node("MVEditFuseMap", state=state, images=["one", 0], map="roughness")
    with pytest.raises(InputError, match="Got 1 images"):
        rig.run(graph)
