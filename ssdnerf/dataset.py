"""The objects of a training folder, and the views of each that are kept on disk for training."""

import hashlib
import math
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from ..recon.assets.formats import SUFFIXES
from ..recon.assets.readers.load import load_asset
from ..recon.core.cameras import Cameras, Orbit
from ..recon.core.errors import InputError
from ..recon.core.images import WHITE, to_bytes
from ..recon.core.job import Job
from ..recon.core.render import render_views
from ..recon.core.views import Views
from . import orthographic, srn
from .settings import TrainSettings
from .storage import read_tensors, write_tensors
from .text import read_text

ORBIT = Orbit(distance=2.8, fov=math.radians(45), lowest=-1.0, highest=1.3)


@dataclass(frozen=True)
class Item:
    name: str
    source: Path
    """A mesh file or an SRN folder."""
    caption: str


@dataclass(frozen=True)
class Example:
    views: Views
    has_alpha: bool
    orthographic: Tensor
    """[3, H, W, 3] sRGB over white."""

    def write(self, path: Path) -> None:
        tensors = {
            "poses": self.views.cameras.poses,
            "intrinsics": self.views.cameras.intrinsics,
            "rgba": to_bytes(torch.cat([self.views.images, self.views.masks], -1)),
            "has_alpha": torch.tensor(self.has_alpha),
            "orthographic": to_bytes(self.orthographic),
        }
        write_tensors(path, tensors)

    @staticmethod
    def read(path: Path, device: torch.device) -> "Example":
        saved = {name: tensor.to(device) for name, tensor in read_tensors(path)[0].items()}
        images, masks = (saved["rgba"] / 255).split(3, -1)
        cameras = Cameras(saved["poses"], saved["intrinsics"])
        views = Views(cameras, images, masks, WHITE, images.new_ones(len(images)))
        return Example(views, bool(saved["has_alpha"]), saved["orthographic"] / 255)


def refuse(problems: list[str]) -> None:
    """Raises one InputError that names every bad object, if there is any."""
    if problems:
        raise InputError("\n  ".join(["Fix or remove these objects:", *sorted(problems)]))


def _is_mesh(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in SUFFIXES


def _source(entry: Path) -> Path | None:
    """None for what is no object, such as a caption or a folder of textures."""
    if _is_mesh(entry) or any((entry / part).exists() for part in srn.PARTS):
        return entry
    meshes = [path for path in entry.rglob("[!.]*") if _is_mesh(path)] if entry.is_dir() else []
    if len(meshes) > 1:
        raise InputError(f"It holds {len(meshes)} meshes. Give each its own folder.")
    return meshes[0] if meshes else None


def _caption(entry: Path, source: Path) -> str:
    beside = entry.with_name(f"{entry.name if entry.is_dir() else entry.stem}.txt")
    places = [beside, entry / "caption.txt", *[source.with_suffix(".txt")] * source.is_file()]
    if not (caption := next((read_text(path) for path in places if path.is_file()), "")):
        raise InputError(f"It has no caption. Write one in {beside.name}.")
    return caption


def find_items(folder: Path) -> list[Item]:
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    items, problems = [], []
    for entry in sorted(folder.glob("[!.]*"), key=lambda path: path.name):
        try:
            if source := _source(entry):
                items.append(Item(entry.name, source, _caption(entry, source)))
        except InputError as error:
            problems.append(f"{entry.name}: {error}")
    refuse(problems)
    if not items:
        raise InputError(f"{folder} holds no meshes, and no folders of SRN-style views.")
    return items


def cache_name(item: Item, settings: TrainSettings) -> str:
    """It changes with the object's files, and with the settings that shape its views."""
    files = [item.source] if item.source.is_file() else sorted(item.source.rglob("*"))
    stamps = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file()]
    shape = settings.views, settings.view_size, settings.latent_size, settings.up, settings.front
    return (
        hashlib.sha256(repr((item.name, stamps, shape)).encode()).hexdigest()[:24] + ".safetensors"
    )


def _rendered(path: Path, settings: TrainSettings, job: Job) -> Example:
    """Unlit views of a mesh, as if it faced +Z."""
    asset = load_asset(path, settings.up, settings.front)
    turn = Orbit(distance=0).cameras(torch.tensor([asset.front]), torch.zeros(1)).poses
    cameras = ORBIT.sample(settings.views, 0, torch.Generator().manual_seed(0))
    surface = asset.surface.to(job.device)
    around, flat = (
        render_views(surface.render, replace(group, poses=turn @ group.poses), None, size, job)
        for group, size in (
            (cameras, settings.view_size),
            (orthographic.plane_cameras(), 8 * settings.latent_size),
        )
    )
    if around.alpha.max() < 0.5:
        raise InputError("Nothing of it shows: it is transparent, or thinner than a pixel.")
    views = Views(cameras, around.image(WHITE), around.alpha, WHITE, torch.ones(len(cameras)))
    return Example(views, True, flat.image(WHITE))


def to_example(item: Item, settings: TrainSettings, job: Job) -> Example:
    """Raises InputError for an object that cannot be learnt from."""
    if item.source.is_file():
        return _rendered(item.source, settings, job)
    views, has_alpha = srn.read_srn(item.source, settings.view_size)
    flat = orthographic.from_hull(views, 8 * settings.latent_size)
    if views.masks.max() < 0.5 or flat.min() > 0.999:
        raise InputError("Its pictures are blank, or its poses do not match them.")
    return Example(views, has_alpha, flat)
