"""The members of a tar file, grouped into WebDataset's samples. It reads ustar, GNU and pax headers."""

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.compile import kernel, routine
from feedline.kernels.memory import copy

Bytes = NDArray[np.uint8]
Rows = NDArray[np.int64]
MORE, END, DAMAGED = 0, 1, 2
BEGIN, START, SIZE, KEY, DOT, STOP, FIRST = range(7)
"""Of a member: its headers, its content (of size -1 for a link), its name in `names`, and if it is first."""
_FILE, _HARD_LINK, _SOFT_LINK, _CONTIGUOUS, _LONG_NAME, _LONG_TARGET, _SPARSE, _PAX = b"0127LKSx"
_SPACE, _ZERO, _SLASH, _PERIOD = b" 0/."
_PATH = tuple(b" path=")


@routine
def _number(data: Bytes, at: int, stop: int, base: int) -> int:
    number = 0
    while at < stop and data[at] == _SPACE:
        at += 1
    while at < stop and _ZERO <= data[at] < _ZERO + base and number < 1 << 56:
        number, at = number * base + data[at] - _ZERO, at + 1
    return number


@routine
def _append(data: Bytes, at: int, stop: int, names: Bytes, used: int) -> int:
    while at < stop and data[at]:
        names[used] = data[at]
        at, used = at + 1, used + 1
    return used


@kernel
def scan(data: Bytes, members: Rows, names: Bytes) -> tuple[int, int, int]:
    """Note the whole regular files in `data`. Returns their count, where it stopped, and why."""
    at = begin = count = used = long_start = long_stop = 0
    while at + 512 <= len(data):
        header, total = data[at : at + 512], 0
        for byte in header:
            total += byte
        if total == 0:
            return count, begin, END
        for byte in header[148:156]:
            total += _SPACE - byte  # The sum counts its own field as spaces.
        kind, size, start = header[156], _number(data, at + 124, at + 136, 8), at + 512
        if total != _number(data, at + 148, at + 156, 8) or header[124] > 127 or kind == _SPARSE:
            return count, at, DAMAGED
        stop = start + size
        following = start + (size + 511) // 512 * 512
        if following > len(data):
            break
        if kind == _LONG_NAME:  # Of the next member.
            long_start, long_stop = start, stop
        elif kind == _PAX:  # Records such as "30 path=NAME\n", for the next member.
            while start < stop:
                end, key = start + _number(data, start, stop, 10), start
                while key < stop and data[key] != _SPACE:
                    key += 1
                if not key < end <= stop:
                    return count, at, DAMAGED
                is_path = key + len(_PATH) < end
                for index in range(len(_PATH) * is_path):
                    is_path &= data[key + index] == _PATH[index]
                if is_path:
                    long_start, long_stop = key + len(_PATH), end - 1
                start = end
        elif kind != _LONG_TARGET:
            is_link = kind in (_HARD_LINK, _SOFT_LINK)
            if is_link or kind in (0, _FILE, _CONTIGUOUS):
                key = used
                if long_stop:
                    used = _append(data, long_start, long_stop, names, used)
                else:
                    if header[262] == 0 and header[345]:  # ustar keeps the folders of a long name apart.
                        used = _append(data, at + 345, at + 500, names, used) + 1
                        names[used - 1] = _SLASH
                    used = _append(data, at, at + 100, names, used)
                base = dot = used
                while base > key and names[base - 1] != _SLASH:
                    base -= 1
                    dot = base if names[base] == _PERIOD else dot
                if base < dot < used:  # Hidden files, and those with no suffix, are not part of a sample.
                    last = members[max(count - 1, 0)]
                    same = count > 0 and last[DOT] - last[KEY] == dot - key
                    for index in range((dot - key) * same):
                        same &= names[last[KEY] + index] == names[key + index]
                    row = members[count]
                    row[BEGIN], row[START], row[SIZE] = begin, start, -1 if is_link else size
                    row[KEY], row[DOT], row[STOP], row[FIRST] = key, dot, used, not same
                    count += 1
            begin, long_stop = following, 0
        at = following
    return count, begin, MORE


@kernel
def collect(data: Bytes, starts: Rows, offsets: Rows, out: Bytes) -> None:
    """Copy the bytes from `starts[i]` to `out[offsets[i]:offsets[i + 1]]`."""
    for row in range(len(starts)):
        copy(out.ctypes.data + offsets[row], data.ctypes.data + starts[row], offsets[row + 1] - offsets[row])
