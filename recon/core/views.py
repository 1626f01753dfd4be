"""Posed pictures of one object: the input of every fit."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .cameras import Cameras
from .errors import InputError
from .images import Colour, resize


@dataclass(frozen=True)
class Views:
    """V square views of an object that lies inside [-1, 1]^3."""

    cameras: Cameras
    images: Tensor
    """[V, H, W, 3] sRGB in [0, 1], over `background`."""
    masks: Tensor
    """[V, H, W, 1], 1 on the object."""
    background: Colour
    weights: Tensor
    """[V] how much each view counts."""
    lights: Tensor | None = None
    """[V, 3] in camera space. Without lights, the images show plain albedo."""
    depths: Tensor | None = None
    """[V, H, W, 1] premultiplied 1/z, where the views were rendered from a mesh."""
    normals: Tensor | None = None
    """[V, H, W, 3] premultiplied, in camera space, where that mesh stays."""
    guide_normals: Tensor | None = None
    """[V, H, W, 3] the camera-space unit normals that the fit aims for, and zero where unknown."""

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, index: Tensor | slice) -> "Views":
        tensors = {name: tensor[index] for name, tensor in self._tensors().items()}
        return self._with(tensors | {"cameras": self.cameras[index]})

    @staticmethod
    def joined(*sets: "Views") -> "Views":
        """Returns the views of all `sets`, which are of one size and kind."""
        tensors = {
            name: torch.cat([getattr(views, name) for views in sets]) for name in sets[0]._tensors()
        }
        return sets[0]._with(
            tensors | {"cameras": Cameras.joined(*(views.cameras for views in sets))}
        )

    def _with(self, changes: dict[str, Any]) -> "Views":
        return replace(self, **changes)

    def _tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def to(self, device: torch.device) -> "Views":
        """Returns a copy, which autograd can use even if this was made under inference mode."""
        tensors = {name: tensor.to(device, copy=True) for name, tensor in self._tensors().items()}
        return self._with(tensors | {"cameras": self.cameras.to(device)})

    @property
    def size(self) -> int:
        """The pictures' width."""
        return self.images.shape[1]

    def resized(self, size: int) -> "Views":
        """Returns the views at another width."""
        return self._with(
            {name: resize(t, size) for name, t in self._tensors().items() if t.ndim == 4}
        )

    def with_images(self, images: Tensor, masks: Tensor) -> "Views":
        """Returns the same cameras with other pictures. Raises InputError if they cannot be these views."""
        check_pictures(images, len(self), "images")
        check_pictures(masks, len(self), "masks")
        check_masks(masks)
        images, masks = (
            batch.float().to(images.device).clamp(0, 1) for batch in (images[..., :3], masks)
        )
        masks = resize(masks, images.shape[1])
        return replace(self, images=images, masks=masks, depths=None, normals=None)


def check_pictures(batch: Tensor, count: int, name: str) -> None:
    """Raises InputError unless `batch` [V, H, W, C] could be `count` views."""
    if len(batch) != count or batch.shape[1] != batch.shape[2]:
        raise InputError(
            f"Got {len(batch)} {name} of {batch.shape[2]}x{batch.shape[1]} for "
            f"{count} square views. Connect one for each view, in the views' order."
        )
    if not batch.sum(dtype=torch.float32).isfinite():
        raise InputError("The views hold NaN values. Try the model and the VAE in fp32 or bf16.")


def border_pixels(masks: Tensor) -> Tensor:
    """Returns the outermost pixels [V, N] of `masks` [V, H, W, 1]."""
    return torch.cat([masks[:, [0, -1]].flatten(1), masks[:, :, [0, -1]].flatten(1)], 1)


def check_masks(masks: Tensor) -> None:
    """Raises InputError if `masks` [V, H, W, 1] are empty or inside out."""
    if masks.max() < 0.25:
        raise InputError(
            "The masks show no foreground. They must be 1 on the object and 0 around it."
        )
    edge = border_pixels(masks).mean()
    if edge > 0.9 and edge > masks.mean() + 0.02:
        raise InputError(
            "The masks are inside out: they must be 1 on the object and 0 around it. "
            "Load Image's mask is the other way round, so put an Invert Mask node after it."
        )
