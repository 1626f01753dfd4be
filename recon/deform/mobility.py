"""How freely each vertex may move, when an edit has a region."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from ..assets.asset import Asset

RAMP = 0.25
"""The distance along the surface over which motion fades out towards a pinned vertex."""


def mobility(asset: Asset) -> Tensor:
    """Returns [N] 0 for the vertices outside the region and on its rim, rising smoothly to 1 inside."""
    mesh, region = asset.surface.mesh, asset.region
    if region is None:
        return torch.ones(len(mesh.vertices))
    places, index = np.unique(mesh.vertices.numpy(), axis=0, return_inverse=True)
    index, corners = index.ravel(), mesh.faces.flatten()
    free = region.weights(
        torch.arange(len(mesh.faces)).repeat_interleave(3), mesh.vertices[corners]
    )
    pinned = np.unique(index[corners[free < 0.5].numpy()])
    if not len(pinned):
        return torch.ones(len(mesh.vertices))
    edges = np.unique(index[np.stack([corners, mesh.faces.roll(1, 1).flatten()], 1)], axis=0).T
    lengths = np.linalg.norm(places[edges[0]] - places[edges[1]], axis=1)
    graph = coo_array((lengths, tuple(edges.astype(np.int32))), (len(places),) * 2)
    distances = dijkstra(graph, directed=False, indices=pinned, min_only=True, limit=RAMP)
    share = torch.from_numpy(distances[index] / RAMP).float().clamp_max(1)
    return share.square() * (3 - 2 * share)
