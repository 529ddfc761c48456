"""A hash table of byte strings, built once and then read from any thread.

Strings are given as an address and offsets from it. A slot holds part of a string's hash above the string's
index plus one, or 0 if it is free. There are a power of two slots, and more than there are strings.
"""

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from feedline.kernels.compile import helper, kernel
from feedline.kernels.memory import load8, load32, load64, prefetch

Words = NDArray[np.int64]
_INDEX = (1 << 32) - 1
_AHEAD = 16


@helper
def _tail(start: int, size: int) -> int:
    """A word that, with the size, decides the last eight bytes of a string."""
    if size >= 8:
        return load64(start + size - 8)
    if size >= 4:
        return load32(start) | load32(start + size - 4) << 32
    return load8(start) | load8(start + (size >> 1)) << 8 | load8(start + size - 1) << 16 if size else 0


@helper
def _stir(state: int, word: int) -> int:
    x = uint64(state ^ word) * uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> uint64(32)) * uint64(0xBF58476D1CE4E5B9)
    return int64(x ^ x >> uint64(29))


@helper
def _equal(a: int, b: int, size: int) -> bool:
    for at in range(0, size - 8, 8):
        if load64(a + at) != load64(b + at):
            return False
    return _tail(a, size) == _tail(b, size)


@kernel
def find(slots: Words, known: int, known_at: Words, data: int, at: Words, insert: bool, found: Words) -> None:
    """Set `found` to each string's index among the known ones, or -1. `insert` adds the known ones."""
    mask = len(slots) - 1
    for i in range(len(found)):
        start, size = data + at[i], at[i + 1] - at[i]
        state = size << 56
        for done in range(0, size - 8, 8):
            state = _stir(state, load64(start + done))
        found[i] = _stir(state, _tail(start, size))
    for i in range(len(found)):
        if i + _AHEAD < len(found):
            prefetch(int64(slots.ctypes.data) + 8 * (found[i + _AHEAD] & mask))
        slot, mark, size = found[i] & mask, found[i] & ~_INDEX, at[i + 1] - at[i]
        found[i] = -1
        while slots[slot]:
            index = (slots[slot] & _INDEX) - 1
            if (
                slots[slot] & ~_INDEX == mark
                and known_at[index + 1] - known_at[index] == size
                and _equal(known + known_at[index], data + at[i], size)
            ):
                found[i] = index
                break
            slot = slot + 1 & mask
        if insert and found[i] < 0:
            slots[slot], found[i] = mark | i + 1, i
