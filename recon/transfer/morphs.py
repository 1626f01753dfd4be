"""The morph targets that a new mesh takes over."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..assets.asset import Asset
from ..assets.document import Array, Json
from ..assets.parts import Part, vertex_matrices
from ..assets.region import touched_faces


def _mesh(asset: Asset, part: Part) -> Json:
    mesh: Json = asset.document.json["meshes"][asset.document.json["nodes"][part.node]["mesh"]]
    return mesh


def _names(asset: Asset, part: Part) -> list[object]:
    """What each of a part's targets goes by: its name, or else its node and number."""
    extras, count = _mesh(asset, part).get("extras"), len(part.primitive.get("targets", []))
    names = extras.get("targetNames") if isinstance(extras, dict) else None
    if isinstance(names, list) and len(set(map(str, names))) == len(names) == count:
        return list(map(str, names))
    return [(part.node, index) for index in range(count)]


@dataclass(frozen=True)
class Morphs:
    """The targets of the node that has most. Other parts' targets of the same names join in."""

    asset: Asset
    lead: Part
    left: list[str]
    """The names of the nodes that have other targets too, which one mesh cannot play with these."""

    @staticmethod
    def of(asset: Asset, parts: list[Part]) -> "Morphs | None":
        """Returns those of `parts`, if they have any."""
        lead = max(parts, key=lambda part: (len(_names(asset, part)), len(part.faces)))
        if not (names := set(_names(asset, lead))):
            return None
        others = sorted({part.node for part in parts if not names >= set(_names(asset, part))})
        nodes = asset.document.json["nodes"]
        return Morphs(asset, lead, [str(nodes[node].get("name", node)) for node in others])

    @property
    def weights(self) -> list[float]:
        """Each target's weight at rest."""
        node, count = self.asset.document.json["nodes"][self.lead.node], len(self)
        given = node.get("weights", _mesh(self.asset, self.lead).get("weights", []))
        return [*given, *[0.0] * count][:count]

    @property
    def mesh_entries(self) -> Json:
        """What the new mesh must say of them."""
        names = [name for name in _names(self.asset, self.lead) if isinstance(name, str)]
        return {"weights": self.weights} | ({"extras": {"targetNames": names}} if names else {})

    def __len__(self) -> int:
        return len(self.lead.primitive["targets"])

    def offsets(self) -> Iterator[Array]:
        """Yields how far each target moves the surface's vertices [M, 3] in the world, at rest."""
        asset = self.asset
        matrices = vertex_matrices(asset.document, asset.parts)
        for name in _names(asset, self.lead):
            rows = []
            for part, matrix in zip(asset.parts, matrices, strict=True):
                targets = zip(_names(asset, part), part.primitive.get("targets", []), strict=True)
                accessor = dict(targets).get(name, {}).get("POSITION")
                own = 0 * part.positions if accessor is None else asset.document.read(accessor)
                rows.append((matrix[:, :3, :3] @ np.nan_to_num(own)[:, :, None])[:, :, 0])
            yield np.concatenate(rows)

    def play_on(self, tree: Json, node: int) -> None:
        """Has the animations of the targets play on `node` as well."""
        old = {"node": self.lead.node, "path": "weights"}
        for clip in tree.get("animations", []):
            clip["channels"] += [
                channel | {"target": old | {"node": node}}
                for channel in clip["channels"]
                if channel["target"] == old
            ]


def morph_notice(asset: Asset) -> str | None:
    """Returns what to tell the user if a new mesh for the asset, or its region, leaves targets out."""
    parts = asset.parts
    if asset.region is not None:
        parts = asset.parts_of(touched_faces(asset.surface, asset.region))
    if not parts or (morphs := Morphs.of(asset, parts)) is None or not morphs.left:
        return None
    return (
        f"The new mesh leaves out morph targets of {', '.join(morphs.left[:8])}: one mesh can play "
        "only one node's. A reshape workflow keeps them all."
    )
