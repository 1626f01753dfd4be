"""Procedural training pictures: unions of simple solids, painted from the vocabulary."""

import math
import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..recon.core.cameras import Orbit
from ..recon.core.depth import depth_hint
from ..recon.core.images import Colour, over
from ..recon.core.shading import random_lights, shade
from .networks import BACKGROUND, SIZE
from .vocabulary import COLOURS, MATERIALS, PATTERNS

TONES: dict[str, tuple[Colour, Colour]] = {
    "wood": ((0.72, 0.50, 0.27), (0.45, 0.27, 0.12)),
    "marble": ((0.93, 0.92, 0.88), (0.36, 0.35, 0.35)),
    "gold": ((0.98, 0.82, 0.30), (0.72, 0.50, 0.10)),
    "lava": ((0.14, 0.08, 0.07), (1.00, 0.42, 0.05)),
    "moss": ((0.42, 0.58, 0.16), (0.14, 0.30, 0.09)),
    "camouflage": ((0.66, 0.60, 0.38), (0.22, 0.30, 0.14)),
}


@dataclass(frozen=True)
class Shape:
    """One view of an unpainted object, over the N pixels that it covers."""

    mask: Tensor
    """[SIZE, SIZE] booleans."""
    points: Tensor
    normals: Tensor
    """[N, 3] in camera space."""
    depth: Tensor
    """[SIZE, SIZE, 1], as the Depth ControlNet reads it."""
    light: Tensor


def _hit_solid(origin: Tensor, rays: Tensor, round_axes: int) -> tuple[Tensor, Tensor]:
    """Distance and normal where rays enter a unit box (0 round axes), cylinder (2) or ball (3)."""
    is_round = torch.arange(3) < round_axes
    planes = (torch.tensor([[[-1.0]], [[1.0]]]) - origin) / rays
    a, b = (rays**2 * is_round).sum(-1, True), (rays * origin * is_round).sum(-1, True)
    root = (b**2 - a * ((origin**2 * is_round).sum() - 1)).sqrt()
    enter, axis = torch.where(is_round, (-b - root) / a, planes.amin(0)).max(-1)
    leave = torch.where(is_round, (-b + root) / a, planes.amax(0)).amin(-1)
    facing = torch.where(is_round[axis, None], is_round, F.one_hot(axis, 3))
    return torch.where(enter < leave, enter, math.inf), (origin + enter[:, None] * rays) * facing


def random_shape() -> Shape:
    """A body with up to seven limbs, from one of the loop's cameras."""
    camera = Orbit().sample(1, random.uniform(0, math.tau), torch.default_generator)
    rays = camera.directions(SIZE).reshape(-1, 3) @ camera.rotations[0].T
    eye = camera.positions[0]
    depth, normals = torch.full((len(rays),), math.inf), torch.zeros_like(rays)
    for part in range(random.randint(1, 8)):
        thickness = (0.3, 0.75) if part == 0 else (0.04, 0.35)
        radii = torch.empty(3).uniform_(*thickness)
        radii[2] = random.uniform(0.15, 0.7)
        centre = torch.empty(3).uniform_(-1, 1) * (0.55 if part else 0.15)
        upright = torch.eye(3)[torch.randperm(3)]
        to_unit = (
            torch.linalg.qr(torch.randn(3, 3)).Q if random.random() < 0.5 else upright
        ) / radii
        hit, normal = _hit_solid(
            (eye - centre) @ to_unit, rays @ to_unit, random.choice([0, 2, 3, 3])
        )
        normals = torch.where((hit < depth)[:, None], normal @ to_unit.T, normals)
        depth = torch.minimum(hit, depth)
    mask = depth.isfinite()
    q = (1 / depth).reshape(1, SIZE, SIZE, 1)
    return Shape(
        mask.reshape(SIZE, SIZE),
        (eye + depth[:, None] * rays)[mask],
        F.normalize(normals[mask] @ camera.rotations[0], dim=-1),
        depth_hint(q, (q > 0).float())[0, ..., :1],
        random_lights(camera, torch.default_generator)[0],
    )


def _noise(points: Tensor, frequency: float) -> Tensor:
    """A smooth random field [N] of about unit variance."""
    waves = F.normalize(torch.randn(3, 8), dim=0) * frequency * (0.6 + 0.8 * torch.rand(8))
    return torch.sin(points @ waves + torch.rand(8) * math.tau).sum(-1) / 2


def _figure(word: str, points: Tensor) -> Tensor:
    """The share [N] of the second colour in a pattern or material."""
    shifted = (points + torch.rand(3) * 5) * random.uniform(0.9, 1.1)
    match word:
        case "striped":
            field = 6 * torch.sin(13 * shifted[:, 1])
        case "spotted":
            field = 30 * (0.36 - ((shifted * 2.2) % 1 - 0.5).norm(dim=-1))
        case "checkered":
            field = 6 * torch.tanh(6 * torch.sin(7 * shifted)).prod(-1)
        case "wood":
            field = 0.5 * torch.sin(22 * shifted[:, 1] + 1.5 * _noise(points, 3))
        case "marble" | "lava":
            field = 0.6 - 2.2 * _noise(points, 5).abs()
        case "gold" | "moss":
            field = 0.3 * _noise(points, 5 if word == "gold" else 13)
        case _:
            field = 5 * _noise(points, 8)
    return (field + 0.5).clamp(0, 1)


def natural_paint(points: Tensor) -> Tensor:
    """sRGB albedo [N, 3] in patches, as on a real asset: mostly greys, creams, skins and browns."""
    count = random.randint(2, 6)
    warm = torch.tensor([1.0, 0.1, -0.9]) * (torch.rand(count, 1) * 0.35 - 0.07)
    tints = (
        warm * torch.rand(count, 1).round() + torch.randn(count, 3) * torch.rand(count, 1) ** 3 / 3
    )
    colours = (torch.rand(count, 1) ** 0.7 + tints).clamp(0.02, 0.99)
    fields = torch.stack([_noise(points, random.uniform(2, 24)) for _ in colours], -1)
    return ((fields + torch.randn(count)) * random.uniform(1, 20)).softmax(-1) @ colours


def random_paint(points: Tensor) -> tuple[Tensor, list[str]]:
    """sRGB albedo [N, 3] and the words that describe it. Some paints have no name."""
    kind = random.choices(["colour", "pattern", "material", "nameless"], [35, 30, 20, 15])[0]
    if kind == "nameless":
        colours = torch.lerp(torch.rand(3, 3), torch.rand(3, 1), torch.rand(3, 1))
        fields = torch.stack([_noise(points, random.uniform(2, 12)) for _ in colours], -1)
        return (fields * random.uniform(1, 12)).softmax(-1) @ colours, []
    first, second = random.sample(list(COLOURS), 2)
    if kind == "colour":
        return (torch.tensor(COLOURS[first]) + 0.025 * torch.randn(3)).expand_as(points), [first]
    if kind == "material":
        words = [random.choice(MATERIALS)]
        tones = TONES[words[0]]
    else:
        words = [random.choice(PATTERNS), first, second][: random.choice([1, 2, 2, 3, 3])]
        if len(words) < 3:
            second = "black" if first in ("white", "yellow") else "white"
        tones = COLOURS[first], COLOURS[second]
    base, accent = torch.tensor(tones) + 0.025 * torch.randn(2, 3)
    return torch.lerp(base, accent, _figure(words[0], points)[:, None]), words


def picture(shape: Shape, albedo: Tensor, is_lit: bool = True) -> Tensor:
    """The view [SIZE, SIZE, 3] on the model's background."""
    colour, albedo = torch.zeros(SIZE, SIZE, 3), albedo.clamp(0, 1)
    colour[shape.mask] = shade(albedo, shape.normals, shape.light).clamp(0, 1) if is_lit else albedo
    return over(colour, shape.mask[..., None].float(), BACKGROUND)
