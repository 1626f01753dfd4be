"""A training run from end to end, and the folder that it keeps."""

import hashlib
import json
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from tqdm import tqdm

from ..recon.core.errors import InputError
from ..recon.core.files import picture_file, replace_file
from ..recon.core.images import WHITE
from ..recon.core.job import Job
from ..recon.core.render import render_views
from ..recon.fitting.perceptual import Perceptual
from ..recon.kernels.device import default_device
from ..recon.output.pictures import turntable
from . import dataset, latent
from .checkpoint import VERSION, check_version
from .networks import ImageEncoder, check_base
from .settings import TrainSettings
from .storage import Tensors, read_tensors, write_tensors
from .trainer import Trainer
from .volume import decode

CHECKPOINT, STATE = "stablessdnerf.safetensors", "resume.safetensors"
PREVIEWED = 4


def _check(settings: TrainSettings, processes: int) -> None:
    rules = (
        (
            settings.batch % processes == 0,
            f"The batch must be a multiple of the {processes} processes.",
        ),
        (settings.patch <= settings.view_size, "The patch must be no larger than the view size."),
        (settings.patch >= 16 or not settings.lpips, "LPIPS needs a patch of at least 16."),
        (settings.latent_size % 8 == 0, "The latent size must be a multiple of 8."),
        (
            settings.decoder_width % 16 == 0
            and (settings.decoder_width < 128 or settings.decoder_width % 32 == 0),
            "The decoder's width must be a multiple of 16, and from 128 on of 32.",
        ),
        (settings.up[1] != settings.front[1], "Up and front must be different axes."),
    )
    if broken := [message for holds, message in rules if not holds]:
        raise InputError(broken[0])
    check_base(settings.base)


def _identity(settings: TrainSettings, items: list[dataset.Item]) -> dict[str, str]:
    objects = json.dumps([(item.name, item.caption) for item in items])
    fields = {name: str(value) for name, value in asdict(settings).items()}
    return fields | {"objects and captions": hashlib.sha256(objects.encode()).hexdigest()[:8]}


def _earlier_state(out: Path, identity: dict[str, str]) -> Tensors | None:
    if not (out / STATE).exists():
        if (out / CHECKPOINT).exists():
            raise InputError(
                f"{out} holds a checkpoint that cannot be resumed. Choose another folder."
            )
        return None
    state, metadata = read_tensors(out / STATE)
    check_version(out / STATE, metadata)
    if changes := [
        f"{name} ({metadata.get(name)}, now {value})"
        for name, value in identity.items()
        if metadata.get(name) != value
    ]:
        raise InputError(
            f"{out} holds a run that differs in {', '.join(changes)}. "
            "Repeat its command to resume it, or choose another folder."
        )
    return state


def _prepared(
    items: list[dataset.Item], settings: TrainSettings, folder: Path, accelerator: Accelerator
) -> list[Path]:
    """The files of the objects' views. Those that are missing are made, by all processes."""
    paths, problems = [folder / dataset.cache_name(item, settings) for item in items], []
    pairs = list(zip(items, paths, strict=True))[
        accelerator.process_index :: accelerator.num_processes
    ]
    for item, path in tqdm(pairs, "Views", disable=not accelerator.is_main_process):
        try:
            if not path.exists():
                dataset.to_example(item, settings, Job(accelerator.device)).write(path)
        except InputError as error:
            problems.append(f"{item.name}: {error}")
    dataset.refuse(gather_object(problems))
    return paths


def _first_latents(
    paths: list[Path], settings: TrainSettings, accelerator: Accelerator
) -> torch.Tensor:
    device, size = accelerator.device, settings.latent_size
    encode = ImageEncoder(settings.base, device)
    shown = tqdm(paths, "Latents", disable=not accelerator.is_main_process)
    return torch.stack(
        [encode(dataset.Example.read(p, device).orthographic, size).cpu() for p in shown]
    )


@torch.no_grad()
def _preview(trainer: Trainer) -> torch.Tensor:
    """A row for each of a few objects: two views of its fitted latent, and two of a sample."""
    count, networks = len(trainer.captions), trainer.networks
    shown = sorted({row * count // PREVIEWED for row in range(PREVIEWED)})
    samples = networks.sample([trainer.captions[index] for index in shown], seed=0)
    cameras, size, job = turntable(2), trainer.settings.view_size, Job(samples.device)
    rows = []
    for index, sample in zip(shown, samples, strict=True):
        fitted = latent.bounded(trainer.latents[index], *trainer.statistics)
        volumes = decode(networks.decoder, fitted), decode(networks.decoder, sample)
        views = [render_views(v.render, cameras, None, size, job).image(WHITE) for v in volumes]
        rows.append(torch.cat(list(torch.cat(views)), 1))
    return torch.cat(rows)


def _publish(trainer: Trainer, out: Path) -> None:
    """Everything that follows from the state."""
    lines = (f"{step},{a:.6g},{b:.6g}\n" for step, (a, b) in enumerate(trainer.losses.tolist(), 1))
    replace_file(out / "losses.csv", "".join(["step,denoising,rendering\n", *lines]).encode())
    with trainer.averaged() as networks:
        notes = {"base": Path(trainer.settings.base).name, "steps": str(trainer.done)}
        networks.checkpoint().write(out / CHECKPOINT, notes)
        replace_file(out / "previews" / f"{trainer.done:06}.png", picture_file(_preview(trainer)))


def _accelerator() -> Accelerator:
    """The kernels need CUDA or the CPU."""
    device, notice = default_device()
    if notice:
        print(notice, file=sys.stderr)
    has_cuda = device.type == "cuda"
    has_bf16 = has_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    return Accelerator(cpu=not has_cuda, mixed_precision="bf16" if has_bf16 else "no")


def train(
    data: Path,
    out: Path,
    settings: TrainSettings,
    save_every: int,
    vgg16: Callable[[], Path],
    base_model: Callable[[str], Path],
) -> None:
    """Trains into `out`, from where an earlier run there stopped. The two functions find models."""
    items, accelerator = dataset.find_items(data), _accelerator()
    _check(settings, accelerator.num_processes)
    identity = _identity(settings, items)
    state = _earlier_state(out, identity)
    with accelerator.local_main_process_first():
        perceptual = Perceptual(vgg16()) if settings.lpips else None
        settings = replace(settings, base=str(base_model(settings.base)))
    paths = _prepared(items, settings, out / "views", accelerator)
    if state is None:
        first = _first_latents(paths, settings, accelerator)
    else:
        first = torch.stack([state[f"latents.{index}"] for index in range(len(items))])
    captions = [item.caption for item in items]
    trainer = Trainer(settings, captions, paths, first, perceptual, accelerator)
    if state is not None:
        trainer.restore(state)
    del state, first
    leads = accelerator.is_main_process
    with tqdm(
        desc="Training", initial=trainer.done, total=settings.steps, disable=not leads
    ) as bar:
        while trainer.done < settings.steps:
            trainer.step()
            denoising, rendering = trainer.losses[-50:].mean(0).tolist()
            bar.set_postfix(denoising=denoising, rendering=rendering, refresh=False)
            bar.update()
            if leads and (trainer.done % save_every == 0 or trainer.done == settings.steps):
                write_tensors(out / STATE, trainer.state(), identity | {"stablessdnerf": VERSION})
                if trainer.done < settings.steps:
                    _publish(trainer, out)
    if leads:
        _publish(trainer, out)
        print(out / CHECKPOINT)
    accelerator.wait_for_everyone()
    accelerator.end_training()
