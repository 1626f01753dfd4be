"""Writes an asset at rest as OBJ, with an MTL file in the PBR dialect that Blender reads."""

import io

import numpy as np

from ..assets.asset import Asset
from ..assets.document import Array
from ..assets.map_kinds import MapKind
from ..assets.materials import colour_slot
from ..core.job import Job
from ..core.names import file_name, unique
from .texture_files import MaterialPictures, Picture

STATEMENTS = {
    MapKind.ROUGHNESS: ("Roughness", "map_Pr"),
    MapKind.METALLIC: ("Metallic", "map_Pm"),
    MapKind.EMISSIVE: ("Emissive", "map_Ke"),
    MapKind.NORMAL: ("Normal", "map_Bump", "norm"),
    MapKind.OCCLUSION: ("Occlusion", "map_Ka"),
}
"""Each map's name in a file's name, and the statements that name that file."""


def _lines(pattern: str, values: Array) -> str:
    text = io.StringIO()
    np.savetxt(text, values, pattern)
    return text.getvalue()


def _material_files(pictures: MaterialPictures) -> dict[str, bytes]:
    files, names, lines = {}, dict[Picture, str](), []

    def mapped(picture: Picture, stem: str, *statements: str) -> list[str]:
        if picture not in names:
            suffix, data = picture.file()
            names[picture], files[stem + suffix] = stem + suffix, data
        return [f"{statement} {names[picture]}" for statement in statements]

    for slot, name in enumerate(pictures.names):
        holder, _, key = colour_slot(pictures.materials[slot])
        base = pictures.base_colour(slot)
        red, green, blue, alpha = holder.get(key, [1] * 4) if base.is_flat else [1] * 4
        lines += [f"newmtl {name}", f"Kd {red:g} {green:g} {blue:g}", f"d {alpha:g}"]
        if not base.is_flat:
            has_alpha = pictures.materials[slot].get("alphaMode", "OPAQUE") != "OPAQUE"
            lines += mapped(base, f"{name}_BaseColor", "map_Kd", *["map_d"] * has_alpha)
        for kind, (title, *statements) in STATEMENTS.items():
            picture = pictures.of(slot, kind)
            values = (
                pictures.materials[slot].get("emissiveFactor", [0] * 3)
                if picture.is_flat
                else [1] * 3
            )
            if kind in (MapKind.ROUGHNESS, MapKind.METALLIC):
                values = [int(picture.pixels[0, 0, 0]) / 255 if picture.is_flat else 1]
            if kind not in (MapKind.NORMAL, MapKind.OCCLUSION):
                lines.append(
                    " ".join([statements[0].removeprefix("map_"), *(f"{v:.3g}" for v in values)])
                )
            if not picture.is_flat:
                lines += mapped(picture, f"{name}_{title}", *statements)
    return files | {"mesh.mtl": "\n".join([*lines, ""]).encode()}


def obj_files(asset: Asset, job: Job) -> dict[str, bytes]:
    """Returns the asset as an OBJ, an MTL and textures, by their file names."""
    surface, pictures = asset.surface, MaterialPictures(asset, job)
    nodes = list(dict.fromkeys(part.node for part in asset.parts))
    titles = (str(asset.document.json["nodes"][node].get("name", "")) for node in nodes)
    objects = dict(
        zip(nodes, unique([file_name(title) or "object" for title in titles]), strict=True)
    )
    obj, first = ["mtllib mesh.mtl\n"], 0
    for part, slot in zip(asset.parts, surface.part_materials.tolist(), strict=True):
        span = slice(first, first + len(part.positions))
        if part.node in objects:
            obj.append(f"o {objects.pop(part.node)}\n")
        obj += [f"usemtl {pictures.names[slot]}\n", _lines("v %.9g %.9g %.9g", part.positions)]
        obj.append(_lines("vt %.7g %.7g", surface.uvs[span].numpy() * [1, -1] + [0, 1]))
        # Every part writes normals, so that one index serves all three lists.
        obj.append(
            _lines(
                "vn %.5g %.5g %.5g",
                0 * part.positions + [0, 1, 0] if part.normals is None else part.normals,
            )
        )
        corner = "%d/%d" if part.normals is None else "%d/%d/%d"
        faces = (part.faces[:, ::-1] if part.is_mirrored else part.faces) + first + 1
        obj.append(_lines("f " + " ".join([corner] * 3), faces.repeat(corner.count("%"), 1)))
        first = span.stop
    return _material_files(pictures) | {"mesh.obj": "".join(obj).encode()}
