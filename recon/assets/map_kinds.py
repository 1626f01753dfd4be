"""The maps of a material. Imports nothing heavy, so that listing them costs nothing."""

from enum import StrEnum


class MapKind(StrEnum):
    """One property of a glTF material."""

    ROUGHNESS = "roughness"
    METALLIC = "metallic"
    NORMAL = "normal"
    EMISSIVE = "emissive"
    OCCLUSION = "occlusion"
    BASE_COLOUR = "base colour"


ORM = (MapKind.OCCLUSION, MapKind.ROUGHNESS, MapKind.METALLIC)
"""The maps that share a picture, as its red, green and blue."""
NEUTRAL = {
    MapKind.NORMAL: (0.5, 0.5, 1.0),
    MapKind.EMISSIVE: (0.0, 0.0, 0.0),
    MapKind.OCCLUSION: (1.0, 1.0, 1.0),
}
"""The texel that stands for no map, of those that can be dropped."""
