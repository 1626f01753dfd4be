"""A new base colour keeps the artist's UVs, sizes, cut-outs, instances and names."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import QUAD, SQUARE, box, box_arrays, solid
from helpers import CPU, SHARED, look, needs_shared, rejoined
from painting import exported, fusion_of, painted, plain, planned, rainbow, views_of

from comfyui_mvedit.recon.assets.asset import Asset
from comfyui_mvedit.recon.assets.readers.load import load_asset
from comfyui_mvedit.recon.assets.region import ProjectedMask, Region
from comfyui_mvedit.recon.assets.selection import faces_named
from comfyui_mvedit.recon.core.cameras import Orbit
from comfyui_mvedit.recon.core.images import WHITE, dilate
from comfyui_mvedit.recon.texture import fused_texture, project
from comfyui_mvedit.recon.texture.project import fuse_all
from comfyui_mvedit.recon.texture.report import texture_report
from comfyui_mvedit.recon.texture.settings import TextureSettings

GRAIN = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8).repeat(4, 0).repeat(4, 1)
OWN = box_arrays()[1]["TEXCOORD_0"]
UVS = {
    "mirrored": np.r_[OWN[:12], OWN[:12].reshape(3, 4, 2)[:, ::-1].reshape(-1, 2)],
    "tiled": OWN * 4,
    "palette": np.arange(6).repeat(4)[:, None] * [0.1, 0.1] + 0.21,
}
RED = plain(1.0, 0, 0)


def sides(asset):
    return [max(colour.texture.shape[:2]) for colour in asset.surface.base_colours]


def has_new_uvs(asset):
    return ["TEXCOORD_1" in part.primitive["attributes"] for part in asset.parts]


def stroked(asset, camera, rows=slice(26, 34), columns=slice(24, 40)):
    mask = torch.zeros(1, 64, 64, 1)
    mask[:, rows, columns] = 1
    region = Region(faces_named(asset, []), ProjectedMask.of(asset.surface, camera, mask, False))
    return replace(asset, region=region)


def psnr_outside(result, asset, cameras, size=384):
    """Over the pixels that are clear of the region."""
    fragments = asset.surface.fragments(cameras, size)
    weights = asset.region.weights(
        fragments.faces, fragments.interpolate(asset.surface.mesh.vertices)
    )
    inside = dilate(torch.zeros(len(cameras), size, size, 1).put_(fragments.pixels, weights), 17)
    before, after = (look(one, asset, cameras, size) for one in (asset, result))
    errors = (before.image(WHITE) - after.image(WHITE)).square()
    assert errors[inside[..., 0] > 0].max() > 0.1
    return float(-10 * errors[((inside == 0) & (before.alpha > 0))[..., 0]].mean().log10())


@pytest.mark.parametrize("adds_to_old", [False, True], ids=["retexture", "upscale"])
def test_mirrored_uvs_stay_and_their_texture_does_not_shrink(adds_to_old):
    asset = Asset.of(box(GRAIN.repeat(4, 0).repeat(4, 1), TEXCOORD_0=UVS["mirrored"]))
    result = painted(asset, RED, adds_to_old=adds_to_old)
    assert has_new_uvs(result) == [False] and sides(result)[0] >= 1024


def test_new_uvs_on_request_lose_no_texel_density_and_the_user_is_told():
    fusion = fusion_of(Asset.of(box(GRAIN, TEXCOORD_0=UVS["mirrored"])), rainbow, new_uvs=True)
    assert "new UVs on object, since that was asked for" in texture_report(fusion, "")
    result = exported(fusion)
    corners = result.surface.uvs[result.surface.mesh.faces]
    texels = (
        torch.linalg.det(corners[:, 1:] - corners[:, :1]).abs().sum() / 2 * sides(result)[0] ** 2
    )
    assert has_new_uvs(result) == [True] and texels >= (0.9 * 256) ** 2


@pytest.mark.parametrize("kind", UVS)
def test_outside_a_mask_close_ups_are_unchanged(kind):
    front = Orbit(distance=5).cameras(torch.zeros(1), torch.zeros(1))
    asset = stroked(Asset.of(box(GRAIN, TEXCOORD_0=UVS[kind])), front)
    close = Orbit(distance=2.2).cameras(torch.tensor([0.1, 0.8, 3.1]), torch.tensor([0, 0.4, 0]))
    assert psnr_outside(painted(asset, RED), asset, close) > 45


@needs_shared
def test_a_stroke_on_a_cushion_leaves_the_wood_alone():
    chair = load_asset(SHARED / "assets/objects/sheen_chair.glb")
    above = Orbit(distance=5).cameras(torch.zeros(1), torch.tensor([0.7]))
    asset = stroked(chair, above, slice(33, 36), slice(27, 37))
    result = painted(asset, plain(0, 0, 1.0))
    touched = asset.surface.face_parts[asset.region.projected_mask.sites.faces].unique()
    assert len(touched) == 1
    for part, old in enumerate(chair.surface.part_materials):
        new = result.surface.base_colours[
            result.surface.part_materials[rejoined(result, chair)[part][0]]
        ]
        was = chair.surface.base_colours[old].texture
        assert part in touched or new.texture is was is None or torch.equal(new.texture, was)
    close = Orbit(distance=2.5).cameras(torch.tensor([0, 2.0]), torch.tensor([0.6, -0.4]))
    assert psnr_outside(result, asset, close) > 45


def test_a_region_on_usable_uvs_adds_no_material_and_names_stay():
    document = box(GRAIN)
    document.json["materials"][0]["name"], document.json["images"][0]["name"] = "Oak", "oak_albedo"
    front = Orbit(distance=5).cameras(torch.zeros(1), torch.zeros(1))
    for asset in (Asset.of(document), stroked(Asset.of(document), front)):
        tree = painted(asset, RED).document.json
        assert [[entry["name"] for entry in tree[kind]] for kind in ("materials", "images")] == [
            ["Oak"],
            ["oak_albedo"],
        ]


def test_twenty_thousand_leaves_keep_their_cut_out_exactly():
    count, random = 20_000, np.random.default_rng(0)
    across, up = random.normal(0, 0.01, (2, count, 1, 3))
    corners = random.normal(0, 0.5, (count, 1, 3)) + SQUARE[:, :1] * across + SQUARE[:, 1:] * up
    alpha = 255 * (np.hypot(*np.mgrid[-1:1:256j, -2:2:256j]) < 0.9).astype(np.uint8)
    faces = (QUAD + 4 * np.arange(count)[:, None, None]).reshape(-1, 3)
    document = solid(
        faces,
        np.dstack([GRAIN, alpha]),
        POSITION=corners.reshape(-1, 3),
        TEXCOORD_0=np.tile(SQUARE, (count, 1)),
    )
    document.json["materials"][0] |= {"alphaMode": "MASK", "doubleSided": True}
    result = painted(Asset.of(document), RED, size=128, retention=0)
    texture = result.surface.base_colours[0].texture.numpy()
    assert has_new_uvs(result) == [False] and np.array_equal(texture[..., 3], alpha)
    assert texture[alpha > 0][:, 0].mean() > 220 and texture[alpha > 0][:, 2].mean() < 35


@pytest.mark.parametrize("uvs", [OWN, UVS["palette"]], ids=["own UVs", "new UVs"])
def test_instances_stay_instances(uvs):
    document = box(GRAIN, TEXCOORD_0=uvs)
    for step in range(1, 9):
        document.add_root({"mesh": 0, "translation": [3 * (step % 3), 3 * (step // 3), 0]})
    result = painted(Asset.of(document), RED, size=128)
    assert [len(result.document.json[kind]) for kind in ("meshes", "materials", "images")] == [
        1
    ] * 3
    assert result.surface.base_colours[0].texture[..., 0].float().mean() > 245


def test_views_too_large_to_fuse_at_once_keep_their_detail(monkeypatch):
    def checks(points):
        return 0.5 + 0.4 * (25 * points).sin()

    asset = Asset.of(box())
    views = views_of(asset, checks, planned(asset).cameras, 192)

    def error(size):
        monkeypatch.setattr(fused_texture, "MOST_PIXELS", len(views) * size**2)
        result = exported(fuse_all(asset, views, TextureSettings(align_views=False), CPU))
        render = look(result, cameras=views.cameras[:3], size=192)
        return (render.colour - views.images[:3])[render.alpha[..., 0] == 1].abs().mean()

    whole, with_detail = error(192), error(48)
    monkeypatch.setattr(project, "with_detail", lambda fusion, *_: fusion)
    assert with_detail < whole + 0.002 and with_detail < error(48) / 3


def test_dozens_of_plain_materials_share_one_new_texture_and_stay_materials():
    document = box()
    (primitive,) = document.json["meshes"][0]["primitives"]
    for k in range(40):
        own = primitive | {"material": document.add_material(baseColorFactor=[k / 40, 0, 0, 1])}
        place = {"translation": [k % 8 * 3, k // 8 * 3, 9]}
        document.add_root({"mesh": document.add("meshes", {"primitives": [own]})} | place)
    tree = painted(Asset.of(document), RED).document.json
    assert len(tree["images"]) <= 2 and len(tree["materials"]) == 41
