"""Files of tensors: read without running code, and written whole or not at all."""

import pickle
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..recon.core.errors import InputError
from ..recon.core.files import replace_file

Tensors = dict[str, Tensor]


def write_tensors(path: Path, tensors: Tensors, metadata: dict[str, str] | None = None) -> None:
    replace_file(
        path, save({k: v.detach().cpu().contiguous() for k, v in tensors.items()}, metadata)
    )


def read_tensors(path: Path) -> tuple[Tensors, dict[str, str]]:
    """The tensors and metadata of a safetensors file, or of a torch file of plain weights."""
    try:
        if path.suffix.lower() in (".safetensors", ".sft"):
            with safe_open(path, "pt") as file:
                names = file.keys()
                return {
                    name: file.get_tensor(name).clone() for name in names
                }, file.metadata() or {}
        content = torch.load(path, "cpu", weights_only=True)
        content = content.get("state_dict", content)
        return {str(k): v for k, v in content.items() if isinstance(v, Tensor)}, {}
    except (
        SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        AttributeError,
        LookupError,
        ValueError,
        OSError,
    ) as error:
        raise InputError(
            f"{path.name} is damaged, or holds more than plain weights. Get the file again."
        ) from error


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + key: tensor for key, tensor in tensors.items()}
