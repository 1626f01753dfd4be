"""Cameras, frames, shading and depth, against numbers worked out by hand."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from comfyui_mvedit.recon.core.cameras import Orbit, angle_from_front, front_weights
from comfyui_mvedit.recon.core.depth import depth_hint, normals_from_depth
from comfyui_mvedit.recon.core.frame import Frame
from comfyui_mvedit.recon.core.shading import random_lights, shade
from comfyui_mvedit.tools.testing.views import ring


def test_the_front_camera_sees_x_to_the_right_and_y_up():
    camera = Orbit().cameras(torch.zeros(1), torch.zeros(1))
    reach = 3.7 * math.tan(math.radians(15))
    points = torch.tensor([[reach, 0, 0], [0, reach, 0]])
    assert_close(camera.project(points)[0], torch.tensor([[1, 0.5, 3.7], [0.5, 0, 3.7]]))


def test_a_cropped_camera_casts_the_rays_of_its_window():
    cameras = ring(1)
    window = cameras.cropped(torch.tensor([[2 / 8, 4 / 8]]), 3 / 8)
    assert_close(window.directions(3), cameras.directions(8)[:, 4:7, 2:5])


def test_front_weights_average_one_and_peak_at_the_front():
    weights = front_weights(angle_from_front(Orbit().sample(32, 2.0, torch.Generator()), 2.0))
    assert weights.mean().item() == pytest.approx(1, abs=1e-5)
    assert (weights.argmax(), weights.argmin()) == (0, 16)


def test_frame_centres_on_the_smallest_circle_not_the_box():
    turns = np.radians([90, 210, 330])
    points = np.stack([np.cos(turns), [0, 0, 1], np.sin(turns)], 1) + np.array([100, 7, -3])
    frame = Frame.around(points)
    assert frame.centre == pytest.approx([100, 7.5, -3], abs=1e-4)
    assert frame.scale == pytest.approx(1 / 0.9, abs=1e-4)


def test_shading_works_in_stops_before_the_tone_curve():
    def curve(x):
        return 0.943 / (1 + math.exp(-0.953 * x)) + 0.010483 * x + 0.088

    up, cosine = torch.tensor([0.0, 0, 1]), (2**-0.8 - 0.4) / 0.6
    albedo = torch.full((3,), curve(-0.2))
    light = torch.tensor([math.sqrt(1 - cosine**2), 0, cosine])
    assert_close(shade(albedo, up, up), albedo)
    assert_close(shade(albedo, up, light), torch.full((3,), curve(-1.0)))


def test_lights_come_from_the_camera_side_and_mostly_from_above():
    lights = random_lights(Orbit().cameras(torch.zeros(500), torch.zeros(500)), torch.Generator())
    assert_close(lights.norm(dim=1), torch.ones(500))
    assert (
        lights[:, 2].min() >= 0
        and lights[:, 1].min() >= -math.sin(math.radians(20))
        and lights[:, 1].mean() > 0.2
    )


def test_depth_hint_levels():
    alpha = torch.tensor([1.0, 1, 1, 0]).view(1, 1, 4, 1)
    hint = depth_hint(torch.tensor([0.4, 0.3, 0.2, 0]).view(1, 1, 4, 1), alpha)
    assert_close(hint[0, 0], torch.tensor([1, 0.625, 0.25, 0])[:, None].expand(4, 3))


def test_normals_of_a_tilted_plane():
    normal, rays = torch.tensor([0.36, 0.48, 0.8]), ring(1).directions(8)
    inverse_depth = (rays @ normal / -3)[..., None]
    found = normals_from_depth(inverse_depth / 2, torch.full_like(inverse_depth, 0.5), rays)
    assert_close(found, normal.expand_as(found), atol=1e-4, rtol=0)
