"""Reads the material libraries of OBJ files."""

import re
from dataclasses import replace
from pathlib import PureWindowsPath

import numpy as np

from .materials import Map, Material
from .text import name_of, number, plain_lines

MAPS = {
    b"map_kd": "colour",
    b"map_d": "opacity",
    b"norm": "normal",
    b"map_kn": "normal",
    b"bump": "bump",
    b"map_bump": "bump",
    b"map_ke": "glow",
    b"map_pr": "roughness",
    b"map_pm": "metallic",
}
OPTION = re.compile(
    rb"(?:^|\s+)-(?:(s|o|t|mm|bm|boost|texres)((?:\s+[-+]?[\d.,]+(?:e[-+]?\d+)?(?!\S))+)"
    rb"|(clamp|blendu|blendv|cc|imfchan|type)\s+(\S+))",
    re.IGNORECASE,
)


def _map(statement: bytes, beside: PureWindowsPath) -> Map:
    options = {(a or c).lower(): (b or d).split() for a, b, c, d in OPTION.findall(statement)}
    su, sv, *_ = *map(number, options.get(b"s", [])), 1, 1
    u, v, *_ = *map(number, options.get(b"o", [])), 0, 0
    return Map(
        str(beside / name_of(OPTION.sub(b"", statement))),
        matrix=(su, 0, u, 0, sv, v),
        is_clamped=options.get(b"clamp", [b""])[0].lower() == b"on",
        scale=float(
            np.nan_to_num(number(options.get(b"bm", [b"1"])[0]), nan=1, posinf=1, neginf=1)
        ),
    )


def _changed(material: Material, key: bytes, rest: bytes, beside: PureWindowsPath) -> Material:
    if key in MAPS:
        return replace(material, maps=material.maps | {MAPS[key]: _map(rest, beside)})
    values = [value for value in map(number, rest.split()) if np.isfinite(value)]
    match key, values:
        case b"kd", [*_, _]:
            return replace(material, colour=tuple((values * 3)[:3]))
        case b"ke", [*_, _]:
            return replace(material, glow=tuple((values * 3)[:3]))
        case b"d", [opacity, *_]:
            return replace(material, opacity=opacity)
        case b"tr", [clearness, *_] if material.opacity == 1:
            return replace(material, opacity=1 - clearness)
        case b"pr", [roughness, *_]:
            return replace(material, roughness=roughness)
        case b"pm", [metallic, *_]:
            return replace(material, metallic=metallic)
    return material


def read_mtl(data: bytes, name: str) -> dict[bytes, Material]:
    """Returns the materials of the library `name`, by their names as written."""
    materials: dict[bytes, Material] = {}
    beside, current = PureWindowsPath(name).parent, None
    for key, rest in re.findall(rb"(?m)^[ \t]*(\w+)[ \t]*(.*)", plain_lines(data)):
        key, rest = key.lower(), rest.partition(b" # ")[0].strip()
        if key == b"newmtl":
            current, materials[rest] = rest, Material(name_of(rest))
        elif current is not None and rest:
            materials[current] = _changed(materials[current], key, rest, beside)
    return materials
