"""The Instant NGP field that gives a NeRF its density, and both NeRF and mesh their colour."""

import torch
from torch import Tensor, nn

from ..kernels.hashgrid import Levels
from . import backends
from .recipes import FitSettings

COARSEST, FINEST = 16, 320
HIDDEN = 64
POINTS_AT_ONCE = {"cpu": 2**14, "cuda": 2**20}
"""On a CPU, few enough that the hidden layer stays in the cache."""


class Field(nn.Module):
    """Points [N, 3] in [-1, 1] to a log density [N] and an sRGB albedo [N, 3]."""

    def __init__(self, view_size: int, settings: FitSettings, generator: torch.Generator) -> None:
        super().__init__()
        recipe, self.backend = settings.recipe, settings.backend
        finest = min(view_size, FINEST) if recipe.finest_level_follows_views else FINEST
        # A level of a whole number of nodes could round either way in another library.
        self.levels = Levels(recipe.levels, COARSEST, finest - 0.5, recipe.log2_capacity)
        table = torch.empty(self.levels.rows, 2)
        self.table = nn.Parameter(table.uniform_(-1e-4, 1e-4, generator=generator))
        self.hidden, self.out = nn.Linear(2 * recipe.levels, HIDDEN), nn.Linear(HIDDEN, 4)
        for layer in (self.hidden, self.out):
            nn.init.xavier_uniform_(layer.weight, generator=generator)
            nn.init.zeros_(layer.bias)

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the log density [N] and the albedo [N, 3] at `points` [N, 3]."""
        if not torch.is_grad_enabled():
            raw = torch.cat([self._raw(part) for part in points.split(POINTS_AT_ONCE["cuda"])])
        else:
            raw = self._raw(points)
        return raw[:, 0], raw[:, 1:].sigmoid() * 1.002 - 0.001

    def _raw(self, points: Tensor) -> Tensor:
        features = backends.encoder(self.backend, points.device)(points, self.table, self.levels)
        parts = features.split(POINTS_AT_ONCE[points.device.type])
        return torch.cat([self.out(self.hidden(part).relu_()) for part in parts])
