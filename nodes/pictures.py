"""Nodes that show assets."""

import math
from typing import Any

from comfy_api.latest import io

from ..adapters.host.execution import node_job
from .sockets import AssetSocket, CameraSocket, Folder, size_input


class AssetView(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditAssetView",
            display_name="Asset View",
            category=Folder.REGION,
            description="Renders one view of an asset, to paint a mask on.",
            inputs=[
                AssetSocket.Input("asset", tooltip="The asset to show."),
                io.Float.Input(
                    "azimuth",
                    default=0,
                    min=-360,
                    max=360,
                    step=5,
                    tooltip="Degrees from the front.",
                ),
                io.Float.Input(
                    "elevation", default=10, min=-90, max=90, step=5, tooltip="Degrees above level."
                ),
                size_input(1024, "In pixels.", most=2048),
            ],
            outputs=[
                io.Image.Output(display_name="image", tooltip="Paint the mask on this."),
                CameraSocket.Output(display_name="camera", tooltip="For Select Region."),
            ],
        )

    @classmethod
    def execute(cls, asset: Any, azimuth: float, elevation: float, size: int) -> io.NodeOutput:
        from ..recon.output.pictures import shaded_views, turntable

        camera = turntable(1, (asset.front or 0) + math.radians(azimuth), math.radians(elevation))
        return io.NodeOutput(shaded_views(asset.surface, camera, size, node_job()), camera)


class Turntable(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditTurntable",
            display_name="Turntable",
            category=Folder.SAVE,
            description="Renders one turn of an asset, as frames for the video nodes.",
            inputs=[
                AssetSocket.Input("asset", tooltip="From Export GLB or a loader."),
                io.Int.Input("frames", default=48, min=1, max=240, tooltip="For a whole turn."),
                size_input(512, "In pixels."),
            ],
            outputs=[io.Image.Output(display_name="frames", tooltip="One picture for each angle.")],
        )

    @classmethod
    def execute(cls, asset: Any, frames: int, size: int) -> io.NodeOutput:
        from ..recon.output.pictures import shaded_views, turntable

        return io.NodeOutput(
            shaded_views(asset.surface, turntable(frames, asset.front or 0), size, node_job())
        )


class BeforeAfter(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditBeforeAfter",
            display_name="Before and After",
            category=Folder.SAVE,
            description="One picture of two assets, a row each, through the same cameras.",
            inputs=[
                AssetSocket.Input("before", tooltip="From a loader."),
                AssetSocket.Input("after", tooltip="From Export GLB."),
                io.Int.Input(
                    "sides",
                    default=4,
                    min=1,
                    max=8,
                    tooltip="Views round it. Its top and its underside follow.",
                ),
                size_input(384, "Of each view, in pixels."),
            ],
            outputs=[
                io.Image.Output(display_name="sheet", tooltip="Before above, and after below.")
            ],
        )

    @classmethod
    def execute(cls, before: Any, after: Any, sides: int, size: int) -> io.NodeOutput:
        from ..recon.output.pictures import contact_sheet

        return io.NodeOutput(contact_sheet([before, after], size, sides)[None])


NODES = [AssetView, Turntable, BeforeAfter]
