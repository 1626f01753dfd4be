"""De-lighting, on views that are lit here by other means than the model that it fits."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from helpers import CPU, look, lumps
from painting import GREEN, exported, planned

from comfyui_mvedit.recon.assets import sample
from comfyui_mvedit.recon.core.images import erode, over
from comfyui_mvedit.recon.core.views import Views
from comfyui_mvedit.recon.inputs.posed_views import PosedViews
from comfyui_mvedit.recon.lighting.shadows import ShadowMaps
from comfyui_mvedit.recon.texture.project import project
from comfyui_mvedit.recon.texture.settings import TextureSettings
from comfyui_mvedit.tools.testing.views import ring

DUCK = lumps(sample.DUCK)
CAMERAS = planned(DUCK).cameras


def views(light=None):
    """Under a wrapped light in camera space, with a highlight."""
    render = look(DUCK, cameras=CAMERAS, size=128)
    colour = render.colour
    if light is not None:
        facing = (F.normalize(render.normals, dim=-1) * light[:, None, None]).sum(-1, keepdim=True)
        colour = (
            colour * (0.62 + 0.38 * facing) ** 0.8 + 0.2 * render.alpha * facing.clamp_min(0) ** 40
        )
    images = over(colour, render.alpha, GREEN).clamp(0, 1)
    return PosedViews(Views(CAMERAS, images, render.alpha, GREEN, torch.ones(12)), DUCK.frame)


def error(posed, delight):
    result = exported(project(DUCK, posed, TextureSettings(), CPU, delight=delight))
    ours, true = look(result, DUCK, ring(6)), look(DUCK)
    inside = erode(true.alpha, 3)[..., 0] == 1
    ours, true = ours.colour[inside], true.colour[inside]
    return (ours * (ours * true).sum() / ours.square().sum() - true).abs().mean()


@pytest.mark.parametrize("follows_camera", [True, False])
def test_most_of_the_light_goes_and_half_the_strength_takes_about_half(follows_camera):
    light = F.normalize(torch.tensor([-0.5, 0.7, 0.5]).expand(12, 3))
    posed = views(light if follows_camera else (light[:, None] @ CAMERAS.rotations)[:, 0])
    none, half, whole = (error(posed, strength) for strength in (0, 0.5, 1))
    assert whole < 0.4 * none and whole < half < 0.75 * none


def test_unlit_views_are_left_exactly_as_they_are():
    posed = views()
    fusion = project(DUCK, posed, TextureSettings(), CPU)
    assert fusion.delighted(posed.views, torch.arange(12), 1, CPU).images is posed.views.images


@pytest.mark.parametrize("shade", [0.0, 1.0])
def test_black_and_burnt_out_views_say_nothing_of_the_light(shade):
    posed = views()
    flat = replace(posed.views, images=over(shade * posed.views.masks, posed.views.masks, GREEN))
    fusion = project(DUCK, posed, TextureSettings(), CPU)
    assert torch.equal(fusion.delighted(flat, torch.arange(12), 1, CPU).images, flat.images)


def test_a_ball_hides_the_share_of_the_sky_that_its_size_says():
    ball = lumps([((0, 0, 0), (1, 1, 1), GREEN)]).surface
    radius = float(ball.mesh.vertices.norm(dim=1).max())
    sky, down = ShadowMaps.of_sky(ball, 400, 128, CPU), torch.tensor([[0.0, -1, 0]])
    # A disc that faces a sphere from a distance d has (r / d)^2 of its light taken.
    height = 1.5 * radius + sky.lift
    assert sky.openness(-height * down, down)[0, 0] == pytest.approx(1 - 1 / 1.5**2, abs=0.04)
    assert sky.openness(-radius * down, -down)[0, 0] > 0.99
