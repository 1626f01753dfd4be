from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import trimesh
from builders import QUARTERS, box, box_arrays, rigged_cylinder, solid, with_maps
from helpers import CPU, checked, posed

from comfyui_mvedit.recon.assets.asset import Asset
from comfyui_mvedit.recon.assets.map_kinds import MapKind
from comfyui_mvedit.recon.assets.maps import MaterialMap
from comfyui_mvedit.recon.assets.region import Region
from comfyui_mvedit.recon.assets.surface import Surface
from comfyui_mvedit.recon.core.images import WHITE
from comfyui_mvedit.recon.core.mesh import Mesh
from comfyui_mvedit.recon.core.render import render_views
from comfyui_mvedit.recon.core.views import Views
from comfyui_mvedit.recon.fitting.marching_tets import march_tets
from comfyui_mvedit.recon.output.finishing import finished
from comfyui_mvedit.recon.transfer.inpainting import VertexTransfer
from comfyui_mvedit.recon.transfer.lost_detail import with_lost_detail
from comfyui_mvedit.recon.transfer.old_surface import OldSurface
from comfyui_mvedit.recon.uv.unwrap import welded
from comfyui_mvedit.tools.testing.views import ring

SIDE = 56
GRID = torch.cartesian_prod(*[torch.linspace(-1.1, 1.1, SIDE)] * 3)


def meshed(distance):
    """The surface of a signed distance that is negative inside, as a fit would give it."""
    values = distance(GRID)
    ends, faces = march_tets(values.view(SIDE, SIDE, SIDE) < 0)
    a, b = values[ends].T
    return Mesh(GRID[ends[:, 0]].lerp(GRID[ends[:, 1]], (a / (a - b))[:, None]), faces)


def rounded_box(half, radius=0.06, centre=(0, 0, 0)):
    def distance(points):
        q = (points - torch.tensor(centre)).abs() - torch.as_tensor(half) + radius
        return q.clamp_min(0).norm(dim=1) + q.amax(1).clamp_max(0) - radius

    return distance


def capsule(points, radius=0.47):
    return (points - points.clamp(-0.5, 0.5) * torch.tensor([0, 1, 0])).norm(dim=1) - radius


def new_mesh(asset, distance, faces=3000, inherits=True):
    old, grey = OldSurface.of(asset) if inherits else None, lambda points: 0 * points + 0.5
    document = finished(meshed(distance), grey, asset.frame, faces, 128, CPU, old)
    result = checked(document.to_glb())
    return replace(
        result, frame=asset.frame, surface=Surface.of(document, result.parts, asset.frame)
    )


def shading_normals(asset):
    """Pictures [P, 3] of what a viewer shades with, and where they show the asset."""
    sites = asset.surface.fragments(ring(6), 64)
    normals, mapped = (
        sites.interpolate(asset.surface.normals),
        MaterialMap.of(asset, MapKind.NORMAL, CPU.device),
    )
    if mapped.frames is not None:
        normals = ((2 * mapped.at(sites)[:, None] - 1) @ mapped.frames.at(sites))[:, 0]
    return torch.zeros(6 * 64**2, 3).index_copy_(0, sites.pixels, F.normalize(normals))


def degrees(a, b):
    both = a.any(1) & b.any(1)
    return float((a * b).sum(1)[both].clamp(-1, 1).acos().rad2deg().mean())


def half_of(asset):
    return asset.surface.mesh.vertices.amax(0).tolist()


def test_a_rounded_box_gets_its_edges_back_and_stays_closed():
    asset = Asset.of(box(extents=(2, 1.5, 1)))
    sharp, round_ = (
        new_mesh(asset, rounded_box(half_of(asset)), inherits=i) for i in (True, False)
    )
    errors = [degrees(shading_normals(a), shading_normals(asset)) for a in (sharp, round_)]
    assert errors[0] < 1 and errors[1] > 3
    surface = sharp.surface
    assert (
        surface.areas[surface.face_normals.abs().amax(1) > 0.999].sum() > 0.99 * surface.areas.sum()
    )
    assert (welded(surface.mesh).neighbours() >= 0).all()


def test_what_the_edit_moved_is_left_where_it_is():
    asset = Asset.of(box(extents=(2, 1, 2)))
    half = half_of(asset)
    result = new_mesh(asset, lambda p: rounded_box(half)(p).minimum(p.norm(dim=1) - 0.5))
    assert result.surface.mesh.vertices.amax(0).tolist() == pytest.approx(
        [half[0], 0.5, half[2]], abs=0.01
    )


def test_a_normal_map_holds_what_decimation_loses():
    def rippled(points):
        return points.norm(dim=1) - 0.8 + 0.02 * (14 * points).sin().prod(1)

    asset = Asset.of(box())
    fine, coarse = (new_mesh(asset, rippled, faces, inherits=False) for faces in (20_000, 300))
    bare = coarse.document.copy()
    del bare.json["materials"][0]["normalTexture"]
    truth = shading_normals(fine)
    assert degrees(shading_normals(coarse), truth) < 0.6 * degrees(
        shading_normals(replace(coarse, document=bare)), truth
    )


def test_names_the_pivot_and_the_maps_are_carried():
    document = with_maps(box(QUARTERS))
    document.json["materials"][0]["name"] = "Brass"
    document.json["nodes"][0] |= {"name": "Crate", "translation": [5, 0, 0], "scale": [3, 3, 3]}
    asset = Asset.of(document)
    result = new_mesh(asset, rounded_box(half_of(asset)))
    tree = result.document.json
    assert tree["nodes"] == document.json["nodes"] and len(tree["images"]) == 4
    assert [material["name"] for material in tree["materials"]] == ["Brass"]
    new, old = (a.surface.fragments(ring(6), 64) for a in (result, asset))
    new, old = new[torch.isin(new.pixels, old.pixels)], old[torch.isin(old.pixels, new.pixels)]
    for kind in (MapKind.ROUGHNESS, MapKind.METALLIC, MapKind.EMISSIVE, MapKind.OCCLUSION):
        ours, theirs = (MaterialMap.of(a, kind, CPU.device) for a in (result, asset))
        assert (ours.at(new) - theirs.at(old)).abs().mean() < 0.015, kind
    assert degrees(shading_normals(result), shading_normals(asset)) < 3


def test_a_new_mesh_bends_and_morphs_with_the_old_animation():
    asset = Asset.of(rigged_cylinder(with_uvs=True))
    result = new_mesh(asset, capsule)
    assert [clip["name"] for clip in result.document.json["animations"]] == ["bend"]
    old = Asset.of(posed(asset.document))
    points = old.frame.to_fit(Asset.of(posed(result.document)).parts[0].positions)
    side = result.surface.mesh.vertices[:, 1].abs() < 0.5
    points = torch.from_numpy(points).float()[side]
    assert (OldSurface.of(old).closest(points)[1] - points).norm(dim=1).max() < 0.05


def test_parts_that_hung_on_animated_nodes_are_bound_to_them():
    document = box(extents=(1, 1, 1))
    tree = document.json
    tree["nodes"][0]["translation"] = [-1, 0, 0]
    lid = document.add("nodes", {"name": "lid", "mesh": 0, "scale": [-1, 1, 1]})
    document.add_root({"name": "hinge", "translation": [1, 0, 0], "children": [lid]})
    times, places = (
        document.add_accessor(np.array(values, np.float32), None)
        for values in ([[0], [1]], [[1, 0, 0], [1, 7, 0]])
    )
    channel = {"sampler": 0, "target": {"node": lid + 1, "path": "translation"}}
    tree["animations"] = [{"channels": [channel], "samplers": [{"input": times, "output": places}]}]
    asset = replace(Asset.of(document), name="Chest")
    left, right = (rounded_box([0.33] * 3, centre=(x, 0, 0)) for x in (-0.57, 0.57))
    result = new_mesh(asset, lambda points: left(points).minimum(right(points)))
    (rest,), (moved,) = result.parts, Asset.of(posed(result.document)).parts
    assert result.document.json["nodes"][rest.node]["name"] == "Chest"
    lifted = moved.positions[:, 1] - rest.positions[:, 1]
    assert lifted == pytest.approx(7 * (rest.positions[:, 0] > 0), abs=1e-4)


def test_a_swollen_arm_takes_nothing_from_the_hip_beside_it():
    faces, sides = box_arrays((0.3, 2, 0.6))
    pair = np.concatenate([sides["POSITION"] + [x, 0, 0] for x in (-0.22, 0.22)])
    asset = Asset.of(solid(np.concatenate([faces, faces + 24]), POSITION=pair))
    arm = meshed(rounded_box([0.23, 0.9, 0.27], centre=(0.19, 0, 0)))
    old, is_arm = OldSurface.of(asset), np.arange(48)[:, None] >= 24
    assert (old.closest(arm.vertices)[0].faces < 12).float().mean() > 0.15
    assert VertexTransfer(arm, old)(is_arm).mean() > 0.97


def test_a_regions_rim_is_welded():
    ball = trimesh.creation.icosphere(2)
    asset = Asset.of(solid(ball.faces, POSITION=ball.vertices))
    cap = asset.surface.mesh.vertices[asset.surface.mesh.faces].mean(1)[:, 1] > 0.4
    result = new_mesh(
        replace(asset, region=Region(cap)),
        lambda p: (p.norm(dim=1) - 0.89).minimum(
            (p - torch.tensor([0, 0.8, 0])).norm(dim=1) - 0.25
        ),
        faces=800,
    )
    rest, patch = result.parts
    assert np.array_equal(rest.faces, ball.faces[~cap.numpy()]) and len(patch.faces) <= 800
    whole = trimesh.Trimesh(*(t.numpy() for t in vars(result.surface.mesh).values()), process=False)
    whole.merge_vertices(digits_vertex=5)
    assert (np.unique(whole.edges_sorted, axis=0, return_counts=True)[1] % 2 == 0).all()
    assert result.surface.mesh.vertices[:, 1].max() > 1.03


@pytest.mark.parametrize("is_filled", [False, True])
def test_a_hole_that_the_fit_skinned_over_comes_back_only_if_the_views_show_it(is_filled):
    ring_, disc = trimesh.creation.annulus(0.3, 1, 0.6), trimesh.creation.cylinder(1, 0.6)
    asset, plug = (Asset.of(solid(mesh.faces, POSITION=mesh.vertices)) for mesh in (ring_, disc))
    shown = Surface.of(plug.document, plug.parts, asset.frame) if is_filled else asset.surface
    cameras, lights = ring(12), F.normalize(torch.tensor([[0.5, 0.6, 0.6]])).expand(12, -1)
    render = render_views(shown.render, cameras, lights, 128, CPU)
    views = Views(cameras, render.image(WHITE), render.alpha, WHITE, torch.ones(12), lights)
    radius, _, depth = half_of(asset)
    sdf = (radius - GRID[:, :2].norm(dim=1)).minimum(depth - GRID[:, 2].abs()).view([SIDE] * 3)
    new = with_lost_detail(sdf, GRID[0], 2.2 / (SIDE - 1), OldSurface.of(asset), views, CPU)
    assert (new[SIDE // 2, SIDE // 2] > 0).any() == is_filled
    assert new[SIDE // 2, SIDE // 2 + 15, SIDE // 2] > 0
