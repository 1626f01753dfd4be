"""The templates' thumbnails: drawings of what goes in and what comes out, not results of a model."""

from collections.abc import Callable
from dataclasses import replace

import torch
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from torch import Tensor

from ...recon.assets import sample
from ...recon.assets.asset import Asset
from ...recon.assets.sample import DUCK, Lump
from ...recon.core.colour import to_linear
from ...recon.core.images import Colour, to_bytes
from ...recon.core.job import CPU, Job
from ...recon.output.pictures import BACKDROP, shaded_views, turntable

SIDE, LARGE, SMALL = 400, 300, 170
GREEN, RED, BRONZE, CREAM = (
    (0.1, 0.5, 0.3),
    (0.85, 0.15, 0.12),
    (0.7, 0.45, 0.2),
    (0.95, 0.92, 0.85),
)
GROUND = "#" + bytes(round(255 * value) for value in BACKDROP).hex()


def _coloured(lumps: list[Lump], *colours: Colour) -> list[Lump]:
    """The first lumps take `colours`, and the eyes stay."""
    return [(*lump[:2], c) for lump, c in zip(lumps, colours, strict=False)] + lumps[len(colours) :]


MALLARD = _coloured(
    DUCK, (0.72, 0.68, 0.6), GREEN, (0.15, 0.15, 0.15), (0.9, 0.75, 0.1), *[(0.4, 0.28, 0.2)] * 2
)
SHAPES: dict[str, list[Lump]] = {
    "duck": DUCK,
    "mallard": MALLARD,
    "bronze": _coloured(DUCK, *[BRONZE] * 8),
    "clay": _coloured(DUCK, *[(0.65, 0.65, 0.65)] * 8),
    "head": _coloured(DUCK, DUCK[0][2], RED),
    "plump": [((0, 0.3, 0), (0.75, 0.58, 0.75), DUCK[0][2]), *DUCK[1:]],
    "winged": [*MALLARD, *(((x, 0.8, -0.15), (0.55, 0.07, 0.3), CREAM) for x in (-0.7, 0.7))],
    "horned": [
        *_coloured(DUCK, *[BRONZE] * 6),
        *(((x, 1.4, 0.3), (0.06, 0.25, 0.06), CREAM) for x in (-0.2, 0.2)),
    ],
    "car": [
        ((0, 0.3, 0), (0.45, 0.22, 1), RED),
        ((0, 0.5, -0.1), (0.35, 0.22, 0.5), (0.5, 0.7, 0.9)),
        *(
            ((x, 0.18, z), (0.1, 0.2, 0.2), (0.1, 0.1, 0.1))
            for x in (-0.4, 0.4)
            for z in (-0.55, 0.55)
        ),
    ],
}
PATTERNS: dict[str, tuple[Callable[[Tensor], Tensor], Colour, Colour]] = {
    "lava": (
        lambda p: (9 * p + 2 * (7 * p.roll(1, 1)).sin()).sin().sum(1).abs() < 0.4,
        (0.15, 0.1, 0.1),
        (1, 0.45, 0.05),
    ),
    "stripes": (lambda p: (22 * p[:, 1]).sin() > 0, GREEN, CREAM),
    "spots": (lambda p: ((4 * p) % 1 - 0.5).norm(dim=1) < 0.38, RED, CREAM),
    "checks": (lambda p: (11 * p).sin().prod(1) > 0, (0.15, 0.3, 0.8), CREAM),
}


def _render(name: str, azimuth: float = 0.8) -> Image.Image:
    surface = Asset.of(sample.lumps(SHAPES.get(name, DUCK), rings=96)).surface
    if name not in SHAPES:
        colours = surface.normals / 2 + 0.5
        if name in PATTERNS:
            where, *pair = PATTERNS[name]
            colours = torch.tensor(pair)[where(surface.mesh.vertices).long()]
        surface = replace(surface, tints=torch.cat([to_linear(colours), surface.tints[:, 3:]], 1))
    return Image.fromarray(
        to_bytes(shaded_views(surface, turntable(1, azimuth), LARGE, Job(CPU))[0]).numpy()
    )


def _picture(name: str) -> Image.Image:
    """Any name that is not a drawing's is written out."""
    if name in (*SHAPES, *PATTERNS, "normals"):
        return _render(name)
    if name.startswith("blurred"):
        return _render(name.split()[1]).filter(ImageFilter.GaussianBlur(7))
    if name == "edges":
        return (
            _render("mallard")
            .convert("L")
            .filter(ImageFilter.FIND_EDGES)
            .point(lambda v: 255 * (v > 30))
        )
    if name in ("photo", "swatch"):
        picture = (
            _render("duck", 0) if name == "photo" else _render("checks").crop((110, 150, 190, 230))
        )
        return ImageOps.expand(picture.resize((LARGE, LARGE)), 20, "white")
    card = Image.new("RGB", (LARGE, LARGE), GROUND)
    if name == "grid":
        for index in range(6):
            card.paste(
                _render("duck", index).resize((100, 100)), (50 + index % 2 * 100, index // 2 * 100)
            )
    else:
        ImageDraw.Draw(card).text((LARGE / 2,) * 2, name, "white", ImageFont.load_default(68), "mm")
    return card


def thumbnail(before: str, after: str) -> Image.Image:
    image = Image.new("RGB", (SIDE, SIDE), GROUND)
    image.paste(_picture(after), (SIDE - LARGE, SIDE - LARGE - 10))
    image.paste(_picture(before).resize((SMALL, SMALL)), (8, 8))
    ImageDraw.Draw(image).polygon([(70, 195), (70, 255), (120, 225)], "white")
    return image
