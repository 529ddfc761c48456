"""Parts of the rows of stored list columns: where they are, and copies of them.

Shards are described as in `gather`.
"""

import numpy as np
from numba import int64
from numpy.typing import NDArray

from feedline.kernels.checksum import BASE, verify_range
from feedline.kernels.compile import helper, kernel
from feedline.kernels.gather import DONE, FILE_WORDS, UNMAPPED, _search
from feedline.kernels.memory import copy, load8, load64, prefetch, store8

Words = NDArray[np.int64]

# A column's fields: the buffers of its offsets (-1 if every row has LENGTH items) and values, and an item's bits.
OFFSETS, VALUES, LENGTH, BITS, IS_BOOLEAN = range(5)


@kernel
def find_spans(
    rows: Words,
    firsts: Words,
    counts: Words,
    starts: int,
    shards: int,
    count: int,
    columns: Words,
    out: Words,
) -> int:
    """Sets `out[column, i]` to the verified address of `counts[i]` items of a row, from item `firsts[i]`.

    Booleans are addressed in bits. Without `counts`, it gives each row's length instead. Returns DONE,
    UNMAPPED, or the index of a row that is damaged.
    """
    for i in range(len(rows)):
        shard = _search(starts, count, rows[i])
        described = load64(shards + 8 * shard)
        if described == 0:
            return UNMAPPED
        row, segments = rows[i] - load64(starts + 8 * shard), load64(described)
        segment = _search(described + 8, segments, row)
        file = load64(described + 8 * (1 + segments + segment))
        row -= load64(described + 8 * (1 + segment))
        base, buffers = load64(file + BASE), file + 8 * FILE_WORDS
        for j in range(len(columns)):
            length, bits = columns[j, LENGTH], columns[j, BITS]
            first = row * length
            if columns[j, OFFSETS] >= 0:
                at = load64(buffers + 8 * columns[j, OFFSETS]) + 8 * row
                if verify_range(file, at, int64(16)) >= 0:
                    return i
                first = load64(base + at)
                length = load64(base + at + 8) - first
            out[j, i] = length
            if len(counts):
                bit = 8 * load64(buffers + 8 * columns[j, VALUES]) + (first + firsts[i]) * bits
                size = (bit + counts[i] * bits + 7 >> 3) - (bit >> 3)
                if firsts[i] + counts[i] > length or (size and verify_range(file, bit >> 3, size) >= 0):
                    return i
                out[j, i] = 8 * base + bit if columns[j, IS_BOOLEAN] else base + (bit >> 3)
    return DONE


@helper
def prefetch_span(address: int, size: int) -> None:
    line = address & -64
    while line < address + size:
        prefetch(line)
        line += 64


@kernel
def copy_spans(addresses: Words, counts: Words, width: int, out: int) -> None:
    """Join `counts[i]` items from each address, and point `addresses` at the copies."""
    for i in range(len(addresses)):
        copy(out, addresses[i], counts[i] * width)
        addresses[i] = out
        out += counts[i] * width


@kernel
def unpack_spans(addresses: Words, counts: Words, width: int, out: int) -> None:
    """Like `copy_spans`, from bits to bytes."""
    for i in range(len(addresses)):
        first = addresses[i]
        for k in range(counts[i] * width):
            store8(out + k, load8(first + k >> 3) >> (first + k & 7) & 1)
        addresses[i] = out
        out += counts[i] * width
