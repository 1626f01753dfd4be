"""Nodes that give a loop more ControlNets from outside it."""

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..adapters.host.controlnets import apply_controlnet, canny_edges
from ..recon.core.job import CPU
from .sockets import ExtraSocket, Folder, HintsSocket

PICTURES = {
    "edges": lambda hints: canny_edges(hints.rgb.to(CPU)),
    "normal": lambda hints: hints.normal(CPU),
    "depth": lambda hints: hints.depth(CPU),
    "colour": lambda hints: hints.rgb,
    "original": lambda hints: hints.initial,
}
Extras = tuple[tuple[Any, str, float], ...]
"""Each has a ControlNet, the name of its picture, and a strength."""


class ExtraControlNet(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditExtraControlNet",
            display_name="Extra ControlNet",
            category=Folder.GUIDANCE,
            description="Adds a ControlNet to a loop without opening it. At each step it is shown a "
            "render of the 3D result.",
            inputs=[
                io.ControlNet.Input("control_net", tooltip="From Load ControlNet Model."),
                io.Combo.Input(
                    "picture",
                    list(PICTURES),
                    tooltip="What it was trained to read. edges is for Canny, and original shows "
                    "the asset as it was before the edit.",
                ),
                io.Float.Input(
                    "strength",
                    default=0.5,
                    min=0,
                    max=10,
                    step=0.05,
                    tooltip="How closely the views must follow that picture.",
                ),
                ExtraSocket.Input(
                    "others", optional=True, tooltip="From another Extra ControlNet, to use both."
                ),
            ],
            outputs=[
                ExtraSocket.Output(
                    display_name="extra_controlnets", tooltip="For the loop's input of this name."
                )
            ],
        )

    @classmethod
    def execute(
        cls, control_net: Any, picture: str, strength: float, others: Extras = ()
    ) -> io.NodeOutput:
        return io.NodeOutput((*others, (control_net, picture, strength)))


class ApplyExtraControlNets(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditApplyExtraControlNets",
            display_name="Apply Extra ControlNets",
            category=Folder.GUIDANCE,
            description="In the loop, applies any Extra ControlNet nodes. With none, it changes nothing.",
            inputs=[
                io.Conditioning.Input("positive", tooltip="The prompt."),
                io.Conditioning.Input("negative", tooltip="The negative prompt."),
                HintsSocket.Input("pictures", tooltip="From Render RGBD."),
                io.Vae.Input("vae", tooltip="The model's own. Some ControlNets need it."),
                ExtraSocket.Input(
                    "extra_controlnets", optional=True, tooltip="From Extra ControlNet."
                ),
            ],
            outputs=[
                io.Conditioning.Output(name, display_name=name, tooltip="For 3D Adapter Step.")
                for name in ("positive", "negative")
            ],
        )

    @classmethod
    def execute(
        cls, positive: Any, negative: Any, pictures: Any, vae: Any, extra_controlnets: Extras = ()
    ) -> io.NodeOutput:
        for control, name, strength in extra_controlnets:
            image: Tensor = PICTURES[name](pictures)
            positive, negative = apply_controlnet(positive, negative, control, image, strength, vae)
        return io.NodeOutput(positive, negative)


NODES = [ExtraControlNet, ApplyExtraControlNets]
