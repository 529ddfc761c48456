"""Text as JSON strings."""

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.compile import kernel

_SHORT = np.zeros(256, np.uint8)
_SHORT[:32] = ord("u")
_SHORT[list(b'"\\\b\f\n\r\t')] = list(b'"\\bfnrt')
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8).copy()


@kernel
def quoted_size(text: NDArray[np.uint8]) -> int:
    """At least the bytes that `text` takes once escaped."""
    size = len(text)
    for byte in text:
        size += 5 * (byte < 32) + (byte == 34) + (byte == 92)
    return size


@kernel
def quote(
    offsets: NDArray[np.int64], text: NDArray[np.uint8], ends: NDArray[np.int64], out: NDArray[np.uint8]
) -> None:
    """Write each string in quotes and escaped. String i ends at `ends[i + 1]`."""
    at = np.uint64(0)
    one = np.uint64(1)
    for row in range(len(offsets) - 1):
        out[at] = 34
        at += one
        for byte in text[offsets[row] : offsets[row + 1]]:
            short = _SHORT[byte]
            if short:
                out[at] = 92
                at += one
                if short == 117:
                    for digit in (np.uint8(117), np.uint8(48), np.uint8(48), _HEX[byte >> 4]):
                        out[at] = digit
                        at += one
                    short = _HEX[byte & 15]
            out[at] = short or byte
            at += one
        out[at] = 34
        at += one
        ends[row + 1] = at
