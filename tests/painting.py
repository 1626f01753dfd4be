"""Paints an asset as an edit would, with a function of position in place of the image model."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from helpers import CPU, assert_intact, checked

from comfyui_mvedit.recon.core.images import over, shrink
from comfyui_mvedit.recon.core.render import render_views
from comfyui_mvedit.recon.core.views import Views
from comfyui_mvedit.recon.planning.plan import plan_views
from comfyui_mvedit.recon.planning.settings import Placement
from comfyui_mvedit.recon.texture.export import to_document
from comfyui_mvedit.recon.texture.fused_texture import FusedTexture
from comfyui_mvedit.recon.texture.settings import TextureSettings

GREEN = (0.0, 1.0, 0.0)


def rainbow(points):
    return 0.5 + 0.4 * points


def plain(*colour):
    return lambda points: torch.tensor(colour).expand_as(points)


def views_of(asset, colour, cameras, size=64):
    """The asset's shape, coloured by a function of position."""
    fragments = asset.surface.fragments(cameras, 2 * size)
    layers = torch.zeros(len(cameras), 2 * size, 2 * size, 4)
    points = fragments.interpolate(asset.surface.mesh.vertices)
    layers.view(-1, 4)[fragments.pixels] = F.pad(colour(points), (0, 1), value=1)
    colours, masks = shrink(layers, 2).split(3, -1)
    return Views(cameras, over(colours, masks, GREEN), masks, GREEN, torch.ones(len(cameras)))


def planned(asset, count=12, placement=Placement.PLANNED):
    return plan_views(asset, count, placement, CPU)


def fusion_of(asset, colour, cameras=None, size=64, retention=None, adds_to_old=False, **settings):
    """With no `retention`, what the views miss is not filled, so only the cameras can pass a test."""
    cameras = cameras or planned(asset).cameras
    old = render_views(asset.surface.render, cameras, None, size, CPU)
    initial = Views(cameras, old.image(GREEN), old.alpha, GREEN, torch.ones(len(cameras)))
    settings = TextureSettings(align_views=False, **settings)
    fusion = FusedTexture.start(asset, cameras, size, settings, CPU, adds_to_old)
    return replace(fusion, retention=retention).fused(
        views_of(asset, colour, cameras, size), torch.arange(len(cameras)), CPU, initial
    )


def exported(fusion):
    result = checked(to_document(fusion, 0, CPU).to_glb())
    assert_intact(result, fusion.asset)
    return result


def painted(asset, colour, **options):
    return exported(fusion_of(asset, colour, **options))
