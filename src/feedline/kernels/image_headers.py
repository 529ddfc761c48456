"""What a JPEG says of itself before its pixels: size, channels and EXIF orientation."""

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.compile import kernel, routine

Bytes = NDArray[np.uint8]
Words = NDArray[np.int64]

WIDTH, HEIGHT, ORIENTATION, CHANNELS = range(4)
HEADER_WORDS = 4
_EXIF, _LITTLE_ENDIAN, _ORIENTATION_TAG = 0x457869660000, 0x4949, 0x0112


@routine
def _number(data: Bytes, at: int, size: int, stop: int, little: bool) -> int:
    """An unsigned number of `size` bytes, or -1 if it does not end by `stop`."""
    if at + size > stop:
        return -1
    value = 0
    for k in range(size):
        value = value << 8 | data[at + (size - 1 - k if little else k)]
    return value


@routine
def _orientation(data: Bytes, start: int, stop: int) -> int:
    """From the TIFF structure of an EXIF segment. Damage there must not cost the picture, so it gives 1."""
    little = _number(data, start, 2, stop, False) == _LITTLE_ENDIAN
    entries = start + max(_number(data, start + 4, 4, stop, little), 0)
    for k in range(min(_number(data, entries, 2, stop, little), (stop - entries) // 12)):
        entry = entries + 2 + 12 * k
        if _number(data, entry, 2, stop, little) == _ORIENTATION_TAG:
            size = 4 if _number(data, entry + 2, 2, stop, little) == 4 else 2
            value = _number(data, entry + 8, size, stop, little)
            return value if 1 <= value <= 8 else 1
    return 1


@kernel
def read_jpeg_headers(data: Bytes, offsets: Words, headers: Words) -> None:
    """Fill zeroed `headers` for each value that is a well-formed, 8-bit, Huffman-coded JPEG."""
    for i in range(len(headers)):
        at, stop = offsets[i] + 2, offsets[i + 1]
        if _number(data, offsets[i], 2, stop, False) != 0xFFD8:
            continue
        while at + 4 <= stop and data[at] == 0xFF:
            marker = data[at + 1]
            if marker == 0xFF:
                at += 1
                continue
            end = at + 2 + _number(data, at + 2, 2, stop, False)
            if marker == 0xDA or not at + 4 <= end <= stop:
                break
            if 0xC0 <= marker <= 0xC2 and at + 10 <= end and data[at + 4] == 8 and not headers[i, CHANNELS]:
                headers[i, HEIGHT] = _number(data, at + 5, 2, end, False)
                headers[i, WIDTH] = _number(data, at + 7, 2, end, False)
                headers[i, CHANNELS] = data[at + 9]
            elif (
                marker == 0xE1
                and not headers[i, ORIENTATION]
                and _number(data, at + 4, 6, end, False) == _EXIF
            ):
                headers[i, ORIENTATION] = _orientation(data, at + 10, end)
            at = end
        headers[i, ORIENTATION] = max(headers[i, ORIENTATION], 1)
