"""Mesh files as users bring them."""

import contextlib
import io
import math

import numpy as np
import pytest
import torch
import trimesh
from builders import QUARTERS, card
from helpers import SHARED, bounds, checked, is_rigged, look, mean_colour, needs_shared
from PIL import Image

from comfyui_mvedit.recon.assets import sample
from comfyui_mvedit.recon.assets.asset import Asset
from comfyui_mvedit.recon.assets.readers.load import load_asset, read_document
from comfyui_mvedit.recon.core.cameras import Orbit
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.recon.core.files import open_image

FILES = SHARED / "assets/files"
FRONT = Orbit().cameras(torch.zeros(1), torch.zeros(1))
CARD = "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\nvn 0 0 1\n"


def quarters(asset):
    return (look(asset, cameras=FRONT, size=16).colour[0, 4::7, 4::7] * 255).round().tolist()


def test_a_texture_shows_upright_and_unchanged():
    assert quarters(checked(card().to_glb())) == QUARTERS[::8, ::8].tolist()


def test_linear_vertex_colours_factors_and_bare_meshes():
    assert quarters(Asset.of(card(None, COLOR_0=[[0.2158] * 3] * 4)))[0][0] == [128] * 3
    assert mean_colour(Asset.of(card(None))).tolist() == pytest.approx([0.5] * 3, abs=1e-3)
    tinted = card()
    tinted.json["materials"][0]["pbrMetallicRoughness"]["baseColorFactor"] = [0.2158, 0, 1, 1]
    assert quarters(Asset.of(tinted))[0] == [[128, 0, 0], [0, 0, 0]]


def test_a_cut_out_shows_what_is_behind_it():
    document = card(np.dstack([QUARTERS, QUARTERS[..., 0]]))
    document.json["materials"][0] |= {"alphaMode": "MASK", "alphaCutoff": 0.9}
    document.add_root({"mesh": 0, "scale": [-1, 1, 1], "translation": [0, 0, -0.1]})
    assert quarters(Asset.of(document)) == [[[255, 0, 0]] * 2, [[0, 0, 0]] * 2]


def test_a_z_up_file_stands_upright_and_keeps_its_own_frame():
    document = card(POSITION=[[99, 7, -4], [101, 7, -4], [101, 7, -2], [99, 7, -2]])
    asset = Asset.of(document, up="+Z", front="-Y")
    assert quarters(asset) == QUARTERS[::8, ::8].tolist() and asset.front == 0
    assert asset.frame.to_user(asset.surface.mesh.vertices.numpy()) == pytest.approx(
        asset.parts[0].positions
    )
    assert Asset.of(document, up="+Z", front="+X").front == pytest.approx(math.pi / 2)


def test_node_transforms_agree_with_trimesh():
    document = sample.lumps(sample.DUCK)
    document.json["nodes"][1] |= {
        "rotation": [0.5, 0.5, 0.5, 0.5],
        "scale": [2, -3, 5],
        "translation": [100, 7, -3],
        "children": [2],
    }
    document.json["scenes"][0]["nodes"].remove(2)
    glb = document.to_glb()
    assert bounds(checked(glb)) == pytest.approx(trimesh.load_scene(io.BytesIO(glb), "glb").bounds)


@pytest.mark.parametrize(
    ("faces", "newline", "encoding", "picture"),
    [
        ("f 1/1/1 2/2/1 3/3/1 4/4/1", "\n", "utf-8", "tëx ture.png"),
        (
            "f -4/-4 -3/-3 -2/-2 -1/-1\nv 9 9 9",
            "\r\n",
            "utf-8-sig",
            "C:\\Users\\someone\\TËX TURE.PNG",
        ),
        ("f 1/1/ 2/2/ \\\n3/3/ 4/4/", "\n", "utf-8", "../tëx ture.png"),
    ],
)
def test_obj_as_it_is_really_saved(tmp_path, faces, newline, encoding, picture):
    folder = tmp_path / "földer 1"
    folder.mkdir()
    (folder / "çard 1.OBJ").write_text(
        f"mtllib çard 1.mtl\n{CARD}usemtl a\n{faces}", encoding, newline=newline
    )
    (folder / "çard 1.mtl").write_text(
        f"newmtl a\nKd 0.6 0.6 0.6\nmap_Kd {picture}", encoding, newline=newline
    )
    Image.fromarray(QUARTERS).save(folder / "tëx ture.png")
    assert (
        quarters(checked(load_asset(folder / "çard 1.OBJ").document.to_glb()))
        == QUARTERS[::8, ::8].tolist()
    )


@pytest.mark.parametrize("suffix", ["obj", "ply", "stl"])
def test_a_bare_mesh_loads_grey(suffix):
    data = trimesh.creation.box([2, 3, 5]).export(file_type=suffix)
    asset = Asset.of(
        read_document(data if isinstance(data, bytes) else data.encode(), f"a.{suffix}")
    )
    assert np.ptp(bounds(asset), axis=0).tolist() == [2, 3, 5]
    assert mean_colour(asset).tolist() == pytest.approx([0.5] * 3, abs=1e-3)


@pytest.mark.parametrize(
    "uri",
    [
        "../outside.png",
        "..%2Foutside.png",
        "{folder}/outside.png",
        "link.png",
        "http://127.0.0.1:9/outside.png",
        "file:///{folder}/outside.png",
        "//host/share/outside.png",
    ],
)
def test_a_file_cannot_reach_outside_its_folder(tmp_path, uri):
    Image.fromarray(QUARTERS).save(tmp_path / "outside.png")
    (tmp_path / "asset").mkdir()
    with contextlib.suppress(OSError):
        (tmp_path / "asset/link.png").symlink_to(tmp_path / "outside.png")
    document = card()
    document.json["images"][0] = {"uri": uri.format(folder=tmp_path)}
    asset = Asset.of(read_document(document.to_glb(), "card.glb", tmp_path / "asset"))
    assert ".png' is missing" in asset.notice and asset.surface.base_colours[0].texture is None


def altered(change):
    document = card()
    change(document.json)
    return document.to_glb()


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.glb", b"", "a.glb is empty"),
        ("a.glb", card().to_glb()[:-9], "a.glb is truncated"),
        ("a.glb", b"<html>Not found</html>", "a.glb is damaged"),
        ("a.blend", b"BLENDER", "not a mesh file"),
        ("a.obj", CARD.encode(), "no faces"),
        ("a.obj", f"{CARD}f 1 2 9".encode(), "a.obj is damaged"),
        (
            "a.stl",
            trimesh.creation.box().export(file_type="stl")[:-20],
            "a.stl is damaged or truncated",
        ),
        (
            "a.ply",
            trimesh.creation.icosphere().export(file_type="ply")[:-2000],
            "a.ply is damaged or truncated",
        ),
        ("a.ply", trimesh.PointCloud(np.eye(3)).export(file_type="ply"), "point cloud"),
        ("a.glb", card(POSITION=[[np.nan] * 3] * 4).to_glb(), "NaN"),
        ("a.glb", card(POSITION=[[1] * 3] * 4).to_glb(), "zero area"),
        ("a.glb", altered(lambda tree: tree["scenes"][0].update(nodes=[])), "no faces"),
        ("a.glb", altered(lambda tree: tree["nodes"][0].update(children=[0])), "not form a tree"),
        (
            "a.glb",
            altered(lambda tree: tree["accessors"][2].update(count=10**8)),
            "the limit is 10,000,000",
        ),
        (
            "a.glb",
            altered(lambda tree: tree.update(extensionsRequired=["KHR_texture_basisu"])),
            "KTX2",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_files_are_refused_with_the_cause(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=message):
        load_asset(tmp_path / name)


@needs_shared
@pytest.mark.parametrize(
    ("name", "faces", "rigged"),
    [
        ("Fox.glb", 576, True),
        ("NegativeScaleTest.glb", 7724, False),
        ("AnimatedMorphCube-quantized/AnimatedMorphCube.gltf", 12, True),
        ("MorphPrimitivesTest-draco/MorphPrimitivesTest.gltf", 32, True),
        ("TextureTransformTest/TextureTransformTest.gltf", 24, False),
        ("Unicode❤♻Test/Unicode❤♻Test.gltf", 2, False),
        ("japanese_bridge_garden.glb", 21883, False),
        ("wooden_table_webp.glb", 196, False),
        ("featuretype.STL", 3476, False),
        ("reference.ply", 1610, False),
        ("kaykit_crossbow/crossbow_2handed.fbx", 792, False),
        ("../objects/ycb_mug.glb", 16384, False),
    ],
)
def test_public_files_load_whole(name, faces, rigged):
    asset = checked(load_asset(FILES / name).document.to_glb())
    assert (len(asset.surface.mesh.faces), is_rigged(asset)) == (faces, rigged)
    assert look(asset).alpha.mean() > 0.02


@needs_shared
def test_the_cornell_box_has_its_true_size():
    asset = load_asset(FILES / "cornell_box/cornell_box_multimaterial.obj")
    assert np.ptp(bounds(asset), axis=0) == pytest.approx([556, 548.8, 559.2])
    assert len(asset.surface.mesh.faces) == 36


def test_an_mtl_s_other_maps_are_carried_over(tmp_path):
    pictures = {
        "colour": (200, 0, 0),
        "bump": (128, 128, 255),
        "cut": (70,) * 3,
        "rough": (40,) * 3,
        "glow": (0, 9, 0),
    }
    for name, colour in pictures.items():
        Image.new("RGB", (4, 4), colour).save(tmp_path / f"{name}.png")
    maps = "map_Kd colour.png\nmap_Bump -bm 1 bump.png\nmap_d cut.png\nmap_Pr rough.png\nmap_Ke glow.png"
    (tmp_path / "a.mtl").write_text(f"newmtl a\n{maps}\n")
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\n{CARD}usemtl a\nf 1/1 2/2 3/3")
    glb = load_asset(tmp_path / "a.obj").document.to_glb()
    assert checked(glb).document.json["materials"][0]["alphaMode"] == "MASK"
    material = next(
        iter(trimesh.load_scene(io.BytesIO(glb), "glb").geometry.values())
    ).visual.material
    assert material.baseColorTexture.getpixel((0, 0)) == (200, 0, 0, 70)
    assert material.metallicRoughnessTexture.getpixel((0, 0))[1] == 40
    assert material.normalTexture.getpixel((0, 0)) == pictures["bump"]
    assert material.emissiveTexture.getpixel((0, 0)) == pictures["glow"]


def test_a_picture_of_the_largest_size_loads_halved_and_a_larger_one_is_refused():
    def jpeg(*size):
        Image.new("L", size, 200).save(buffer := io.BytesIO(), "JPEG")
        return buffer.getvalue()

    limit = Image.MAX_IMAGE_PIXELS
    assert open_image(jpeg(16384, 12000), "a", 2048).size == (2048, 1500)
    with pytest.raises(InputError, match="more than 16,384 pixels"):
        open_image(jpeg(16385, 1), "a")
    assert limit == Image.MAX_IMAGE_PIXELS
