"""Turns the polygons of a file that has no node tree into a document."""

from collections.abc import Sequence

import numpy as np

from ..damage import AssetError
from ..document import Array, Document, origin_for, placed_at
from ..parts import NO_FACES
from .companions import Companions
from .materials import Material, Materials
from .polygons import Polygons, groups


def flat_scene(
    polygons: Polygons,
    companions: Companions,
    pieces: Sequence[tuple[str, Material | None]] = (("", None),),
    labels: Array | None = None,
) -> Document:
    """`labels` [P] say which of `pieces`, an object's name and a material, each face belongs to."""
    corners, faces = polygons.triangles()
    if not len(corners):
        raise AssetError(NO_FACES)
    document, origin, meshes = (
        Document.empty(),
        origin_for(polygons.positions[0]),
        dict[str, list[object]](),
    )
    materials = Materials(document, companions)
    labels = np.zeros(len(faces), np.uint8) if labels is None else labels[faces]
    for group in groups(labels):
        name, material = pieces[labels[group[0]]]
        own = corners if len(group) == len(corners) else corners[group]
        meshes.setdefault(name or companions.stem, []).extend(
            polygons.primitive(document, some, index, origin)[0]
            for some, index in materials.assigned(material, polygons, own)
        )
    for name, primitives in meshes.items():
        mesh = document.add("meshes", {"name": name, "primitives": primitives})
        document.add_root({"name": name, "mesh": mesh} | placed_at(origin))
    return document
