"""Which vertices a mesh's faces join."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components


def adjacency(faces: NDArray[np.integer], vertex_count: int) -> csr_array:
    """Returns [N, N] whether an edge of `faces` [F, 3] joins two vertices."""
    ends = faces.ravel(), np.roll(faces, 1, 1).ravel()
    links = coo_array((np.ones(faces.size, bool), ends), (vertex_count,) * 2)
    return (links + links.T).tocsr()


def pieces(faces: NDArray[np.integer], vertex_count: int) -> NDArray[np.int32]:
    """Returns a number [N] for each vertex, which the vertices of one connected piece share."""
    labels: NDArray[np.int32] = connected_components(adjacency(faces, vertex_count), False)[1]
    return labels
