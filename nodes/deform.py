"""Nodes that reshape the user's own mesh."""

from functools import partial
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..adapters.edit.state import State
from ..adapters.host.memory import run_with_oom_retry
from ..recon.deform.settings import DeformSettings
from .sockets import Folder, StateSocket, TextureSettingsSocket, state_output

DeformSettingsSocket = io.Custom("MVEDIT_DEFORM_SETTINGS")


class MeshDeform(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditMeshDeform",
            display_name="Mesh Deform",
            category=Folder.FIT,
            description="Bends and swells your own mesh to match the views, and repaints it. Its faces, "
            "parts, materials and rig stay. Before the loop it needs no images.",
            inputs=[
                StateSocket.Input(
                    "state", tooltip="From MultiViewLatents, or in the loop from 3D Adapter Step."
                ),
                io.Image.Input("images", optional=True, tooltip="One for each view."),
                io.Mask.Input(
                    "masks", optional=True, tooltip="One for each image, 1 on the object."
                ),
                DeformSettingsSocket.Input(
                    "settings",
                    optional=True,
                    tooltip="For the first Mesh Deform. They hold for the later ones.",
                ),
                TextureSettingsSocket.Input(
                    "texture_settings", optional=True, tooltip="What the repainting keeps."
                ),
            ],
            outputs=[state_output()],
        )

    @classmethod
    def execute(
        cls,
        state: State,
        images: Tensor | None = None,
        masks: Tensor | None = None,
        settings: DeformSettings | None = None,
        texture_settings: Any = None,
    ) -> io.NodeOutput:
        from ..adapters.edit.deformed_mesh import deform_mesh

        return io.NodeOutput(
            run_with_oom_retry(
                partial(deform_mesh, state, images, masks, settings, texture_settings)
            )
        )


class Settings(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditDeformSettings",
            display_name="Deform Settings",
            category=Folder.FIT,
            description="How Mesh Deform may move the mesh.",
            inputs=[
                io.Float.Input(
                    "stiffness",
                    default=DeformSettings.stiffness,
                    min=0,
                    max=1,
                    step=0.05,
                    tooltip="Low allows small bumps and large moves. High allows only gentle, broad bends.",
                ),
                io.Boolean.Input(
                    "symmetric",
                    default=DeformSettings.is_symmetric,
                    tooltip="Left and right move as mirror images. They lie across the loader's front, or along X.",
                ),
            ],
            outputs=[
                DeformSettingsSocket.Output(
                    display_name="settings", tooltip="For the first Mesh Deform."
                )
            ],
        )

    @classmethod
    def execute(cls, stiffness: float, symmetric: bool) -> io.NodeOutput:
        return io.NodeOutput(DeformSettings(stiffness, symmetric))


NODES = [MeshDeform, Settings]
