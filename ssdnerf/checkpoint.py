"""A trained model's file. Ours have the keys of the authors' published one, and a version."""

import re
from dataclasses import dataclass
from pathlib import Path

import torch

from ..recon.core.errors import InputError
from .settings import LATENT_SIZE
from .storage import Tensors, prefixed, read_tensors, under, write_tensors
from .triplane import Decoder

VERSION = "1"
DECODER, UNET = "decoder_ema.", "diffusion_ema.denoising.unet."
TEXT = "diffusion_ema.text_encoder.lora_layers."
BUFFERS = re.compile(
    r"code_activation\.running_(mean|var)|decoder(_ema)?\.aabb|.*\.position_ids|patch_loss\..*"
)
"""Constants and training statistics that the authors' files may carry. Sampling needs none."""


@dataclass(frozen=True)
class Checkpoint:
    decoder: Decoder
    unet: Tensors
    """LoRA matrices, as `<diffusers attention>.processor.to_{q,k,v,out}_lora.{down,up}.weight`."""
    text: Tensors
    """LoRA matrices, as `<layer number>.to_{q,k,v,out}_lora.{down,up}.weight`."""
    latent_size: int

    def write(self, path: Path, notes: dict[str, str]) -> None:
        tensors = prefixed(DECODER, self.decoder.state_dict())
        tensors |= prefixed(UNET, self.unet) | prefixed(TEXT, self.text)
        header = {"format": "pt", "stablessdnerf": VERSION, "latent_size": str(self.latent_size)}
        write_tensors(path, tensors, notes | header)

    @staticmethod
    def read(path: Path) -> "Checkpoint":
        """Raises InputError if a key is left over, or if the decoder lacks one."""
        tensors, metadata = read_tensors(path)
        check_version(path, metadata)
        tensors = {k: v.float() for k, v in tensors.items() if not BUFFERS.fullmatch(k)}
        weights, size = under(DECODER, tensors), metadata.get("latent_size", str(LATENT_SIZE))
        width = weights.get("preprocessor.conv_norm_out.weight", torch.empty(0)).numel()
        if not (width and size.isdecimal() and 1 <= int(size) <= 256):
            raise InputError(f"{path.name} is not a StableSSDNeRF checkpoint.")
        if unused := [key for key in tensors if not key.startswith((DECODER, UNET, TEXT))]:
            raise InputError(f"{path.name} has weights that are not known, such as {unused[0]}.")
        try:
            with torch.device("meta"):
                decoder = Decoder(width)
            decoder.load_state_dict(weights, assign=True)
        except (RuntimeError, ValueError, ZeroDivisionError) as error:
            raise InputError(f"{path.name} has a broken decoder: {str(error)[:300]}") from error
        decoder.requires_grad_(False)
        return Checkpoint(decoder, under(UNET, tensors), under(TEXT, tensors), int(size))


def check_version(path: Path, metadata: dict[str, str]) -> None:
    if (version := metadata.get("stablessdnerf", VERSION)) != VERSION:
        raise InputError(
            f"{path.name} has format version {version}, and this ComfyUI-MVEdit reads {VERSION}. Update it."
        )
