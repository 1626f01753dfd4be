"""The node that confines an edit to a part of the asset."""

from dataclasses import replace
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..recon.core.cameras import Cameras
from ..recon.core.errors import InputError
from .sockets import AssetSocket, CameraSocket, Folder

BOTH, PARTS, MASK = "parts and mask", "parts", "mask"


class SelectRegion(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditSelectRegion",
            display_name="Select Region",
            category=Folder.REGION,
            description="Confines the edit to named parts, to a painted mask, or to where both hold.",
            inputs=[
                AssetSocket.Input("asset", tooltip="The asset to edit."),
                io.String.Input(
                    "names",
                    multiline=True,
                    tooltip="Materials, meshes or nodes, one a line. Empty takes them all.",
                ),
                io.Boolean.Input(
                    "through",
                    default=False,
                    tooltip="The mask also takes in what is hidden behind it.",
                ),
                CameraSocket.Input(
                    "camera",
                    optional=True,
                    tooltip="From the Asset View that the mask was painted on.",
                ),
                io.Mask.Input(
                    "mask", optional=True, lazy=True, tooltip="Painted where the asset may change."
                ),
                io.Combo.Input(
                    "use",
                    [BOTH, PARTS, MASK],
                    optional=True,
                    tooltip="Which of the two counts. With both, only what is named and painted changes.",
                ),
            ],
            outputs=[
                AssetSocket.Output(
                    display_name="asset", tooltip="The asset with its region, for the loop."
                )
            ],
        )

    @classmethod
    def check_lazy_status(cls, use: str = BOTH, **inputs: Any) -> list[str]:
        return ["mask"] if use != PARTS and "mask" in inputs else []

    @classmethod
    def execute(
        cls,
        asset: Any,
        names: str,
        through: bool,
        camera: Cameras | None = None,
        mask: Tensor | None = None,
        use: str = BOTH,
    ) -> io.NodeOutput:
        from ..recon.assets.region import ProjectedMask, Region
        from ..recon.assets.selection import faces_named

        if use == PARTS:
            camera = mask = None
        if (camera is None) != (mask is None):
            raise InputError(
                "Connect both the mask and the camera of the Asset View that it was painted on."
            )
        if camera is not None and len(camera) != 1:
            raise InputError(
                "A mask has one camera. Connect the Asset View that it was painted on."
            )
        chosen, projected_mask = faces_named(asset, [] if use == MASK else names.splitlines()), None
        if camera is not None and mask is not None:
            projected_mask = ProjectedMask.of(
                asset.surface, camera, mask.float().cpu().reshape(-1, *mask.shape[-2:], 1), through
            )
        is_whole = projected_mask is None and chosen.all()
        return io.NodeOutput(
            replace(asset, region=None if is_whole else Region(chosen, projected_mask))
        )


NODES = [SelectRegion]
