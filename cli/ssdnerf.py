"""The `train-ssdnerf` subcommand."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..recon.assets.formats import FRONT_AXES, UP_AXES
from ..recon.core.errors import InputError, install_advice
from ..ssdnerf.settings import TrainSettings

LIBRARIES = ("accelerate", "diffusers", "peft", "transformers")
_NUMBERS = {
    "steps": (1, 10**7, "the schedule stretches to fit them"),
    "batch": (1, 4096, "objects in a step, over all processes"),
    "seed": (0, 2**63 - 1, "sets the first weights, the batches and the noise"),
    "latent_size": (8, 256, "the side of each latent plane"),
    "decoder_width": (16, 512, "the channels of the latent decoder's last level"),
    "views": (2, 512, "rendered of each mesh"),
    "view_size": (16, 1024, "in pixels"),
    "patch": (2, 512, "the side of a rendered patch"),
    "patches": (1, 256, "rendered of each object in a step"),
    "lora_rate": (0, 1, "the LoRA's learning rate"),
    "decoder_rate": (0, 1, "the decoder's learning rate"),
}


def options(add: Callable[..., object], between: Callable[..., Any]) -> None:
    """`between` makes the type of a number within limits."""

    def setting(name: str, about: str, **more: Any) -> None:
        flag, default = "--" + name.replace("_", "-"), getattr(TrainSettings, name)
        add(flag, default=default, help=f"{about} (default: %(default)s)", **more)

    add("data", type=Path, metavar="DATA", help="meshes or SRN-style folders, each with NAME.txt")
    about_out = "a folder; the same command again resumes the run in it"
    add("-o", "--output", type=Path, required=True, metavar="OUT", help=about_out)
    setting("base", "a diffusers folder or Hugging Face repository", metavar="MODEL")
    setting("up", "the meshes' up axis", choices=UP_AXES)
    setting("front", "the axis that the meshes face, as in --front=-Z", choices=FRONT_AXES)
    for name, (low, high, about) in _NUMBERS.items():
        kind = type(getattr(TrainSettings, name))
        setting(name, about, type=between(kind, low, high), metavar="N")
    add("--no-lpips", dest="lpips", action="store_false", help="leave out the perceptual loss")
    about_saves = "steps between checkpoints and previews (default: %(default)s)"
    add("--save-every", type=between(int, 1, 10**7), default=500, metavar="N", help=about_saves)


def train_ssdnerf(args: Namespace) -> None:
    if missing := [name for name in LIBRARIES if find_spec(name) is None]:
        raise InputError(f"Training needs {', '.join(missing)}. {install_advice('train')}")
    from ..ssdnerf.run import train
    from .models import base_model, vgg16

    settings = TrainSettings(**{f.name: getattr(args, f.name) for f in fields(TrainSettings)})
    train(args.data, args.output, settings, args.save_every, vgg16, base_model)
