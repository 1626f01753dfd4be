"""Fusing views into an asset's base colour, and handing the asset back."""

import io
from dataclasses import replace

import numpy as np
import painting
import pytest
import torch
import torch.nn.functional as F
import trimesh
from builders import QUARTERS, SQUARE, box, box_arrays, card, rigged_cylinder, solid
from helpers import CPU, assert_intact, checked, look, lumps, mean_colour
from painting import GREEN, plain, rainbow
from PIL import Image
from torch.testing import assert_close

from comfyui_mvedit.recon.assets import sample
from comfyui_mvedit.recon.assets.asset import Asset
from comfyui_mvedit.recon.assets.plain_mesh import PlainMesh
from comfyui_mvedit.recon.assets.region import ProjectedMask, Region
from comfyui_mvedit.recon.assets.selection import faces_named
from comfyui_mvedit.recon.core.cameras import Orbit
from comfyui_mvedit.recon.core.errors import InputError
from comfyui_mvedit.recon.core.files import encode_png
from comfyui_mvedit.recon.core.images import erode, over, resize
from comfyui_mvedit.recon.core.job import Job
from comfyui_mvedit.recon.core.views import Views
from comfyui_mvedit.recon.texture.export import to_document
from comfyui_mvedit.recon.texture.fused_texture import FusedTexture
from comfyui_mvedit.recon.texture.settings import TextureSettings
from comfyui_mvedit.tools.testing.views import ring

SIZE = 64
CAMERAS = Orbit(distance=5).cameras(0.3 + torch.arange(14) * 2.4, torch.linspace(-1.1, 1.1, 14))
FRONT = Orbit(distance=5).cameras(torch.zeros(1), torch.zeros(1))
NOISE = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)


def views_of(asset, colour, cameras=CAMERAS, size=SIZE):
    return painting.views_of(asset, colour, cameras, size)


def fuse(asset, views, size=128, job=CPU, initial=None, **settings):
    fusion = FusedTexture.start(asset, views.cameras, views.size, TextureSettings(**settings), job)
    fusion = fusion.fused(views, torch.arange(len(views)), job, initial)
    result = checked(to_document(fusion, size, job).to_glb())
    assert_intact(result, asset)
    return result


def error(result, like, colour, cameras=None):
    """The mean error on the object, from cameras that the fusion did not have."""
    wanted = views_of(like, colour, cameras or ring(5))
    image = look(result, like, wanted.cameras, SIZE).image(GREEN)
    return float((image - wanted.images).abs()[wanted.masks[..., 0] > 0].mean())


def repaint(document, **options):
    asset = Asset.of(document)
    result = fuse(asset, views_of(asset, rainbow), **options)
    assert error(result, asset, rainbow) < 0.01
    return result


def uv_sets(asset, part=0):
    attributes = asset.parts[part].primitive["attributes"]
    return [
        asset.document.read(attributes[name]) for name in sorted(attributes) if "TEXCOORD" in name
    ]


def pbr(asset, index=0):
    return asset.document.json["materials"][index]["pbrMetallicRoughness"]


def test_uvs_without_a_material_come_out_identical(device):
    result = repaint(box(), job=Job(device))
    assert np.array_equal(uv_sets(result), uv_sets(Asset.of(box())))
    assert (pbr(result)["baseColorFactor"], pbr(result)["metallicFactor"]) == ([1] * 4, 0)


@pytest.mark.parametrize("scale", [[1, 1, 1], [-1, 1, 1]])
def test_a_far_off_turned_or_mirrored_box_stays_as_it_is(scale):
    document = box(extents=(2, 3, 5))
    document.json["nodes"][0] |= {
        "translation": [100, 7, -3],
        "rotation": [0, 0.6, 0, 0.8],
        "scale": scale,
    }
    result = repaint(document)
    mesh = PlainMesh.of(result, CPU)
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).volume == pytest.approx(30, rel=1e-3)


@pytest.mark.parametrize("with_uvs", [True, False])
def test_a_rig_survives(with_uvs):
    source = Asset.of(rigged_cylinder(with_uvs))
    level = Orbit(distance=5).cameras(torch.arange(10) * 0.63, torch.zeros(10))
    result = fuse(source, views_of(source, rainbow, level))
    assert error(result, source, rainbow, level[::3]) < 0.01
    assert (len(result.parts[0].positions) > len(source.parts[0].positions)) != with_uvs


@pytest.mark.parametrize("same_picture", [True, False])
def test_two_materials_on_the_whole_square_do_not_paint_on_each_other(same_picture):
    document = sample.lumps([((x, 0, 0), (0.5,) * 3, (1, 1, 1)) for x in (-0.6, 0.6)], rings=8)
    if same_picture:
        texture = document.add_texture(encode_png(QUARTERS))
        for material in document.json["materials"]:
            material["pbrMetallicRoughness"]["baseColorTexture"] = {"index": texture}
    result = repaint(document)
    assert len(result.document.json["materials"]) == len(result.document.json["images"]) == 2
    assert len(uv_sets(result, 0)) == len(uv_sets(result, 1)) == 1


@pytest.mark.parametrize(
    "uvs",
    [
        np.tile(SQUARE, (6, 1)),
        box_arrays()[1]["TEXCOORD_0"] * 4,
        np.arange(6).repeat(4)[:, None] * [0.1, 0.1] + 0.2,
    ],
    ids=["shared", "tiled", "palette"],
)
def test_unusable_uvs_give_way_to_a_new_set_and_the_other_maps_follow_the_old(uvs):
    document = box(QUARTERS, TEXCOORD_0=uvs)
    transform = {"KHR_texture_transform": {"scale": [2, 2], "texCoord": 0}}
    document.json["extensionsUsed"] = ["KHR_texture_transform"]
    document.json["materials"][0] |= {
        "normalTexture": {"index": document.add_texture(encode_png(NOISE))},
        "occlusionTexture": {"index": 1, "extensions": transform},
    }
    result = repaint(document)
    (material,) = result.document.json["materials"]
    assert (
        pbr(result)["baseColorTexture"].get("texCoord", 0) == 0
        and material["normalTexture"]["texCoord"] == 1
    )
    assert material["occlusionTexture"]["extensions"]["KHR_texture_transform"]["texCoord"] == 1
    assert (
        encode_png(NOISE) in result.document.views
        and encode_png(QUARTERS) not in result.document.views
    )


@pytest.mark.parametrize("mode", [10497, 33648], ids=["repeat", "mirror"])
def test_uvs_beyond_the_square_stay_if_they_wrap_without_overlap(mode):
    shift = [-1.4, 2.3] if mode == 10497 else [-1, 3]
    document = box(QUARTERS, TEXCOORD_0=box_arrays()[1]["TEXCOORD_0"] + shift)
    document.json["textures"][0]["sampler"] = document.add(
        "samplers", {"wrapS": mode, "wrapT": mode}
    )
    assert len(uv_sets(repaint(document))) == 1


def test_mirrored_uvs_share_their_paint_unless_they_are_split_on_request():
    uvs = box_arrays()[1]["TEXCOORD_0"]
    uvs[12:16] = uvs[:4][::-1]
    asset = Asset.of(box(QUARTERS, TEXCOORD_0=uvs))
    one_side = Orbit(distance=5).cameras(torch.tensor([-1.3, -1.8]), torch.zeros(2))
    views = views_of(asset, plain(1.0, 0, 1.0), one_side)
    other_side = Orbit(distance=5).cameras(torch.tensor([torch.pi / 2]), torch.zeros(1))
    kept, split = fuse(asset, views), fuse(asset, views, keep_mirrored_uvs=False)
    assert (len(uv_sets(kept)), len(uv_sets(split))) == (1, 2)
    assert error(kept, asset, plain(1.0, 0, 1.0), other_side) < 0.01
    assert_close(*(look(a, cameras=other_side).colour for a in (split, asset)), atol=0.25, rtol=0)


def test_on_request_each_instance_of_a_mesh_gets_its_own_colour():
    document = box(QUARTERS)
    document.add_root({"mesh": 0, "translation": [3.5, 0, 0]})
    assert len(repaint(document, keep_mirrored_uvs=False).document.json["meshes"]) == 2


def test_old_factors_and_vertex_colours_do_not_tint_and_are_not_lost():
    red = box()
    red.json["meshes"][0]["primitives"][0]["material"] = red.add_material(
        baseColorFactor=[1, 0, 0, 0.5]
    )
    assert mean_colour(Asset.of(red)).tolist() == pytest.approx([1, 0, 0], abs=1e-3)
    assert pbr(repaint(red))["baseColorFactor"] == [1, 1, 1, 0.5]
    repaint(box(QUARTERS, COLOR_0=np.random.default_rng(0).random((24, 3))))


@pytest.mark.parametrize(
    "document", [box(np.full((4, 4, 3), 128, np.uint8)), box(COLOR_0=[[0.2158] * 3] * 24)]
)
def test_grey_128_comes_out_as_128(document):
    asset = Asset.of(document)
    render = look(asset, cameras=CAMERAS, size=SIZE)
    views = Views(CAMERAS, render.image(GREEN), render.alpha, GREEN, torch.ones(len(CAMERAS)))
    assert (
        fuse(asset, views).surface.base_colours[0].texture[..., :3].int() - 128
    ).abs().max() <= 1


@pytest.mark.parametrize("repeats", [1, 2], ids=["own UVs", "new UVs"])
def test_a_leaf_card_keeps_its_mode_and_its_alpha(repeats):
    document = card(
        np.dstack([QUARTERS, 255 * (QUARTERS[..., 0] < 200)]).astype(np.uint8),
        TEXCOORD_0=SQUARE * repeats,
    )
    document.json["materials"][0] |= {"alphaMode": "MASK", "doubleSided": True}
    asset = Asset.of(document)
    result = fuse(asset, views_of(asset, rainbow), new_uvs=repeats > 1)
    before, after = (look(one, cameras=FRONT).alpha for one in (asset, result))
    assert (before - after).abs().sum() < 0.01 * before.sum() and error(
        result, asset, rainbow
    ) < 0.02


def test_specular_glossiness_materials_and_a_reset_surface():
    document = box(QUARTERS)
    material = document.json["materials"][0]
    material["pbrMetallicRoughness"] |= {
        "metallicFactor": 1,
        "metallicRoughnessTexture": {"index": 0},
    }
    material["normalTexture"] = {"index": 0}
    assert pbr(repaint(document))["metallicFactor"] == 1
    result = repaint(document, reset_surface=True)
    assert pbr(result)["metallicFactor"] == 0 and len(result.document.json["images"]) == 1
    document.json["extensionsUsed"] = [name := "KHR_materials_pbrSpecularGlossiness"]
    material["extensions"] = {name: {"diffuseFactor": [1, 0, 0, 1]}}
    repaint(document)


def test_a_z_up_cube_comes_out_upright_and_unmirrored_in_its_own_frame():
    asset = Asset.of(box(), up="+Z", front="-Y")
    views = views_of(asset, rainbow, FRONT)
    inside = resize(torch.from_numpy(QUARTERS)[None] / 255, SIZE)
    result = fuse(asset, replace(views, images=over(inside * views.masks, views.masks, GREEN)))
    (mesh,) = trimesh.load_scene(io.BytesIO(result.document.to_glb()), "glb").geometry.values()
    # Seen from -Y with Z up, the left is -X.
    for (x, z), expected in zip(
        [(-1, 1), (1, 1), (-1, -1), (1, -1)], QUARTERS[::8, ::8].reshape(4, 3), strict=True
    ):
        point = np.array([[0.6 * x, -1, 0.5 * z]])
        face = trimesh.proximity.closest_point_naive(mesh, point)[2]
        uv = (
            trimesh.triangles.points_to_barycentric(mesh.triangles[face], point)
            @ mesh.visual.uv[mesh.faces[face[0]]]
        )
        colour = trimesh.visual.uv_to_color(uv, mesh.visual.material.baseColorTexture)[0, :3]
        assert colour == pytest.approx(expected, abs=3)


def as_document(*meshes):
    joined = trimesh.util.concatenate(meshes)
    return solid(joined.faces, POSITION=joined.vertices)


@pytest.mark.parametrize("shift", [0, 1], ids=["exact", "a pixel off"])
def test_no_background_reaches_a_thin_handled_mug(shift):
    body = trimesh.creation.annulus(0.45, 0.5, 1).apply_transform(
        trimesh.transformations.rotation_matrix(1.57, [1, 0, 0])
    )
    asset = Asset.of(
        as_document(body, trimesh.creation.torus(0.3, 0.035).apply_translation([0.6, 0, 0]))
    )
    exact = views_of(asset, plain(1.0, 0, 0), size=128)
    views = replace(exact, images=exact.images.roll(shift, 2))
    texture = fuse(asset, views, 256, initial=exact).surface.base_colours[0].texture.int()
    assert texture[..., 0].min() > 190 and texture[..., 1].max() < 65


def test_a_white_sphere_of_many_islands_is_white_at_every_mip():
    ball = trimesh.creation.icosphere(1)
    cell = np.stack(np.divmod(np.arange(80), 9), 1)[:, None]
    uvs = (cell + np.array([[0.2, 0.2], [0.8, 0.2], [0.2, 0.8]])).reshape(-1, 2) / 9
    black = np.zeros((4, 4, 3), np.uint8)
    asset = Asset.of(
        solid(
            np.arange(240).reshape(-1, 3),
            black,
            POSITION=ball.triangles.reshape(-1, 3),
            TEXCOORD_0=uvs,
        )
    )
    result = fuse(asset, views_of(asset, plain(1.0, 1.0, 1.0), ring(4)))
    assert len(uv_sets(result)) == 1 and result.surface.base_colours[0].texture.min() >= 254


def test_unseen_texels_keep_the_old_texture_byte_for_byte():
    asset = Asset.of(box(NOISE))
    texture = (
        fuse(asset, views_of(asset, plain(1.0, 0, 0), FRONT), 96)
        .surface.base_colours[0]
        .texture[..., :3]
    )
    assert np.array_equal(texture[48:], NOISE[48:]) and np.array_equal(
        texture[:, :64], NOISE[:, :64]
    )
    assert (texture[4:44, 68:92] == torch.tensor([255, 0, 0])).all()


def test_a_thin_wall_has_a_colour_on_each_side():
    asset = Asset.of(box(extents=(2, 2, 0.002)))
    cameras = Orbit(distance=5).cameras(torch.tensor([0, 3.0]), torch.zeros(2))

    def sides(points):
        return (points[:, 2:] > 0) * torch.tensor([1.0, 0, -1]) + torch.tensor([0, 0, 1.0])

    assert (
        error(
            fuse(asset, views_of(asset, sides, cameras), align_views=False), asset, sides, cameras
        )
        < 0.01
    )


def checks(points):
    return 0.5 + 0.35 * torch.tanh(4 * torch.sin(9 * points + 2 * torch.sin(5 * points.roll(1, 1))))


def test_views_that_disagree_are_aligned_and_not_averaged(device):
    asset = lumps([((0, 0, 0), (1, 0.8, 0.9), (1, 1, 1))])
    exact = views_of(asset, checks, size=128)
    along = torch.linspace(-1, 1, 128)
    grid = torch.stack(torch.meshgrid(along, along, indexing="xy"), -1) + resize(
        0.025 * torch.randn(14, 3, 3, 2), 128
    )
    layers = torch.cat([exact.images, exact.masks], -1).movedim(-1, 1)
    images, masks = (
        F.grid_sample(layers, grid, "bilinear", "border", True).movedim(1, -1).split(3, -1)
    )
    views = replace(
        exact,
        images=images.lerp(images * (1 + 0.06 * torch.randn(14, 1, 1, 3)), masks),
        masks=masks,
    )
    averaged, aligned = (
        error(fuse(asset, views, 256, Job(device), align_views=align), asset, checks)
        for align in (False, True)
    )
    assert aligned < 0.6 * averaged and error(fuse(asset, exact, 256), asset, checks) < 0.005


def test_a_dropped_view_fills_only_what_the_others_miss():
    asset = Asset.of(box(NOISE))
    red, blue = (views_of(asset, plain(*colour)) for colour in ((1.0, 0, 0), (0, 0, 1.0)))
    first = FusedTexture.start(asset, CAMERAS, SIZE, TextureSettings(), CPU).fused(
        red, torch.arange(14), CPU
    )
    before, kept = first.paint.on(CPU.device).canvases.clone(), torch.tensor([6])
    result = Asset.of(to_document(first.fused(blue[kept], kept, CPU), 128, CPU))
    assert torch.equal(first.paint.on(CPU.device).canvases, before)
    render = look(result, cameras=CAMERAS[[6, 7]], size=SIZE)
    inner = erode(render.alpha, 3)[..., 0] == 1
    assert (
        render.colour[0][inner[0]][:, 2].median() > 0.8
        and render.colour[1][inner[1]][:, 0].median() > 0.95
    )


def test_super_resolution_keeps_detail_that_is_finer_than_its_views():
    asset = Asset.of(box(NOISE // 2))
    render = look(asset, cameras=CAMERAS, size=32)
    initial = Views(CAMERAS, render.image(GREEN), render.alpha, GREEN, torch.ones(14))
    fusion = FusedTexture.start(
        asset, CAMERAS, 32, TextureSettings(align_views=False), CPU, adds_to_old=True
    )
    brighter = replace(initial, images=initial.images + 40 / 255 * initial.masks)
    fusion = fusion.fused(brighter, torch.arange(14), CPU, initial)
    texture = Asset.of(to_document(fusion, 96, CPU)).surface.base_colours[0].texture.numpy()
    assert np.abs(texture[4:44, 4:28, :3].astype(int) - NOISE[4:44, 4:28] // 2 - 40).max() <= 1
    assert Asset.of(to_document(fusion, 0, CPU)).surface.base_colours[0].texture.shape[:2] == (
        192,
        192,
    )


def test_named_parts_alone_change_even_on_a_shared_material():
    document = box(NOISE)
    other = document.new_primitive(
        box_arrays()[0], 0, **{k: np.array(v) for k, v in box_arrays()[1].items()}
    )
    document.add_object("Lid", other)
    document.json["nodes"][1]["translation"] = [3, 0, 0]
    asset = Asset.of(document)
    asset = replace(asset, region=Region(faces_named(asset, ["", " lid\r"])))
    result = fuse(asset, views_of(asset, plain(1.0, 0, 0), FRONT))
    kept, changed = (
        result.surface.base_colours[slot].texture[..., :3] for slot in result.surface.part_materials
    )
    assert np.array_equal(kept, NOISE) and changed[30, 106].tolist() == [255, 0, 0]
    with pytest.raises(
        InputError, match=r"no material or node named 'hat'\. Its names: 'Lid', 'object'"
    ):
        faces_named(asset, ["hat"])


@pytest.mark.parametrize("through", [False, True])
def test_outside_a_painted_mask_every_texel_is_unchanged(through):
    asset, mask = Asset.of(box(NOISE)), torch.zeros(1, 64, 64, 1)
    mask[:, 24:32, 24:40] = 1
    asset = replace(
        asset,
        region=Region(
            faces_named(asset, []), ProjectedMask.of(asset.surface, FRONT, mask, through)
        ),
    )
    result = fuse(asset, views_of(asset, plain(1.0, 0, 0)), size=0)
    changed = (result.surface.base_colours[0].texture[..., :3].numpy() != NOISE).any(-1)
    assert (
        not changed[:, :64].any()
        and 0.05 < changed[:48, 64:].mean() < 0.15
        and changed[48:].any() == through
    )
    front = look(result, cameras=FRONT, size=64).colour
    assert_close(
        front[0, 26:30, 26:38], torch.tensor([1.0, 0, 0]).expand(4, 12, 3), atol=0.01, rtol=0
    )
    with pytest.raises(InputError, match="Nothing is painted"):
        ProjectedMask.of(asset.surface, FRONT, 0 * mask, through)


def test_an_asset_of_many_materials_becomes_one_plain_mesh_and_back():
    duck = lumps(sample.DUCK)
    result = checked(PlainMesh.of(duck, CPU).to_document().to_glb())
    assert len(result.parts) == 1
    assert (look(result, duck).colour - look(duck).colour).abs().mean() < 1e-3
    assert Image.open(io.BytesIO(result.document.views[0])).size == (1024, 1024)
