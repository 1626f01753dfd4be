"""One step of single-stage training, and all the state that the next one depends on.

Chance depends only on the seed, the step and an object's place in the batch. So a run repeats
itself whenever it is resumed, and however many processes share it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from ..recon.core.errors import InputError
from ..recon.core.job import CPU
from ..recon.fitting.perceptual import Perceptual
from . import latent
from .dataset import Example
from .networks import Networks
from .objective import diffused, rendering_loss
from .settings import TrainSettings
from .storage import Tensors, prefixed, under

PROMPT_DROPOUT = 0.1
DECODER_CLIP = 0.1


def _generator(device: torch.device, *key: int) -> torch.Generator:
    return torch.Generator(device).manual_seed(
        int(np.random.SeedSequence(key).generate_state(1)[0])
    )


class Trainer:
    """Every process keeps the same copy of everything, and renders its share of each batch."""

    def __init__(
        self,
        settings: TrainSettings,
        captions: list[str],
        examples: list[Path],
        first_latents: Tensor,
        perceptual: Perceptual | None,
        accelerator: Accelerator,
    ) -> None:
        self.settings, self.captions, self.examples = settings, captions, examples
        self.accelerator, device = accelerator, accelerator.device
        self.perceptual = perceptual
        self.networks = Networks(settings).to(device)
        if device.type == "cuda":
            self.networks.unet.enable_gradient_checkpointing()
        self.weights = self.networks.trained()
        self.average = {name: weight.detach().clone() for name, weight in self.weights.items()}
        self.latents = [nn.Parameter(start.to(device, copy=True)) for start in first_latents]
        self.statistics = torch.stack([first_latents.mean(), first_latents.var()]).to(device)
        self.sigmas = latent.sigmas().to(device)
        self.losses = torch.empty(0, 2)
        """[steps done, 2] the denoising and the rendering loss."""
        lora = [weight for name, weight in self.weights.items() if "lora_" in name]
        groups: list[dict[str, Any]] = [
            {"params": lora},
            {"params": self.networks.decoder.parameters()},
            {"params": self.latents, "weight_decay": 0},
        ]
        self.optimiser = torch.optim.AdamW(groups, fused=True)

    @property
    def done(self) -> int:
        return len(self.losses)

    def _batch(self) -> list[int]:
        """The next objects of an endless series of shuffles."""
        count, size = len(self.latents), self.settings.batch
        epoch, first = divmod(self.done * size, count)
        orders = [
            torch.randperm(count, generator=_generator(CPU, self.settings.seed, 0, later))
            for later in range(epoch, epoch + (first + size) // count + 1)
        ]
        return torch.cat(orders)[first : first + size].tolist()

    def _losses(self, free: Tensor, objects: list[int], slots: range) -> Tensor:
        settings, device = self.settings, free.device
        generators = [_generator(device, settings.seed, 1, self.done, slot) for slot in slots]
        chances = torch.stack([torch.rand(2, generator=g, device=device) for g in generators])
        noise = torch.stack(
            [torch.randn(free[0].shape, generator=g, device=device) for g in generators]
        )
        times = (chances[:, 0] * len(self.sigmas)).long().clamp_max(len(self.sigmas) - 1)
        kept = (chances[:, 1] >= PROMPT_DROPOUT).tolist()
        prompts = [self.captions[i] if keep else "" for i, keep in zip(objects, kept, strict=True)]
        clean = latent.bounded(free, *self.statistics)
        noisy, v, weight = diffused(clean, noise, self.sigmas[times])
        with self.accelerator.autocast():
            predicted, planes = self.networks(clean, noisy, times, prompts)
        patches = settings.patch_count(self.done), settings.patch
        rendering = [
            rendering_loss(
                self.networks.decoder,
                planes_of_one,
                Example.read(self.examples[index], device),
                *patches,
                self.perceptual,
                generator,
            )
            for planes_of_one, index, generator in zip(planes, objects, generators, strict=True)
        ]
        denoising = (weight * (predicted.float() - v).square()).mean()
        return torch.stack([denoising, torch.stack(rendering).mean()])

    def _average_gradients(self) -> None:
        """Over the processes, in one message."""
        gradients = [weight.grad for weight in self.weights.values() if weight.grad is not None]
        flat = self.accelerator.reduce(torch.cat([g.flatten() for g in gradients]), "mean")
        for gradient, mean in zip(
            gradients, flat.split([g.numel() for g in gradients]), strict=True
        ):
            gradient.copy_(mean.view_as(gradient))

    def step(self) -> None:
        accelerator, batch, rates = self.accelerator, self._batch(), self.settings.rates(self.done)
        share = len(batch) // accelerator.num_processes
        slots = range(accelerator.process_index * share, (accelerator.process_index + 1) * share)
        free = torch.stack([self.latents[index].detach() for index in batch])
        self.statistics.lerp_(torch.stack([free.mean(), free.var()]), 0.001)
        chosen = free[list(slots)].requires_grad_()
        losses = self._losses(chosen, [batch[slot] for slot in slots], slots)
        losses.sum().backward()
        losses = accelerator.reduce(losses.detach(), "mean").cpu()
        if not losses.isfinite().all():
            raise InputError(
                f"The loss is not finite at step {self.done + 1}. Start again with lower learning rates."
            )
        self._average_gradients()
        nn.utils.clip_grad_norm_(self.networks.decoder.parameters(), DECODER_CLIP)
        if rates[2]:
            # Adam passes over the latents without a gradient, so each keeps its own pace.
            pulls, owners = accelerator.gather(chosen.grad), torch.tensor(batch)
            for index in set(batch):
                self.latents[index].grad = pulls[owners == index].sum(0) / accelerator.num_processes
        for group, rate in zip(self.optimiser.param_groups, rates, strict=True):
            group["lr"] = rate
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.losses = torch.cat([self.losses, losses[None]])
        half_life = min(250, 0.05 * self.done)
        for name, weight in self.weights.items():
            self.average[name].lerp_(weight.detach(), 1 - 0.5 ** (1 / half_life))

    @contextmanager
    def averaged(self) -> Iterator[Networks]:
        """The networks with their moving average in place of the latest weights."""

        def swap() -> None:
            for name, weight in self.weights.items():
                weight.data, self.average[name] = self.average[name], weight.data

        swap()
        try:
            yield self.networks
        finally:
            swap()

    def _live(self) -> Tensors:
        latents = {str(index): code.data for index, code in enumerate(self.latents)}
        groups = {"weights.": self.weights, "average.": self.average, "latents.": latents}
        return {"statistics": self.statistics} | {
            key: tensor
            for name, group in groups.items()
            for key, tensor in prefixed(name, group).items()
        }

    def state(self) -> Tensors:
        moments = {
            f"adam.{index}.{name}": tensor
            for index, moments in self.optimiser.state_dict()["state"].items()
            for name, tensor in moments.items()
        }
        return self._live() | moments | {"losses": self.losses}

    def restore(self, state: Tensors) -> None:
        for key, tensor in self._live().items():
            tensor.data.copy_(state[key])
        moments: dict[int, Tensors] = {}
        for key, tensor in under("adam.", state).items():
            index, name = key.split(".")
            moments.setdefault(int(index), {})[name] = tensor
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        self.losses = state["losses"]
