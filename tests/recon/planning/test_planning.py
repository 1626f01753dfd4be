"""Planned cameras reach what an artist expects to be painted."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import box, box_arrays, card, solid
from helpers import CPU, SHARED, look, lumps, needs_shared, psnr
from painting import exported, fusion_of, painted, plain, planned, rainbow

from comfyui_mvedit.recon.assets import sample
from comfyui_mvedit.recon.assets.asset import Asset
from comfyui_mvedit.recon.assets.readers.load import load_asset
from comfyui_mvedit.recon.assets.region import ProjectedMask, Region
from comfyui_mvedit.recon.assets.selection import faces_named
from comfyui_mvedit.recon.core.cameras import Orbit
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.recon.core.files import encode_png, write_new_folder
from comfyui_mvedit.recon.inputs.camera_files import load_cameras
from comfyui_mvedit.recon.inputs.posed_views import load_posed_views
from comfyui_mvedit.recon.output.view_files import planned_views, view_files
from comfyui_mvedit.recon.planning.plan import plan_views
from comfyui_mvedit.recon.planning.settings import Placement
from comfyui_mvedit.recon.texture.project import project
from comfyui_mvedit.recon.texture.report import texture_report
from comfyui_mvedit.recon.texture.settings import TextureSettings
from comfyui_mvedit.tools.testing.views import ring

OLD = np.array([[[0, 0, 255], [0, 0, 200]]], np.uint8).repeat(32, 0).repeat(16, 1)
"""Blue, and not of one colour, which would be filled whatever the cameras did."""
RED = plain(1.0, 0, 0)
ALL_ROUND = Orbit(distance=5).cameras(torch.arange(12) * 2.4, torch.linspace(-1.5, 1.5, 12))


def level(count):
    return Orbit(distance=5).cameras(torch.arange(count) * 2.4, torch.zeros(count))


def old_share(asset, parts=None):
    """Of the area of the `parts`, hidden or not."""
    surface, generator = asset.surface, torch.Generator().manual_seed(0)
    chosen = 1 if parts is None else torch.isin(surface.face_parts, torch.tensor(parts))
    faces = torch.multinomial(surface.areas * chosen, 4000, True, generator=generator)
    weights = -torch.rand(4000, 3, generator=generator).log()
    colours = surface.colours(surface.at(faces, weights / weights.sum(1, keepdim=True)))
    return float((colours[:, 2] > colours[:, 0]).float().mean())


def with_box(document, name, extents, at=(0, 0, 0)):
    faces, attributes = box_arrays(extents)
    material = document.add_material(document.add_texture(encode_png(OLD)))
    arrays = {key: np.array(values) for key, values in attributes.items()}
    document.add_object(name, document.new_primitive(faces, material, **arrays))
    document.json["nodes"][-1]["translation"] = list(at)
    return document


def only(asset, *names):
    return replace(asset, region=Region(faces_named(asset, names)))


def test_a_crate_is_painted_underneath_where_a_ring_never_looks():
    crate = Asset.of(box(OLD))
    assert old_share(painted(crate, RED, cameras=level(12))) == pytest.approx(1 / 3, abs=0.03)
    assert old_share(painted(crate, RED)) < 0.002


@pytest.mark.parametrize("front", ["+Z", "-X"])
def test_the_first_views_are_upright_and_natural_and_the_front_is_protected(front):
    duck = Asset.of(sample.lumps(sample.DUCK), front=front)
    plan = planned(duck)
    poses, degrees = plan.cameras.poses, plan.cameras.elevations.rad2deg()
    assert (
        math.cos(math.atan2(poses[0, 0, 2], poses[0, 2, 2]) - duck.front) > 0.99
        and plan.protected[0]
    )
    assert ((degrees[:3] > -11) & (degrees[:3] < 41)).all() and degrees.min() < -30
    assert poses[:, 1, 0].abs().max() < 1e-5 and (poses[:, 1, 1] > -1e-5).all()


def test_each_view_is_framed_tightly_and_cuts_nothing_off():
    pole = Asset.of(box(OLD, extents=(0.2, 0.3, 5)))
    for mask in look(pole, cameras=planned(pole).cameras).alpha[..., 0] > 0:
        places = mask.nonzero()
        assert (
            places.min() > 0 and places.max() < 95 and (places.amax(0) - places.amin(0)).max() > 80
        )


def test_the_views_that_are_dropped_first_are_those_that_add_least():
    crate = Asset.of(box(OLD))
    plan = planned(crate, 16)
    kept = plan.protected | (plan.drop_ranks >= 14)
    assert kept.sum() <= 7
    assert fusion_of(crate, RED, plan.cameras[kept.nonzero()[:, 0]]).painted_share > 0.99


def test_a_head_inside_a_helmet_gets_views_with_the_helmet_hidden():
    asset = Asset.of(with_box(box(OLD), "head", (1.6, 1.6, 1.6)))
    assert old_share(painted(asset, RED, cameras=ALL_ROUND), [1]) == 1
    cameras = planned(asset, 16).cameras
    assert cameras.hides(2)[:, 0].any() and not cameras.hides(2)[0].any()
    assert old_share(painted(asset, RED, cameras=cameras)) < 0.01


def test_a_named_part_is_painted_where_others_lie_against_it():
    asset = only(Asset.of(with_box(box(OLD), "shield", (1, 1, 0.1), (0, 0, 1.06))), "shield")
    result = painted(asset, RED)
    assert old_share(result, [1]) < 0.01 and old_share(result, [0]) == 1


def test_a_prop_on_a_large_floor_fills_its_views_and_keeps_some_floor_around_it():
    document = with_box(box(OLD, extents=(400, 0.1, 400)), "prop", (1, 1, 1), (30, 0.55, 10))
    asset = only(Asset.of(document), "prop")
    cameras = planned(asset).cameras
    parts = asset.surface.face_parts[asset.surface.fragments(cameras[:1], 64).faces]
    assert (parts == 1).sum() > 0.2 * 64**2 and (parts == 0).sum() > 0.1 * 64**2
    assert old_share(painted(asset, RED, cameras=cameras), [1]) < 0.01


def test_a_mask_on_the_underside_starts_from_its_own_camera():
    asset, mask = Asset.of(box(OLD)), torch.zeros(1, 64, 64, 1)
    below = Orbit(distance=6).cameras(torch.zeros(1), torch.tensor([-1.5]))
    mask[:, 28:38, 24:36] = 1
    asset = replace(
        asset,
        region=Region(faces_named(asset, []), ProjectedMask.of(asset.surface, below, mask, False)),
    )
    cameras = planned(asset, 4).cameras
    assert torch.allclose(cameras.poses[0, :3, 3], below.poses[0, :3, 3], atol=1e-4)
    result = painted(asset, RED, cameras=cameras)
    assert look(result, cameras=below, size=64).colour[0, 30:36, 26:34, 0].min() > 0.95
    assert old_share(result) > 0.97


def test_a_rug_is_seen_face_on():
    rug = Asset.of(card(OLD, POSITION=[[-1, 0, 1], [1, 0, 1], [1, 0, -1], [-1, 0, -1]]))
    assert planned(rug, 4).cameras.elevations.max() > math.radians(75)


@pytest.mark.parametrize("faces_inwards", [True, False])
def test_a_room_is_painted_from_inside_floor_and_all(faces_inwards):
    faces, attributes = box_arrays((6, 3, 5))
    if faces_inwards:
        faces, attributes["NORMAL"] = faces[:, ::-1], -np.array(attributes["NORMAL"])
    document = with_box(solid(faces, OLD, **attributes), "table", (1, 0.5, 1), (1.5, -1.2, 1))
    document.json["materials"][0]["doubleSided"] = not faces_inwards
    room = Asset.of(document)
    plan = planned(room, 16, Placement.PLANNED if faces_inwards else Placement.INSIDE)
    assert (plan.cameras.poses[:, :3, 3].abs() < room.surface.mesh.vertices.amax(0)).all()
    assert (plan.notice is not None) == faces_inwards
    assert old_share(painted(room, RED, cameras=plan.cameras), [0]) < 0.08


@pytest.mark.parametrize("inward_first", [True, False])
def test_of_faces_doubled_back_to_back_the_outward_copy_is_painted(inward_first):
    faces, attributes = box_arrays()
    uvs, step = attributes["TEXCOORD_0"] / [1, 2], -1 if inward_first else 1
    both = np.concatenate([faces, faces[:, ::-1] + 24][::step])
    asset = Asset.of(
        solid(
            both,
            OLD,
            POSITION=np.tile(attributes["POSITION"], (2, 1)),
            TEXCOORD_0=np.r_[uvs, uvs + np.array([0, 0.5])],
        )
    )
    texture = painted(asset, RED).surface.base_colours[0].texture
    outward = texture[: len(texture) * 9 // 20]
    assert (outward[..., 0] > 200).float().mean() > 0.99


@pytest.mark.parametrize("retention", [0, 0.5])
def test_what_no_view_reaches_takes_the_look_of_its_own_part_in_step_with_the_strength(retention):
    asset = Asset.of(with_box(box(OLD), "other", (2, 2, 2), (0, 2.01, 0)))
    old = torch.tensor([0, 0, 0.89])

    def by_part(points):
        new = torch.where(points[:, 1:2] > 0, torch.tensor([1.0, 1, 0]), torch.tensor([1.0, 0, 0]))
        return new.lerp(old, retention)

    fusion = fusion_of(asset, by_part, level(8), retention=retention)
    assert fusion.painted_share == pytest.approx(2 / 3, abs=0.03)
    assert "Do this." in texture_report(fusion, "Do this.")
    surface = exported(fusion).surface
    # The second side of a box is its top, and the fifth its bottom.
    hidden = surface.colours(surface.at(torch.tensor([2, 12 + 8]), torch.full((2, 3), 1 / 3)))
    expected = torch.tensor([[1.0, 0, 0], [1, 1, 0]]).lerp(old, retention)
    assert (hidden[:, :3] - expected).abs().max() < 0.1


def test_the_users_cameras_come_first_and_are_kept():
    duck, own = lumps(sample.DUCK), ring(3, 0.9)
    plan = plan_views(duck, 6, Placement.PLANNED, CPU, own)
    assert torch.equal(plan.cameras.poses[:3], own.poses) and plan.protected[:3].all()


def test_saved_views_project_back_in_the_meshs_own_coordinates(tmp_path):
    def scene():
        document = with_box(box(OLD), "head", (1.6, 1.6, 1.6), (40, 3, 0))
        document.json["nodes"][0]["translation"] = [40, 3, 0]
        return Asset.of(document, up="+Z", front="-Y")

    finished = Asset.of(painted(scene(), rainbow, size=96).document, up="+Z", front="-Y")
    plan, render = planned_views(finished, 16, 96, Placement.PLANNED, CPU)
    write_new_folder(view_files(finished, plan.cameras, render), folder := tmp_path / "views")
    assert {path.name[:-8] for path in folder.glob("*_015.png")} == {
        "view",
        "depth",
        "normal",
        "mask",
    }
    frames = json.loads((folder / "transforms.json").read_text())["frames"]
    centre = np.mean([np.array(frame["transform_matrix"])[:3, 3] for frame in frames], 0)
    assert centre == pytest.approx([40, 3, 0], abs=3)
    loaded = load_cameras(folder / "transforms.json", finished.frame)
    assert torch.allclose(loaded.poses, plan.cameras.poses, atol=1e-4)
    posed = load_posed_views(folder, frame=scene().frame)
    result = exported(project(scene(), posed, TextureSettings(), CPU))
    assert psnr(result, finished, plan.cameras) > 38
    frames[0]["mvedit_hidden_parts"] = [7]
    (folder / "transforms.json").write_text(json.dumps({"w": 96, "h": 96, "frames": frames}))
    with pytest.raises(InputError, match="another one"):
        project(scene(), load_posed_views(folder, frame=scene().frame), TextureSettings(), CPU)


@pytest.mark.thorough
@needs_shared
def test_every_part_of_the_knight_is_painted():
    knight = load_asset(SHARED / "assets/files/Knight.glb")
    result = painted(
        knight, plain(1.0, 0, 1.0), cameras=planned(knight, 32).cameras, size=128, retention=0
    )
    for part in range(len(result.parts)):
        hidden = torch.arange(len(result.parts)).expand(12, -1) != part
        render = look(result, knight, replace(ALL_ROUND, hidden_parts=hidden), 192)
        colours = render.colour[render.alpha[..., 0] == 1]
        assert ((colours - torch.tensor([1.0, 0, 1])).abs().amax(1) > 0.3).float().mean() < 0.02
