"""Nodes that change a result's roughness, metallic, normal, emissive and occlusion maps."""

from dataclasses import replace

from comfy_api.latest import io
from torch import Tensor

from ..adapters.edit.state import State
from ..recon.assets.map_kinds import MapKind
from ..recon.core.views import check_pictures
from ..recon.texture.material_edit import ViewMap
from .sockets import Folder, StateSocket, state_output

KEEP, DROP, BAKE = "keep", "drop", "bake"


class FuseMap(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditFuseMap",
            display_name="Fuse Map",
            category=Folder.MATERIALS,
            description="Makes one map of the result from a picture of it in each view, such as an "
            "estimator's. Put one for each map before Export GLB.",
            inputs=[
                StateSocket.Input("state", tooltip="From Loop Close, or from a fit."),
                io.Image.Input(
                    "images",
                    tooltip="One for each of the state's views. Normals are in camera space, with "
                    "green up, and add their detail to the mesh's own and to its old normal map.",
                ),
                io.Combo.Input(
                    "map", [kind.value for kind in MapKind], tooltip="What the images show."
                ),
            ],
            outputs=[state_output()],
        )

    @classmethod
    def execute(cls, state: State, images: Tensor, map: str) -> io.NodeOutput:
        check_pictures(images, len(state.views), "images")
        images = images[..., :3].float().cpu().clamp(0, 1).expand(-1, -1, -1, 3)
        materials = state.materials.with_source(MapKind(map), ViewMap(images, state.views.ids))
        return io.NodeOutput(replace(state, materials=materials))


class SetSurface(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        def amount(name: str, tooltip: str) -> io.Float.Input:
            return io.Float.Input(
                name,
                default=-1,
                min=-1,
                max=1,
                step=0.05,
                tooltip=f"{tooltip} Below 0 keeps what it has.",
            )

        return io.Schema(
            node_id="MVEditSetSurface",
            display_name="Set Surface",
            category=Folder.MATERIALS,
            description="Sets how the result takes the light, within the region if there is one. "
            "Put it before Export GLB.",
            inputs=[
                StateSocket.Input("state", tooltip="From Loop Close, or from a fit."),
                amount("roughness", "0 is a mirror, and 1 is matt."),
                amount("metallic", "1 is metal, and 0 is anything else."),
                io.Combo.Input(
                    "normal", [KEEP, DROP], tooltip="drop takes away the sculpted detail."
                ),
                io.Combo.Input("emissive", [KEEP, DROP], tooltip="drop stops the glow."),
                io.Combo.Input(
                    "occlusion",
                    [KEEP, DROP, BAKE],
                    tooltip="bake darkens the mesh's crevices, in a map of its own.",
                ),
            ],
            outputs=[state_output()],
        )

    @classmethod
    def execute(cls, state: State, roughness: float, metallic: float, **maps: str) -> io.NodeOutput:
        rough, metal = (None if value < 0 else min(value, 1) for value in (roughness, metallic))
        dropped = tuple(MapKind(name) for name, choice in maps.items() if choice == DROP)
        materials = state.materials.with_values(rough, metal, dropped, maps["occlusion"] == BAKE)
        return io.NodeOutput(replace(state, materials=materials))


NODES = [FuseMap, SetSurface]
