"""Small glTF documents for tests."""

import numpy as np

from comfyui_mvedit.recon.assets.document import Document
from comfyui_mvedit.recon.core.files import encode_png

QUARTERS = (
    np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [128, 128, 128]]], np.uint8)
    .repeat(8, 0)
    .repeat(8, 1)
)
SQUARE = np.array([[0, 1], [1, 1], [1, 0], [0, 0]], float)
QUAD = np.array([[0, 1, 2], [0, 2, 3]])


def solid(faces, pixels=None, **attributes):
    """One node, with a material if there is a texture."""
    document = Document.empty()
    material = (
        None if pixels is None else document.add_material(document.add_texture(encode_png(pixels)))
    )
    arrays = {name: np.array(values) for name, values in attributes.items() if values is not None}
    document.add_object("object", document.new_primitive(faces, material, **arrays))
    return document


def card(pixels=QUARTERS, **attributes):
    """A square that faces +Z and shows `pixels` upright."""
    corners = {"POSITION": [[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], "TEXCOORD_0": SQUARE}
    return solid(QUAD, pixels, **corners | attributes)


def box_arrays(extents=(2, 2, 2)):
    """Faces, and attributes that give each side a cell of a 3 x 2 atlas."""
    positions, normals, uvs = [], [], []
    for side in range(6):
        normal = np.eye(3)[side % 3] * (1 - 2 * (side // 3))
        right = np.roll(np.abs(normal), 1)
        up = np.cross(normal, right)
        positions += [normal + (2 * u - 1) * right + (1 - 2 * v) * up for u, v in SQUARE]
        normals += [normal] * 4
        uvs += list((SQUARE * 0.9 + 0.05 + [side % 3, side // 3]) / [3, 2])
    faces = np.concatenate([QUAD + 4 * side for side in range(6)])
    return faces, {
        "POSITION": np.array(positions) * extents / 2,
        "NORMAL": normals,
        "TEXCOORD_0": np.array(uvs),
    }


def box(pixels=None, extents=(2, 2, 2), **attributes):
    faces, own = box_arrays(extents)
    return solid(faces, pixels, **own | attributes)


def rigged_cylinder(with_uvs):
    """Two joints, an animation of the upper one and of a morph target, and smooth normals."""
    around = 16 + with_uvs
    u, v = (grid.ravel() for grid in np.meshgrid(np.arange(around) / 16, np.linspace(0, 1, 5)))
    normals = np.stack([np.sin(2 * np.pi * u), 0 * u, np.cos(2 * np.pi * u)], 1)
    a = (np.arange(4)[:, None] * around + np.arange(16)).ravel()
    b = a - a % around + (a % around + 1) % around
    faces = np.concatenate(
        [np.stack([a, b, b + around], 1), np.stack([a, b + around, a + around], 1)]
    )
    document = solid(
        faces,
        POSITION=normals / 2 + v[:, None] * [0, 2, 0],
        NORMAL=normals,
        TEXCOORD_0=np.stack([u, v], 1) if with_uvs else None,
        WEIGHTS_0=np.stack([1 - v, v, 0 * v, 0 * v], 1),
    )
    tree, primitive = document.json, document.json["meshes"][0]["primitives"][0]
    joints = np.stack([0 * v, v > 0, 0 * v, 0 * v], 1).astype(np.uint8)
    primitive["attributes"]["JOINTS_0"] = document.add_accessor(joints)
    primitive["targets"] = [
        {"POSITION": document.add_accessor((normals * v[:, None]).astype(np.float32))}
    ]
    upper = document.add("nodes", {"name": "upper"})
    document.add_root({"name": "lower", "children": [upper]})
    tree["nodes"][0]["skin"] = document.add("skins", {"joints": [upper + 1, upper]})
    times, turns, weights = (
        document.add_accessor(np.array(values, np.float32), None)
        for values in ([[0], [1]], [[0, 0, 0, 1], [0.6, 0, 0, 0.8]], [[0], [1]])
    )
    targets = {"node": upper, "path": "rotation"}, {"node": 0, "path": "weights"}
    channels = [{"sampler": index, "target": target} for index, target in enumerate(targets)]
    samplers = [{"input": times, "output": output} for output in (turns, weights)]
    document.add("animations", {"name": "bend", "channels": channels, "samplers": samplers})
    return document


def with_maps(document):
    """Gives the first material a metallic and roughness, normal, emissive and occlusion texture."""
    ramp = np.linspace(0, 255, 64)
    across, down = np.meshgrid(ramp, ramp)

    def texture(*channels):
        pixels = np.stack(np.broadcast_arrays(*channels), -1).astype(np.uint8)
        return {"index": document.add_texture(encode_png(pixels))}

    material, packed = document.json["materials"][0], texture(128 + down / 4, across, down)
    material["pbrMetallicRoughness"] |= {"metallicRoughnessTexture": packed, "metallicFactor": 1.0}
    material |= {
        "normalTexture": texture(170 + 0 * down, 100, 245),
        "emissiveTexture": texture(across, 200, 0),
        "emissiveFactor": [1, 1, 1],
        "occlusionTexture": dict(packed),
    }
    return document
