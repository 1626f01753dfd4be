"""Packs rectangles."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def shelf_packing(sizes: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns top left corners [N, 2] for rectangles of `sizes` [N, 2], and the size that holds them.

    All are across and then down.
    """
    width = max(np.sqrt(1.1 * sizes.prod(1).sum()), sizes[:, 0].max())
    places, left, top, bottom = np.zeros_like(sizes), 0, 0, 0
    for index in (-sizes[:, 1]).argsort(kind="stable"):
        if left + sizes[index, 0] > width:
            left, top = 0, bottom
        places[index] = left, top
        left, bottom = left + sizes[index, 0], max(bottom, top + sizes[index, 1])
    return places, (places + sizes).max(0)
