"""Nodes that take views of an asset out to other programs, and cameras in from them."""

from functools import partial
from typing import Any

from comfy_api.latest import io

from ..adapters.host.folders import numbered_outputs, output_folder
from ..adapters.host.memory import run_with_oom_retry
from ..recon.core.images import WHITE
from ..recon.planning.settings import Placement
from .files import (
    PREFIX_TOOLTIP,
    SAVED,
    file_stamps,
    full_prefix,
    input_files,
    input_path,
    prefix_problem,
)
from .sockets import (
    AssetSocket,
    CameraSocket,
    Folder,
    notice_output,
    placement_input,
    size_input,
)


class SaveViews(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditSaveViews",
            display_name="Save Views",
            category=Folder.REGION,
            description="Plans views that cover an asset or its region, and saves their "
            "colour, depth, normals and masks with a transforms.json. "
            "Paint over them, and give them to Texture Recon through Load Posed Views.",
            inputs=[
                AssetSocket.Input("asset", tooltip="From a loader or Select Region."),
                io.String.Input(
                    "filename_prefix",
                    default="views/mvedit",
                    tooltip=PREFIX_TOOLTIP,
                ),
                io.Int.Input("views", default=12, min=2, max=64, tooltip="How many."),
                size_input(1024, "In pixels.", most=2048),
                placement_input([choice for choice in Placement if choice != Placement.RING]),
            ],
            outputs=[
                io.Image.Output("images", display_name="images", tooltip="Unlit, on white."),
                io.Image.Output("depth", display_name="depth", tooltip="Near is white."),
                io.Image.Output(
                    "normal",
                    display_name="normal",
                    tooltip="Which way the surface faces, with green up.",
                ),
                io.Mask.Output(display_name="masks", tooltip="1 on the object."),
                CameraSocket.Output(display_name="cameras", tooltip="For MultiViewLatents."),
            ],
            is_output_node=True,
        )

    @classmethod
    def fingerprint_inputs(cls, filename_prefix: str | None = None, **_: object) -> int:
        return SAVED.changes(filename_prefix)

    @classmethod
    def validate_inputs(cls, filename_prefix: str | None) -> bool | str:
        return prefix_problem(filename_prefix or "") or True

    @classmethod
    def execute(
        cls,
        asset: Any,
        filename_prefix: str,
        views: int,
        size: int,
        cameras: str = Placement.PLANNED,
    ) -> io.NodeOutput:
        from ..recon.core.depth import depth_hint
        from ..recon.core.files import write_new_folder
        from ..recon.output.view_files import planned_views, view_files

        prefix = full_prefix(filename_prefix)
        plan, render = run_with_oom_retry(
            partial(planned_views, asset, views, size, Placement(cameras))
        )
        folder = next(path for path in numbered_outputs(prefix, "") if not path.exists())
        write_new_folder(view_files(asset, plan.cameras, render), folder)
        SAVED.watch(filename_prefix, [folder])
        pictures = render.image(WHITE), depth_hint(render.depth, render.alpha), render.normal_map()
        said = " ".join(
            filter(None, [plan.notice, f"Saved in {folder.relative_to(output_folder())}."])
        )
        return io.NodeOutput(*pictures, render.alpha[..., 0], plan.cameras, ui=notice_output(said))


class LoadCameras(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditLoadCameras",
            display_name="Load Cameras",
            category=Folder.REGION,
            description="Loads your own cameras for MultiViewLatents, from a transforms.json. It needs no pictures.",
            inputs=[
                AssetSocket.Input("asset", tooltip="The cameras are in its coordinates."),
                io.Combo.Input(
                    "file",
                    [path.as_posix() for path in input_files("*.json")],
                    tooltip="In ComfyUI's input folder.",
                ),
            ],
            outputs=[
                CameraSocket.Output(
                    display_name="cameras", tooltip="For MultiViewLatents' own_cameras."
                )
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, file: str | None = None, **_: object) -> str:
        return "" if file is None else file_stamps([input_path(file)])

    @classmethod
    def execute(cls, asset: Any, file: str) -> io.NodeOutput:
        from ..recon.inputs.camera_files import load_cameras

        return io.NodeOutput(load_cameras(input_path(file), asset.frame))


NODES = [SaveViews, LoadCameras]
