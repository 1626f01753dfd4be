"""The views that an edit denoises."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ...recon.core.cameras import Cameras
from ...recon.core.frame import Frame
from ...recon.core.views import Views
from ..host.vae import decode_latents, encode_images

SPARE_VIEW_PERIOD = 3


@dataclass(frozen=True)
class ViewSet:
    """The V views that survive, out of those that the edit began with."""

    frame: Frame
    cameras: Cameras
    """Every camera that the edit began with."""
    ids: Tensor
    """[V] which of `cameras` survive, in rising order."""
    initial: Views
    """What they showed at the start."""
    directions: Tensor
    """[V] indices into `keywords.DIRECTIONS`."""
    protected: Tensor
    """[V] whether each is never dropped."""
    editable_mask: Tensor | None = None
    """[V, H, W, 1] where a 3D-to-3D edit of a region may change each view."""
    latents: Tensor | None = None
    """`initial` as the VAE encodes it, for views that are headed for a loop."""
    codec_loss: Tensor | None = None
    """[V, H, W, 3] what those latents lack of `initial`, where that must not count as a change."""
    drop_ranks: Tensor | None = None
    """[V] the order in which planned views are dropped. Others go by their spacing, as in the paper."""
    advice: str = ""
    """What to tell the user if the views miss much of the surface."""
    notice: str | None = None
    """What to tell the user in any case."""

    @staticmethod
    def of(frame: Frame, views: Views) -> "ViewSet":
        """Returns all of `views`, with no direction and none protected."""
        ids = torch.arange(len(views))
        return ViewSet(frame, views.cameras, ids, views, torch.zeros_like(ids), ids < 0)

    def encoded(self, vae: Any, keeps_detail: bool) -> "ViewSet":
        """Returns it with its latents and, if the edit `keeps_detail`, their `codec_loss`."""
        latents = encode_images(vae, self.initial.images)
        lost = self.initial.images - decode_latents(vae, latents).cpu() if keeps_detail else None
        return replace(self, latents=latents, codec_loss=lost)

    def resting(self, count: int, index: int) -> Tensor:
        """Returns which views [V] skip the pass `index`, if the schedule asks for only `count`.

        The others would have been dropped, but for the surface that they alone cover. They take
        turns, and hold their estimate in between, which makes one longer step of several.
        """
        if self.drop_ranks is None:
            return torch.zeros_like(self.protected)
        places = self.drop_ranks.argsort(stable=True).argsort()
        is_spare = (places < len(self) - count) & (self.drop_ranks < len(self.cameras))
        return is_spare & ((places + index) % SPARE_VIEW_PERIOD != 0)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, kept: Tensor) -> "ViewSet":
        return replace(
            self,
            ids=self.ids[kept],
            initial=self.initial[kept],
            directions=self.directions[kept],
            protected=self.protected[kept],
            editable_mask=None if self.editable_mask is None else self.editable_mask[kept],
            drop_ranks=None if self.drop_ranks is None else self.drop_ranks[kept],
            latents=None if self.latents is None else self.latents[kept],
            codec_loss=None if self.codec_loss is None else self.codec_loss[kept],
        )
