"""The node that separates denoised views from their background."""

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..adapters.edit.masks import remover_masks
from ..adapters.edit.state import State
from ..adapters.host.execution import node_job
from ..recon.core.errors import InputError
from ..recon.inputs import matte
from .sockets import Folder, StateSocket, parse_colour

COLOUR_KEY, REMOVER, REMBG = "colour key", "remover", "rembg"
AUTO = "auto"
METHODS = COLOUR_KEY, REMOVER, REMBG, "mask input", AUTO


class Matte(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditMatte",
            display_name="View Matte",
            category=Folder.LOOP,
            description="Finds the object in each view. What clearly differs from the background is never cut away.",
            inputs=[
                io.Image.Input("images", tooltip="The decoded views."),
                io.Combo.Input(
                    "method",
                    list(METHODS),
                    tooltip="A colour key needs a clean background that the object does not share. "
                    "remover runs a background removal model, and rembg that package. "
                    "mask input takes your own masks. auto is remover if one is connected, and else the colour key.",
                ),
                io.Color.Input(
                    "background",
                    default="#ffffff",
                    socketless=False,
                    tooltip="The colour behind the object.",
                ),
                io.BackgroundRemoval.Input(
                    "remover",
                    optional=True,
                    tooltip="For the remover method.",
                ),
                io.Mask.Input(
                    "masks", optional=True, tooltip="For the mask input method: 1 on the object."
                ),
                StateSocket.Input(
                    "state",
                    optional=True,
                    tooltip="From 3D Adapter Step. The remover then runs at the size that the fit "
                    "reads, on a third of the views a step, and not where the background is clean.",
                ),
            ],
            outputs=[io.Mask.Output(display_name="masks", tooltip="1 on the object.")],
        )

    @classmethod
    def validate_inputs(cls, method: str | None) -> bool | str:
        if method == REMBG:
            return matte.rembg_problem() or True
        return method is None or method in METHODS

    @classmethod
    def execute(
        cls,
        images: Tensor,
        method: str,
        background: str,
        remover: Any = None,
        masks: Tensor | None = None,
        state: State | None = None,
    ) -> io.NodeOutput:
        images, colour = images[..., :3].float(), parse_colour(background)
        if method == AUTO:
            method = COLOUR_KEY if remover is None else REMOVER
        if method == COLOUR_KEY:
            return io.NodeOutput(matte.colour_key(images.cpu(), colour)[..., 0])
        if method == REMOVER:
            if remover is None:
                raise InputError(
                    "The remover method needs Load Background Removal Model connected."
                )
            return io.NodeOutput(remover_masks(remover, images, colour, state)[..., 0].cpu())
        if method == REMBG:
            masks = matte.rembg_masks(images.cpu(), node_job())
        if masks is None or masks.shape != images.shape[:3]:
            raise InputError(
                "The mask input method needs one mask for each image, of the same size."
            )
        masks = matte.keep_sure_foreground(masks.to(images)[..., None], images, colour)
        return io.NodeOutput(masks[..., 0].cpu())


NODES = [Matte]
