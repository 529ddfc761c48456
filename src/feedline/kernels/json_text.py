"""JSON strings, lists and objects. Every value is followed by a comma, so a run of them is a list's inside."""

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.compile import inlined, kernel
from feedline.kernels.memory import copy, load8, load64, store8, store64

Rows = NDArray[np.int64]
SLACK_BYTES = 32
"""Short runs are copied at this fixed size, which is faster, so the output needs that much to spare."""
_QUOTE, _BACKSLASH, _COMMA, _UNICODE = b'"\\,u'
_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[:32] = _UNICODE
_ESCAPES[list(b'"\\\b\f\n\r\t')] = list(b'"\\bfnrt')
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8).copy()
_ONES = 0x0101010101010101


@kernel
def escaped_size(text: NDArray[np.uint8]) -> int:
    """At least the bytes that `text` takes once escaped."""
    size = len(text)
    for index in range(len(text)):
        size += 5 * (text[index] < 32) + (text[index] == _QUOTE) + (text[index] == _BACKSLASH)
    return size


@inlined
def _needs_escape(word: int) -> bool:
    """Subtracting borrows from a byte that is under 32, or that has become 0."""
    borrows = word - 32 * _ONES | (word ^ _QUOTE * _ONES) - _ONES | (word ^ _BACKSLASH * _ONES) - _ONES
    return (borrows & ~word) >> 7 & _ONES != 0


@kernel
def quote(offsets: Rows, text: int, ends: Rows, out: int) -> None:
    """Write each string in quotes and escaped. String i ends at `ends[i + 1]`."""
    at = out
    for row in range(len(offsets) - 1):
        source, end = text + offsets[row], text + offsets[row + 1]
        store8(at, _QUOTE)
        at += 1
        while source < end:
            while source + 8 <= end and not _needs_escape(load64(source)):
                store64(at, load64(source))
                at, source = at + 8, source + 8
            for _ in range(min(8, end - source)):
                byte = load8(source)
                store8(at, byte)
                if _ESCAPES[byte]:
                    store64(at, _BACKSLASH | _ESCAPES[byte] << 8 | 0x3030 << 16)
                    store64(at + 4, _HEX[byte >> 4] | _HEX[byte & 15] << 8)
                    at += 5 if _ESCAPES[byte] == _UNICODE else 1
                at, source = at + 1, source + 1
        store64(at, _QUOTE | _COMMA << 8)
        at += 2
        ends[row + 1] = at - out


@inlined
def _append(at: int, source: int, size: int, readable_end: int) -> int:
    if size <= SLACK_BYTES <= readable_end - source:
        copy(at, source, SLACK_BYTES)
    else:
        copy(at, source, size)
    return at + size


@kernel
def enclose(labels: Rows, parts: NDArray[np.int64], closing: int, ends: Rows, out: int) -> None:
    """Row i is each part's label and its i-th run, with the two bytes of `closing` in place of the last comma.

    Label j lies between the addresses `labels[j]` and `labels[j + 1]`, and has slack after it. `parts[j]` has
    the addresses of that part's offsets, of its bytes, and of their end.
    """
    at = out
    for row in range(len(ends) - 1):
        for part in range(len(parts)):
            at = _append(at, labels[part], labels[part + 1] - labels[part], labels[-1] + SLACK_BYTES)
            start, stop = load64(parts[part, 0] + 8 * row), load64(parts[part, 0] + 8 * row + 8)
            at = _append(at, parts[part, 1] + start, stop - start, parts[part, 2])
        at -= load8(at - 1) == _COMMA
        store64(at, closing)
        at += 2
        ends[row + 1] = at - out
