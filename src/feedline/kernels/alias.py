"""Walker's alias table, which turns a draw by weight into two look-ups."""

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.compile import kernel


@kernel
def pair_slots(keep: NDArray[np.float64], alias: NDArray[np.int64], light: NDArray[np.int64]) -> None:
    """Top up each slot below 1 from one above it.

    `keep` comes as weights of mean 1 and leaves as each slot's chance of giving itself rather than its
    alias. `alias` comes as `arange`, and `light` is scratch space.
    """
    waiting = 0
    for slot in range(len(keep)):
        if keep[slot] < 1:
            light[waiting] = slot
            waiting += 1
    for donor in range(len(keep)):
        while keep[donor] >= 1 and waiting:
            slot = light[waiting - 1]
            alias[slot] = donor
            keep[donor] -= 1 - keep[slot]
            if keep[donor] < 1:
                light[waiting - 1] = donor
            else:
                waiting -= 1
