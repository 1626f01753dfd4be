"""The nodes that open and close the timestep loop, and those that stand between its passes."""

import json
from dataclasses import replace
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..adapters.api_graph import Link
from ..adapters.diffusion.curves import Curve, CurveOverrides
from ..adapters.diffusion.schedule import Feedback, Schedule
from ..adapters.diffusion.step import noise_levels
from ..adapters.edit import live, unroll
from ..adapters.edit.state import State
from ..adapters.host.controlnets import check_controlnets
from ..adapters.host.execution import blocked, drop_from_cache, expansion_prefix, graph_of, is_lazy
from ..adapters.host.memory import run_with_oom_retry
from ..recon.core.errors import InputError
from .sockets import CurvesSocket, Folder, LoopSocket, StateSocket, state_output

LIVE_VIEW = "MVEditLiveView"
AUTO, YES = "auto", "yes"


def _shows_live_view(extra: Any) -> bool:
    """Only a run from the canvas comes with its workflow."""
    return LIVE_VIEW in json.dumps(extra)


def _schedule_inputs() -> list[Any]:
    return [
        io.Model.Input("model", tooltip="The model that the loop paints with."),
        io.Sigmas.Input(
            "sigmas",
            tooltip="The steps to run: the low_sigmas of SplitSigmasDenoise, whose denoise is the strength.",
        ),
        io.Int.Input(
            "final_views",
            default=Schedule.final_views,
            min=2,
            max=64,
            tooltip="Late steps need fewer views, and go down to this many. More are slower.",
        ),
        io.Combo.Input(
            "feedback",
            [mode.value for mode in Feedback],
            advanced=True,
            tooltip="Keep it at full. off lets each view go its own way, and the third choice blurs the result.",
        ),
        CurvesSocket.Input("curves", optional=True, tooltip="From Step Curves."),
        io.Combo.Input(
            "tile_controlnet",
            [AUTO, YES, "no"],
            optional=True,
            tooltip="Whether a ControlNet holds the views to the render's colours. Without one, the "
            "render is blended in at every step. auto looks for one on Render RGBD's rgb or tile_strength.",
        ),
    ]


def _schedule(
    hidden: Any,
    model: Any,
    sigmas: Tensor,
    final_views: int,
    feedback: str,
    curves: CurveOverrides | None = None,
    tile_controlnet: str = AUTO,
) -> Schedule:
    has_tile = tile_controlnet == YES
    if tile_controlnet == AUTO:
        has_tile = unroll.has_tile(graph_of(hidden.dynprompt), hidden.unique_id)
    return Schedule(
        noise_levels(model, sigmas),
        final_views,
        Feedback(feedback),
        curve_overrides=curves or CurveOverrides(),
        has_tile=has_tile,
    )


class LoopOpen(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=unroll.OPEN,
            display_name="Loop Open",
            category=Folder.LOOP,
            description="Everything between this node and Loop Close runs once for each step.",
            inputs=[
                StateSocket.Input(
                    "state",
                    lazy=True,
                    raw_link=True,
                    tooltip="From the first Texture Recon, Mesh Deform or NeRF Recon, or from another loop.",
                ),
                *_schedule_inputs(),
            ],
            outputs=[
                state_output(),
                LoopSocket.Output(display_name="loop", tooltip="For Loop Close."),
            ],
            hidden=[io.Hidden.dynprompt, io.Hidden.unique_id],
        )

    @classmethod
    def check_lazy_status(cls, **_: Any) -> list[str]:
        return []

    @classmethod
    def execute(cls, state: Link, **inputs: Any) -> io.NodeOutput:
        schedule = _schedule(cls.hidden, **inputs)
        # The body as drawn never runs. Loop Close runs its copies.
        return io.NodeOutput(blocked(), schedule)


class LoopClose(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=unroll.CLOSE,
            display_name="Loop Close",
            category=Folder.LOOP,
            description="Ends the loop, and gives the state after its last step.",
            inputs=[
                StateSocket.Input(
                    "state", lazy=True, raw_link=True, tooltip="From the last node of the loop."
                ),
                LoopSocket.Input("loop", tooltip="From Loop Open."),
            ],
            outputs=[
                state_output(),
                io.Latent.Output(display_name="denoised", tooltip="The last step's views."),
            ],
            hidden=[io.Hidden.dynprompt, io.Hidden.unique_id],
            enable_expand=True,
        )

    @classmethod
    def check_lazy_status(cls, **_: Any) -> list[str]:
        return []

    @classmethod
    def execute(cls, state: Link, loop: Schedule) -> io.NodeOutput:
        graph = graph_of(cls.hidden.dynprompt)
        found = unroll.Loop.at(graph, graph[cls.hidden.unique_id]["inputs"]["loop"][0])
        nodes, last = found.opening(expansion_prefix())
        return io.NodeOutput([last, 0], [last, 1], expand=nodes)


class FirstPass(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=unroll.FIRST_PASS,
            category=Folder.LOOP,
            description="Added by Loop Close. Checks the loop's models, and only then asks for the first fit.",
            inputs=[
                StateSocket.Input("state", lazy=True),
                LoopSocket.Input("loop"),
                io.Model.Input("model"),
            ],
            outputs=[StateSocket.Output()],
            accept_all_inputs=True,
            is_dev_only=True,
        )

    @classmethod
    def check_lazy_status(cls, model: Any, **needs: Any) -> list[str]:
        check_controlnets(model, needs.values())
        return ["state"]

    @classmethod
    def execute(cls, state: State, loop: Schedule, **_: Any) -> io.NodeOutput:
        state = run_with_oom_retry(state.resumed)
        return io.NodeOutput(state.in_loop(loop, is_unrolled=True))


class NextPass(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=unroll.NEXT_PASS,
            category=Folder.LOOP,
            description="Added by Loop Close. Frees what the finished pass held, and adds the next.",
            inputs=[StateSocket.Input("state")],
            outputs=[StateSocket.Output(), io.Latent.Output()],
            hidden=[io.Hidden.extra_pnginfo],
            enable_expand=True,
            accept_all_inputs=True,
            is_input_list=True,
            is_dev_only=True,
        )

    @classmethod
    def execute(
        cls, state: list[State], loop: list[unroll.Loop], **others: list[Any]
    ) -> io.NodeOutput:
        if len(state) != 1:
            raise InputError(
                f"A node in the loop gave a list, which made {len(state)} edits of one. "
                "Join the list into a batch."
            )
        (last,) = state
        drop_from_cache(values for name, values in others.items() if name.startswith(unroll.SPENT))
        drop_from_cache(held.values for held in others.get("entered", []))
        assert last.loop is not None
        has_begun = last.loop.steps_done > 0
        live.announce(last, with_pictures=has_begun and _shows_live_view(cls.hidden.extra_pnginfo))
        if last.loop.has_ended:
            return io.NodeOutput(replace(last, loop=None), last.loop.latent)
        outer = [others[f"{unroll.OUTER}{k}"] for k in range(len(loop[0].outer))]
        held = [values[0] if has_begun else unroll.Held(list(values)) for values in outer]
        prefix = f"{loop[0].close}.{last.loop.steps_done}.pass."
        nodes, end = loop[0].one_pass(prefix, unroll.Held([last]), held, is_lazy)
        return io.NodeOutput([end, 0], [end, 1], expand=nodes)


class Value(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=unroll.VALUE,
            category=Folder.LOOP,
            description="Added by Loop Close. Gives a pass something that was made before it.",
            inputs=[io.AnyType.Input("held")],
            outputs=[io.AnyType.Output(is_output_list=True)],
            is_dev_only=True,
        )

    @classmethod
    def execute(cls, held: unroll.Held) -> io.NodeOutput:
        return io.NodeOutput(list(held.values))


class LoopSchedule(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=unroll.SCHEDULE,
            display_name="Loop Schedule",
            category=Folder.LOOP,
            description="In place of Loop Open, for another loop such as ComfyUI's Start Loop. "
            "Carry the state round it as many times as there are steps.",
            inputs=[
                StateSocket.Input(
                    "state",
                    tooltip="From the first Texture Recon, Mesh Deform or NeRF Recon, or from another loop.",
                ),
                *_schedule_inputs(),
            ],
            outputs=[
                state_output(),
                io.Int.Output(display_name="steps", tooltip="How many times the loop must run."),
            ],
            hidden=[io.Hidden.dynprompt, io.Hidden.unique_id],
        )

    @classmethod
    def execute(cls, state: State, **inputs: Any) -> io.NodeOutput:
        schedule = _schedule(cls.hidden, **inputs)
        return io.NodeOutput(run_with_oom_retry(state.resumed).in_loop(schedule), schedule.passes)


class StepCurves(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        about = {
            "tile": "The Tile ControlNet's strength.",
            "depth": "The Depth ControlNet's strength.",
            "blend": "How much of the render replaces the denoised views, from 0 to 1.",
        }
        return io.Schema(
            node_id="MVEditStepCurves",
            display_name="Step Curves",
            category=Folder.LOOP,
            description="Sets how firmly the 3D result holds the views, from the noisiest step, 999, to the last, 0. "
            'Write steps and values, as in "999: 0, 500: 0.8, '
            '0: 1", or one value for all steps. An empty curve keeps the default.',
            inputs=[
                io.String.Input(name, default="", tooltip=tooltip)
                for name, tooltip in about.items()
            ],
            outputs=[CurvesSocket.Output(display_name="curves", tooltip="For Loop Open.")],
        )

    @classmethod
    def execute(cls, tile: str, depth: str, blend: str) -> io.NodeOutput:
        return io.NodeOutput(
            CurveOverrides(Curve.parse(tile, 10), Curve.parse(depth, 10), Curve.parse(blend, 1))
        )


class LiveView(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=LIVE_VIEW,
            display_name="Live View",
            category=Folder.SAVE,
            description="While a loop runs, shows what the model paints above the 3D result. It needs no wires.",
        )

    @classmethod
    def execute(cls) -> io.NodeOutput:
        return io.NodeOutput()


NODES = [LoopOpen, LoopClose, LoopSchedule, StepCurves, LiveView, FirstPass, NextPass, Value]
