"""Shadow maps of a surface, and the skylight that gets past them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..assets.surface import Surface
from ..core.cameras import Orbit, even_angles
from ..core.job import Job
from ..kernels.shadows import gather_light

DISTANCE = 30
"""Of a light from the origin: far enough for its rays to be nearly parallel."""
LIFT = 1.5
"""How far a point is lifted off its surface so as not to shadow itself, in pixels of a shadow map."""
WORK_AT_ONCE = 2**22


@dataclass(frozen=True)
class ShadowMaps:
    """What L distant lights see of a surface."""

    directions: Tensor
    """[L, 3] unit vectors towards them."""
    matrices: Tensor
    depths: Tensor
    lift: float

    @staticmethod
    def of(
        surface: Surface, azimuths: Tensor, elevations: Tensor, size: int, job: Job
    ) -> "ShadowMaps":
        """`surface` is on the job's device, and so are the maps."""
        radius = float(surface.mesh.vertices[surface.mesh.faces.unique()].norm(dim=1).max())
        orbit = Orbit(DISTANCE, 2.05 * math.asin(radius / DISTANCE))
        cameras = orbit.cameras(azimuths.cpu(), elevations.cpu()).to(job.device)
        step = max(WORK_AT_ONCE // job.chunk_divisor // max(len(surface.mesh.faces), size**2), 1)
        depths = [
            surface.depths(cameras[first : first + step], size)
            for first in job.each(range(0, len(cameras), step))
        ]
        directions = cameras.rotations[:, :, 2].contiguous()
        return ShadowMaps(
            directions, cameras.matrices(), torch.cat(depths), LIFT * 2 * radius / size
        )

    @staticmethod
    def of_sky(surface: Surface, count: int, size: int, job: Job) -> "ShadowMaps":
        """Returns the maps of `count` lights from all round."""
        return ShadowMaps.of(surface, *even_angles(count), size, job)

    def _light(self, points: Tensor, normals: Tensor, lights: Tensor) -> Tensor:
        lifted = torch.add(points, normals, alpha=self.lift)
        return gather_light(lifted, normals, lights, self.directions, self.matrices, self.depths)

    def openness(self, points: Tensor, normals: Tensor) -> Tensor:
        """Returns [N, 2] the share of all the lights that reaches `points`, and that times their height."""
        lights = torch.arange(len(self.directions), dtype=torch.int32, device=points.device)
        sums = self._light(points, normals, lights.expand(len(points), -1))
        return sums[:, 1:] / sums[:, :1].clamp_min(1e-6)

    def reaches(self, points: Tensor, normals: Tensor, lights: Tensor) -> Tensor:
        """Returns [N] 0 where a point faces its one of `lights` [N] but lies in shadow, and else 1."""
        sums = self._light(points, normals, lights.int()[:, None])
        return (sums[:, 1] >= sums[:, 0]).float()
