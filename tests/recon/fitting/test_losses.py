"""The fit's formulas, against numbers worked out by hand."""

import math

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays

from comfyui_mvedit.recon.core.mesh import Mesh
from comfyui_mvedit.recon.fitting import losses
from comfyui_mvedit.recon.fitting.marching_tets import march_tets
from comfyui_mvedit.recon.fitting.nerf import Trace
from comfyui_mvedit.recon.fitting.recipes import render_size
from comfyui_mvedit.recon.kernels.composite import composite
from comfyui_mvedit.recon.kernels.march import Samples
from comfyui_mvedit.recon.kernels.surface import face_sums


def test_normal_tv_by_hand():
    normals = torch.zeros(1, 2, 2, 3)
    normals[0, 0, 1, 0], normals[0, 1, 0, 0] = 0.6, 0.8
    weights = torch.full((1, 2, 2, 1), 0.5)
    assert losses.normal_tv(normals, weights).item() == pytest.approx(0.25**1.5 / 3, abs=1e-6)


@pytest.mark.parametrize("densities", [[20.0, 50.0], [20.0, 5000.0]], ids=["translucent", "opaque"])
def test_entropy_has_the_true_value_and_the_published_gradient(densities):
    density, steps = torch.tensor(densities, requires_grad=True), torch.full((2,), 0.01)
    two = torch.tensor([[2]], dtype=torch.int32)
    samples = Samples(
        torch.zeros(2, 3), torch.ones(2), steps, torch.zeros(2, dtype=torch.long), two, two
    )
    pixels, weights = composite(density, torch.zeros(2, 3), samples)
    loss = losses.ray_entropy(Trace(samples, density, weights), pixels[..., 3], shell=0.015)
    passed = math.exp(-0.2), math.exp(-sum(densities) / 100)
    w, clear = np.array([1 - passed[0], passed[0] - passed[1]]), passed[1]
    assert loss.item() == pytest.approx(
        -w @ np.log(w / 0.01) - clear * math.log(clear / 0.015), abs=1e-4
    )
    expected = 0.01 * clear * (math.log(clear / 0.015) - np.log(w / 0.01))
    assert torch.autograd.grad(loss, density)[0].tolist() == pytest.approx(expected, abs=1e-6)


def test_mesh_losses_of_an_octahedron():
    hull = trimesh.convex.convex_hull(np.concatenate([np.eye(3), -np.eye(3)]))
    mesh = Mesh(torch.tensor(hull.vertices).float(), torch.tensor(hull.faces))
    vectors, _, pulls = face_sums(mesh.vertices, mesh.faces)
    assert losses.mesh_roughness(vectors, pulls, mesh.neighbours(), 1).item() == pytest.approx(
        4 + 2 / 3
    )


def test_softened_alpha_spreads_outwards_and_keeps_off_its_limits():
    masks = (torch.arange(20) >= 10).float().expand(1, 20, 20)[..., None]
    row = losses.softened_alpha(masks, 1.5, 0.02)[0, 0, :, 0]
    assert row[[0, 9, 19]].tolist() == pytest.approx([0.02, math.sqrt(0.3667), 0.98], abs=1e-3)


@settings(max_examples=40)
@given(arrays(bool, (3, 4, 2)).filter(np.any))
def test_marching_tets_is_closed_and_faces_outwards(solid):
    inside = torch.from_numpy(np.pad(solid, 1))
    edges, faces = march_tets(inside)
    vertices = torch.stack(torch.unravel_index(edges, inside.shape), -1).float().mean(1)
    surface = trimesh.Trimesh(vertices, faces, process=False)
    assert surface.is_watertight and surface.is_winding_consistent and surface.volume > 0


def test_render_sizes():
    assert [render_size(p, 512) for p in (0, 0.3, 0.31, 0.6, 0.61, 1)] == [
        128,
        128,
        256,
        256,
        512,
        512,
    ]
