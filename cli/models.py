"""Finds the models that are missing, and downloads them."""

import sys
from pathlib import Path

from ..adapters.models.catalogue import MODELS, NOT_COMMERCIAL, VGG16, Model
from ..adapters.models.download import download
from . import client
from .install import data_folder
from .workflow import Json


def missing_models(graph: Json, address: str) -> dict[Model, Path]:
    """Returns the listed models that `graph` names and the server lacks, each with its folder."""
    entries = client.post(address, "/mvedit/models/missing", graph=graph)
    return {MODELS[entry["name"]]: Path(entry["folder"]) for entry in entries}


def download_missing(graph: Json, address: str) -> None:
    for model, folder in missing_models(graph, address).items():
        terms = f" ({model.licence})" if model.licence == NOT_COMMERCIAL else ""
        print(f"Downloading {model.name}{terms}", file=sys.stderr)
        download(model, folder)


def base_model(name: str) -> Path:
    """Returns the diffusers folder `name`, or the repository of that name, downloaded if need be."""
    if Path(name).is_dir():
        return Path(name)
    return download(Model("diffusers", name, name, None), data_folder() / "models/diffusers")


def vgg16() -> Path:
    """Returns the network behind LPIPS, downloaded if need be."""
    return download(VGG16, data_folder() / "models" / VGG16.folder)
