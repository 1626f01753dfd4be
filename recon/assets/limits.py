"""What is refused before it can exhaust the machine."""

from .damage import AssetError

MAX_FACES = 10_000_000
MAX_BYTES = 2**31
"""Of a file, and of its geometry once decompressed."""
MAX_VARIANTS = 64
MAX_NODES = 200_000
MAX_TEXELS = 2**30
"""In all the textures that are decoded, which is sixteen of 8192 x 8192."""
LARGEST_TEXTURE = 8192
"""A picture with a longer side is painted at a half, a third or less of its size."""


def check_limit(amount: int, limit: int, what: str) -> None:
    """Raises AssetError if `amount` is past `limit`."""
    if amount > limit:
        raise AssetError(f"has {amount:,} {what}; the limit is {limit:,}.")
