"""Random numbers that follow from each row's seed alone. Tests pin them, so that resumed runs stay exact."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from feedline.batch.arrays import Rows
from feedline.batch.seeds import row_seeds


class Stream(IntEnum):
    """Transforms of different kinds draw independently. Two of one kind agree, as an image and its mask must."""

    RESIZED_CROP, CROP, FLIP, VERTICAL_FLIP = range(4)


def uniform(seeds: Rows, stream: Stream, count: int) -> NDArray[np.float64]:
    """`[count, rows]` numbers in [0, 1)."""
    return (row_seeds(0, seeds ^ (np.arange(count) + (stream << 32))[:, None]) >> 10) * 2.0**-53
