"""Nodes that make posed views of one picture with Zero123++."""

from importlib.util import find_spec
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ...adapters.host.execution import node_job
from ...adapters.host.folders import installed_model
from ...adapters.host.patches import hand_to_host, load_fully, network_dtype
from ...adapters.models.catalogue import (
    MODELS,
    ZERO123_LICENCE,
    ZERO123_NORMALS,
    ZERO123_VERSIONS,
)
from ...recon.core.errors import InputError, install_advice
from ...recon.core.images import WHITE
from ..sockets import Folder, seed_input
from .posed_views import (
    LARGEST_SUBJECT,
    mask_input,
    remover_input,
    remover_of,
    subject_values,
    views_outputs,
    views_values,
)

Zero123Socket = io.Custom("MVEDIT_ZERO123")
WORKING_MEMORY = 4 * 2**30


class LoadZero123(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditLoadZero123",
            display_name="Load Zero123++",
            category=Folder.GENERATE,
            description=f"Loads Zero123++, and runs none of the code in its folder. {ZERO123_LICENCE}",
            inputs=[
                io.Combo.Input(
                    "name", list(ZERO123_VERSIONS), tooltip="A folder in models/diffusers."
                ),
                io.Boolean.Input(
                    "normals",
                    default=False,
                    tooltip=f"For v1.2: also generates normal maps, with {ZERO123_NORMALS.name}. "
                    "It takes twice as long.",
                ),
            ],
            outputs=[Zero123Socket.Output(display_name="zero123", tooltip="For Zero123++ Init.")],
        )

    @classmethod
    def execute(cls, name: str, normals: bool) -> io.NodeOutput:
        from ...adapters.guidance.zero123 import Zero123

        if name not in ZERO123_VERSIONS:
            raise InputError(f"{name!r} is not one of {', '.join(ZERO123_VERSIONS)}.")
        if normals and ZERO123_VERSIONS[name] != "v1.2":
            raise InputError("The normal generator belongs to v1.2. Turn normals off, or use v1.2.")
        if not find_spec("diffusers"):
            raise InputError(f"Zero123++ needs diffusers. {install_advice()}")
        folders = (
            installed_model(MODELS[name]),
            installed_model(ZERO123_NORMALS) if normals else None,
        )
        network = Zero123(*folders, network_dtype())
        return io.NodeOutput((hand_to_host(network), ZERO123_VERSIONS[name]))


class Zero123Init(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditZero123Init",
            display_name="Zero123++ Init",
            category=Folder.GENERATE,
            description="Cuts out the subject of a picture and generates posed views of it, or reads "
            f"them from a ready grid. {ZERO123_LICENCE}",
            inputs=[
                io.Image.Input("image", optional=True, tooltip="One object, seen whole."),
                mask_input("mask"),
                Zero123Socket.Input(
                    "zero123", optional=True, lazy=True, tooltip="From Load Zero123++."
                ),
                remover_input(),
                io.Image.Input(
                    "grid",
                    optional=True,
                    tooltip="Six ready views in 2 columns and 3 rows, in place of running Zero123++. "
                    "Their normal maps may stand to the right of them.",
                ),
                mask_input("grid_mask"),
                io.Int.Input(
                    "runs",
                    default=6,
                    min=1,
                    max=10,
                    tooltip="Each makes six views. Every second one sees the picture mirrored.",
                ),
                io.Int.Input("steps", default=40, min=1, max=100, tooltip="Of each run."),
                io.Float.Input(
                    "cfg",
                    default=4.0,
                    min=1.0,
                    max=20.0,
                    step=0.1,
                    tooltip="How hard the picture pulls.",
                ),
                seed_input("Sets the noise."),
                io.Combo.Input(
                    "grid_version",
                    list(ZERO123_VERSIONS.values()),
                    advanced=True,
                    tooltip="The Zero123++ that made a ready grid, which tells its cameras.",
                ),
            ],
            outputs=[
                *views_outputs(),
                io.Image.Output("subject", display_name="subject", tooltip="Centred, on white."),
                io.Mask.Output(
                    "subject_mask", display_name="subject_mask", tooltip="1 on the subject."
                ),
            ],
        )

    @classmethod
    def check_lazy_status(cls, **inputs: Any) -> list[str]:
        return ["zero123"] if "zero123" in inputs and "grid" not in inputs else []

    @classmethod
    def execute(
        cls,
        runs: int,
        steps: int,
        cfg: float,
        seed: int,
        grid_version: str,
        image: Tensor | None = None,
        mask: Tensor | None = None,
        zero123: tuple[Any, str] | None = None,
        remover: Any = None,
        grid: Tensor | None = None,
        grid_mask: Tensor | None = None,
    ) -> io.NodeOutput:
        from ...adapters.guidance.zero123 import Sampler, generate
        from ...recon.inputs.cutout import cut_out, framed
        from ...recon.inputs.grid import VERSIONS, from_grids

        patcher, name = zero123 if zero123 and grid is None else (None, grid_version)
        version, remover, subject = VERSIONS[name], remover_of(remover), None
        if image is not None:
            subject = framed(
                cut_out(image, mask, remover, "The picture of the object"),
                version.fill,
                LARGEST_SUBJECT,
            )
        if grid is not None:
            posed = from_grids(grid, version, grid_mask, remover=remover)
        elif subject is None or patcher is None:
            raise InputError("Give Zero123++ Init an image and Load Zero123++, or a ready grid.")
        else:
            model = load_fully(patcher, WORKING_MEMORY)
            grids, normals = generate(model, subject, runs, Sampler(steps, cfg), seed, node_job())
            posed = from_grids(grids, version, None, normals, remover, alternating=True)
        if subject is None:
            return io.NodeOutput(*views_values(posed), None, None)
        return io.NodeOutput(*views_values(posed), *subject_values(subject, WHITE))


NODES = [LoadZero123, Zero123Init]
