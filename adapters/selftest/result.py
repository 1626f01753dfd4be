"""Judges what the self-test's short edits made of the sample duck."""

import torch

from ...recon.assets import sample
from ...recon.assets.asset import Asset
from ...recon.assets.readers.load import read_document
from ...recon.assets.surface import Surface
from ...recon.core.cameras import Orbit
from ...recon.core.errors import InputError
from ...recon.core.job import Job
from ...recon.core.render import render_views

PROMPT, COLOUR = "blue", (0.1, 0.22, 0.86)
"""What the yellow duck is asked to become, and what the pocket model learnt for that word."""
COLOUR_ERROR, MIN_OVERLAP = 0.25, 0.8


def check_result(glb: bytes, job: Job) -> str:
    """Returns the measurements of `glb`. Raises InputError unless it is a blue duck."""
    duck, result = Asset.of(sample.lumps(sample.DUCK)), Asset.of(read_document(glb, "result.glb"))
    cameras = Orbit().cameras(torch.arange(4) * 1.6, torch.full((4,), 0.2))
    before, after = (
        render_views(surface.to(job.device).render, cameras, None, 64, job)
        for surface in (duck.surface, Surface.of(result.document, result.parts, duck.frame))
    )
    overlap = before.alpha.minimum(after.alpha).sum() / before.alpha.maximum(after.alpha).sum()
    error = (after.colour.sum((0, 1, 2)) / after.alpha.sum() - torch.tensor(COLOUR)).abs().max()
    text = (
        f"The colour is {error:.2f} from {PROMPT} (at most {COLOUR_ERROR}), and the outline "
        f"overlaps the input's by {overlap:.2f} (at least {MIN_OVERLAP})."
    )
    if not (error <= COLOUR_ERROR and overlap >= MIN_OVERLAP):
        raise InputError(text)
    return text
