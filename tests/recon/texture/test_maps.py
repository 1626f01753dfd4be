"""Roughness, metallic, normal, emissive and occlusion maps: fused, set, dropped and baked."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from builders import QUAD, SQUARE, box, solid, with_maps
from helpers import CPU, checked, lumps
from painting import GREEN, fusion_of, plain, planned, views_of
from PIL import Image

from comfyui_mvedit.recon.assets import sample
from comfyui_mvedit.recon.assets.asset import Asset
from comfyui_mvedit.recon.assets.map_kinds import NEUTRAL, MapKind
from comfyui_mvedit.recon.assets.maps import MaterialMap
from comfyui_mvedit.recon.assets.region import ProjectedMask, Region
from comfyui_mvedit.recon.assets.selection import faces_named
from comfyui_mvedit.recon.core.cameras import Orbit
from comfyui_mvedit.recon.texture.export import to_document
from comfyui_mvedit.recon.texture.material_edit import MaterialEdit, ViewMap

GREY = np.full((64, 64, 3), 128, np.uint8)
FRONT = Orbit().cameras(torch.tensor([0.0, 0.5, -0.5]), torch.tensor([0.0, 0.3, -0.3]))


def result_of(asset, edit, cameras=None, size=128, **settings):
    fusion = fusion_of(asset, plain(0.5, 0.5, 0.5), cameras, size, **settings)
    return checked(to_document(fusion, 0, CPU, edit).to_glb())


def material(asset, part=0):
    return asset.document.json["materials"][asset.parts[part].primitive["material"]]


def seen(asset, kind, cameras):
    """The points that `cameras` see, and the map's values there."""
    fragments = asset.surface.fragments(cameras, 96)
    points = fragments.interpolate(asset.surface.mesh.vertices)
    return points, MaterialMap.of(asset, kind, CPU.device).at(fragments)


def test_views_of_maps_fuse_back_to_35_db():
    asset = lumps(sample.DUCK)
    cameras = planned(asset).cameras
    truths = {
        MapKind.ROUGHNESS: lambda p: (0.5 + 0.4 * (9 * p[:, :1]).sin()).expand(-1, 3),
        MapKind.METALLIC: lambda p: (8 * p[:, 1:2]).sigmoid().expand(-1, 3),
        MapKind.EMISSIVE: lambda p: 0.5 + 0.4 * p,
        MapKind.BASE_COLOUR: lambda p: 0.5 - 0.4 * p,
    }
    sources = {
        k: ViewMap(views_of(asset, f, cameras, 128).images, torch.arange(12))
        for k, f in truths.items()
    }
    result = result_of(asset, MaterialEdit(sources), cameras)
    fragments = result.surface.fragments(FRONT, 96)
    for kind, truth in truths.items():
        points = fragments.interpolate(result.surface.mesh.vertices)
        found = (
            result.surface.colours(fragments)[:, :3]
            if kind == MapKind.BASE_COLOUR
            else seen(result, kind, FRONT)[1]
        )
        assert -10 * (found - truth(points)).square().mean().log10() > 35, kind


def ripples(points):
    """World normals of a relief that is its own mirror image in x."""
    x, y = points[:, 0], points[:, 1]
    return F.normalize(
        torch.stack([0.4 * (18 * x).sin(), 0.3 * (15 * y).cos(), torch.ones_like(x)], 1)
    )


def mirrored_wall(node_scale):
    """Two squares that face +Z and share their texels. On both, u runs away from the middle."""
    half = np.array([[0, -0.5, 0], [1, -0.5, 0], [1, 0.5, 0], [0, 0.5, 0]])
    faces = np.concatenate([QUAD, 4 + QUAD[:, ::-1]])
    positions, uvs = np.concatenate([half, half * [-1, 1, 1]]), np.concatenate([SQUARE] * 2)
    document = solid(faces, GREY, POSITION=positions, NORMAL=[[0, 0, 1.0]] * 8, TEXCOORD_0=uvs)
    document.json["nodes"][0]["scale"] = [node_scale, 1, 1]
    return Asset.of(document)


def normal_views(asset, truth):
    pictures = []
    for k in range(len(FRONT)):
        turned = FRONT.rotations[k]
        pictures.append(
            views_of(asset, lambda p, r=turned: truth(p) @ r / 2 + 0.5, FRONT[[k]], 128).images
        )
    return ViewMap(torch.cat(pictures), torch.arange(len(FRONT)))


def wall_normals(result):
    """By glTF's own words: red is along u, and green is up the picture."""
    points, texels = seen(result, MapKind.NORMAL, FRONT[[0]])
    normals = F.normalize(2 * texels - 1)
    normals[:, 0] *= points[:, 0].sign()
    return points, normals


def degrees(a, b):
    return (a * b).sum(1).clamp(-1, 1).acos().rad2deg().mean()


@pytest.mark.parametrize("node_scale", [1, -1])
def test_true_normals_fuse_back_within_three_degrees_on_mirrored_uvs(node_scale):
    wall = mirrored_wall(node_scale)
    edit = MaterialEdit({MapKind.NORMAL: normal_views(wall, ripples)})
    result = result_of(wall, edit, FRONT)
    points, normals = wall_normals(result)
    assert "TEXCOORD_1" not in result.parts[0].primitive["attributes"]
    assert (
        degrees(normals, ripples(points))
        < 3
        < 15
        < degrees(torch.tensor([[0, 0, 1.0]]), ripples(points))
    )


def test_an_old_normal_map_stays_once_whether_or_not_the_views_show_it():
    wall = mirrored_wall(1)
    first = result_of(wall, MaterialEdit({MapKind.NORMAL: normal_views(wall, ripples)}), FRONT)
    for truth in (ripples, plain(0.0, 0.0, 1.0)):
        edit = MaterialEdit({MapKind.NORMAL: normal_views(first, truth)})
        points, normals = wall_normals(result_of(first, edit, FRONT))
        assert degrees(normals, ripples(points)) < 3


def test_an_estimator_s_tilt_does_not_bend_the_surface():
    wall = mirrored_wall(1)
    edit = MaterialEdit({MapKind.NORMAL: normal_views(wall, plain(0.0, 0.28, 0.96))})
    assert degrees(wall_normals(result_of(wall, edit, FRONT))[1], torch.tensor([[0, 0, 1.0]])) < 1


def test_plain_values_need_no_picture_and_leave_the_other_maps():
    asset = Asset.of(with_maps(box(GREY)))
    edit = MaterialEdit().with_values(0.3, 0.0, (MapKind.EMISSIVE,))
    new = material(result := result_of(asset, edit))
    assert new.keys() == {"pbrMetallicRoughness", "normalTexture", "occlusionTexture"}
    assert new["pbrMetallicRoughness"].keys() == {
        "baseColorTexture",
        "baseColorFactor",
        "metallicFactor",
        "roughnessFactor",
    }
    assert new["pbrMetallicRoughness"]["roughnessFactor"] == 0.3
    result = result_of(asset, MaterialEdit().with_values(roughness=0.3))
    old, kept = (seen(a, MapKind.METALLIC, FRONT)[1] for a in (asset, result))
    assert old.std() > 0.1 and (old - kept).abs().mean() < 0.01
    assert (seen(result, MapKind.ROUGHNESS, FRONT)[1] - 0.3).abs().max() < 1e-6


def test_reset_surface_stops_the_glow():
    new = material(result_of(Asset.of(with_maps(box(GREY))), MaterialEdit(), reset_surface=True))
    assert new.keys() == {"pbrMetallicRoughness", "occlusionTexture"}


def test_values_and_drops_keep_within_a_mask():
    asset, mask = Asset.of(with_maps(box(GREY))), torch.zeros(1, 64, 64, 1)
    mask[:, :, 32:] = 1
    region = Region(
        torch.ones(12, dtype=torch.bool), ProjectedMask.of(asset.surface, FRONT[[0]], mask, False)
    )
    edit = MaterialEdit().with_values(0.1, 1.0, tuple(NEUTRAL))
    result = result_of(replace(asset, region=region), edit, FRONT)
    for kind, value in edit.sources.items():
        (points, old), (_, new) = (seen(a, kind, FRONT[[0]]) for a in (asset, result))
        inside, outside = points[:, 0] > 0.1, points[:, 0] < -0.1
        assert (new[inside] - torch.tensor(value)).abs().median() < 0.005, kind
        assert (new - old)[outside].abs().mean() < 0.01 < (new - old)[inside].abs().mean(), kind


def test_values_keep_within_a_named_part():
    duck = lumps(sample.DUCK)
    head = replace(duck, region=Region(faces_named(duck, ["lump 1"])))
    result = result_of(head, MaterialEdit().with_values(metallic=1.0))
    metals = [material(result, k)["pbrMetallicRoughness"]["metallicFactor"] for k in range(8)]
    assert metals == [0, 1, 0, 0, 0, 0, 0, 0]


def test_a_glossy_material_becomes_a_rough_one():
    document = box(GREY)
    name, old = "KHR_materials_pbrSpecularGlossiness", document.json["materials"][0]
    old["extensions"] = {
        name: {
            "diffuseTexture": old.pop("pbrMetallicRoughness")["baseColorTexture"],
            "glossinessFactor": 0.8,
        }
    }
    document.json.update(extensionsUsed=[name], extensionsRequired=[name])
    result = result_of(Asset.of(document), MaterialEdit().with_values(metallic=1.0))
    assert not result.document.json.get("extensionsRequired")
    assert material(result)["pbrMetallicRoughness"]["roughnessFactor"] == pytest.approx(
        0.2, abs=0.005
    )


def test_occlusion_darkens_where_two_balls_meet():
    pair = lumps([((x, 0, 0), (0.5, 0.5, 0.5), GREEN) for x in (-0.45, 0.45)])
    points, values = seen(
        result_of(pair, MaterialEdit().with_values(bakes_occlusion=True)), MapKind.OCCLUSION, FRONT
    )
    across = points[:, 0].abs()
    assert values[across < 0.05].mean() < 0.55 and values[across > 0.6].min() > 0.95


@pytest.mark.parametrize("keeps_jpeg", [True, False])
def test_a_jpeg_stays_a_jpeg_unless_asked(keeps_jpeg):
    document, file = box(GREY), io.BytesIO()
    Image.fromarray(GREY).save(file, "JPEG")
    document.json["textures"][0]["source"] = document.add_image(file.getvalue())
    (image,) = result_of(Asset.of(document), MaterialEdit(keeps_jpeg=keeps_jpeg)).document.json[
        "images"
    ]
    assert image["mimeType"] == ("image/jpeg" if keeps_jpeg else "image/png")
