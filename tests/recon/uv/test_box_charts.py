"""Unwrapping on a Python that has no xatlas."""

import sys

import pytest
import torch
import trimesh
from helpers import CPU

from comfyui_mvedit.recon.core.mesh import Mesh
from comfyui_mvedit.recon.uv import unwrap
from comfyui_mvedit.recon.uv.texels import Charts


def ramp():
    """Two turns of a spiral, which overlap as seen from above."""
    turns = torch.linspace(0, 4 * torch.pi, 81)[:, None]
    radii = torch.tensor([0.5, 1.0])
    vertices = torch.stack([radii * turns.cos(), turns.expand(-1, 2) / 40, radii * turns.sin()], -1)
    faces = 2 * torch.arange(80)[:, None, None] + torch.tensor([[0, 2, 1], [1, 2, 3]])
    return Mesh(vertices.flatten(0, 1), faces.flatten(0, 1))


def bumpy_ball():
    ball = trimesh.creation.icosphere(4)
    vertices = torch.tensor(ball.vertices).float()
    return Mesh(vertices + 0.01 * torch.randn_like(vertices), torch.tensor(ball.faces))


@pytest.mark.parametrize("make", [ramp, bumpy_ball])
def test_without_xatlas_every_face_gets_texels_of_its_own(make, monkeypatch):
    monkeypatch.setattr(unwrap, "find_spec", lambda name: None)
    monkeypatch.setitem(sys.modules, "xatlas", None)
    mesh = make()
    atlas = unwrap.unwrap(mesh, 512, CPU)
    assert torch.equal(atlas.sources[atlas.faces], mesh.faces)
    assert atlas.uvs.min() > 0 and atlas.uvs.max() < 1 and len(atlas.uvs) < 1.5 * len(mesh.vertices)
    corners = atlas.uvs[atlas.faces]
    areas = torch.linalg.det(corners[:, 1:] - corners[:, :1]) / -2
    covered = sum(len(tile.indices) for tile in Charts.of(corners).texels((700, 700), 1, CPU))
    assert covered / 700**2 == pytest.approx(float(areas.sum()), rel=0.005) and areas.sum() > 0.2
    density = areas / mesh.face_vectors().norm(dim=1)
    assert density.min() > 0.39 * density.max()
