"""Maps as files for an engine, the OBJ's maps, and variants."""

import io

import numpy as np
import pytest
import torch
from builders import QUARTERS, box, card, rigged_cylinder, with_maps
from helpers import CPU, assert_intact, checked, lumps, mean_colour
from painting import painted, plain
from PIL import Image

from comfyui_mvedit.recon.assets import sample
from comfyui_mvedit.recon.assets.asset import Asset
from comfyui_mvedit.recon.assets.map_kinds import MapKind
from comfyui_mvedit.recon.assets.maps import MaterialMap
from comfyui_mvedit.recon.assets.readers.load import load_asset
from comfyui_mvedit.recon.assets.writers.prune import primitives, variant_mappings
from comfyui_mvedit.recon.assets.writers.variants import with_variants
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.recon.core.files import write_new_folder
from comfyui_mvedit.recon.output.obj import obj_files
from comfyui_mvedit.recon.output.texture_files import texture_files


def pixels(data):
    return np.array(Image.open(io.BytesIO(data)).convert("RGB")).astype(int)


def test_maps_are_named_after_the_asset_and_directx_turns_green_over():
    asset = Asset.of(with_maps(box(QUARTERS)))
    opengl, directx = (texture_files(asset, "Knight: v2", flag, CPU) for flag in (False, True))
    assert list(opengl) == [
        f"Knight_v2_{name}.png" for name in ("BaseColor", "ORM", "Normal", "Emissive")
    ]
    assert set(opengl.values()) <= set(asset.document.views)
    assert pixels(directx["Knight_v2_Normal.png"])[0, 0].tolist() == [170, 155, 245]


def test_factors_are_applied_and_materials_that_differ_get_their_own_names():
    document = sample.lumps(sample.DUCK[2:4])
    for material, roughness in zip(document.json["materials"], (0.2, 0.6), strict=True):
        material["name"] = "../Paint"
        material["pbrMetallicRoughness"]["roughnessFactor"] = roughness
    files = texture_files(Asset.of(document), "duck", False, CPU)
    assert [name for name in files if "ORM" in name] == [
        "duck_Paint_ORM.png",
        "duck_Paint_2_ORM.png",
    ]
    assert pixels(files["duck_Paint_2_ORM.png"])[0, 0].tolist() == [255, 153, 0]
    assert np.abs(pixels(files["duck_Paint_2_BaseColor.png"])[0, 0] - [242, 115, 26]).max() <= 1
    one_paint = texture_files(
        painted(lumps(sample.DUCK), plain(1.0, 0, 0), new_uvs=True), "duck", False, CPU
    )
    assert list(one_paint) == ["duck_BaseColor.png", "duck_ORM.png"]


def test_a_map_on_other_uvs_is_moved_and_turned_onto_the_base_colour_s():
    document = with_maps(card(TEXCOORD_1=[[1, 0], [0, 0], [0, 1], [1, 1]]))
    for key in ("normalTexture", "emissiveTexture"):
        document.json["materials"][0][key]["texCoord"] = 1
    files = texture_files(Asset.of(document), "card", False, CPU)
    assert np.abs(pixels(files["card_Normal.png"])[9, 9] - [85, 155, 245]).max() <= 1
    assert pixels(files["card_Emissive.png"])[9, [1, -2], 0].tolist() == pytest.approx(
        [250, 4], abs=3
    )


def test_an_obj_comes_back_with_its_names_and_maps(tmp_path):
    document = with_maps(box(QUARTERS))
    document.json["materials"][0]["name"] = "Old oak"
    source = Asset.of(document)
    write_new_folder(obj_files(source, CPU), tmp_path / "obj")
    result = load_asset(tmp_path / "obj/mesh.obj")
    assert "Old_oak" in [material.get("name") for material in result.document.json["materials"]]
    for kind in (MapKind.ROUGHNESS, MapKind.METALLIC, MapKind.NORMAL, MapKind.EMISSIVE):
        sites = [
            a.surface.at(torch.arange(12), torch.full((12, 3), 1 / 3)) for a in (source, result)
        ]
        old, new = (
            MaterialMap.of(a, kind, CPU.device).at(s)
            for a, s in zip((source, result), sites, strict=True)
        )
        assert (old - new).abs().max() < 0.02, kind


def switched(document, variant):
    document = document.copy()
    for primitive in primitives(document.json):
        (mapping,) = (m for m in variant_mappings(primitive) if variant in m["variants"])
        primitive["material"] = mapping["material"]
    return Asset.of(document)


def test_variants_share_the_mesh_and_its_rig_and_each_shows_its_own_paint():
    source, colours = (
        Asset.of(rigged_cylinder(with_uvs=False)),
        [(1.0, 0, 0), (0, 0, 1.0), (1.0, 0, 0)],
    )
    looks = [("look", painted(source, plain(*colour)).document) for colour in colours]
    result = checked(with_variants(looks).to_glb())
    assert_intact(result, source)
    tree = result.document.json
    names = [
        variant["name"] for variant in tree["extensions"]["KHR_materials_variants"]["variants"]
    ]
    assert names == ["look", "look 2", "look 3"] and len(tree["images"]) == 2
    for index, colour in enumerate(colours):
        assert (
            mean_colour(switched(result.document, index)) - torch.tensor(colour)
        ).abs().max() < 0.02
    with pytest.raises(InputError, match="'box' has another mesh"):
        with_variants([looks[0], ("box", box(QUARTERS))])
