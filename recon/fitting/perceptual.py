"""The LPIPS loss (Zhang et al. 2018), on VGG16 weights that the user supplies."""

import warnings
from pathlib import Path

import lpips
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..core.errors import InputError
from ..core.job import in_bfloat16
from ..core.resident import Resident

LAYER_WEIGHTS = Path(lpips.__file__).with_name("weights") / "v0.1/vgg.pth"
"""Part of the lpips package, and as trusted as its code. torch 2.16's safe reader refuses its old format."""


class Perceptual:
    """LPIPS with frozen weights."""

    @torch.inference_mode(False)
    def __init__(self, vgg16: Path) -> None:
        """`vgg16` is a safetensors file with torchvision's keys, such as timm/vgg16.tv_in1k."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # torchvision's, about lpips' old call
            metric = lpips.LPIPS(pretrained=False, net="vgg", pnet_rand=True, verbose=False)
        metric.load_state_dict(torch.load(LAYER_WEIGHTS, "cpu", weights_only=False), strict=False)
        try:
            with safe_open(vgg16, "pt") as file:
                weights = {
                    key: file.get_tensor("features." + key.partition(".")[2])
                    for key in metric.net.state_dict()
                }
            metric.net.load_state_dict(weights)
        except (SafetensorError, RuntimeError) as error:
            raise InputError(f"{vgg16.name} does not hold VGG16 weights: {error}") from error
        self._metric = Resident(metric.requires_grad_(False))

    def __call__(self, images: Tensor, targets: Tensor) -> Tensor:
        """Returns the distances [B] between sRGB patches [B, H, W, 3] in [0, 1]."""
        with in_bfloat16(images.device):
            distances: Tensor = self._metric.on(images.device)(
                images.movedim(-1, 1), targets.movedim(-1, 1), normalize=True
            )
        return distances.flatten().float()
