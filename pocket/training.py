"""The pocket model's objective and training loop. All its networks learn together."""

import random
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn
from tqdm import trange

from ..adapters.host.networks import TRAINABLE, new_unet, sd15_sigmas
from ..recon.core.images import blur
from . import networks, scenes
from .vocabulary import tokenize

BATCH = 16
NATURAL_SHARE = 0.3
SAVE_EVERY = 250
HINT_SIZE = networks.SIZE // 8 * networks.HINT_RATIO


def _new_networks() -> nn.ModuleDict:
    parts = nn.ModuleDict(
        {
            "unet": new_unet(networks.unet_config()),
            "tile": networks.controlnet(TRAINABLE),
            "depth": networks.controlnet(TRAINABLE),
            "text": networks.TextEncoder(),
            "vae": networks.Autoencoder(),
        }
    )
    starts_silent = ("out_layers.3.", "proj_out.", "unet.out.2.", "vae.detail.3.")
    for name, weight in parts.named_parameters():
        if name.endswith("bias") or any(key in name for key in starts_silent):
            nn.init.zeros_(weight)
        elif weight.ndim == 1:
            nn.init.ones_(weight)
        elif name != "text.weight":
            nn.init.normal_(weight, std=weight[0].numel() ** -0.5)
    return parts


def _small(image: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(image.movedim(-1, 0), HINT_SIZE)


def _natural_example(shape: scenes.Shape) -> tuple[Tensor, ...]:
    """A picture with no prompt and an exact Tile hint, which teaches the model to leave an asset alone."""
    image = scenes.picture(shape, scenes.natural_paint(shape.points), random.random() < 0.4)
    return (
        image.movedim(-1, 0) * 2 - 1,
        torch.tensor(tokenize("")),
        _small(image),
        _small(shape.depth).expand(3, -1, -1),
        torch.tensor([1, random.random()]),
    )


def _example(shapes: list[scenes.Shape]) -> tuple[Tensor, ...]:
    """A picture, its token ids, its two hints and their strengths.

    A strength is taught as trust: the lower it is, the likelier that the Tile hint shows another
    paint. Hints are blurred and faded, as an average over views that disagree would be.
    """
    shape = random.choice(shapes)
    if random.random() < NATURAL_SHARE:
        return _natural_example(shape)
    albedo, words = scenes.random_paint(shape.points)
    strengths = [random.choice([0, 1, 1, random.random(), random.random()]) for _ in range(2)]
    hinted = albedo
    if random.random() > strengths[0]:
        hinted = torch.lerp(albedo, scenes.random_paint(shape.points)[0], random.random())
    if random.random() < 0.6:
        hinted = torch.lerp(hinted.mean(0), hinted, random.uniform(0.25, 1))
    tile = _small(scenes.picture(shape, hinted))
    tile = blur(tile.movedim(0, -1)[None], random.uniform(0.1, 0.9), 5)[0].movedim(-1, 0)
    return (
        scenes.picture(shape, albedo).movedim(-1, 0) * 2 - 1,
        torch.tensor(tokenize(" ".join(words) if random.random() > 0.15 else "")),
        tile + 0.015 * torch.randn_like(tile),
        _small(shape.depth).expand(3, -1, -1),
        torch.tensor(strengths, dtype=torch.float32),
    )


def _loss(parts: nn.ModuleDict, shapes: list[scenes.Shape], sigmas: Tensor) -> Tensor:
    """The v-prediction error of the controlled UNet, plus the decoder's L1 error."""
    examples = zip(*(_example(shapes) for _ in range(BATCH)), strict=True)
    images, ids, tile, depth, strengths = map(torch.stack, examples)
    vae, text = parts["vae"], parts["text"]
    assert isinstance(vae, networks.Autoencoder) and isinstance(text, networks.TextEncoder)
    clean = vae.encode(images)
    t = (torch.arange(BATCH) + torch.rand(BATCH)).mul(len(sigmas) / BATCH).long().clamp_max(999)
    sigma, noise = sigmas[t, None, None, None], torch.randn_like(clean)
    spread = torch.hypot(sigma, networks.SIGMA_DATA)
    x = (clean + sigma * noise) / spread
    v = (networks.SIGMA_DATA * noise - sigma * clean / networks.SIGMA_DATA) / spread
    context, y = text.encode(ids)
    with torch.autocast("cpu", torch.bfloat16):
        residuals = []
        for name, hint, strength in zip(("tile", "depth"), (tile, depth), strengths.T, strict=True):
            out = parts[name](x, hint, t, context, y)
            residuals.append(
                [r * strength[:, None, None, None] for r in out["output"] + out["middle"]]
            )
        *skips, middle = (a + b for a, b in zip(*residuals, strict=True))
        # The host adds a ControlNet's residuals in place, which autograd cannot follow.
        patches = {
            "middle_block_after_patch": [lambda block: {"h": block["h"] + middle}],
            "output_block_patch": [lambda h, skip, _: (h, skip + skips.pop())],
        }
        predicted = parts["unet"](x, t, context, y, transformer_options={"patches": patches})
        decoded = vae.decode(clean[:3] + 0.03 * networks.SIGMA_DATA * noise[:3])
    return F.mse_loss(predicted.float(), v) + F.l1_loss(decoded.float(), images[:3])


class _Optimiser:
    """Muon on the hidden matrices and Adam on the rest: far fewer steps than Adam alone."""

    def __init__(self, parts: nn.Module) -> None:
        self.hidden = [w for w in parts.parameters() if w.ndim > 1 and min(w.shape[:2]) >= 32]
        self.flat = [w.detach().flatten(1) for w in self.hidden]
        rest = [w for w in parts.parameters() if all(w is not other for other in self.hidden)]
        self.members = [
            torch.optim.Muon(
                self.flat, weight_decay=0.02, ns_steps=4, adjust_lr_fn="match_rms_adamw"
            ),
            torch.optim.Adam(rest, betas=(0.9, 0.99), fused=True),
        ]

    def step(self, lr: float) -> None:
        for weight, flat in zip(self.hidden, self.flat, strict=True):
            flat.grad = None if weight.grad is None else weight.grad.flatten(1)
        for member in self.members:
            member.param_groups[0]["lr"] = lr
            member.step()


def train(work_dir: Path, steps: int, shape_count: int) -> None:
    """Trains up to step `steps`, from the checkpoint in `work_dir` if there is one."""
    work_dir.mkdir(parents=True, exist_ok=True)
    checkpoint, partial = work_dir / "checkpoint.pt", work_dir / "checkpoint.partial"
    random.seed(0)
    torch.manual_seed(0)
    shapes = [scenes.random_shape() for _ in trange(shape_count, desc="shapes")]
    parts, first = _new_networks(), 0
    optimiser = _Optimiser(parts)
    if checkpoint.exists():
        first, weights, moments = torch.load(checkpoint, weights_only=True)
        parts.load_state_dict(weights)
        for member, state in zip(optimiser.members, moments, strict=True):
            member.load_state_dict(state)
    sigmas = sd15_sigmas()
    for step in (bar := trange(first, steps, initial=first, total=steps, desc="steps")):
        random.seed(step)
        torch.manual_seed(step)
        parts.zero_grad()
        loss = _loss(parts, shapes, sigmas)
        loss.backward()
        nn.utils.clip_grad_norm_(parts.parameters(), 1)
        optimiser.step(lr=2e-3 * min((step + 1) / 100, 1, 1.5 * (1 - step / steps)))
        bar.set_postfix(loss=f"{loss.item():.4f}", refresh=False)
        if (step + 1) % SAVE_EVERY == 0 or step + 1 == steps:
            moments = [member.state_dict() for member in optimiser.members]
            torch.save((step + 1, parts.state_dict(), moments), partial)
            partial.replace(checkpoint)
            halves = {name: weight.half() for name, weight in parts.state_dict().items()}
            save_file(halves, work_dir / "pocket.safetensors")
