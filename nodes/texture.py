"""Nodes of re-texturing."""

from functools import partial
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..adapters.edit.state import State
from ..adapters.host.memory import run_with_oom_retry
from ..recon.core.errors import InputError
from ..recon.texture.settings import TextureSettings
from .sockets import (
    AssetSocket,
    Folder,
    StateSocket,
    TextureSettingsSocket,
    ViewsSocket,
    notice_output,
    state_output,
)


class TextureRecon(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditTextureRecon",
            display_name="Texture Recon",
            category=Folder.FIT,
            description="Paints the views onto the asset's texture. Before the loop it needs no images: "
            "it chooses the UVs and finds what each view sees.",
            inputs=[
                io.MultiType.Input(
                    "state",
                    [StateSocket, AssetSocket],
                    tooltip="A state, or an asset to paint posed views on.",
                ),
                io.Image.Input(
                    "images", optional=True, tooltip="One for each of the state's views."
                ),
                ViewsSocket.Input(
                    "views", optional=True, tooltip="For an asset: views in its coordinates."
                ),
                TextureSettingsSocket.Input(
                    "settings", optional=True, tooltip="They hold for later fusions too."
                ),
                io.Boolean.Input(
                    "views_are_lit",
                    default=False,
                    optional=True,
                    tooltip="For posed views: takes their light out, as re-texturing does for a model's.",
                ),
            ],
            outputs=[state_output()],
        )

    @classmethod
    def execute(
        cls,
        state: Any,
        images: Tensor | None = None,
        views: Any = None,
        settings: TextureSettings | None = None,
        views_are_lit: bool = False,
    ) -> io.NodeOutput:
        from ..adapters.edit.new_texture import fit_texture, project_views, report_on

        if isinstance(state, State) == (views is not None):
            raise InputError("Give Texture Recon either a state, or an asset and posed views.")
        if views is None:
            work = partial(fit_texture, state, images, settings)
        else:
            work = partial(project_views, state, views, settings, views_are_lit)
        is_first, state = (
            views is not None or state.reconstruction is None,
            run_with_oom_retry(work),
        )
        return io.NodeOutput(state, ui=notice_output(report_on(state)) if is_first else None)


class Settings(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        tooltips = {
            "keep_mirrored_uvs": "Mirrored or stacked charts, and instances, go on sharing their paint. "
            "Otherwise they get new UVs, and each its own paint.",
            "reset_surface": "Drops the metallic, roughness, normal and emissive maps, as for metal to wood.",
            "align_views": "Evens out the views' brightness and small shifts before they are fused.",
            "new_uvs": "Gives the base colour new UVs even where the old ones could be painted.",
        }
        return io.Schema(
            node_id="MVEditTextureSettings",
            display_name="Texture Settings",
            category=Folder.FIT,
            description="What re-texturing keeps.",
            inputs=[
                *(
                    io.Boolean.Input(
                        name,
                        default=getattr(TextureSettings, name),
                        optional=name == "new_uvs",
                        tooltip=tooltip,
                    )
                    for name, tooltip in tooltips.items()
                ),
                io.Float.Input(
                    "delight",
                    default=TextureSettings.delight,
                    min=0,
                    max=1,
                    step=0.05,
                    optional=True,
                    tooltip="How much of the painted shading, shadows and highlights is taken out, so "
                    "that an engine can light the result. 0 keeps a hand-painted look.",
                ),
            ],
            outputs=[
                TextureSettingsSocket.Output(
                    display_name="settings", tooltip="For the first Texture Recon or Mesh Deform."
                )
            ],
        )

    @classmethod
    def execute(cls, **widgets: Any) -> io.NodeOutput:
        return io.NodeOutput(TextureSettings(**widgets))


NODES = [TextureRecon, Settings]
