"""Captioned solids of three shapes in four colours, and the measures that tell them apart."""

import math
from itertools import product
from pathlib import Path

import numpy as np
import torch
import trimesh
from torch import Tensor

from ...recon.assets.document import Document
from ...recon.assets.plain_mesh import PlainMesh
from ...recon.core.colour import to_linear
from ...recon.core.frame import REACH
from ...recon.core.images import Colour

SHAPES = ("ball", "box", "cone")
COLOURS: dict[str, Colour] = {
    "red": (0.85, 0.1, 0.1),
    "green": (0.15, 0.7, 0.2),
    "blue": (0.1, 0.2, 0.85),
    "yellow": (0.95, 0.85, 0.1),
}
PAIRINGS = list(product(COLOURS, SHAPES))
LEFT_OUT = "blue", "cone"


def caption(colour: str, shape: str) -> str:
    return f"a {colour} {shape}"


def solid(colour: str, shape: str, chance: np.random.Generator) -> Document:
    """Each is stretched and tinted a little differently."""
    mesh = {
        "ball": lambda: trimesh.creation.icosphere(2),
        "box": lambda: trimesh.creation.box([1, 1, 1]),
        "cone": lambda: trimesh.creation.cone(1, 2),
    }[shape]()
    vertices = torch.tensor(mesh.vertices[:, [1, 2, 0]] * chance.uniform(0.93, 1.07, 3))
    paint = to_linear((np.array(COLOURS[colour]) + chance.uniform(-0.04, 0.04, 3)).clip(0, 1))
    colours = torch.tensor(paint).expand_as(vertices)
    return PlainMesh(vertices, torch.tensor(mesh.faces), colours=colours).to_document()


def write_solids(folder: Path, pairings: list[tuple[str, str]], copies: int) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    chance = np.random.default_rng(0)
    for (colour, shape), copy in product(pairings, range(copies)):
        path = folder / f"{colour}_{shape}_{copy}.glb"
        path.write_bytes(solid(colour, shape, chance).to_glb())
        path.with_suffix(".txt").write_text(caption(colour, shape))
    return folder


def outlines(size: int) -> dict[str, Tensor]:
    """Each ideal shape's three silhouettes [3, size, size], from above and from two sides."""
    along = ((torch.arange(size) + 0.5) * 2 / size - 1) / REACH
    down, across = torch.meshgrid(along, along, indexing="ij")
    disc = torch.hypot(down, across) < 1
    square = torch.maximum(down.abs(), across.abs()) < 1 / math.sqrt(2)
    triangle = (across.abs() < (down + 1) / 2) & (down < 1)
    sets = (disc, disc, disc), (square, square, square), (disc, triangle, triangle)
    return {shape: torch.stack(variants) for shape, variants in zip(SHAPES, sets, strict=True)}
