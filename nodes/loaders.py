"""Nodes that read files."""

from typing import Any

from comfy_api.latest import io

from ..adapters.host.folders import add_model_folder, model_names, model_path
from ..recon.assets.formats import SUFFIXES, axes
from .assets import axis_inputs, loaded
from .files import FileWatch, file_stamps, input_files, input_path
from .generation.posed_views import remover_input, remover_of, views_outputs, views_values
from .sockets import AssetSocket, Folder, LpipsSocket

SAMPLE = "sample duck"

add_model_folder("lpips")


READ = FileWatch()
"""The companions of the meshes that have been loaded."""


def asset_fingerprint(file: str) -> str:
    return "" if file == SAMPLE else f"{file_stamps([input_path(file)])} {READ.changes(file)}"


def input_asset(file: str, front: str, up: str) -> Any:
    from ..recon.assets import sample
    from ..recon.assets.asset import Asset
    from ..recon.assets.readers.load import load_asset
    from ..recon.core.companions import companions_found

    if file == SAMPLE:
        return Asset.of(sample.lumps(sample.DUCK), *axes(up, front))
    with companions_found() as companions:
        asset = load_asset(input_path(file), *axes(up, front))
    READ.watch(file, companions)
    return asset


class LoadAsset(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        files = [path.as_posix() for path in input_files("*") if path.suffix.lower() in SUFFIXES]
        return io.Schema(
            node_id="MVEditLoadAsset",
            display_name="Load Asset",
            category=Folder.LOAD,
            description="Loads a GLB, glTF, VRM, OBJ, FBX, PLY or STL file from the input folder.",
            inputs=[
                io.Combo.Input(
                    "file",
                    [SAMPLE, *files],
                    tooltip="A mesh in ComfyUI's input folder, or the built-in sample.",
                ),
                *axis_inputs(),
            ],
            outputs=[
                AssetSocket.Output(
                    display_name="asset",
                    tooltip="The mesh with its materials and rig, for the loop.",
                )
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, file: str | None = None, **_: str) -> str:
        return "" if file is None else asset_fingerprint(file)

    @classmethod
    def execute(cls, file: str, front: str, up: str) -> io.NodeOutput:
        return loaded(input_asset(file, front, up))


class LoadPosedViews(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        folders = list(
            dict.fromkeys(path.parent.as_posix() for path in input_files("transforms*.json"))
        )
        return io.Schema(
            node_id="MVEditLoadPosedViews",
            display_name="Load Posed Views",
            category=Folder.LOAD,
            description="Loads a folder of pictures of one object, with the transforms.json that holds their cameras.",
            inputs=[
                io.Combo.Input(
                    "folder",
                    folders,
                    tooltip="A folder in ComfyUI's input folder that has a transforms.json.",
                ),
                remover_input(),
            ],
            outputs=views_outputs(),
        )

    @classmethod
    def fingerprint_inputs(cls, folder: str | None = None, **_: object) -> str:
        return "" if folder is None else file_stamps(input_path(folder).rglob("*"))

    @classmethod
    def execute(cls, folder: str, remover: object = None) -> io.NodeOutput:
        from ..recon.inputs.posed_views import load_posed_views

        posed = load_posed_views(input_path(folder), remover_of(remover))
        return io.NodeOutput(*views_values(posed))


class LoadLpips(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        files = model_names("lpips", ".safetensors")
        return io.Schema(
            node_id="MVEditLoadLPIPS",
            display_name="Load LPIPS Model",
            category=Folder.LOAD,
            description="Loads VGG16, which judges likeness as an eye does. With it, a new mesh gets crisper colours.",
            inputs=[io.Combo.Input("vgg_name", files, tooltip="VGG16 weights in models/lpips.")],
            outputs=[LpipsSocket.Output(display_name="lpips", tooltip="For Fit Settings.")],
        )

    @classmethod
    def execute(cls, vgg_name: str) -> io.NodeOutput:
        from ..recon.fitting.perceptual import Perceptual

        return io.NodeOutput(Perceptual(model_path("lpips", vgg_name)))


class LoadPocket(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditLoadPocket",
            display_name="Load Pocket Model",
            category=Folder.LOAD,
            description="A tiny demo model that needs no download. It knows a few colours, patterns "
            "and materials, and works on 128 px views over #8cbfff.",
            inputs=[],
            outputs=[
                io.Model.Output(tooltip="For the loop."),
                io.Clip.Output(tooltip="For the prompts."),
                io.Vae.Output(tooltip="For the loop."),
                io.ControlNet.Output(
                    "tile",
                    display_name="tile",
                    tooltip="Its Tile ControlNet, which follows the render's colours.",
                ),
                io.ControlNet.Output(
                    "depth",
                    display_name="depth",
                    tooltip="Its Depth ControlNet, which follows the render's shape.",
                ),
            ],
        )

    @classmethod
    def execute(cls) -> io.NodeOutput:
        from ..pocket.loader import load_pocket

        return io.NodeOutput(*load_pocket())


NODES = [LoadAsset, LoadPosedViews, LoadLpips, LoadPocket]
