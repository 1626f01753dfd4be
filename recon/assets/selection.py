"""Choosing an asset's parts by name."""

import torch
from torch import Tensor

from ..core.errors import InputError
from .asset import Asset
from .materials import MaterialReader
from .parts import ancestry


def part_names(asset: Asset) -> list[set[str]]:
    """Returns for each part the names of its material, its mesh, its node and the nodes above."""
    tree, materials = asset.document.json, MaterialReader(asset.document)
    above = ancestry(tree)
    owners = (
        [
            materials.material(part.primitive),
            tree["meshes"][tree["nodes"][part.node]["mesh"]],
            *(tree["nodes"][node] for node in above(part.node)),
        ]
        for part in asset.parts
    )
    return [{str(entry.get("name", "")).strip() for entry in entries} - {""} for entries in owners]


def faces_named(asset: Asset, names: list[str]) -> Tensor:
    """Returns which faces [F] are of a part with one of `names`, in any letter case. No names take all."""
    names_by_part = part_names(asset)
    known = set().union(*names_by_part)
    wanted: set[str] = set()
    for name in filter(None, map(str.strip, names)):
        matches = {name} & known or {k for k in known if k.casefold() == name.casefold()}
        if not matches:
            listed = ", ".join(map(repr, sorted(known)[:60])) or "none"
            raise InputError(
                f"The asset has no material or node named {name!r}. Its names: {listed}."
            )
        wanted |= matches
    return torch.tensor([bool(part & wanted) or not wanted for part in names_by_part])[
        asset.surface.face_parts
    ]
