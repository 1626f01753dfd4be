"""How far a loop has come."""

from dataclasses import dataclass, replace

from torch import Tensor

from ...recon.core.resident import Resident
from .blending import Decoding
from .schedule import Schedule
from .solvers import Estimate


@dataclass(frozen=True)
class Sampling:
    """The solver between two steps."""

    x: Tensor
    """The noisy views, in the model's own latent space."""
    now: Estimate
    """The latest denoised views, not yet blended with their render."""
    before: Estimate | None
    denoised: Tensor
    """`now` as the latents that the VAE decodes."""
    decoding: Decoding
    fresh: Tensor
    """[V] which views the last step denoised. The others rested."""

    def __getitem__(self, kept: Tensor) -> "Sampling":
        before = self.before and Estimate(self.before.x0[kept], self.before.level)
        now = Estimate(self.now.x0[kept], self.now.level)
        return Sampling(
            self.x[kept], now, before, self.denoised[kept], self.decoding, self.fresh[kept]
        )


@dataclass(frozen=True)
class LoopProgress:
    """A loop between two of its nodes."""

    schedule: Schedule
    seed: int
    steps_done: int = 0
    sampling: Sampling | None = None
    """None until the first step."""
    rendered: Resident[Tensor] | None = None
    """This pass's render [V, H, W, 3], until the step has blended it."""
    shows_input: bool = False
    """Whether that render is the initial views themselves."""
    masks: Tensor | None = None
    """[V, h, w, 1] those that a new shape was last fitted to."""
    is_unrolled: bool = False
    """Whether Loop Close unrolled it, so that no later run is given its outputs."""

    def __getitem__(self, kept: Tensor) -> "LoopProgress":
        """Returns it for the views at `kept`, which are still to be rendered."""
        sampling = self.sampling and self.sampling[kept]
        masks = None if self.masks is None else self.masks[kept]
        return replace(self, sampling=sampling, rendered=None, masks=masks)

    @property
    def latent(self) -> dict[str, Tensor | None]:
        """The latest denoised views, as the host's LATENT."""
        return {"samples": None if self.sampling is None else self.sampling.denoised}

    @property
    def has_ended(self) -> bool:
        """Whether every step is done."""
        return self.steps_done >= self.schedule.passes

    @property
    def share_done(self) -> float:
        """The paper's progress p, from 0 to 1."""
        return self.steps_done / self.schedule.passes

    def stages(self, least: int) -> list[float]:
        """Returns the values of p at which to fit the last step's views, ending with `share_done`.

        A few steps that keep nothing of the input are as far to go as many, and take `least` in all.
        """
        passes = self.schedule.passes
        count = max(round(least * (1 - self.schedule.retention) / passes), 1)
        return [(self.steps_done - late / count) / passes for late in reversed(range(count))]
