"""Nodes that estimate the materials in views with Marigold."""

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ...adapters.host.execution import node_job
from ...adapters.host.folders import installed_model
from ...adapters.host.patches import hand_to_host, load_fully, network_dtype
from ...adapters.models.catalogue import MARIGOLD_APPEARANCE, MARIGOLD_LICENCE, MARIGOLD_NORMALS
from ..sockets import Folder, seed_input

MarigoldSocket = io.Custom("MVEDIT_MARIGOLD")
WORKING_MEMORY = 3 * 2**30


class LoadMarigold(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        models = {"appearance": MARIGOLD_APPEARANCE, "normals": MARIGOLD_NORMALS}
        return io.Schema(
            node_id="MVEditLoadMarigold",
            display_name="Load Marigold",
            category=Folder.MATERIALS,
            description=f"Loads Marigold's two models, and runs none of the code in their folders. {MARIGOLD_LICENCE}",
            inputs=[
                io.Combo.Input(role, [model.name], tooltip="A folder in models/diffusers.")
                for role, model in models.items()
            ],
            outputs=[
                MarigoldSocket.Output(display_name="marigold", tooltip="For Estimate Materials.")
            ],
        )

    @classmethod
    def execute(cls, appearance: str, normals: str) -> io.NodeOutput:
        from ...adapters.guidance.marigold import Marigold

        folders = [installed_model(model) for model in (MARIGOLD_APPEARANCE, MARIGOLD_NORMALS)]
        return io.NodeOutput(
            tuple(hand_to_host(Marigold(folder, network_dtype())) for folder in folders)
        )


class EstimateMaterials(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditEstimateMaterials",
            display_name="Estimate Materials",
            category=Folder.MATERIALS,
            description="Tells each view's roughness, metallic, normals and unlit colour, for Fuse Map.",
            inputs=[
                MarigoldSocket.Input("marigold", tooltip="From Load Marigold."),
                io.Image.Input("images", tooltip="The last views: Loop Close's denoised, decoded."),
                seed_input("Sets the noise."),
            ],
            outputs=[
                io.Image.Output("roughness", display_name="roughness", tooltip="White is rough."),
                io.Image.Output("metallic", display_name="metallic", tooltip="White is metal."),
                io.Image.Output(
                    "normal", display_name="normal", tooltip="Camera space, OpenGL convention."
                ),
                io.Image.Output(
                    "albedo", display_name="albedo", tooltip="The colour without its light."
                ),
            ],
        )

    @classmethod
    def execute(cls, marigold: tuple[Any, Any], images: Tensor, seed: int) -> io.NodeOutput:
        job = node_job()
        appearance, normals = (
            load_fully(patcher, WORKING_MEMORY).predictions(
                images[..., :3], seed, job.part(index, 2)
            )
            for index, patcher in enumerate(marigold)
        )
        roughness, metallic = (appearance[:, 1, ..., k, None].expand(-1, -1, -1, 3) for k in (0, 1))
        return io.NodeOutput(roughness, metallic, normals[:, 0] / 2 + 0.5, appearance[:, 0])


NODES = [LoadMarigold, EstimateMaterials]
