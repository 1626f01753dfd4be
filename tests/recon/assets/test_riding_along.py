"""What a result takes over from its input, and what it must not."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from builders import card
from helpers import checked

from comfyui_mvedit.recon.assets.asset import Asset
from comfyui_mvedit.recon.assets.readers.load import load_asset, read_document
from comfyui_mvedit.recon.assets.writers.repaint import TextureUpdate, repainted
from comfyui_mvedit.recon.core import files


def painted(document, level):
    picture = files.encode_png(np.full((4, 4, 3), level, np.uint8))
    update = TextureUpdate(np.arange(2), picture, None)
    return checked(repainted(document, Asset.of(document).parts, [update]).to_glb()).document


def picture_of(document, image):
    view = document.views[document.json["images"][image]["bufferView"]]
    return files.open_image(view, "").getpixel((0, 0))[0]


def with_extension(name, body, owner=lambda tree: tree):
    document = card()
    owner(document.json)["extensions"], document.json["extensionsUsed"] = {name: body}, [name]
    return document


def test_the_prompt_of_the_run_that_made_a_file_stays_behind(tmp_path):
    document = card().with_graph({"prompt": "a secret", "workflow": "a secret", "author": "kept"})
    (tmp_path / "a.glb").write_bytes(document.to_glb())
    glb = load_asset(tmp_path / "a.glb").document.to_glb()
    assert b"secret" not in glb and b"kept" in glb


def test_replaced_textures_go_although_an_extension_is_unknown():
    document = with_extension("EXT_lod", {"level": 0, "visible": True}, lambda t: t["nodes"][0])
    for level in (10, 20, 30):
        document = painted(document, level)
    assert len(document.json["images"]) == 1 and picture_of(document, 0) == 30
    assert len(document.views) == len(card().views)


def test_what_an_unknown_extension_points_to_stays_where_it_is():
    document = with_extension("EXT_badge", {"thumbnailImage": 1})
    document.add_image(files.encode_png(np.full((2, 2, 3), 77, np.uint8)))
    document = painted(painted(document, 10), 20)
    assert [picture_of(document, image) for image in range(len(document.json["images"]))] == [
        20,
        77,
    ]


def test_a_vrms_toon_materials_follow_the_new_paint():
    toon = {"shader": "VRM/MToon", "textureProperties": {"_MainTex": 0, "_ShadeTexture": 0}}
    old = with_extension("VRM", {"specVersion": "0.0", "materialProperties": [toon]})
    document = painted(read_document(old.to_glb(), "avatar.vrm"), 20)
    (entry,) = document.json["extensions"]["VRM"]["materialProperties"]
    assert entry["textureProperties"] == {"_MainTex": 0, "_ShadeTexture": 0}
    assert len(document.json["textures"]) == 1 and picture_of(document, 0) == 20

    toon = {"specVersion": "1.0", "shadeMultiplyTexture": {"index": 0}}
    document = painted(
        with_extension("VRMC_materials_mtoon", toon, lambda t: t["materials"][0]), 20
    )
    assert len(document.json["textures"]) == 1 and picture_of(document, 0) == 20


def test_no_nan_of_an_input_reaches_the_json():
    document = card()
    uvs = document.json["meshes"][0]["primitives"][0]["attributes"]["TEXCOORD_0"]
    document.views[document.json["accessors"][uvs]["bufferView"]] = np.full(
        8, np.nan, "<f4"
    ).tobytes()
    document.json["accessors"][uvs]["min"] = [np.nan] * 2
    document.json["nodes"][0]["extras"] = {"mass": np.inf}
    json.dumps(
        checked(read_document(document.to_glb(), "a.glb").to_glb()).document.json, allow_nan=False
    )


def test_a_full_disk_names_the_file_and_leaves_nothing(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(OSError, match=r"No space left.*knight\.glb"):
        files.write_new(b"data", [tmp_path / "knight.glb"])
    assert list(tmp_path.iterdir()) == []


def test_a_later_run_clears_the_drafts_of_a_dead_one_and_no_others(tmp_path):
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        pass
    kept = [f"{files.DRAFT}{os.getpid()}-a", f".mvedit-elsewhere-{dead.pid}-a"]
    for name in [*kept, f"{files.DRAFT}{dead.pid}-a"]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "draft").touch()
    files.write_new(b"data", [tmp_path / "a.glb"])
    assert {path.name for path in tmp_path.iterdir()} == {*kept, "a.glb"}
