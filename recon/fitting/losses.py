"""The losses of section 3.2 of the paper. Each is a mean."""

import math

import torch
from torch import Tensor

from ..core.images import blur, over
from ..kernels.surface import creases
from .nerf import Trace


def softened_alpha(masks: Tensor, std: float, floor: float) -> Tensor:
    """Returns the alpha target, sqrt(Gaussian(mask^2)), kept `floor` away from 0 and 1 (section 3.2.2)."""
    if std > 0:
        masks = blur(masks**2, std, 2 * math.ceil(2.5 * std) + 1).clamp_min(0).sqrt()
    return masks.clamp(floor, 1 - floor)


def normal_tv(normals: Tensor, weights: Tensor) -> Tensor:
    """Eq. 7: |w grad n|^1.5, for unit `normals` [V, H, W, 3] and `weights` [V, H, W, 1].

    It is Eq. 8 for the difference between rendered and predicted normals.
    """
    here, weight = normals[:, :-1, :-1], weights[:, :-1, :-1]
    across = (normals[:, :-1, 1:] - here) * torch.minimum(weights[:, :-1, 1:], weight)
    down = (normals[:, 1:, :-1] - here) * torch.minimum(weights[:, 1:, :-1], weight)
    # The paper encodes normals in [0, 1], which halves their differences.
    squared = (across**2 + down**2) / 4 + 1e-12
    return (squared * squared.rsqrt().sqrt()).mean()


def normal_error(normals: Tensor, wanted: Tensor, weights: Tensor) -> Tensor:
    """Returns w |n - wanted|, rounded off near zero. Eq. 8 sees only bends, and this sees a tilt too."""
    return (weights * ((normals - wanted).square().sum(-1, keepdim=True) + 0.01).sqrt()).mean()


def high_pass(normals: Tensor, alpha: Tensor) -> Tensor:
    """Returns the fine detail of a normal map, around mid-grey, for LPIPS (section 3.2.3)."""
    maps = over((normals + 1) / 2 * alpha, alpha, (0.5, 0.5, 1.0))
    return 0.5 + maps - blur(maps, 5, 31)


def ray_entropy(trace: Trace, alpha: Tensor, shell: float) -> Tensor:
    """Eq. 10: -sum w ln(w / step) - (1 - a) ln((1 - a) / shell), for `alpha` [V, H, W, 1].

    The gradient is the one that the published weights were tuned with, and not the exact one:
    step (1 - a) (ln((1 - a) / shell) - ln(w / step)) for a sample's density. It vanishes on
    opaque rays.
    """
    clear, steps, rays = 1 - alpha.detach().flatten(), trace.samples.steps, trace.samples.rays
    log_clear = (clear.clamp_min(1e-6) / shell).log()
    log_sample = (trace.weights.clamp_min(1e-6) / steps).log()
    value = -trace.weights @ log_sample - clear @ log_clear
    slope = steps * clear[rays] * (log_clear[rays] - log_sample)
    return (value + slope @ (trace.density - trace.density.detach())) / len(clear)


def mesh_roughness(
    face_vectors: Tensor, pulls: Tensor, neighbours: Tensor, spacing: float
) -> Tensor:
    """Section 3.2.5: the Laplacian |sum_j (v_j - v_i)|, plus 1 - n1 . n2 over adjacent faces.

    `face_vectors` and `pulls` are the first and last of `face_sums`.
    """
    laplacian: Tensor = pulls.norm(dim=1).mean()
    return laplacian + creases(face_vectors, neighbours, 0.02 * spacing**2)
