"""Downloads from the Hugging Face hub and GitHub that resume, report their progress and can be cancelled.

`hf_hub_download` does none of the three in every release that a host may have.
"""

import hashlib
import io
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from ...recon.core.errors import InputError
from .catalogue import Model, ReleasedModel

Report = Callable[[int, int], None]
"""Gets the bytes that have arrived and their total. It may raise to cancel."""
DRAFTS = ".downloads"
_DIFFUSERS_FILE = re.compile(
    r"(model_index|config)\.json|(\w+/\w+|diffusion_pytorch_model)\.(json|txt|safetensors|bin)"
)
"""It leaves out code, variants such as fp16, and checkpoints in one file."""


class _ReportingFile(io.BufferedWriter):
    def __init__(self, path: Path, report: Callable[[int], None]) -> None:
        super().__init__(io.FileIO(path, "ab"))
        self.report = report

    def write(self, data: Any) -> int:
        count = super().write(data)
        self.report(self.tell())
        return count


def download(model: Model, folder: Path, report: Report = lambda done, total: None) -> Path:
    """Saves `model` in `folder`, unless it is there, and returns its path. It appears only whole.

    Raises InputError, with the way to do it by hand.
    """
    from filelock import FileLock

    target, drafts = folder / model.name, folder.parent / DRAFTS
    if target.exists():
        return target
    try:
        (drafts / model.repository).mkdir(parents=True, exist_ok=True)
        with FileLock(drafts / f"{model.repository}.lock"):
            if not target.exists():
                draft = (
                    _released(model, drafts, report)
                    if isinstance(model, ReleasedModel)
                    else _fetched(model, drafts, report)
                )
                target.parent.mkdir(parents=True, exist_ok=True)
                draft.replace(target)
    except Exception as error:  # The hub's releases raise those of several HTTP libraries.
        by_hand = f"save {model.url} as {target}"
        if model.file is None:
            by_hand = f'run: hf download {model.repository} --local-dir "{target}"'
        raise InputError(
            f"The model {model.name} is missing, and could not be downloaded "
            f"({type(error).__name__}). Try again to resume, or {by_hand}"
        ) from error
    return target


def _released(model: ReleasedModel, drafts: Path, report: Report) -> Path:
    """Returns the file, still among the `drafts`. It is small, and so starts afresh each time."""
    path = drafts / model.repository / model.name
    with urlopen(model.url, timeout=30) as response:
        path.unlink(missing_ok=True)
        with _ReportingFile(
            path, lambda done: report(done, done + (response.length or 0))
        ) as output:
            shutil.copyfileobj(response, output)
    if hashlib.sha256(path.read_bytes()).hexdigest() != model.sha256:
        raise ValueError(f"{model.name} is not the published file")
    return path


def _diffusers_files(repository: str) -> list[str]:
    from huggingface_hub import list_repo_files

    files = list(filter(_DIFFUSERS_FILE.fullmatch, list_repo_files(repository)))
    if not {"model_index.json", "config.json"} & set(files):
        raise FileNotFoundError(f"{repository} is not a diffusers repository")
    safe = {Path(file).parent for file in files if file.endswith(".safetensors")}
    return [file for file in files if not (file.endswith(".bin") and Path(file).parent in safe)]


def _fetched(model: Model, drafts: Path, report: Report) -> Path:
    """Returns the whole file or folder, still among the `drafts`."""
    from huggingface_hub import constants, file_download, get_hf_file_metadata, hf_hub_url
    from huggingface_hub.utils import build_hf_headers

    root = drafts / model.repository
    files = _diffusers_files(model.repository) if model.file is None else [model.file]
    urls = {
        file: hf_hub_url(model.repository, file) for file in files if not (root / file).exists()
    }
    # A timeout that is set to mean "never" overflows the socket's.
    timeout = min(constants.HF_HUB_ETAG_TIMEOUT, 3600)
    metadata = {file: get_hf_file_metadata(url, timeout=timeout) for file, url in urls.items()}
    done, total = 0, sum(about.size or 0 for about in metadata.values())

    def report_file(arrived: int) -> None:
        report(done + arrived, total)

    for file, about in metadata.items():
        # Named after the contents, so that a file that has changed meanwhile starts afresh.
        partial = drafts / hashlib.sha256(f"{urls[file]} {about.etag}".encode()).hexdigest()[:32]
        with _ReportingFile(partial, report_file) as output:
            file_download.http_get(
                urls[file],
                output,
                headers=build_hf_headers(),
                resume_size=output.tell(),
                expected_size=about.size,
                displayed_filename=model.name if model.file else file,
            )
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        partial.replace(root / file)
        done += about.size or 0
    return root / (model.file or "")
