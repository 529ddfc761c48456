"""LZF, the compression that ships with h5py, for chunks that are mostly padding.

A stream is a series of literals (a byte `n - 1`, then n bytes, up to 32) and matches (2 or 3 bytes that repeat
3 to 264 bytes from up to 8,192 back). Padding is encoded without ever being laid out in memory.
"""

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.compile import kernel, routine
from feedline.kernels.memory import copy, load8, load32, store8, store64

Rows = NDArray[np.int64]
_LITERAL, _MATCH, _REACH, _PROBE, _SLOTS = 32, 264, 8192, 512, 4096


def most_bytes(values: int, padding: int, rows: int) -> int:
    """Room enough for `encode_chunks`."""
    return values + values // _LITERAL + 3 * (padding // _MATCH) + 32 * rows


@routine
def _literals(out: int, source: int, size: int) -> int:
    while size >= _LITERAL:
        store8(out, _LITERAL - 1)
        copy(out + 1, source, _LITERAL)
        out, source, size = out + _LITERAL + 1, source + _LITERAL, size - _LITERAL
    if size:
        store8(out, size - 1)
        copy(out + 1, source, size)
        out += size + 1
    return out


@routine
def _match(out: int, size: int, distance: int) -> int:
    store8(out, min(size - 2, 7) << 5 | (distance - 1) >> 8)
    if size >= 9:
        out += 1
        store8(out, size - 9)
    store8(out + 1, distance - 1)
    return out + 2


@routine
def _padding(out: int, size: int, fill: int) -> int:
    if not size:
        return out
    first, distance = min(size, 8), 8
    store8(out, first - 1)
    store64(out + 1, fill)
    out, size = out + first + 1, size - first
    while size >= 3:
        step = min(size, _MATCH)
        out, size, distance = _match(out, step, distance), size - step, _MATCH
    if size:
        store8(out, size - 1)
        store64(out + 1, fill)
        out += size + 1
    return out


@routine
def _values(out: int, source: int, size: int, seen: Rows) -> int:
    """Compress for as long as that at least halves the bytes. Beyond that it costs more time than it saves."""
    begin, end, at, done, probe = out, source + size, source, source, source + _PROBE
    while at + 4 <= end:
        if at >= probe:
            if 2 * (out - begin + at - done) > at - source:
                break
            probe = at + _PROBE
        word = load32(at)
        slot = (word * 2654435761 >> 20) & (_SLOTS - 1)
        earlier, seen[slot] = seen[slot], at
        if source <= earlier < at and at - earlier <= _REACH and load32(earlier) == word:
            length = 4
            while length < _MATCH and at + length < end and load8(earlier + length) == load8(at + length):
                length += 1
            out = _match(_literals(out, done, at - done), length, at - earlier)
            at = done = at + length
        else:
            at += 1
    return _literals(out, done, end - done)


@kernel
def encode_chunks(
    starts: Rows, row_bytes: int, left: bool, fill: int, chunk_rows: int, out: int, ends: Rows, seen: Rows
) -> None:
    """Row i lies between the addresses `starts[i]` and `starts[i + 1]`, and is padded to `row_bytes`.

    `fill` is eight bytes of padding, and `seen` 4,096 zeros. Each chunk's end goes to `ends`.
    """
    at, last = out, len(starts) - 1
    for chunk in range(len(ends)):
        for row in range(chunk * chunk_rows, (chunk + 1) * chunk_rows):
            start = starts[min(row, last)]
            size = starts[min(row + 1, last)] - start
            before = (row_bytes - size) * left
            at = _values(_padding(at, before, fill), start, size, seen)
            at = _padding(at, row_bytes - size - before, fill)
        ends[chunk] = at - out


@kernel
def decode_start(chunk: NDArray[np.uint8], out: NDArray[np.uint8]) -> bool:
    """Fill `out` with the first bytes of a stream. False if the stream is damaged or too short."""
    at, made = 0, 0
    while made < len(out):
        if at + 1 >= len(chunk):
            return False
        head = load8(chunk.ctypes.data + at)
        at += 1
        if head < _LITERAL:
            size = min(head + 1, len(out) - made)
            if at + size > len(chunk):
                return False
            if size == _LITERAL:  # A constant size is copied inline.
                copy(out.ctypes.data + made, chunk.ctypes.data + at, _LITERAL)
            else:
                copy(out.ctypes.data + made, chunk.ctypes.data + at, size)
            at += size
        else:
            size = (head >> 5) + 2
            if size == 9:
                size += chunk[at]
                at += 1
            if at >= len(chunk):
                return False
            distance = ((head & 31) << 8) + chunk[at] + 1
            if distance > made:
                return False
            at, size = at + 1, min(size, len(out) - made)
            for index in range(made, made + size):
                out[index] = out[index - distance]
        made += size
    return True
