"""What the client is told after each pass of the loop, as the event `mvedit.steps`."""

import base64
import io

import torch
from PIL import Image
from torch import Tensor

from ...recon.core.images import resize, to_bytes
from ..host.execution import node_job, send_event
from .state import State

COLUMNS, SIZE = 5, 160


def _picks(count: int, most: int) -> Tensor:
    return torch.linspace(0, count - 1, min(count, most)).round().long()


def _rows(state: State) -> list[Tensor]:
    """A few of the views that were last fitted, and the 3D result from their cameras."""
    job, reconstruction, views = node_job(), state.reconstruction, state.views
    shown = None if reconstruction is None else reconstruction.shown(job)
    if reconstruction is not None and shown is not None and len(shown) == len(views):
        picks = _picks(len(views), COLUMNS)
        rows = shown[picks], reconstruction.render(views[picks], job).rgb
    elif state.loop is not None and (sampling := state.loop.sampling) is not None:
        # Nothing is fitted until the end, so views are decoded only to be shown, which is costly.
        picks = _picks(len(views), COLUMNS if views.initial.size <= SIZE else 1)
        rows = sampling.decoding.pictures(sampling.denoised[picks]), views.initial.images[picks]
    else:
        return []
    return [resize(row, SIZE * (1 + (len(picks) == 1))).cpu() for row in rows]


def announce(state: State, with_pictures: bool) -> None:
    """Tells the client how far the state's loop has come."""
    assert state.loop is not None
    event = {
        "done": state.loop.steps_done,
        "total": state.loop.schedule.passes,
        "phase": state.reconstruction.phase if state.reconstruction else state.task.name,
        "views": len(state.views),
    }
    if with_pictures and (rows := _rows(state)):
        sheet = torch.cat([torch.cat(list(row), 1) for row in rows])
        file = io.BytesIO()
        Image.fromarray(to_bytes(sheet).numpy()).save(file, "JPEG", quality=88)
        event["picture"] = "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
    send_event("mvedit.steps", event)
