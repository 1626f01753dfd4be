"""Nodes that make posed views of pictures, and add to them."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ...adapters.host import filters
from ...adapters.host.memory import run_with_oom_retry
from ...recon.core.errors import InputError
from ...recon.core.images import Colour, over
from ...recon.fitting.recipes import INPUT_WEIGHT
from ..sockets import Folder, ViewsSocket, notice_output, parse_colour

CONVENTIONS = {"OpenGL": (1, 1, 1), "DirectX": (1, -1, 1), "red is left": (-1, 1, 1)}
LARGEST_SUBJECT, LARGEST_INPUT_VIEW = 1024, 512


def mask_input(name: str) -> Any:
    return io.Mask.Input(
        name,
        optional=True,
        tooltip="The subject's outline, either way round. Load Image's will do.",
    )


def remover_input() -> Any:
    return io.BackgroundRemoval.Input(
        "remover",
        optional=True,
        tooltip="Cuts out pictures that have no mask. Without it, a plain background is keyed out, "
        "and any other goes to rembg.",
    )


def remover_of(model: Any) -> Any:
    """The host's background remover as a function."""
    return model and partial(filters.remove_background, model)


def views_outputs(about_images: str = "The pictures alone.") -> list[Any]:
    return [
        ViewsSocket.Output(
            display_name="views",
            tooltip="Pictures with their cameras, for MultiViewLatents or NeRF Recon.",
        ),
        io.Image.Output(display_name="images", tooltip=about_images),
        io.Mask.Output(display_name="masks", tooltip="1 on the object."),
    ]


def views_values(posed: Any) -> tuple[Any, Tensor, Tensor]:
    return posed, posed.views.images, posed.views.masks[..., 0]


def subject_values(subject: Tensor, background: Colour) -> tuple[Tensor, Tensor]:
    """The IMAGE and the MASK of premultiplied RGBA."""
    return over(subject[..., :3], subject[..., 3:], background), subject[..., 3]


def _angles(text: str) -> list[float]:
    try:
        angles = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        angles = [math.nan]
    if not all(abs(angle) < 1e4 for angle in angles):
        raise InputError(f"{text!r} is not a list of angles. Write degrees, as in 0, 90, 180, 270.")
    return angles


class CutOut(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditCutOut",
            display_name="Cut Out Subject",
            category=Folder.GENERATE,
            description="Centres the subject of a picture on a plain square.",
            inputs=[
                io.Image.Input("image", tooltip="One object, seen whole."),
                io.Float.Input(
                    "fill",
                    default=0.85,
                    min=0.3,
                    max=1.0,
                    step=0.01,
                    tooltip="The subject's share of the square's side.",
                ),
                io.Color.Input("background", default="#ffffff", tooltip="The colour behind it."),
                mask_input("mask"),
                remover_input(),
            ],
            outputs=[
                io.Image.Output(
                    display_name="image", tooltip="The subject, centred on the background."
                ),
                io.Mask.Output(display_name="mask", tooltip="1 on the subject."),
            ],
        )

    @classmethod
    def execute(
        cls,
        image: Tensor,
        fill: float,
        background: str,
        mask: Tensor | None = None,
        remover: Any = None,
    ) -> io.NodeOutput:
        from ...recon.inputs.cutout import cut_out, framed

        subject = framed(cut_out(image, mask, remover_of(remover)), fill, LARGEST_SUBJECT)
        return io.NodeOutput(*subject_values(subject, parse_colour(background)))


class ViewsFromAngles(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditViewsFromAngles",
            display_name="Views from Angles",
            category=Folder.GENERATE,
            description="Gives cameras to pictures from around an object, such as SV3D's or MV-Adapter's.",
            inputs=[
                io.Image.Input("images", tooltip="All from one distance, and aimed at one point."),
                io.String.Input(
                    "azimuths",
                    default="",
                    tooltip="In degrees, one for each image. 0 is the front, and 90 sees what is on the "
                    "front view's right. Empty is an even turn that ends at the front.",
                ),
                io.String.Input(
                    "elevations",
                    default="0",
                    tooltip="In degrees above the horizon: one for all images, or one for each.",
                ),
                io.Float.Input(
                    "fov",
                    default=30.0,
                    min=0.0,
                    max=120.0,
                    step=0.1,
                    tooltip="In degrees, across the longer side. 0 is orthographic.",
                ),
                mask_input("masks"),
                remover_input(),
            ],
            outputs=views_outputs(),
        )

    @classmethod
    def execute(
        cls,
        images: Tensor,
        azimuths: str,
        elevations: str,
        fov: float,
        masks: Tensor | None = None,
        remover: Any = None,
    ) -> io.NodeOutput:
        from ...recon.inputs.cutout import cut_out
        from ...recon.inputs.posed_views import from_angles

        angles = _angles(azimuths), _angles(elevations)
        cut_outs = cut_out(images, masks, remover_of(remover), "A view")
        return io.NodeOutput(*views_values(from_angles(cut_outs, *angles, fov)))


class AddInputView(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditAddInputView",
            display_name="Add Input View",
            category=Folder.GENERATE,
            description="Finds the camera of the picture that the views were generated from, and makes "
            "it the first view, which is never dropped.",
            inputs=[
                ViewsSocket.Input("views", tooltip="With their front at azimuth 0."),
                io.Image.Input("image", tooltip="Such as Zero123++ Init's subject."),
                io.Float.Input(
                    "weight",
                    default=INPUT_WEIGHT,
                    min=0.1,
                    max=10.0,
                    step=0.1,
                    tooltip="How much it counts in the fit. The other views count about 1.",
                ),
                mask_input("mask"),
                remover_input(),
            ],
            outputs=[
                *views_outputs(),
                io.Float.Output(display_name="elevation", tooltip="In degrees."),
            ],
        )

    @classmethod
    def execute(
        cls,
        views: Any,
        image: Tensor | None,
        weight: float,
        mask: Tensor | None = None,
        remover: Any = None,
    ) -> io.NodeOutput:
        from ...recon.fitting.input_view import with_input_view
        from ...recon.inputs.cutout import cut_out, framed
        from ...recon.inputs.pose_estimation import FILL, LEFT_OUT

        if image is None:
            return io.NodeOutput(*views_values(views), 0.0)
        subject = framed(
            cut_out(image, mask, remover_of(remover), "The input view"), FILL, LARGEST_INPUT_VIEW
        )
        posed, pose = run_with_oom_retry(lambda job: with_input_view(views, subject, job, weight))
        ui = None if pose.is_credible else notice_output(LEFT_OUT)
        return io.NodeOutput(*views_values(posed), pose.elevation, ui=ui)


class AddNormals(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditAddNormals",
            display_name="Add Normal Maps",
            category=Folder.GENERATE,
            description="Gives the fit normals to aim for. Views that have some already keep them.",
            inputs=[
                ViewsSocket.Input("views", tooltip="Posed views."),
                io.Image.Input(
                    "normals", tooltip="One for each view, in camera space, from any estimator."
                ),
                io.Combo.Input(
                    "convention",
                    list(CONVENTIONS),
                    tooltip="OpenGL has red to the right and green up. DirectX has green down.",
                ),
            ],
            outputs=[
                ViewsSocket.Output(
                    display_name="views",
                    tooltip="Pictures with their cameras, for MultiViewLatents or NeRF Recon.",
                )
            ],
        )

    @classmethod
    def execute(cls, views: Any, normals: Tensor, convention: str) -> io.NodeOutput:
        from ...recon.inputs.normal_maps import with_normals

        guided = with_normals(views.views, normals, CONVENTIONS[convention])
        return io.NodeOutput(replace(views, views=guided))


NODES = [CutOut, ViewsFromAngles, AddInputView, AddNormals]
