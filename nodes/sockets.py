"""The pack's own socket types, and what its nodes share."""

import re
from enum import StrEnum
from typing import Any

from comfy_api.latest import io

from ..adapters.host.execution import show_on_node
from ..recon.core.errors import InputError
from ..recon.core.images import Colour
from ..recon.planning.settings import Placement


class Folder(StrEnum):
    """Where the node library lists a node."""

    LOAD = "MVEdit/load"
    REGION = "MVEdit/regions and cameras"
    LOOP = "MVEdit/loop"
    GUIDANCE = "MVEdit/prompts and guidance"
    FIT = "MVEdit/views to 3D"
    MATERIALS = "MVEdit/materials"
    SAVE = "MVEdit/save and show"
    GENERATE = "MVEdit/from a picture or text"


AssetSocket = io.Custom("MVEDIT_ASSET")
ViewsSocket = io.Custom("MVEDIT_VIEWS")
StateSocket = io.Custom("MVEDIT_STATE")
LoopSocket = io.Custom("MVEDIT_LOOP")
SettingsSocket = io.Custom("MVEDIT_SETTINGS")
TextureSettingsSocket = io.Custom("MVEDIT_TEXTURE_SETTINGS")
CurvesSocket = io.Custom("MVEDIT_CURVES")
CameraSocket = io.Custom("MVEDIT_CAMERA")
HintsSocket = io.Custom("MVEDIT_PICTURES")
ExtraSocket = io.Custom("MVEDIT_CONTROLNETS")
LpipsSocket = io.Custom("MVEDIT_LPIPS")


def state_output() -> Any:
    return StateSocket.Output(
        display_name="state", tooltip="The edit so far: its views, and the 3D object made of them."
    )


def seed_input(tooltip: str) -> Any:
    return io.Int.Input(
        "seed", default=0, min=0, max=2**64 - 1, control_after_generate=True, tooltip=tooltip
    )


def size_input(default: int, tooltip: str, most: int = 1024) -> Any:
    return io.Int.Input("size", default=default, min=64, max=most, step=64, tooltip=tooltip)


def placement_input(choices: list[Placement]) -> Any:
    about = (
        "planned covers the asset, from outside or, for a closed room, from inside. outside and "
        "inside make that choice for it."
    )
    return io.Combo.Input(
        "cameras",
        [choice.value for choice in choices],
        default=Placement.PLANNED.value,
        optional=True,
        tooltip=about + " ring goes round it, nearly level." * (Placement.RING in choices),
    )


def parse_colour(text: str) -> Colour:
    if not (match := re.fullmatch(r"#?([0-9a-fA-F]{6})([0-9a-fA-F]{2})?", text.strip())):
        raise InputError(f"{text!r} is not a colour. Write it as #rrggbb, such as #ffffff.")
    red, green, blue = bytes.fromhex(match[1])
    return red / 255, green / 255, blue / 255


def colour_text(colour: Colour) -> str:
    return "#" + bytes(round(255 * value) for value in colour).hex()


def notice_output(message: str) -> dict[str, list[str]]:
    """Shows `message` on the running node now, and returns it as that node's saved output."""
    show_on_node(message)
    return {"text": [message]}
