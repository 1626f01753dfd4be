"""The host's VAEs."""

import copy
from typing import Any

from torch import Tensor

from ...recon.core.images import Colour

NATIVE = "mvedit_native_views"
REAL = "mvedit_real_vae"


def for_stills(vae: Any) -> Any:
    """Returns the same VAE, but one that never reads a batch as the frames of a clip."""
    vae = copy.copy(vae)
    vae.not_video = True
    return vae


def encode_images(vae: Any, images: Tensor) -> Tensor:
    """Returns the VAE's latents of `images` [V, H, W, 3], on the CPU."""
    latents: Tensor = for_stills(vae).encode(images)
    return latents.float().cpu()


def with_output_on_device(vae: Any) -> Any:
    """Returns the same VAE, but leaving its results on its own device."""
    vae = copy.copy(vae)
    vae.output_device = vae.device
    return vae


def decode_latents(vae: Any, latents: Tensor) -> Tensor:
    """Returns the pictures [V, H, W, 3] of `latents`, on the VAE's device."""
    images: Tensor = with_output_on_device(vae).decode(latents)
    return images.flatten(0, -4).float()


def as_draft(tiny: Any, vae: Any) -> Any:
    """Returns the VAE `tiny`, marked as a stand-in for `vae`."""
    draft = copy.copy(tiny)
    setattr(draft, REAL, vae)
    return draft


def is_draft(vae: Any) -> bool:
    """Returns whether `vae` is from `as_draft`."""
    return hasattr(vae, REAL)


def real_vae(vae: Any) -> Any:
    """Returns the VAE that a draft stands in for, and any other as it is."""
    return getattr(vae, REAL, vae)


def set_native_views(vae: Any, size: int, background: Colour) -> None:
    """Marks `vae` as that of a model which knows only views of this size and background."""
    setattr(vae, NATIVE, (size, background))


def views_for(vae: Any, size: int, background: Colour) -> tuple[int, Colour]:
    """Returns the size and background as given, unless they were set for another model than `vae`'s."""
    native: tuple[int, Colour] = getattr(vae, NATIVE, (size, background))
    return (size, background) if native[1] == background else native
