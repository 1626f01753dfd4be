"""Eq. 4 for the user's own mesh: the smooth displacement whose renders best match the views."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..assets.asset import Asset
from ..assets.surface import Surface
from ..core.job import Job, to_device
from ..core.resident import Resident
from ..core.views import Views
from .matching import Level, normal_equations, residuals
from .mobility import mobility
from .normals import NormalGroups
from .painter import Painter
from .settings import DeformSettings
from .space import Lattice, Space

LEVELS = (Level(32, 2.0, 4), Level(64, 2.0), Level(64, 1.0), Level(128, 1.0), Level(256, 1.0))
STEPS = (4, 4, 4, 4, 2)
"""At each of LEVELS, for views that do not change."""
MIN_OVERLAP = 0.2
"""Views whose outlines share less with the mesh's are of another place."""
SAME_PAINT = 0.4
"""The mesh's own texture guides the fit while it leaves less than this share of the views' variance."""


@dataclass(frozen=True)
class Rest:
    """A mesh before it is moved."""

    surface: Surface
    lattice: Lattice
    mobility: Tensor
    groups: NormalGroups


@dataclass(frozen=True)
class Deformation:
    """A mesh part-way through being reshaped. It never changes."""

    asset: Asset
    settings: DeformSettings
    rest: Resident[Rest]
    values: Tensor | None = None
    """See `Space`. None until the first step."""

    @staticmethod
    def start(asset: Asset, settings: DeformSettings) -> "Deformation":
        """Returns the asset, unmoved."""
        mesh, normals = asset.surface.mesh, asset.surface.normals
        rest = Rest(
            asset.surface,
            Lattice.of(mesh.vertices),
            mobility(asset),
            NormalGroups.of(mesh, normals),
        )
        return Deformation(asset, settings, Resident(rest))

    def _space(self, device: torch.device) -> Space:
        faces_x = self.asset.front is not None and abs(math.sin(self.asset.front)) > 0.5
        return Space(self.settings, 2 if faces_x else 0, device)

    def offsets(self, device: torch.device) -> Tensor:
        """Returns how far each vertex [N, 3] has moved."""
        rest = self.rest.on(device)
        if self.values is None:
            return torch.zeros_like(rest.surface.mesh.vertices)
        displacement = self._space(device).displacement(self.values.to(device))
        return rest.lattice.read(displacement) * rest.mobility[:, None]

    def surface(self, device: torch.device) -> Surface:
        """Returns the surface as it has been moved."""
        rest = self.rest.on(device)
        mesh = replace(
            rest.surface.mesh, vertices=rest.surface.mesh.vertices + self.offsets(device)
        )
        return replace(
            rest.surface,
            mesh=mesh,
            normals=rest.groups.turned(rest.surface.normals, rest.surface.mesh, mesh),
        )

    def stepped(self, views: Views, level: Level, job: Job) -> "Deformation":
        """Takes one Gauss-Newton step towards unlit `views`, which are on the job's device."""
        rest, space, surface = (
            self.rest.on(job.device),
            self._space(job.device),
            self.surface(job.device),
        )
        level = replace(level, size=min(level.size, views.size))
        parts = residuals(surface, views, lambda sites: surface.colours(sites)[:, :3], level, job)
        left, variance = torch.stack([part.match for part in parts]).sum(0)
        if left > SAME_PAINT * variance:
            painter = Painter.of(surface, views.resized(min(2 * level.size, views.size)))
            parts = residuals(surface, views, painter, level, job)
        sums = normal_equations(parts, level, len(rest.mobility))
        sums[:, :9] *= rest.mobility[:, None]
        curvature, gradient = rest.lattice.spread(sums * rest.mobility[:, None]).split(9)
        values = (
            sums.new_zeros(sum(space.sizes)) if self.values is None else self.values.to(job.device)
        )
        step = space.step(values, curvature.unflatten(0, (3, 3)), gradient)
        share = next(
            (s for s in (1, 0.5, 0.25) if not space.folds(values + s * step, rest.lattice)), 0
        )
        return replace(self, values=(values + share * step).cpu())

    def fitted(self, views: Views, progress: float | None, job: Job) -> "Deformation":
        """Fits unlit `views`: a little, at a loop's `progress`, or else from coarse to fine."""
        if progress is None:
            levels = [
                level for level, count in zip(LEVELS, STEPS, strict=True) for _ in range(count)
            ]
        else:
            finest = 1 + int(2.5 * progress)
            levels = list(LEVELS[1:] if progress == 1 else LEVELS[finest - 1 : finest + 1])
        fitted, views = self, to_device(views, job.device)
        for level in job.each(levels):
            fitted = fitted.stepped(views, level, job)
        return fitted
