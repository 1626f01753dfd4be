"""What is derived from a rendered depth map.

Depth is stored as q: 1/z premultiplied by alpha, [V, H, W, 1], so that it filters like colour.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def depth_hint(q: Tensor, alpha: Tensor) -> Tensor:
    """Returns the Depth ControlNet's image [V, H, W, 3]: nearest 1, farthest 0.25, background 0."""
    inverse = q / alpha.clamp_min(1e-6)
    near = q.amax((1, 2), keepdim=True)
    far = torch.where(alpha >= 0.5, inverse, near).amin((1, 2), keepdim=True)
    level = 0.25 + 0.75 * (inverse - far) / (near - far).clamp_min(1e-6)
    return (alpha * level).clamp(0, 1).expand(-1, -1, -1, 3)


def normals_from_depth(q: Tensor, alpha: Tensor, directions: Tensor) -> Tensor:
    """Returns camera-space unit normals [V, H, W, 3], from the four triangles around each pixel.

    `directions` are the cameras' rays with z = -1.
    """
    points = directions * (alpha.clamp_min(1e-6) / q.clamp_min(1e-7))
    across, down = points.diff(dim=2), points.diff(dim=1)
    across = torch.cat([across[:, :, :1], across, across[:, :, -1:]], 2)
    down = torch.cat([down[:, :1], down, down[:, -1:]], 1)
    spokes = torch.stack([across[:, :, 1:], -down[:, :-1], -across[:, :, :-1], down[:, 1:]])
    faces = _unit(torch.linalg.cross(spokes, spokes.roll(-1, 0)))
    return _unit(faces.sum(0))


def _unit(vectors: Tensor) -> Tensor:
    return F.normalize(vectors, dim=-1, eps=1e-9)
