"""Sorting by small whole numbers, in linear time."""

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.compile import kernel

Words = NDArray[np.int64]


@kernel
def _deal(keys: Words, places: Words, order: Words) -> None:
    for i in range(len(keys)):
        order[places[keys[i]]] = i
        places[keys[i]] += 1


def group_by(keys: Words) -> tuple[Words, Words]:
    """The stable order of keys that are not negative, and the edges of each key's run in that order."""
    edges = np.concatenate([[0], np.cumsum(np.bincount(keys))]).astype(np.int64)
    order = np.empty(len(keys), np.int64)
    _deal(keys, edges.copy(), order)
    return order, edges
