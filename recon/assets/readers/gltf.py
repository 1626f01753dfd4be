"""Reads .glb and .gltf files, with their companion files and their compression."""

import base64
import json
import math
import struct
from collections import defaultdict
from functools import cache
from urllib.parse import unquote

import DracoPy
import meshopt
import numpy as np

from ...core.errors import InputError
from ...core.files import encode_png, open_image
from ..damage import AssetError
from ..document import COMPONENTS, INDICES, VERTICES, Document, Json, mime_type, repaired
from ..limits import MAX_BYTES, MAX_FACES, check_limit
from ..materials import UNPAINTED, colour_slot
from ..writers.prune import primitives, texture_slots
from .companions import Companions

DRACO = "KHR_draco_mesh_compression"
MESHOPT = ("EXT_meshopt_compression", "KHR_meshopt_compression")
WEBP = "EXT_texture_webp"
MOST_COPIED = 2**20
UNREADABLE = {
    "KHR_texture_basisu": "KTX2 textures",
    "EXT_texture_avif": "AVIF textures",
    "EXT_mesh_gpu_instancing": "GPU instancing",
}


def read_gltf(data: bytes, companions: Companions) -> Document:
    """Reads a GLB, glTF or VRM file, and decompresses it."""
    text, embedded = _chunks(data) if data[:4] == b"glTF" else (data, b"")
    tree = json.loads(
        text.decode(json.detect_encoding(text), "replace"),
        parse_constant=lambda _: None,
        parse_float=lambda word: number if math.isfinite(number := float(word)) else None,
    )
    if not str(tree["asset"]["version"]).startswith("2."):
        raise InputError("Only glTF 2 can be read. Export the asset again.")
    for extension in tree.get("extensionsRequired", []):
        if extension in UNREADABLE:
            raise AssetError(f"needs {UNREADABLE[extension]} ({extension}). Export it without.")
    views = tree.get("bufferViews", [])
    check_limit(sum(view["byteLength"] for view in views), MAX_BYTES, "bytes once decompressed")
    check_limit(
        sum(buffer["byteLength"] for buffer in tree.get("buffers", [])), 2 * MAX_BYTES, "bytes"
    )
    buffers = [
        _fetch(buffer["uri"], companions)[: buffer["byteLength"]] if "uri" in buffer else embedded
        for buffer in tree.pop("buffers", [])
    ]
    document = Document(tree, [_view_bytes(view, buffers) for view in views])
    _embed_images(document, companions)
    for mesh in tree.get("meshes", []):
        for primitive in mesh["primitives"]:
            if draco := _take_extension(primitive, DRACO):
                _decode_draco(document, primitive, draco)
    _repair_attributes(document)
    _unshare_vertices(document)
    for key in ("extensionsUsed", "extensionsRequired"):
        tree[key] = [name for name in tree.get(key, []) if name not in (DRACO, *MESHOPT, WEBP)]
    return document


def _chunks(glb: bytes) -> tuple[bytes, bytes]:
    length, text_length = struct.unpack_from("<II", glb, 8)
    if length > len(glb):
        raise AssetError(f"is truncated: it has {len(glb):,} of its {length:,} bytes.")
    return glb[20 : 20 + text_length], glb[28 + text_length : length]


def _fetch(uri: str, companions: Companions) -> bytes:
    if uri.startswith("data:"):
        return base64.b64decode(uri.partition(",")[2])
    return companions.read(unquote(uri))


def _take_extension(owner: Json, *names: str) -> Json | None:
    """Removes and returns the first of the extensions `names` that `owner` has."""
    extensions = owner.get("extensions", {})
    found: Json | None = next((extensions.pop(name) for name in names if name in extensions), None)
    if not extensions:
        owner.pop("extensions", None)
    return found


def _view_bytes(view: Json, buffers: list[bytes]) -> bytes:
    packed = _take_extension(view, *MESHOPT)
    place = packed or view
    start = place.get("byteOffset", 0)
    data = buffers[place["buffer"]][start : start + place["byteLength"]]
    if len(data) < place["byteLength"]:
        raise AssetError("has truncated binary data.")
    if packed is None:
        return data
    count, stride = packed["count"], packed["byteStride"]
    if count * stride != view["byteLength"]:
        raise ValueError("a compressed view has the wrong length")
    return bytes(
        meshopt.decode_gltf_buffer(data, count, stride, packed["mode"], packed.get("filter"))
    )


def _forget_image(tree: Json, image: int) -> bool:
    """Takes an image out of the materials. Returns whether it was a base colour, which turns grey."""
    was_colour = False
    for material in tree.get("materials", []):
        for holder, key in list(texture_slots(material)):
            if tree["textures"][holder[key]["index"]].get("source") == image:
                del holder[key]
                if key == colour_slot(material)[1]:
                    holder[colour_slot(material)[2]], was_colour = [UNPAINTED] * 3 + [1.0], True
                elif key == "emissiveTexture":
                    material.pop("emissiveFactor", None)
                elif key == "metallicRoughnessTexture":
                    holder["metallicFactor"] = 0.0
    return was_colour


def _embed_images(document: Document, companions: Companions) -> None:
    """Brings every picture into the document, WebP ones as PNG. Materials lose those that are missing."""
    tree = document.json
    for texture in tree.get("textures", []):
        texture.update(_take_extension(texture, WEBP) or {})
    used = {texture.get("source") for texture in tree.get("textures", [])}
    for index, image in enumerate(tree.get("images", [])):
        name, uri = (
            image.get("name") or image.get("uri", "")[:80] or f"number {index}",
            image.pop("uri", None),
        )
        if uri is not None and not uri.startswith("data:") and not companions.has(unquote(uri)):
            companions.optional(unquote(uri), is_colour=_forget_image(tree, index))
            image["bufferView"] = document.add_view(encode_png(np.full((1, 1, 3), 128, np.uint8)))
        elif uri is not None:
            image["bufferView"] = document.add_view(_fetch(uri, companions))
        view = image["bufferView"]
        if index in used and mime_type(document.views[view]) is None:
            document.views[view] = encode_png(np.asarray(open_image(document.views[view], name)))
        image["mimeType"] = mime_type(document.views[view]) or image.get("mimeType", "image/ktx2")


def _decode_draco(document: Document, primitive: Json, draco: Json) -> None:
    accessors = document.json["accessors"]
    if "indices" in primitive:
        check_limit(accessors[primitive["indices"]]["count"] // 3, MAX_FACES, "faces")
    try:
        mesh = DracoPy.decode(document.views[draco["bufferView"]])
    except (DracoPy.FileTypeException, DracoPy.EncodingFailedException) as error:
        raise ValueError(f"its Draco data does not decode ({error})") from error
    for name, unique_id in draco["attributes"].items():
        accessor = accessors[primitive["attributes"][name]]
        values = mesh.get_attribute_by_unique_id(unique_id)["data"].astype(
            COMPONENTS[accessor["componentType"]]
        )
        accessor.update(document.stored(values.reshape(len(values), -1), VERTICES), byteOffset=0)
        if "min" in accessor:
            accessor.update(min=values.min(0).tolist(), max=values.max(0).tolist())
    if "indices" in primitive:
        indices = np.asarray(mesh.faces, np.uint32).reshape(-1, 1)
        accessors[primitive["indices"]] = document.stored(indices, INDICES)


def _repair_attributes(document: Document) -> None:
    """Scans often have NaN normals or UVs on their degenerate faces, which no valid glTF may hold."""
    accessors = document.json.get("accessors", [])
    used = {pair for own in primitives(document.json) for pair in own["attributes"].items()}
    for name, index in sorted(used):
        accessor = accessors[index]
        if name != "POSITION" and accessor["componentType"] == 5126:
            values, bounds = document.raw(index), accessor.get("min", []) + accessor.get("max", [])
            if not np.isfinite(values).all() or None in bounds:
                accessors[index] = document.stored(repaired(name, values), VERTICES)


def _unshare_vertices(document: Document) -> None:
    """Gives primitives their own vertices where many index one large list, which each would copy."""
    users = defaultdict[int, list[Json]](list)
    for primitive in primitives(document.json):
        if "indices" in primitive and "POSITION" in primitive["attributes"]:
            users[primitive["attributes"]["POSITION"]].append(primitive)
    for index, sharers in users.items():
        count, raw = document.json["accessors"][index]["count"], cache(document.raw)
        if (len(sharers) - 1) * count < MOST_COPIED:
            continue
        corners = sum(document.json["accessors"][own["indices"]]["count"] for own in sharers)
        check_limit(corners // 3, MAX_FACES, "faces")
        for primitive in sharers:
            rows, order = np.unique(document.raw(primitive["indices"]), return_inverse=True)
            primitive["indices"] = document.add_indices(order)
            for table in (primitive["attributes"], *primitive.get("targets", [])):
                table |= {
                    name: document.add_like(old, raw(old)[rows]) for name, old in table.items()
                }
