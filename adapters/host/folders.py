"""The host's folders of models, inputs and outputs."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

import folder_paths

from ...recon.core.errors import InputError
from ..models.catalogue import Model


def add_model_folder(name: str) -> None:
    """Registers models/`name` with the host, and makes it so that users can see where files go."""
    folder = Path(folder_paths.models_dir, name)
    folder_paths.add_model_folder_path(name, str(folder))
    # A read-only models folder must not keep the pack from loading.
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)


def home_of(model: Model) -> Path:
    """Returns the folder that the host prefers for `model`."""
    # The host still lists the old name of diffusion_models first.
    return min(
        map(Path, folder_paths.get_folder_paths(model.folder)), key=lambda p: p.name == "unet"
    )


def find_model(model: Model) -> Path | None:
    """Returns the path of `model` in any of the host's folders for its kind."""
    # The host reads the halves of a tiny VAE in either format, and many users have the older one.
    names = [model.name, *[f"{Path(model.name).stem}.pth"] * (model.folder == "vae_approx")]
    places = (
        Path(root, name) for root in folder_paths.get_folder_paths(model.folder) for name in names
    )
    return next(filter(Path.exists, places), None)


def model_names(folder: str, *suffixes: str) -> list[str]:
    """Returns the names of the files with one of `suffixes` in the model folder `folder`."""
    return [name for name in folder_paths.get_filename_list(folder) if name.endswith(suffixes)]


def model_path(folder: str, name: str) -> Path:
    """Returns the path of one of `model_names`."""
    return Path(folder_paths.get_full_path_or_raise(folder, name))


def input_folder() -> Path:
    """Returns the folder that uploads go to."""
    return Path(folder_paths.get_input_directory())


def add_sample_inputs(samples: Path) -> None:
    """Copies the files of `samples` that the input folder lacks into it, where Load Image lists them."""
    # A read-only input folder must not keep the pack from loading.
    with suppress(OSError):
        input_folder().mkdir(parents=True, exist_ok=True)
        for file in samples.iterdir():
            if not (input_folder() / file.name).exists():
                shutil.copyfile(file, input_folder() / file.name)


def temp_folder() -> Path:
    """Returns the folder that the host empties when it starts."""
    return Path(folder_paths.get_temp_directory())


def output_folder() -> Path:
    """Returns the folder that results go to."""
    return Path(folder_paths.get_output_directory())


def numbered_outputs(prefix: str, suffix: str) -> Iterator[Path]:
    """Yields the paths that the host's own savers would try for a filename `prefix`."""
    folder, name, first, *_ = folder_paths.get_save_image_path(prefix, str(output_folder()))
    return (Path(folder, f"{name}_{number:05}_{suffix}") for number in count(first))


def installed_model(model: Model) -> Path:
    """Returns the path of a diffusers folder. Raises InputError, with how to get it, if it is missing."""
    if found := find_model(model):
        return found
    raise InputError(
        f"{model.name} is not installed. Choose MVEdit > Get Missing Models in the menu, or run: "
        f'hf download {model.repository} --local-dir "{home_of(model) / model.name}"\n'
        f"Its licence is {model.licence}."
    )
