from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import QUARTERS, box, rigged_cylinder
from helpers import CPU, checked, f_score, lumps

from comfyui_mvedit.recon.assets import sample
from comfyui_mvedit.recon.assets.asset import Asset
from comfyui_mvedit.recon.assets.region import Region
from comfyui_mvedit.recon.core.images import WHITE
from comfyui_mvedit.recon.core.render import render_views
from comfyui_mvedit.recon.core.views import Views
from comfyui_mvedit.recon.deform.deformation import Deformation
from comfyui_mvedit.recon.deform.settings import DeformSettings
from comfyui_mvedit.recon.output.deformed import deformed_asset
from comfyui_mvedit.tools.testing.views import ring


def bent(points):
    """Leans the top to +X, and fattens the bottom."""
    x, y, z = points.T
    return torch.stack([x + 0.12 * (y + 0.5).clamp_min(0) ** 2, y, z * (1.05 - 0.12 * y)], 1)


def views_of(asset, move):
    surface, cameras = asset.surface, ring(12, 0.4)
    moved = replace(surface, mesh=replace(surface.mesh, vertices=move(surface.mesh.vertices)))
    render = render_views(moved.render, cameras, None, 64, CPU)
    return Views(cameras, render.image(WHITE), render.alpha, WHITE, torch.ones(12))


def fitted(asset, move=bent, **settings):
    start = Deformation.start(asset, DeformSettings(**settings))
    return start.fitted(views_of(asset, move), None, CPU)


def result_of(deformation):
    return checked(deformed_asset(deformation).document.to_glb())


def moves(result, asset):
    """Each vertex's, in the asset's fit coordinates."""
    points = np.concatenate([part.positions for part in result.parts])
    return torch.from_numpy(asset.frame.to_fit(points)).float() - asset.surface.mesh.vertices


@pytest.fixture(scope="module")
def duck():
    return Asset.of(sample.lumps(sample.DUCK, rings=10))


def test_overlapping_shells_reach_a_bent_shape_with_their_faces_unflipped(duck):
    result, old = result_of(fitted(duck)), duck.surface.mesh
    wanted = bent(old.vertices) - old.vertices
    assert (moves(result, duck) - wanted).norm(dim=1).mean() < wanted.norm(dim=1).mean() / 3
    assert result.surface.mesh.faces.equal(old.faces) and f_score(result, duck) < 0.8
    cosines = (result.surface.face_normals * duck.surface.face_normals).sum(1)
    assert cosines[duck.surface.areas > 1e-8].min() > 0.5


def test_views_of_the_same_shape_move_nothing(duck):
    assert fitted(duck, torch.clone).offsets(CPU.device).norm(dim=1).max() < 0.003 * 1.8


def test_a_box_stays_closed_and_hard_edged_and_its_normals_turn():
    asset = Asset.of(box(QUARTERS))
    surface = result_of(fitted(asset)).surface
    assert len(surface.mesh.vertices.unique(dim=0)) == 8
    corners = surface.normals[surface.mesh.faces]
    assert (corners * surface.face_normals[:, None]).sum(2).min() > 0.995
    assert (surface.normals - asset.surface.normals).abs().max() > 0.05


def test_a_rig_and_a_part_on_a_turned_bone_move_in_their_own_spaces():
    document = rigged_cylinder(with_uvs=True)
    tree, hat = document.json, box(extents=(1, 1, 1))
    primitive = document.new_primitive(
        hat.raw(hat.json["meshes"][0]["primitives"][0]["indices"]).reshape(-1, 3),
        None,
        POSITION=hat.read(0),
    )
    mesh = document.add("meshes", {"primitives": [primitive]})
    placed = {"translation": [0, 2.2, 0], "rotation": [0, 0.6, 0, 0.8], "scale": [-1, 0.5, 1]}
    tree["nodes"][1]["children"] = [document.add("nodes", {"mesh": mesh} | placed)]
    asset = Asset.of(document)
    result = result_of(deformation := fitted(asset))
    offsets = deformation.offsets(CPU.device)
    assert offsets.norm(dim=1).max() > 0.1 and (moves(result, asset) - offsets).abs().max() < 1e-5
    for key in ("nodes", "skins"):
        assert result.document.json[key] == tree[key]
    (clip,) = result.document.json["animations"]
    assert clip["channels"] == tree["animations"][0]["channels"]
    assert len(result.parts[0].primitive["targets"]) == 1


def test_a_region_pins_the_rest_to_the_bit(duck):
    is_high = duck.surface.mesh.vertices[duck.surface.mesh.faces][..., 1].amin(1) > 0
    result = result_of(fitted(replace(duck, region=Region(is_high))))
    new, old = (np.concatenate([part.positions for part in a.parts]) for a in (result, duck))
    pinned = duck.surface.mesh.faces[~is_high].unique().numpy()
    assert np.array_equal(new[pinned], old[pinned])
    assert moves(result, duck).norm(dim=1).max() > 0.08


@pytest.mark.thorough
def test_symmetry_moves_both_sides_alike():
    ball = lumps([((0, 0, 0), (1, 1, 1), (0.8, 0.2, 0.2))])

    def swollen(points):
        return points * (1 - 0.2 * points[:, :1].clamp_min(0))

    for is_symmetric in (False, True):
        x = fitted(ball, swollen, is_symmetric=is_symmetric).surface(CPU.device).mesh.vertices[:, 0]
        assert (abs(x.max() + x.min()) < 1e-3) == is_symmetric and x.max() < 0.87


@pytest.mark.thorough
def test_stiffness_smooths_over_a_small_bump():
    ball = lumps([((0, 0, 0), (1, 1, 1), (0.8, 0.2, 0.2))])

    def dented(points):
        away = (points - torch.tensor([0, 0.9, 0])).square().sum(1, keepdim=True)
        return points * (1 + 0.15 * (-away / 0.02).exp())

    soft, stiff = (
        fitted(ball, dented, stiffness=s).offsets(CPU.device)[:, 1].max() for s in (0, 1)
    )
    assert soft > 0.08 and stiff < 0.6 * soft
