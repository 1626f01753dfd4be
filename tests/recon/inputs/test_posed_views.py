import json

import numpy as np
import pytest
import torch
from helpers import lumps
from PIL import Image
from scipy.ndimage import center_of_mass

from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.recon.inputs import posed_views
from comfyui_mvedit.recon.inputs.posed_views import load_posed_views
from comfyui_mvedit.recon.inputs.view_pictures import view_picture
from comfyui_mvedit.tools.testing import shapes
from comfyui_mvedit.tools.testing.views import ring, write_views

ASSET = lumps(
    [((x + 100, y + 7, z - 3), radii, colour) for (x, y, z), radii, colour in shapes.MUSHROOM]
)


@pytest.fixture
def folder(tmp_path):
    return write_views(tmp_path / "vüe 1", ASSET, count=8)


def rewrite(folder, change, encoding="utf-8"):
    document = json.loads((folder / "transforms.json").read_text())
    change(document)
    (folder / "transforms.json").write_text(json.dumps(document), encoding)


def each_frame(change):
    return lambda folder: rewrite(
        folder, lambda document: [frame.update(change(frame)) for frame in document["frames"]]
    )


def each_picture(change):
    return lambda folder: [change(Image.open(path)).save(path) for path in folder.glob("*.png")]


def tagged(folder, change):
    exif = Image.Exif()
    exif[274] = 6
    for path in folder.glob("*.png"):
        change(Image.open(path).crop((0, 2, 64, 62))).save(path, exif=exif)


def on_its_side(folder, **stated):
    tagged(folder, lambda picture: picture.transpose(Image.Transpose.ROTATE_90))
    rewrite(folder, lambda document: document.update(stated))


def turned_by_its_tag_alone(folder):
    tagged(folder, lambda picture: picture)


def test_the_object_is_found_wherever_it_stands(folder):
    frame = load_posed_views(folder).frame
    assert frame.centre == pytest.approx(ASSET.frame.centre, abs=0.08)
    assert frame.scale == pytest.approx(ASSET.frame.scale, rel=0.15)


@pytest.mark.parametrize(
    "save",
    [
        lambda folder: rewrite(folder, len, "utf-8-sig"),
        lambda folder: rewrite(folder, len, "utf-16"),
        each_frame(lambda frame: {"file_path": ".\\" + frame["file_path"].upper()}),
        each_frame(lambda frame: {"file_path": "./" + frame["file_path"].removesuffix(".png")}),
        each_frame(lambda frame: {"transform_matrix": frame["transform_matrix"][:3]}),
        each_frame(
            lambda frame: {
                "fl_x": float(ring(1).intrinsics[0, 0]) * 640,
                "w": 640,
                "cx": 320,
                "cy": 320,
            }
        ),
        each_picture(lambda picture: picture.crop((0, 2, 64, 62))),
        each_frame(lambda frame: {"file_path": f"/renders/box/{frame['file_path']}"}),
        lambda folder: (folder / "transforms.json").rename(folder / "transforms_train.json"),
        lambda folder: on_its_side(folder, w=64, h=60),
        lambda folder: on_its_side(folder, cx=32, cy=30),
        turned_by_its_tag_alone,
    ],
    ids=[
        "byte-order mark",
        "utf-16",
        "windows paths",
        "no suffix",
        "3x4",
        "focal length",
        "not square",
        "absolute paths",
        "a split",
        "EXIF and a size",
        "EXIF and a centre",
        "EXIF and cameras for the stored pixels",
    ],
)
def test_other_ways_of_saving_give_the_same_views(folder, save):
    clean = load_posed_views(folder).views
    save(folder)
    views = load_posed_views(folder).views
    torch.testing.assert_close(
        (views.images, vars(views.cameras)), (clean.images, vars(clean.cameras))
    )


def opencv(frame):
    return {
        "transform_matrix": (
            torch.tensor(frame["transform_matrix"]) * torch.tensor([1, -1, -1, 1])
        ).tolist()
    }


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "transforms.json").unlink(), "no transforms.json"),
        (lambda folder: (folder / "transforms.json").write_text("{"), "not a valid camera file"),
        (lambda folder: (folder / "3.png").unlink(), "'3.png' is missing"),
        (lambda folder: (folder / "3.png").write_bytes(b"\x89PNG"), "'3.png' cannot be read"),
        (
            lambda folder: Image.new("RGBA", (64, 64)).save(folder / "3.png"),
            "3.png is fully transparent",
        ),
        (
            lambda folder: rewrite(folder, lambda d: d.pop("camera_angle_x")),
            "no 'camera_angle_x' entry",
        ),
        (lambda folder: rewrite(folder, lambda d: d.update(camera_angle_x=30)), "in radians"),
        (lambda folder: rewrite(folder, lambda d: d.update(frames=d["frames"] * 100)), "800 views"),
        (each_picture(lambda picture: Image.new("RGB", picture.size)), "no transparency"),
        (
            each_frame(lambda frame: {"transform_matrix": [[float("nan")] * 4] * 4}),
            "not a rotation",
        ),
        (each_frame(lambda frame: {"file_path": "../outside.png"}), "is missing"),
        (each_frame(opencv), "OpenGL"),
        (
            each_frame(lambda frame: {"w": 88, "h": 104}),
            "is 64 x 64, and its camera is for 88 x 104",
        ),
        (each_frame(lambda frame: {"camera_model": "EQUIRECTANGULAR"}), "EQUIRECTANGULAR"),
    ],
)
def test_bad_views_are_refused_with_the_cause(folder, damage, message):
    (folder.parent / "outside.png").write_bytes((folder / "0.png").read_bytes())
    damage(folder)
    with pytest.raises(InputError, match=message):
        load_posed_views(folder)


@pytest.mark.parametrize("white", [255, 1])
def test_a_mask_cuts_the_object_out_of_any_background(folder, white):
    clean = load_posed_views(folder).views
    for path in list(folder.glob("*.png")):
        picture = Image.open(path)
        mask = picture.getchannel("A").point(lambda alpha: white * (alpha > 127))
        mask.save(folder / f"mask_{path.name}")
        Image.alpha_composite(Image.effect_noise((64, 64), 80).convert("RGBA"), picture).save(path)
    each_frame(lambda frame: {"mask_path": f"mask_{frame['file_path']}"})(folder)
    assert torch.equal(load_posed_views(folder).views.masks > 0.5, clean.masks > 0.5)


def test_a_green_screen_leaves_no_green_on_the_outline(folder):
    red, green = (Image.new("RGB", (64, 64), colour) for colour in ("red", "lime"))
    each_picture(lambda picture: Image.composite(red, green, picture.getchannel("A")))(folder)
    views = load_posed_views(folder).views
    over_white = views.images[..., 1] - views.images[..., 2]
    assert (views.masks % 1 > 0).sum() > 0 and over_white.abs().max() < 0.02


@pytest.mark.parametrize(
    "lens",
    [
        {"k1": -1.5, "k2": 0.5, "p1": 0.03, "p2": -0.03},
        {"k1": -1.0, "camera_model": "OPENCV_FISHEYE"},
    ],
)
def test_a_lens_distortion_is_taken_out(folder, lens):
    """A dot is drawn where OpenCV's formulas put the pinhole's pixel (168, 60).

    The first lens folds back in the corners, where it would show the dot again.
    """
    focal, (x, y) = 256.0, (np.array([168.5, 60.5]) - 128) / 256
    square = x * x + y * y
    if "p1" in lens:
        bend = 1 - 1.5 * square + 0.5 * square**2
        x, y = (
            x * bend + 0.06 * x * y - 0.03 * (square + 2 * x * x),
            y * bend + 0.03 * (square + 2 * y * y) - 0.06 * x * y,
        )
    else:
        angle = np.arctan(square**0.5)
        x, y = np.array([x, y]) * angle * (1 - angle**2) / square**0.5
    down, across = np.mgrid[:256, :256] + 0.5
    dot = np.exp(-((across - 128 - focal * x) ** 2 + (down - 128 - focal * y) ** 2) / 2)
    Image.fromarray((255 * dot[..., None].repeat(4, 2)).astype(np.uint8)).save(folder / "dot.png")
    picture, _ = view_picture(folder, {"file_path": "dot.png", "fl_x": focal} | lens, 256, None)
    assert center_of_mass(picture[0, ..., 3].numpy()) == pytest.approx((60, 168), abs=0.3)


def test_large_views_are_cropped_to_the_object_and_keep_their_cameras(tmp_path, monkeypatch):
    folder = write_views(tmp_path / "large", ASSET, 8, 192)
    each_picture(lambda picture: picture.crop((-96, -48, 288, 240)))(folder)
    each_frame(lambda _: {"fl_x": float(ring(1).intrinsics[0, 0]) * 192})(folder)
    monkeypatch.setattr(posed_views, "MAX_PIXELS", 8 * 160**2)
    views = load_posed_views(folder, frame=ASSET.frame).views
    drawn = ASSET.surface.render(views.cameras, None, 160).alpha
    assert views.size == 160 and views.masks.mean() > 0.25
    assert drawn.minimum(views.masks).sum() > 0.97 * drawn.maximum(views.masks).sum()
