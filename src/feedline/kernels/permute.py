"""A keyed permutation of `range(size)`. Its values are a format: tests pin them, and they never change."""

import numpy as np
from numba import int64, uint32, uint64
from numpy.typing import NDArray

from feedline.kernels.compile import helper, kernel

# A Feistel network is uneven over a small range, so up to this size a whole table is dealt instead.
_LARGEST_TABLE = SCRATCH_SIZE = 4096
_SPAN = 1024


@helper
def _random(key: int, index: int) -> int:
    """Output `index` of the SplitMix64 stream that starts at `key`."""
    x = uint64(key) + uint64(index + 1) * uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
    return x ^ (x >> uint64(31))


@helper
def _scramble(value: int, key: int) -> int:
    """32 bits from 32 bits. Staying that narrow lets the compiler work on many rows at once."""
    x = uint32(uint32(value ^ key) * uint32(0x7FEB352D))
    return uint32(uint32(x ^ (x >> uint32(15))) * uint32(0x846CA68B))


@helper
def _two_rounds(high: int, low: int, highs: int, bits: int, key: int) -> tuple[int, int]:
    added = uint32(uint32(_scramble(high, uint32(key))) >> (uint32(32 - bits) & uint32(31)))
    low = uint32(uint32(low + added) & uint32((1 << bits) - 1))
    drawn = uint64(_scramble(low, uint32(key >> uint64(32)))) * uint64(highs)
    high = uint32(high + uint32(drawn >> uint64(32)))
    return min(high, uint32(high - highs)), low


@kernel
def permute_into(
    positions: NDArray[np.int64], size: int, key: int, scratch: NDArray[np.uint32], rows: NDArray[np.int64]
) -> None:
    """`scratch` has `SCRATCH_SIZE` entries."""
    if size <= _LARGEST_TABLE:
        for i in range(size):
            j = int64(((_random(key, i) >> uint64(16)) * uint64(i + 1)) >> uint64(48))
            scratch[i] = scratch[j]
            scratch[j] = i
        for i in range(len(positions)):
            rows[i] = scratch[positions[i]]
        return
    # Eight Feistel rounds permute a grid of `highs` by `2**bits` cells.
    bits = 1
    while (size - 1) >> (2 * bits) > 0:
        bits += 1
    highs = uint32(((size - 1) >> bits) + 1)
    high, low = scratch[:_SPAN], scratch[_SPAN:]
    for start in range(0, len(positions), _SPAN):
        values, own = positions[start : start + _SPAN], rows[start : start + _SPAN]
        for i in range(len(values)):
            high[i], low[i] = values[i] >> bits, values[i] & ((1 << bits) - 1)
        for double in range(4):  # Short passes let the processor overlap many rows.
            round_key = _random(key, double)
            for i in range(len(values)):
                high[i], low[i] = _two_rounds(high[i], low[i], highs, bits, round_key)
        for i in range(len(values)):
            own[i] = (int64(high[i]) << bits) | int64(low[i])
        for i in range(len(values)):
            while own[i] >= size:  # The grid's last line has spare cells, and from there a row goes on.
                for double in range(4):
                    high[i], low[i] = _two_rounds(high[i], low[i], highs, bits, _random(key, double))
                own[i] = (int64(high[i]) << bits) | int64(low[i])
