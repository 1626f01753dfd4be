"""From views of normals to the detail that they add to a mesh's own normals and its normal map."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..assets.maps import MaterialMap
from ..assets.surface import SUPERSAMPLING
from ..assets.tangents import TangentFrames
from ..core.cameras import Cameras
from ..core.images import blur, resize, shrink
from ..core.job import Job
from ..core.mesh import rows

TREND_SIZE, TREND_BLUR = 16, 2.0
"""An estimator's broad errors would bend the shading. A blur of an eighth of the width finds them."""


def _detail(image: Tensor, camera: Cameras, old: MaterialMap, frames: TangentFrames) -> Tensor:
    surface, fine = old.surface, image.shape[1] * SUPERSAMPLING
    fragments = surface.fragments(camera, fine)
    axes, sight = (
        frames.at(fragments),
        camera.positions - fragments.interpolate(surface.mesh.vertices),
    )
    fronts = rows(surface.face_normals * surface.windings[:, None], fragments.faces)
    # The back of a face shows its whole frame turned round.
    axes = axes @ camera.rotations[0] * (fronts * sight).sum(1).sign()[:, None, None]
    mapped = F.normalize(((2 * old.at(fragments, frames) - 1)[:, None] @ axes)[:, 0])
    values = torch.cat([axes.flatten(1), mapped, torch.ones_like(mapped[:, :1])], 1)
    layers = values.new_zeros(fine**2, 13).index_copy_(0, fragments.pixels, values)
    *vectors, alpha = shrink(layers.view(1, fine, fine, 13), SUPERSAMPLING).split(3, -1)
    tangents, bitangents, plain, mapped = (F.normalize(v, dim=-1) for v in vectors)
    inside = (alpha > 0.99).float()
    detail, known = (F.normalize(2 * image - 1, dim=-1) - plain) * inside, (mapped - plain) * inside
    # As far as the view shows the old map, that is no news.
    detail -= known * ((detail * known).sum() / known.square().sum().clamp_min(1e-6)).clamp(0, 1)
    trend = blur(resize(torch.cat([detail, inside], -1), TREND_SIZE), TREND_BLUR, 13)
    trend = resize(trend[..., :3] / trend[..., 3:].clamp_min(1e-6), image.shape[1])
    detail = (detail - trend) * inside
    return torch.stack([(detail * tangents).sum(-1), (detail * bitangents).sum(-1)], -1)


def normal_detail(
    images: Tensor, cameras: Cameras, old: MaterialMap, frames: TangentFrames, job: Job
) -> Tensor:
    """Returns pictures [V, H, W, 3] of what to add to the old normal map's red and green, plus 0.5.

    `images` are camera-space normal maps. The result is in `frames`, and all is on the job's device.
    """
    details = [
        _detail(images[k, None], cameras[k : k + 1], old, frames)
        for k in job.each(range(len(images)))
    ]
    return (F.pad(torch.cat(details), (0, 1)) / 2 + 0.5).clamp(0, 1)


def with_detail(texels: Tensor, detail: Tensor) -> Tensor:
    """Returns a normal map's `texels` [N, 3] with the `detail` [N, 3] of `normal_detail` added."""
    across = (F.normalize(2 * texels - 1)[:, :2] + 2 * detail[:, :2] - 1).renorm(2, 0, 0.99)
    return torch.cat([across, (1 - across.square().sum(1, keepdim=True)).sqrt()], 1) / 2 + 0.5
