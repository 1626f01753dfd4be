"""OBJ, FBX, PLY and STL files as their exporters write them."""

import struct

import numpy as np
import pytest
import torch
import trimesh
from builders import QUARTERS, card
from fbx_text import fbx_card, fbx_rigged_card
from helpers import CPU, SHARED, bounds, checked, is_rigged, look, needs_shared
from hypothesis import given, settings
from hypothesis import strategies as st

from comfyui_mvedit.recon.assets.asset import Asset
from comfyui_mvedit.recon.assets.readers.load import load_asset, read_document
from comfyui_mvedit.recon.core.cameras import Orbit
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.recon.core.files import encode_png
from comfyui_mvedit.recon.output.texture_files import texture_files

FRONT = Orbit().cameras(torch.zeros(1), torch.zeros(1))
POINTS = "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\n"
CARD = POINTS + "vt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\nf 1/1 2/2 3/3 4/4\n"
PAINTED = "mtllib a.mtl\nusemtl paint\n" + CARD
LIBRARY = "newmtl paint\nmap_Kd paint.png\n"
PICTURE = encode_png(QUARTERS.astype(np.uint8))
UPRIGHT = QUARTERS[::8, ::8].tolist()
(RED, GREEN), (BLUE, YELLOW) = UPRIGHT


@pytest.fixture
def loaded(tmp_path):
    def load(name, data, others=None):
        for file, content in (
            {"paint.png": PICTURE, "a.mtl": LIBRARY} | (others or {}) | {name: data}
        ).items():
            if content is not None:
                (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / file).write_bytes(
                    content.encode() if isinstance(content, str) else content
                )
        asset = load_asset(tmp_path / name)
        checked(asset.document.to_glb())
        return asset

    return load


def quarters(asset):
    return (look(asset, cameras=FRONT, size=16).colour[0, 4::7, 4::7] * 255).round().tolist()


def area(asset):
    return float(asset.surface.areas.sum()) * asset.frame.scale**2


@pytest.mark.parametrize(
    "data",
    [
        PAINTED.replace("\n", "\r").encode(),
        PAINTED.encode("utf-16"),
        PAINTED.replace("v -1 -1", "# from C:\\models\\\nv -1 -1").encode(),
        (PAINTED + "v 0 2 0\nl 3 5\np 1\nf 1 2\n").encode(),
        PAINTED.replace(" ", "\t ").replace("\n", " # note\n").replace(" # note", "", 2).encode(),
        PAINTED.replace("v 1 1 0", "v 1,0 1e0 +0. 1").encode(),
        PAINTED.replace("a.mtl", "gone.mtl a.mtl").encode(),
        PAINTED.replace("a.mtl", "renamed since.mtl").encode(),
    ],
    ids=["CR", "UTF-16", "backslash", "loose edges", "tabs", "numbers", "two libraries", "renamed"],
)
def test_an_obj_in_any_dialect_shows_its_texture(loaded, data):
    asset = loaded("a.obj", data)
    assert quarters(asset) == UPRIGHT and len(asset.surface.mesh.faces) == 2


@pytest.mark.parametrize(
    ("encoding", "word"), [("gbk", "木纹"), ("shift_jis", "木目"), ("cp1252", "chêne")]
)
def test_names_in_a_legacy_encoding_never_stop_a_load(loaded, encoding, word):
    obj = f"mtllib a.mtl\no {word}\nusemtl {word}\n{CARD}".encode(encoding)
    library = f"newmtl {word[::-1]}\nKd 0 0 0\nnewmtl {word}\nmap_Kd %s.png\n"
    assert (
        quarters(loaded("a.obj", obj, {"a.mtl": (library % "paint").encode(encoding)})) == UPRIGHT
    )
    others = {"a.mtl": (library % word).encode(encoding), f"{word}.png": PICTURE}
    assert "not named in UTF-8" in loaded("a.obj", obj, others).notice


def test_a_missing_library_is_a_notice_but_stops_a_job_that_keeps_the_colours(loaded):
    asset = loaded("b.obj", PAINTED.replace("a.mtl", "gone.mtl"))
    assert "'gone.mtl' is missing" in asset.notice and quarters(asset)[0][0] == pytest.approx(
        [127.5] * 3, abs=1
    )
    assert asset.surface.uvs.max() == 1
    with pytest.raises(InputError, match="keeps the old colours"):
        asset.check_colours()
    bumpless = loaded("a.obj", PAINTED, {"a.mtl": LIBRARY + "norm gone.png"})
    bumpless.check_colours()
    assert "gone.png" in bumpless.notice and quarters(bumpless) == UPRIGHT


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("D:\\work\\maps\\wood\\x.png", "maps/wood/x.png"),
        ("x.tga", "Textures/X.png"),
        ('"my%20x.png"', "my x.png"),
        ("e\u0301.png", "\u00e9.png"),
        ("/tmp/x.png", "a.fbm/x.png"),
    ],
)
def test_a_picture_is_found_however_it_is_named(loaded, written, stored):
    others = {"a.mtl": f"newmtl paint\nmap_Kd {written}", stored: PICTURE}
    assert quarters(loaded("a.obj", PAINTED, others)) == UPRIGHT


def test_pictures_are_looked_for_beside_their_library_first(loaded):
    others = {
        "sub/b.mtl": LIBRARY,
        "sub/paint.png": PICTURE,
        "paint.png": encode_png(np.zeros((2, 2, 3), np.uint8)),
    }
    assert quarters(loaded("a.obj", PAINTED.replace("a.mtl", "sub/b.mtl"), others)) == UPRIGHT


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-s 0.5 0.5 1 -o 0.5 0.5 0", [[GREEN] * 2] * 2),
        ("-blendu on -o 0.5 -mm 0 1", [[GREEN, RED], [YELLOW, BLUE]]),
        ("-s -1 1", [[GREEN, RED], [YELLOW, BLUE]]),
        ("-clamp on -o 0 -1", [[BLUE, YELLOW]] * 2),
    ],
)
def test_a_maps_options_move_it(loaded, options, expected):
    library = f"NEWMTL paint\nKd 0.5\nMAP_KD {options} paint.png"
    assert quarters(loaded("a.obj", PAINTED, {"a.mtl": library})) == expected


def test_vertex_colours_that_are_nan_or_absent_are_filled(loaded):
    red = POINTS.replace(" 0\n", " 0 255 0 0\n").replace(
        "v 1 1 0 255 0 0", "v 1 1 0 nan -1.#IND nan"
    )
    asset = loaded("a.obj", red + "f 1 2 3 4\n")
    assert quarters(asset) == [[RED] * 2] * 2
    both = loaded("a.obj", red + "f 1 2 3 4\n" + POINTS.replace(" 0\n", " 1\n") + "f -4 -3 -2 -1\n")
    assert quarters(both)[0][0] == pytest.approx([127.5] * 3, abs=1)


def test_a_concave_face_keeps_its_area_and_its_side(loaded):
    comb = [(0, 0), (3, 0), (3, 2), (2, 2), (2, 1), (1, 1), (1, 2), (0, 2)]
    asset = loaded("a.obj", "".join(f"v {x} {y} 0\n" for x, y in comb) + "f 3 4 5 6 7 8 1 2")
    assert area(asset) == pytest.approx(5) and (asset.surface.face_normals[:, 2] > 0.99).all()


@pytest.mark.parametrize("first", ["1001", "<UDIM>"])
def test_udim_tiles_load_and_are_written_as_tiles(loaded, first):
    strip = "v -1 -1 0\nv 0 -1 0\nv 0 1 0\nv -1 1 0\nv 1 -1 0\nv 1 1 0\n"
    strip += "".join(
        f"vt {t + u} {v}\n" for t in (0, 1) for u, v in ((0, 0), (1, 0), (1, 1), (0, 1))
    )
    tiles = {
        f"skin.{1001 + k}.png": encode_png(np.full((4, 4, 3), c, np.uint8))
        for k, c in enumerate((RED, BLUE))
    }
    obj = f"mtllib a.mtl\nusemtl skin\n{strip}f 1/1 2/2 3/3 4/4\nf 2/5 5/6 6/7 3/8\n"
    asset = loaded("a.obj", obj, tiles | {"a.mtl": f"newmtl skin\nmap_Kd skin.{first}.png"})
    assert quarters(asset) == [[RED, BLUE]] * 2 and asset.surface.uvs[:, 0].max() == 2
    assert (
        texture_files(asset, "Hero", False, CPU)["Hero_BaseColor.1002.png"]
        == tiles["skin.1002.png"]
    )
    tiling = loaded(
        "a.obj", obj, {"a.mtl": "newmtl skin\nmap_Kd oak_1024.png", "oak_1024.png": PICTURE}
    )
    assert len(tiling.parts) == 1 and tiling.notice is None


def ply(points, faces, kind="ascii", more="", comment=""):
    """Each of `faces` is a list of (struct code, values), its corners first."""
    head = f"ply\nformat {kind} 1.0\n{comment}element vertex {len(points)}\n"
    head += "".join(f"property double {axis}\n" for axis in "xyz")
    head += f"element face {len(faces)}\nproperty list uchar int vertex_indices\n{more}end_header\n"
    rows = [[("3d", point)] for point in points] + faces
    if kind == "ascii":
        return head + "".join(
            " ".join(str(v) for _, own in row for v in own) + "\n" for row in rows
        )
    order = ">" if "big" in kind else "<"
    return head.encode() + b"".join(struct.pack(order + c, *own) for row in rows for c, own in row)


def corners(*indices):
    return f"B{len(indices)}i", [len(indices), *indices]


SQUARE = [[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]
KINDS = ["ascii", "binary_little_endian", "binary_big_endian"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_ply_keeps_its_corner_uvs_its_face_colours_and_mixed_faces(loaded, kind):
    uvs = ("B6f", [6, 0.1, 0.6, 0.4, 0.6, 0.4, 0.9]), ("B6f", [6, 0.6, 0.1, 0.9, 0.4, 0.6, 0.4])
    faces = [[corners(0, 1, 2), uvs[0]], [corners(0, 2, 3), uvs[1]]]
    scan = ply(
        SQUARE,
        faces,
        kind,
        "property list uchar float texcoord\n",
        "comment TextureFile paint.png\n",
    )
    (above, _), (_, below) = quarters(loaded("a.ply", scan))
    assert (above, below) == (YELLOW, RED)
    faces = [[corners(0, 1, 4), ("3B", [0, 0, 255])], [corners(0, 1, 2, 3), ("3B", [255, 0, 0])]]
    more = "".join(f"property uchar {name}\n" for name in ("red", "green", "blue"))
    asset = loaded("a.ply", ply([*SQUARE, [0, -1, -0.1]], faces, kind, more))
    assert quarters(asset) == [[RED] * 2] * 2 and len(asset.surface.mesh.faces) == 3


def test_binary_data_may_start_with_a_line_feed(loaded):
    first = struct.unpack("<d", b"\n" + struct.pack("<d", -1)[1:])[0]
    data = ply([[first, -1, 0], *SQUARE[1:]], [[corners(0, 1, 2, 3)]], KINDS[1])
    assert area(loaded("a.ply", data)) == pytest.approx(4)


def test_an_stl_may_have_empty_solids_or_a_binary_header_that_says_solid(loaded):
    box = trimesh.creation.box([2, 3, 5])
    text = "solid vertex cover\nendsolid\n" + box.export(file_type="stl_ascii").upper()
    for data in (text, b"solid".ljust(80) + box.export(file_type="stl")[80:]):
        assert area(loaded("a.stl", data)) == pytest.approx(62)


@pytest.mark.parametrize("suffix", ["obj", "ply", "stl"])
def test_a_georeferenced_mesh_keeps_its_digits(loaded, suffix):
    ball, place = trimesh.creation.icosphere(2), np.array([500_000, 5_400_000, 100])
    ball.vertices += place
    data = {
        "obj": lambda: ball.export(file_type="obj"),
        "ply": lambda: ply(ball.vertices.tolist(), [[corners(*f)] for f in ball.faces], KINDS[1]),
        "stl": lambda: ball.export(file_type="stl_ascii"),
    }[suffix]()
    (part,) = checked(loaded(f"a.{suffix}", data).document.to_glb()).parts
    assert np.linalg.norm(part.positions - place, axis=1) == pytest.approx(1, abs=1e-5)


def test_an_fbx_comes_in_metres_with_its_embedded_or_scaled_texture(loaded):
    embedded = loaded("a.fbx", fbx_card(90, "elsewhere.png", PICTURE))
    assert quarters(embedded) == UPRIGHT and np.ptp(bounds(embedded), axis=0)[1] == pytest.approx(
        1.8
    )
    assert quarters(loaded("a.fbx", fbx_card(tiling=0.5))) == [[BLUE] * 2] * 2


def test_an_fbx_keeps_its_skin_and_its_animated_blend_shape(loaded):
    document = loaded("a.fbx", fbx_rigged_card()).document
    tree = document.json
    (clip,) = tree["animations"]
    (sampler,) = clip["samplers"]
    assert clip["name"] == "grin" and tree["meshes"][0]["extras"]["targetNames"] == ["smile"]
    assert [document.read(sampler[key])[[0, -1], 0].tolist() for key in ("input", "output")] == [
        [0, 1]
    ] * 2
    tree["meshes"][0]["weights"] = [1]
    next(node for node in tree["nodes"] if node["name"] == "bone")["translation"] = [0, 1, 0]
    posed = np.array([[-1, -1, 0], [1, -1, 0.5], [1, 2, 0], [-1, 2, 0]])
    assert Asset.of(document).parts[0].positions == pytest.approx(posed, abs=1e-6)


@needs_shared
def test_the_public_fbx_keeps_its_skeleton_and_its_clip():
    asset = checked(
        load_asset(SHARED / "assets/files/animation_with_skeleton.fbx").document.to_glb()
    )
    assert is_rigged(asset) and [clip["name"] for clip in asset.document.json["animations"]] == [
        "Armature|ArmatureAction"
    ]


def test_many_primitives_on_one_vertex_list_do_not_each_copy_it():
    document = card(
        None,
        POSITION=np.random.default_rng(0).random((20_000, 3)),
        TEXCOORD_0=np.zeros((20_000, 2)),
    )
    (shared,) = (mesh := document.json["meshes"][0])["primitives"]
    mesh["primitives"] = [
        shared | {"indices": document.add_indices(3 * k + np.arange(3))} for k in range(100)
    ]
    asset = Asset.of(read_document(document.to_glb(), "a.glb"))
    assert len(asset.surface.mesh.vertices) == 300
    assert np.array_equal(
        asset.parts[7].positions, document.read(shared["attributes"]["POSITION"])[21:24]
    )


def test_too_many_faces_are_refused_from_an_stls_header(tmp_path):
    with (tmp_path / "a.stl").open("wb") as file:
        file.write(bytes(80) + struct.pack("<I", 10_100_000))
        file.truncate(84 + 50 * 10_100_000)
    with pytest.raises(InputError, match="stl has 10,100,000 faces"):
        load_asset(tmp_path / "a.stl")


SAMPLES = {
    "a.obj": PAINTED.encode(),
    "a.ply": ply(SQUARE, [[corners(0, 1, 2)], [corners(0, 1, 2, 3)]]).encode(),
    "b.ply": ply(SQUARE, [[corners(0, 1, 2)], [corners(0, 1, 2, 3)]], KINDS[1]),
    "a.stl": trimesh.creation.box().export(file_type="stl_ascii").encode()[:400] + b"\nendsolid",
}


@settings(max_examples=400)
@given(st.sampled_from(sorted(SAMPLES)), st.data())
def test_any_damaged_file_loads_or_is_refused(name, data):
    text = SAMPLES[name]
    start = data.draw(st.integers(0, len(text)))
    insert = data.draw(
        st.sampled_from([b"", b"-1", b"9" * 30, b"nan", b"/", b"\n", b"1e999", b"\xff\xff\xff\xff"])
    )
    try:
        document = read_document(
            text[:start] + insert + text[start + data.draw(st.integers(0, 6)) :], name
        )
        asset = Asset.of(document)
    except InputError:
        return
    assert asset.surface.mesh.vertices.isfinite().all() and b"NaN" not in document.to_glb()
