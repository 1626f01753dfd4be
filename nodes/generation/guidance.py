"""Nodes that guide the diffusion model with pictures."""

from typing import Any

import torch
from comfy_api.latest import io
from torch import Tensor

from ...adapters.guidance import cross_image, ip_adapter
from ...adapters.host.folders import add_model_folder, model_names, model_path
from ...adapters.host.patches import clip_states
from ...adapters.host.vae import encode_images
from ...recon.core.images import resize
from ..sockets import Folder, size_input

IpAdapterSocket = io.Custom("MVEDIT_IP_ADAPTER")
ONE_OR_EACH = "One picture for all views, or one for each, such as MultiViewLatents' images."

# The folder that other IP-Adapter packs use too.
add_model_folder("ipadapter")


def _centre_squares(images: Tensor, size: int) -> Tensor:
    height, width = images.shape[1:3]
    side = min(height, width)
    images = images.narrow(1, (height - side) // 2, side).narrow(2, (width - side) // 2, side)
    return resize(images[..., :3].float().cpu(), size)


class LoadIpAdapter(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        files = model_names("ipadapter", ".safetensors")
        return io.Schema(
            node_id="MVEditLoadIPAdapter",
            display_name="Load IP-Adapter Plus",
            category=Folder.GUIDANCE,
            description="Loads an IP-Adapter Plus model.",
            inputs=[io.Combo.Input("ipadapter_name", files, tooltip="A file in models/ipadapter.")],
            outputs=[
                IpAdapterSocket.Output(display_name="ip_adapter", tooltip="For View IP-Adapter.")
            ],
        )

    @classmethod
    def execute(cls, ipadapter_name: str) -> io.NodeOutput:
        return io.NodeOutput(ip_adapter.IpAdapter(model_path("ipadapter", ipadapter_name)))


class ApplyIpAdapter(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditIPAdapter",
            display_name="View IP-Adapter",
            category=Folder.GUIDANCE,
            description="Makes each view take its subject and style from a picture.",
            inputs=[
                io.Model.Input("model", tooltip="Of the family that the IP-Adapter was made for."),
                IpAdapterSocket.Input("adapter", tooltip="From Load IP-Adapter Plus."),
                io.ClipVision.Input("clip_vision", tooltip="CLIP-ViT-H-14."),
                io.Image.Input("images", tooltip=ONE_OR_EACH),
                io.Float.Input(
                    "strength",
                    default=1.0,
                    min=0.0,
                    max=3.0,
                    step=0.05,
                    tooltip="How much the picture counts beside the prompt.",
                ),
                io.Image.Input("front", optional=True, tooltip="Replaces the first of the images."),
            ],
            outputs=[io.Model.Output(tooltip="For 3D Adapter Step.")],
        )

    @classmethod
    def execute(
        cls,
        model: Any,
        adapter: ip_adapter.IpAdapter,
        clip_vision: Any,
        images: Tensor,
        strength: float,
        front: Tensor | None = None,
    ) -> io.NodeOutput:
        images = _centre_squares(images, min(images.shape[1:3]))
        if front is not None:
            images = torch.cat([_centre_squares(front[:1], images.shape[1]), images[1:]])
        states = clip_states(clip_vision, images)
        return io.NodeOutput(ip_adapter.apply(model, adapter, states, strength))


class CrossImageAttention(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditCrossImageAttention",
            display_name="Cross-Image Attention",
            category=Folder.GUIDANCE,
            description="Lets each view attend to a picture, which carries its fine detail over.",
            inputs=[
                io.Model.Input("model", tooltip="A UNet model, such as SD1.5."),
                io.Vae.Input("vae", tooltip="The model's own."),
                io.Image.Input("images", tooltip=ONE_OR_EACH),
                size_input(
                    512, "The size set in MultiViewLatents. Another one blurs the pictures."
                ),
            ],
            outputs=[io.Model.Output(tooltip="For 3D Adapter Step.")],
        )

    @classmethod
    def execute(cls, model: Any, vae: Any, images: Tensor, size: int) -> io.NodeOutput:
        latents = encode_images(vae, _centre_squares(images, size))
        return io.NodeOutput(cross_image.apply(model, latents))


NODES = [LoadIpAdapter, ApplyIpAdapter, CrossImageAttention]
