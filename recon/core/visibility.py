"""What a view shows at a point, and whether that hides the point."""

from torch import Tensor


def look_up(images: Tensor, projected: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the pixels [V, N] of `images` [V, H, W, 1] under `projected` points, and which are in view."""
    size = images.shape[1]
    x, y = (projected[..., :2] * size).floor().nan_to_num().clamp(-1, size).long().unbind(-1)
    in_view = (x >= 0) & (x < size) & (y >= 0) & (y < size) & (projected[..., 2] > 0)
    return images.flatten(1).gather(1, (y * size + x) * in_view), in_view


def lies_behind(nearness: Tensor, projected: Tensor, margin: float) -> tuple[Tensor, Tensor]:
    """Returns which `projected` points [V, N] are deeper than a surface, and which are in view.

    `nearness` [V, H, W, 1] is the surface's 1/z, and 0 where there is none. A point must be deeper by
    `margin`, in world units: about one cell of whatever grid the points or the surface came from.
    """
    surface, in_view = look_up(nearness, projected)
    return in_view & (surface * (projected[..., 2] - margin) > 1), in_view
