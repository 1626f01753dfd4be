"""What re-texturing keeps and changes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TextureSettings:
    """The user's choices for a new texture."""

    keep_mirrored_uvs: bool = True
    """Whether mirrored or stacked charts, and instances, go on sharing their paint."""
    reset_surface: bool = False
    """Whether the metallic, roughness, normal and emissive maps give way to a plain matt surface."""
    align_views: bool = True
    new_uvs: bool = False
    """Whether even UVs that could be painted give way to new ones."""
    delight: float = 1.0
    """How much of the light that a model has painted is taken out, from 0 to 1."""
