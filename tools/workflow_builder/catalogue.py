"""Every shipped workflow, in the order in which Templates shows them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from . import graphs
from . import graphs_editors as editors
from . import graphs_image as image
from . import graphs_mixed as mixed
from . import graphs_ssdnerf as ssdnerf
from .graph import Graph


@dataclass(frozen=True)
class Template:
    build: Callable[[], Graph]
    title: str
    before: str
    after: str
    """The two halves of its thumbnail, as `thumbnails` names them."""


TEMPLATES = {
    "retexture_pocket": Template(
        graphs.retexture_pocket, "Start here - re-texture, no download", "duck", "lava"
    ),
    "retexture_sd15": Template(graphs.retexture_sd15, "Re-texture", "duck", "mallard"),
    "retexture_pbr_sd15": Template(mixed.pbr, "Re-texture with PBR maps", "mallard", "normals"),
    "image_retexture_sd15": Template(
        image.retexture_sd15, "Re-texture from a picture", "swatch", "checks"
    ),
    "instruct_retexture_sd15": Template(
        graphs.instruct_retexture_sd15, "Re-texture by instruction", "duck", "bronze"
    ),
    "retexture_region_pocket": Template(mixed.region, "Re-texture a part (demo)", "duck", "head"),
    "reshape_sd15": Template(
        graphs.reshape_sd15, "Reshape, keeping parts and rig", "duck", "plump"
    ),
    "text_3d_to_3d_sd15": Template(graphs.text_sd15, "New mesh from an old one", "duck", "winged"),
    "instruct_3d_to_3d_sd15": Template(
        graphs.instruct_sd15, "New mesh by instruction", "duck", "horned"
    ),
    "super_resolution_sd15": Template(
        graphs.upscale_sd15, "Sharpen a texture", "blurred spots", "spots"
    ),
    "image_super_resolution_sd15": Template(
        image.upscale_sd15, "Sharpen a texture from a picture", "blurred checks", "checks"
    ),
    "image_to_3d_sd15": Template(image.image_sd15, "3D from a picture", "photo", "duck"),
    "text_to_3d_sd15": Template(image.text_sd15, "3D from text", "a duck", "duck"),
    "refine_hunyuan3d_sd15": Template(
        image.hunyuan_sd15, "Paint and refine a Hunyuan3D mesh", "clay", "mallard"
    ),
    "text_to_3d_stablessdnerf": Template(
        ssdnerf.text_to_3d, "3D from text, with StableSSDNeRF", "a red car", "car"
    ),
    "retexture_klein": Template(
        editors.retexture_klein, "Re-texture with Flux.2 Klein", "Klein", "bronze"
    ),
    "reshape_klein": Template(editors.reshape_klein, "Reshape with Flux.2 Klein", "Klein", "plump"),
    "text_3d_to_3d_klein": Template(
        editors.new_mesh_klein, "New mesh with Flux.2 Klein", "Klein", "horned"
    ),
    "retexture_qwen": Template(
        editors.retexture_qwen, "Re-texture with Qwen-Image-Edit", "Qwen", "bronze"
    ),
    "retexture_zimage": Template(
        editors.retexture_zimage, "Re-texture with Z-Image", "Z-Image", "mallard"
    ),
    "retexture_sdxl": Template(mixed.sdxl, "Re-texture with SDXL", "SDXL", "spots"),
    "retexture_sd35": Template(mixed.sd35, "Re-texture with SD3.5", "SD3.5", "stripes"),
    "reshape_pocket": Template(graphs.reshape_pocket, "Reshape (demo)", "stripes", "plump"),
    "text_3d_to_3d_pocket": Template(graphs.text_pocket, "New mesh (demo)", "duck", "stripes"),
    "super_resolution_pocket": Template(
        graphs.upscale_pocket, "Sharpen a texture (demo)", "blurred stripes", "stripes"
    ),
    "image_to_3d_pocket": Template(image.image_pocket, "3D from six views (demo)", "grid", "duck"),
    "mix_canny_sd15": Template(
        mixed.canny, "Inside the loop - a third ControlNet", "edges", "mallard"
    ),
    "mix_lora_sd15": Template(mixed.lora, "Inside the loop - a LoRA", "LoRA", "mallard"),
    "mix_two_pass_sd15": Template(
        mixed.two_pass, "Inside the loop - two passes a step", "2 passes", "mallard"
    ),
    "retexture_sd15_paper": Template(
        partial(graphs.retexture_sd15, paper=True),
        "Re-texture, as in the paper (slow)",
        "32 views",
        "mallard",
    ),
    "text_3d_to_3d_sd15_paper": Template(
        partial(graphs.text_sd15, paper=True),
        "New mesh, as in the paper (slow)",
        "32 views",
        "winged",
    ),
}
WORKFLOWS = {name: template.build for name, template in TEMPLATES.items()}
