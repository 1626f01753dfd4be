"""Nodes of the 3D side."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from comfy_api.latest import io
from torch import Tensor

from ..adapters.edit.state import State
from ..adapters.edit.unroll import RenderOutput, may_stay_on_device, sockets_read
from ..adapters.host import filters
from ..adapters.host.execution import graph_of
from ..adapters.host.memory import run_with_oom_retry
from ..recon.core.job import CPU
from ..recon.fitting.recipes import RECIPES, Backend, FitSettings
from .sockets import (
    Folder,
    HintsSocket,
    LpipsSocket,
    SettingsSocket,
    StateSocket,
    ViewsSocket,
    state_output,
)


class NerfRecon(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditNeRFRecon",
            display_name="NeRF Recon",
            category=Folder.FIT,
            description="Finds the rough 3D shape, a NeRF, that matches the views. In the loop it "
            "does the first 60% of the "
            "steps, and then hands the views on to DMTet Convert.",
            inputs=[
                io.MultiType.Input(
                    "state",
                    [StateSocket, ViewsSocket],
                    tooltip="A state, or posed views to reconstruct.",
                ),
                io.Image.Input(
                    "images",
                    optional=True,
                    tooltip="One for each view. Without them, the initial views are fitted.",
                ),
                io.Mask.Input(
                    "masks", optional=True, tooltip="One for each image, 1 on the object."
                ),
                SettingsSocket.Input(
                    "settings", optional=True, tooltip="They hold for every later fit too."
                ),
            ],
            outputs=[state_output()],
        )

    @classmethod
    def execute(
        cls,
        state: Any,
        images: Tensor | None = None,
        masks: Tensor | None = None,
        settings: FitSettings | None = None,
    ) -> io.NodeOutput:
        from ..adapters.edit.new_mesh import fit_nerf, fit_posed_views

        if not isinstance(state, State):
            return io.NodeOutput(
                run_with_oom_retry(partial(fit_posed_views, state, images, masks, settings))
            )
        return io.NodeOutput(run_with_oom_retry(partial(fit_nerf, state, images, masks, settings)))


class DmtetConvert(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditDMTetConvert",
            display_name="DMTet Convert",
            category=Folder.FIT,
            description="Turns NeRF Recon's rough shape into a mesh, and refines that. In the "
            "loop it does the last 40% of the steps.",
            inputs=[StateSocket.Input("state", tooltip="From NeRF Recon.")],
            outputs=[state_output()],
        )

    @classmethod
    def execute(cls, state: State) -> io.NodeOutput:
        from ..adapters.edit.new_mesh import fit_mesh

        return io.NodeOutput(run_with_oom_retry(partial(fit_mesh, state)))


class RenderRgbd(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditRenderRGBD",
            display_name="Render RGBD",
            category=Folder.LOOP,
            description="Renders the 3D object from this step's views, and gives this step's ControlNet strengths.",
            inputs=[
                StateSocket.Input("state", tooltip="From Loop Open, or from any fit."),
                io.UpscaleModel.Input(
                    "upscale_model",
                    optional=True,
                    tooltip="Enlarges the early, small renders. Without it they are resized.",
                ),
            ],
            outputs=[
                state_output(),
                io.Image.Output(
                    "rgb", display_name="rgb", tooltip="The colours, for a Tile ControlNet."
                ),
                io.Image.Output(
                    "depth",
                    display_name="depth",
                    tooltip="Near is white and the background is black.",
                ),
                io.Image.Output(
                    "normal",
                    display_name="normal",
                    tooltip="Which way the surface faces, with green up.",
                ),
                io.Mask.Output("mask", display_name="mask", tooltip="1 on the object."),
                io.Image.Output(
                    "initial", display_name="initial", tooltip="The same views of the input."
                ),
                io.Float.Output(
                    "tile_strength",
                    display_name="tile_strength",
                    tooltip="For the Tile ControlNet. It changes from step to step.",
                ),
                io.Float.Output(
                    "depth_strength",
                    display_name="depth_strength",
                    tooltip="For the Depth ControlNet. It changes from step to step.",
                ),
                io.Float.Output(
                    "instruct_strength",
                    display_name="instruct_strength",
                    tooltip="For an InstructPix2Pix ControlNet on the initial views.",
                ),
                HintsSocket.Output(
                    display_name="pictures", tooltip="All of these, for Apply Extra ControlNets."
                ),
            ],
            hidden=[io.Hidden.dynprompt, io.Hidden.unique_id],
        )

    @classmethod
    def execute(cls, state: State, upscale_model: Any = None) -> io.NodeOutput:
        from ..adapters.edit.hints import render_hints

        upscale = None if upscale_model is None else partial(filters.upscale, upscale_model)
        state, hints = run_with_oom_retry(partial(render_hints, state, upscale))
        places = dict.fromkeys(map(int, RenderOutput), CPU)
        if state.loop is not None and state.loop.is_unrolled:
            # A picture that nothing reads is not made, since nothing would free it.
            graph, key = graph_of(cls.hidden.dynprompt), cls.hidden.unique_id
            places = {
                socket: hints.rgb.device if may_stay_on_device(graph, key, socket) else CPU
                for socket in sockets_read(graph, key)
            }
        pictures: dict[int, Callable[[torch.device], Tensor]] = {
            RenderOutput.RGB: hints.rgb.to,
            RenderOutput.DEPTH: hints.depth,
            RenderOutput.NORMAL: hints.normal,
            RenderOutput.MASK: hints.mask,
            RenderOutput.INITIAL: lambda _: hints.initial,
        }
        return io.NodeOutput(
            state,
            *(make(places[key]) if key in places else None for key, make in pictures.items()),
            *hints.strengths,
            hints if RenderOutput.HINTS in places else None,
        )


_COUNTS = {
    "first_iterations": (5000, "How long the first shape is fitted, before the loop."),
    "nerf_iterations": (1000, "How long the rough shape is fitted at each step."),
    "mesh_iterations": (1000, "How long the mesh is fitted at each step."),
    "mesh_cells": (256, "Cells along the object's longest side. More hold thinner parts."),
    "perceptual_interval": (64, "lpips is used once in this many iterations. Fewer is slower."),
}
_WEIGHTS = {
    "normal_weight": (20, "Raise it to flatten bumps, and lower it to keep relief."),
    "smoothness": (20, "Raise it if the mesh comes out crumpled."),
    "alpha_softening": (0.2, "Raise it if thin parts vanish. It lets outlines be less sure."),
}


class Settings(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditFitSettings",
            display_name="Fit Settings",
            category=Folder.FIT,
            description="How long a new shape is fitted to the views, and how smooth it gets.",
            inputs=[
                io.Combo.Input(
                    "recipe",
                    list(RECIPES),
                    tooltip="Keep it at default. paper is MVEdit as it was published, and ten times slower.",
                ),
                *(
                    io.Float.Input(
                        name,
                        default=getattr(FitSettings, name),
                        min=0,
                        max=most,
                        step=0.005,
                        tooltip=tooltip,
                    )
                    for name, (most, tooltip) in _WEIGHTS.items()
                ),
                *(
                    io.Int.Input(
                        name, default=0, min=0, max=most, tooltip=f"{tooltip} 0 takes the recipe's."
                    )
                    for name, (most, tooltip) in _COUNTS.items()
                ),
                io.Combo.Input(
                    "backend",
                    [choice.value for choice in Backend],
                    tooltip="Keep it at auto. nvidia needs two more libraries, one of them for research only.",
                ),
                LpipsSocket.Input(
                    "lpips",
                    optional=True,
                    tooltip="From Load LPIPS Model. It makes the colours crisper.",
                ),
                io.Int.Input(
                    "least_stages",
                    default=0,
                    min=0,
                    max=100,
                    optional=True,
                    tooltip="A loop with fewer steps than this fits several times after each. 0 takes the recipe's.",
                ),
            ],
            outputs=[
                SettingsSocket.Output(display_name="settings", tooltip="For the first NeRF Recon.")
            ],
        )

    @classmethod
    def execute(cls, recipe: str, backend: str, lpips: Any = None, **widgets: Any) -> io.NodeOutput:
        adjusted = replace(
            RECIPES[recipe],
            **{name: widgets[name] for name in (*_COUNTS, "least_stages") if widgets.get(name)},
        )
        weights = {name: widgets[name] for name in _WEIGHTS}
        return io.NodeOutput(
            FitSettings(adjusted, **weights, backend=Backend(backend), perceptual=lpips)
        )


NODES = [NerfRecon, DmtetConvert, RenderRgbd, Settings]
