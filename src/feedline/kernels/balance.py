"""Greedy signs that keep a running sum of gradients small.

Sums are in float64 and in a fixed order, so that every rank that repeats them gets the very same signs.
Gradients are `[workers, rows, d]`, and `seen` of each worker's rows came earlier in the epoch.
"""

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.compile import helper, kernel

Floats = NDArray[np.float64]


@helper
def _add_signed(total: Floats, first: Floats, second: Floats) -> int:
    """Add `first - second` to `total` with the sign that keeps it shorter, and give that sign."""
    a = b = c = d = 0.0  # Four sums, as each addition would otherwise wait for the one before.
    whole = len(total) - len(total) % 4
    for i in range(0, whole, 4):
        a += total[i] * (first[i] - second[i])
        b += total[i + 1] * (first[i + 1] - second[i + 1])
        c += total[i + 2] * (first[i + 2] - second[i + 2])
        d += total[i + 3] * (first[i + 3] - second[i + 3])
    for i in range(whole, len(total)):
        a += total[i] * (first[i] - second[i])
    sign = 1 if (a + b) + (c + d) <= 0 else -1
    for i in range(len(total)):
        total[i] += sign * (first[i] - second[i])
    return sign


@kernel
def sign_centred(
    gradients: Floats, seen: int, signs: NDArray[np.int8], totals: Floats, means: Floats, sums: Floats
) -> None:
    """Sign each gradient less the last epoch's mean, and add it to this epoch's `sums`."""
    for worker in range(gradients.shape[0]):
        for row in range(gradients.shape[1]):
            signs[worker, seen + row] = _add_signed(totals[worker], gradients[worker, row], means[worker])
            for i in range(gradients.shape[2]):
                sums[worker, i] += gradients[worker, row, i]


@kernel
def sign_pairs(gradients: Floats, seen: int, signs: NDArray[np.int8], totals: Floats, held: Floats) -> None:
    """Give the two rows of each pair opposite signs. `totals` has a row for each worker, or one for all."""
    for row in range(gradients.shape[1]):
        for worker in range(gradients.shape[0]):
            if (seen + row) % 2:
                sign = _add_signed(totals[worker % len(totals)], held[worker], gradients[worker, row])
                signs[worker, seen + row - 1] = sign
                signs[worker, seen + row] = -sign
            else:
                for i in range(gradients.shape[2]):
                    held[worker, i] = gradients[worker, row, i]
