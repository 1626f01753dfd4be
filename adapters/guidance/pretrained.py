"""Loads the networks of a diffusers folder, and none of its code."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...recon.core.errors import InputError

START_TOKEN, END_TOKEN = 49406, 49407
"""CLIP's."""


def load_network(kind: Any, folder: Path, dtype: torch.dtype) -> Any:
    """Returns the network of the class `kind` in `folder`. Raises InputError.

    Both libraries read safetensors, or else unpickle with `weights_only`.
    """
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} is missing or incomplete. Download the whole repository.")
    try:
        network, report = kind.from_pretrained(
            folder, local_files_only=True, output_loading_info=True
        )
    except Exception as error:
        raise InputError(f"The model in {folder} cannot be loaded: {error}") from error
    keys = (*report["missing_keys"], *report["unexpected_keys"])
    if odd := [key for key in keys if not key.endswith("position_ids")]:
        raise InputError(f"The weights in {folder} do not suit their config.json, as at {odd[0]}.")
    return nn.Module.to(network, dtype).requires_grad_(False)
