"""A seed for each row. The values are part of the format: tests pin them."""

import os
import random
from functools import partial

import numpy as np

from feedline.batch.arrays import Rows

_keys = random.Random()  # Its own generator, which a program's `random.seed` does not reach.
os.register_at_fork(after_in_child=_keys.seed)
fresh_key = partial(_keys.getrandbits, 63)


def row_seeds(key: int, rows: Rows) -> Rows:
    """Output number `row` of the SplitMix64 generator that starts at `key`, cut to 63 bits."""
    z = (rows.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return ((z ^ z >> np.uint64(31)) >> np.uint64(1)).view(np.int64)
