"""Cutting delimited text into fields, and copying fields out.

A field is a span: where it starts and stops, without its quotes. The span (0, 0) is null.
"""

import numpy as np

from feedline.kernels.compile import inlined, kernel
from feedline.kernels.memory import copy, load8, store8, store32
from feedline.kernels.vectors import (
    copy64,
    decode64,
    equal_to,
    less_than,
    shift_right,
    trailing_zeros,
    without_lowest,
)

WRONG_COUNT, STRAY_QUOTE, OPEN_QUOTE, JOINS_ROWS = 1, 2, 3, 4
_TAB, _CR, _SPACE, _QUOTE, _A = b'\t\r "A'


@inlined
def _find(at: int, a: int, b: int, c: int) -> int:
    while True:
        found = equal_to(at, a) | equal_to(at, b) | equal_to(at, c)
        if found:
            return at + trailing_zeros(found)
        at += 64


@kernel
def split_records(
    base: int,
    size: int,
    final: bool,
    delimiter: int,
    newline: int,
    quotes: bool,
    wary: bool,
    spaced: bool,
    width: int,
    spans: int,
    lines: np.ndarray,
    faults: np.ndarray,
) -> tuple[int, int, int, int]:
    """Split whole records until the text or the room for rows or faults runs out. Empty rows are passed over.

    A newline must follow the text. `spans` is the address of int32 [len(lines), width, 2]. A fault is
    (line, kind, fields, last line, start, stop). `wary` takes for a fault anything that a spreadsheet would
    not have written. Gives the rows, faults, bytes and lines that were taken.
    """
    limit = base + size
    record = block = base
    marks = equal_to(block, delimiter) | equal_to(block, newline)
    rows = bad = line = 0
    while record < limit and rows < len(lines) and bad < len(faults):
        start = end = record
        field = breaks = fault = 0
        on_first_line = on_this_line = 0  # Delimiters, quoted or not.
        while True:
            while spaced and load8(start) == _SPACE:
                start += 1
            if quotes and load8(start) == _QUOTE:
                start += 1
                stop, earlier_breaks = start, breaks
                while True:
                    stop = _find(stop, _QUOTE, newline, delimiter if wary else newline)
                    byte = load8(stop)
                    if stop == limit or (byte == _QUOTE and load8(stop + 1) != _QUOTE):
                        break
                    stop += 2 if byte == _QUOTE else 1
                    on_this_line += byte == delimiter
                    if byte == newline:
                        on_first_line = on_first_line if breaks else on_this_line
                        on_this_line = 0
                        breaks += 1
                end = min(stop + 1, limit)
                byte = load8(end)
                while byte != newline and (byte == _CR or (byte == _SPACE and not wary)):
                    end += 1
                    byte = load8(end)
                if end == limit and not final:
                    break
                if stop == limit or (byte != delimiter and byte != newline):
                    # The line may have been cut short, so the lines after it get a chance of their own.
                    fault = OPEN_QUOTE if stop == limit else STRAY_QUOTE
                    end, breaks, byte = _find(start, newline, newline, newline), earlier_breaks, newline
                block = end
                marks = without_lowest(equal_to(block, delimiter) | equal_to(block, newline))
            else:
                while not marks:
                    block += 64
                    marks = equal_to(block, delimiter) | equal_to(block, newline)
                stop = end = block + trailing_zeros(marks)
                marks = without_lowest(marks)
                byte = load8(end)
                while byte == newline and stop > start and load8(stop - 1) == _CR:
                    stop -= 1
                if stop == start:
                    start = stop = base
            if field < width:
                store32(spans + 8 * (rows * width + field), start - base)
                store32(spans + 8 * (rows * width + field) + 4, stop - base)
            field += 1
            if byte == newline:
                break
            on_this_line += 1
            start = end + 1
        if end == limit and not final:
            break

        start, byte = record, load8(record)
        while start < end and (byte == delimiter) | (byte == _SPACE) | (byte == _CR) | (byte == _TAB):
            start += 1
            byte = load8(start)
        if not fault and field != width:
            fault = WRONG_COUNT
        if wary and breaks and not fault and on_first_line == on_this_line == width - 1 > 0:
            fault = JOINS_ROWS
        if start < end and fault:
            faults[bad, 0], faults[bad, 1], faults[bad, 2] = line, fault, field
            faults[bad, 3], faults[bad, 4], faults[bad, 5] = line + breaks, record - base, end - base
            bad += 1
        elif start < end:
            lines[rows] = line
            rows += 1
        line += breaks + 1
        record = end + 1
    return rows, bad, min(record, limit) - base, line


@kernel
def copy_fields(
    base: int, spans: np.ndarray, columns: np.ndarray, to: int, offsets: np.ndarray, facts: np.ndarray
) -> int:
    """Copy columns one after the other, undoubling the quotes of quoted fields. Gives the bytes used.

    Fills each column's `offsets`, and its `facts`: how many nulls, and whether it is more than ASCII.
    """
    used = 0
    for slot in range(len(columns)):
        column = columns[slot]
        nulls = beyond_ascii = 0
        first, offsets[slot, 0] = used, 0
        for row in range(len(spans)):
            at, stop = base + spans[row, column, 0], base + spans[row, column, 1]
            nulls += stop == base
            quoted = at > base and load8(at - 1) == _QUOTE
            while at < stop:
                count = min(stop - at, 64)
                beyond_ascii |= trailing_zeros(copy64(to + used, at)) < count
                if quoted:
                    quote = trailing_zeros(equal_to(at, _QUOTE))
                    if quote < count:
                        count = quote + 1
                        at += 1
                at += count
                used += count
            offsets[slot, row + 1] = used - first
        facts[slot, 0], facts[slot, 1] = nulls, beyond_ascii
    return used


@kernel
def decode_base64(
    base: int, starts: np.ndarray, sizes: np.ndarray, to: int, scratch: int, wrong: np.ndarray
) -> None:
    """Decode `sizes` bytes from each start, one after the other.

    `wrong` gets the position of a row's first character outside the alphabet, or -1.
    """
    for row in range(len(starts)):
        start, left = base + starts[row], sizes[row]
        at, bad = start, 0
        while left >= 48 and not bad:
            bad = decode64(to, at)
            at, to, left = at + 64, to + 48, left - 48
        if left and not bad:
            copy64(scratch, at)
            for filler in range((4 * left + 2) // 3, 64):
                store8(scratch + filler, _A)
            bad = decode64(scratch, scratch)
            copy(to, scratch, left)
            at += 64
        to += left
        wrong[row] = at - 64 - start + trailing_zeros(bad) if bad else -1


@kernel
def check_utf8(base: int, offsets: np.ndarray, wrong: np.ndarray) -> None:
    """Mark the rows that are not UTF-8, 64 bytes at a time. Arrow's own check goes byte by byte."""
    for row in range(len(wrong)):
        at, stop, bad, owed = base + offsets[row], base + offsets[row + 1], 0, 0
        while at < stop:
            inside = -1 if stop - at >= 64 else ~(-1 << stop - at)
            two, three = inside & ~less_than(at, 0xC0), inside & ~less_than(at, 0xE0)
            four, following = inside & ~less_than(at, 0xF0), inside & ~less_than(at, 0x80) & ~two
            bad |= following ^ (owed | two << 1 | three << 2 | four << 3)
            owed = shift_right(two, 63) | shift_right(three, 62) | shift_right(four, 61)
            # Overlong forms, surrogates, and what lies past U+10FFFF.
            bad |= two & (less_than(at, 0xC2) | ~less_than(at, 0xF5))
            if three:
                low, lower = less_than(at + 1, 0xA0), less_than(at + 1, 0x90)
                bad |= three & (equal_to(at, 0xE0) & low | equal_to(at, 0xED) & ~low)
                bad |= four & (equal_to(at, 0xF0) & lower | equal_to(at, 0xF4) & ~lower)
            at += 64
        wrong[row] = bad | owed != 0
