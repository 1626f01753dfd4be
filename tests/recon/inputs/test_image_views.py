"""From pictures to posed views: cut-outs, grids, angles, normal maps and the input's pose."""

from dataclasses import replace
from statistics import median

import numpy as np
import pytest
import torch
from helpers import CPU, SHARED, lumps, needs_shared
from PIL import Image
from torch.testing import assert_close

from comfyui_mvedit.adapters.edit import start
from comfyui_mvedit.recon.core.cameras import Cameras, Orbit
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.recon.core.images import WHITE, over
from comfyui_mvedit.recon.fitting import input_view
from comfyui_mvedit.recon.fitting.fit import Fit
from comfyui_mvedit.recon.fitting.input_view import rough_fit, with_input_view
from comfyui_mvedit.recon.fitting.objectives import Guide, Targets
from comfyui_mvedit.recon.fitting.recipes import DEFAULT, FROM_IMAGE
from comfyui_mvedit.recon.fitting.unseen import fill_unseen
from comfyui_mvedit.recon.inputs import matte, pose_estimation
from comfyui_mvedit.recon.inputs.camera_files import USER
from comfyui_mvedit.recon.inputs.cutout import cut_out, framed
from comfyui_mvedit.recon.inputs.grid import VERSIONS, from_grids
from comfyui_mvedit.recon.inputs.normal_maps import with_normals
from comfyui_mvedit.recon.inputs.posed_views import from_angles, load_posed_views
from comfyui_mvedit.tools.testing import shapes
from comfyui_mvedit.tools.testing.grids import LOPSIDED, front_picture, sheet, sheets, shots
from comfyui_mvedit.tools.testing.views import ring, write_views

V12, THING = VERSIONS["v1.2"], lumps(LOPSIDED)
Y, X = torch.meshgrid(torch.arange(80.0), torch.arange(120.0), indexing="ij")
DISC = (torch.hypot(X - 30, Y - 25) < 15).float()[None]
NOISE = torch.rand(1, 80, 120, 3, generator=torch.Generator().manual_seed(0))


def overlap(a, b):
    return float(torch.minimum(a, b).sum() / torch.maximum(a, b).sum())


def read(name):
    return torch.from_numpy(np.array(Image.open(SHARED / "assets/images" / name)))[None] / 255


@pytest.mark.parametrize(
    "mask", [1 - DISC, DISC, 1 - DISC / 2], ids=["load image", "inverse", "half"]
)
def test_a_mask_gives_the_subject_either_way_round(mask):
    assert_close(
        cut_out(NOISE, mask, None), torch.cat([NOISE, 0 * NOISE[..., :1] + 1], -1) * DISC[..., None]
    )


@pytest.mark.parametrize("mask", [None, torch.zeros(1, 64, 64), torch.ones(1, 64, 64)])
def test_without_alpha_a_plain_background_is_keyed_or_a_remover_asked(mask):
    hoop = DISC * (torch.hypot(X - 30, Y - 25) > 5)
    image = over(hoop[..., None] * torch.tensor([0.8, 0.1, 0.1]), hoop[..., None], WHITE)
    image[0, 14:17, 29:32] = 0.98
    assert overlap(cut_out(image, mask, None)[..., 3], hoop) > 0.99
    assert_close(cut_out(NOISE, mask, lambda images: DISC)[..., 3], DISC)


@pytest.mark.parametrize(
    ("image", "mask", "message"),
    [
        (NOISE, torch.ones(1, 80, 120), "no foreground"),
        (torch.cat([NOISE, 0 * DISC[..., None]], -1), None, "no foreground"),
        (torch.ones(1, 80, 120, 3), None, "no foreground"),
        (NOISE, None, "no plain background.*install.py. rembg"),
        (NOISE, DISC.mT, "do not match"),
        (NOISE.repeat(2, 1, 1, 1), DISC.repeat(2, 1, 1), "batch of 2"),
    ],
)
def test_a_picture_without_one_subject_is_refused(image, mask, message, monkeypatch):
    monkeypatch.setattr(matte, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=message):
        framed(cut_out(image, mask, None), 0.9, 512)


@needs_shared
@pytest.mark.parametrize("name", ["birthday_cake_rgba.png", "stained_glass_lamp_white.jpg"])
def test_real_pictures_are_centred_and_fill_their_share(name):
    alpha = framed(cut_out(read(name), None, None), 0.75, 256)[0, ..., 3]
    shown = (alpha > 0.1).nonzero() / len(alpha)
    assert_close(shown.amin(0) + shown.amax(0), torch.ones(2), atol=0.02, rtol=0)
    assert float((shown.amax(0) - shown.amin(0)).max()) == pytest.approx(0.75, abs=0.02)


@needs_shared
def test_the_real_grid_has_the_same_outlines_by_colour_as_by_normals():
    both = read("zero123plus_burger_grid.jpg")
    by_normals, by_colour = (from_grids(g, V12).views for g in (both, both[:, :, :426]))
    assert overlap(by_normals.masks, by_colour.masks) > 0.98
    assert by_colour.guide_normals is None
    assert by_normals.guide_normals[:, 50, 100, 1].min() > 0.2


def published_cameras(elevations, focal):
    """From Zero123++'s README, without the product's camera code."""
    azimuth = torch.arange(30.0, 360, 60).deg2rad()
    elevation = torch.tensor(elevations * 3).deg2rad()
    back = torch.stack(
        [azimuth.sin() * elevation.cos(), elevation.sin(), azimuth.cos() * elevation.cos()], 1
    )
    right = torch.nn.functional.normalize(torch.linalg.cross(torch.eye(3)[1:2], back))
    poses = torch.eye(4).repeat(6, 1, 1)
    distance = {20: 3.864, 30: 2.628}[elevations[0]]
    poses[:, :3] = torch.stack([right, torch.linalg.cross(back, right), back, distance * back], 2)
    return Cameras(poses, torch.tensor([focal / 320, focal / 320, 0.5, 0.5]).repeat(6, 1))


@pytest.mark.parametrize(
    ("name", "elevations", "focal"), [("v1.2", [20, -10], 597.1), ("v1.1", [30, -20], 350)]
)
def test_plain_and_mirrored_runs_show_the_object_from_their_cameras(name, elevations, focal):
    mirror_image = lumps([((-x, y, z), radii, colour) for (x, y, z), radii, colour in LOPSIDED])
    runs = [
        sheets(shots(a, USER, published_cameras(elevations, focal), 80))
        for a in (THING, mirror_image)
    ]
    colours, normals = map(torch.cat, zip(*runs, strict=True))
    views = from_grids(colours, VERSIONS[name], normals=normals, alternating=True).views
    true = shots(THING, USER, views.cameras, views.size)
    assert len(views) == 12
    assert (views.images - true.image(WHITE)).abs().mean((1, 2, 3)).max() < 0.005
    assert (views.guide_normals - true.normals)[true.alpha[..., 0] > 0.99].abs().mean() < 0.02


def test_a_grid_may_be_transparent_and_must_have_the_right_shape():
    render = shots(THING, USER, V12.cameras(), 64)
    rgba = sheet(torch.cat([render.colour / render.alpha.clamp_min(1e-6), render.alpha], -1))
    for grid, mask in (rgba, None), (rgba[..., :3], 1 - rgba[..., 3]):
        assert_close(from_grids(grid, V12, mask).views.masks, render.alpha, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match=r"192x128.*2 columns and 3 rows"):
        from_grids(rgba.transpose(1, 2), V12)


@pytest.fixture(scope="module")
def six():
    colours, normals = sheets(shots(THING, USER, V12.cameras(), 64))
    return from_grids(colours, V12, normals=normals)


def test_normal_maps_are_turned_to_opengl_and_other_pictures_refused(six):
    bare, true = replace(six.views, guide_normals=None), six.views.guide_normals
    direct_x = true * torch.tensor([0.5, -0.5, 0.5]) + 0.5
    assert_close(with_normals(bare, direct_x, (1, -1, 1)).guide_normals, true)
    assert_close(with_normals(six.views, direct_x).guide_normals, true)
    for maps, message in (direct_x[:2], "Got 2 normal maps"), (1 - direct_x, "face the camera"):
        with pytest.raises(InputError, match=message):
            with_normals(bare, maps)


def test_the_high_pass_term_ignores_a_tilt_and_sees_a_bump(six):
    def distance(a, b):
        return (a - b).abs().mean((1, 2, 3))

    targets = Targets.of(six.views, 0, 0.5, replace(FROM_IMAGE, perceptual=distance), True)
    flat = torch.tensor([0.0, 0, 1]).expand(1, 32, 32, 3)
    bumpy, guide = flat + 0.3 * (-1) ** torch.arange(32)[:, None], Guide.of(flat)
    assert targets.normal_detail_loss(flat.roll(1, -1), guide, torch.ones(1)) < 1e-5
    assert float(targets.normal_detail_loss(bumpy, guide, torch.ones(1))) == pytest.approx(
        1.8 * 0.15, rel=0.1
    )


def test_true_normals_improve_a_six_view_fit(six):
    recipe = replace(DEFAULT, first_iterations=48, mesh_iterations=12, mesh_cells=48)
    true = shots(THING, USER, ring(6), 64)

    def mean_angle(views):
        fit = Fit.start(views, replace(FROM_IMAGE, recipe=recipe), 0, CPU).converted(CPU)
        render = fit.stage(views, 0.7, CPU, views_are_fixed=True).render(ring(6), None, CPU)
        both = (torch.minimum(render.alpha, true.alpha) > 0.99)[..., 0]
        return (
            torch.cosine_similarity(render.normals, true.normals, -1)[both]
            .clamp(-1, 1)
            .acos()
            .mean()
        )

    assert mean_angle(six.views) < 0.75 * mean_angle(replace(six.views, guide_normals=None))


@pytest.fixture(scope="module")
def rough(six):
    return rough_fit(replace(six.views, guide_normals=None), CPU)


def test_the_input_views_elevation_is_found(rough):
    shots = (-10, 30), (20, 45), (50, 20)
    found = [
        pose_estimation.locate(rough, front_picture(THING, USER, *shot, 96), CPU) for shot in shots
    ]
    assert median(abs(p.elevation - shot[0]) for p, shot in zip(found, shots, strict=True)) < 5
    assert all(p.is_credible for p in found)


def test_the_input_view_leads_and_is_protected_unless_it_shows_something_else(
    six, rough, monkeypatch
):
    monkeypatch.setattr(input_view, "rough_fit", lambda *_: rough)
    posed, found = with_input_view(six, front_picture(THING, USER, 10, 30, 96), CPU)
    assert (
        overlap(shots(THING, USER, found.camera, posed.views.size).alpha, posed.views.masks[:1])
        > 0.88
    )
    assert start.from_views(posed, 64, WHITE, 0).views.protected.tolist() == [True] + [False] * 6
    other = front_picture(lumps(shapes.STOOL), lumps(shapes.STOOL).frame, 10, 30, 64)
    assert with_input_view(six, other, CPU)[0] is six


def test_views_with_normals_are_shaded_for_the_loop(six):
    lit, plain = (start.from_views(six, 64, WHITE, 0, flag).views.initial for flag in (True, False))
    assert plain.lights is None and len(lit.lights) == 6
    assert (lit.images <= plain.images + 1e-3).all() and (plain.images - lit.images).max() > 0.1


@torch.no_grad()
def test_a_hollow_that_no_view_sees_is_filled(six):
    nerf = Fit.start(replace(six.views, guide_normals=None), input_view.ROUGH, 0, CPU).model
    nerf.prior[28:36, :27, 28:36] = -30
    nerf.refresh()
    before = nerf.render(V12.cameras(), None, 64).alpha
    fill_unseen(nerf, V12.cameras())
    assert nerf.cached[30:34, 20:26, 30:34].min() > 5
    assert overlap(nerf.render(V12.cameras(), None, 64).alpha, before) > 0.99


@pytest.mark.parametrize(("fov", "azimuths"), [(30, []), (0, [0, 45, 90, 180, 270, 315])])
def test_views_from_angles_agree_with_their_cameras(fov, azimuths):
    turns = torch.tensor(azimuths or range(60, 361, 60)).deg2rad()
    orbit = Orbit(3.864) if fov else Orbit(1000, 0.002)
    render = shots(THING, USER, orbit.cameras(turns, 0 * turns + 0.1745), 64)
    posed = from_angles(render.layers[..., :4], azimuths, [10], fov)
    assert overlap(shots(THING, posed.frame, posed.views.cameras, 64).alpha, render.alpha) > 0.95
    with pytest.raises(InputError, match="6 images, 2 azimuths"):
        from_angles(render.layers[..., :4], [0, 90], [10], fov)


def test_posed_photos_without_alpha_are_cut_out(tmp_path):
    cut = load_posed_views(write_views(tmp_path, THING, count=6)).views
    for path in tmp_path.glob("*.png"):
        Image.alpha_composite(Image.new("RGBA", (64, 64), "white"), Image.open(path)).convert(
            "RGB"
        ).save(path)
    assert overlap(load_posed_views(tmp_path).views.masks, cut.masks) > 0.95
