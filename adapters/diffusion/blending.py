"""The VAE's part in a step: Eq. 6, and the colour drift of a round trip."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ...recon.core.images import resize
from ...recon.inputs.drift import colour_drift, without_drift
from ..host.vae import decode_latents, encode_images, real_vae

DRIFT_SIZE = 256
"""The most pixels across at which the drift is measured."""


@dataclass(frozen=True)
class Decoding:
    """How a step's latents become the pictures that are fitted."""

    vae: Any
    drift: Tensor | None = None
    """What `vae` adds to their colours, if they will steer another step."""

    def pictures(self, latents: Tensor) -> Tensor:
        """Returns `latents` decoded on the VAE's device, less the drift."""
        images = decode_latents(self.vae, latents)
        return images if self.drift is None else without_drift(images, self.drift)


def measure_drift(vae: Any, picture: Tensor, mask: Tensor) -> Tensor:
    """Returns the `colour_drift` of `vae`'s decoder, on one `picture` [1, H, W, 3].

    A model's latents are those of the real encoder, also where a draft decodes them.
    """
    picture = resize(picture, min(picture.shape[1], DRIFT_SIZE))
    return colour_drift(picture, decode_latents(vae, encode_images(real_vae(vae), picture)), mask)


def render_latents(vae: Any, rendered: Tensor, latents: Tensor, fitted: Tensor | None) -> Tensor:
    """Returns the latents that Eq. 6 blends in, for the pictures `rendered`.

    The paper's are E(render). A draft VAE encodes only the change from the pictures `fitted`, which
    `latents` stand for: x0 + E(render) - E(D(x0)). What it loses of both then cancels.
    """
    encoded = encode_images(vae, rendered)
    return encoded if fitted is None else latents + encoded - encode_images(vae, fitted)
