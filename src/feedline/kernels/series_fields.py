"""The fields of lines that each hold one series: a few attributes, then any number of values."""

import numpy as np

from feedline.kernels.compile import kernel
from feedline.kernels.memory import load8

_SPACE, _QUOTE, _HASH, _COLON, _QUERY, _N, _A = b' "#:?NA'
SKIPPED = -1


@kernel
def split_series(
    base: int,
    lines: np.ndarray,
    is_csv: bool,
    comma: int,
    heads: np.ndarray,
    values: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Fills in the spans of the attributes (which start as 0) and of the values, and returns how many values.

    `counts` gets each line's values, or SKIPPED for a blank line or a comment. A missing value stops at 0. In
    CSV, fields may be quoted, and missing values at the end of a line are only filling.
    """
    total = 0
    for row in range(len(lines)):
        at, end = np.int64(lines[row, 0, 0]), np.int64(lines[row, 0, 1])
        while at < end and (load8(base + end - 1) == _SPACE or (is_csv and load8(base + end - 1) == comma)):
            end -= 1
        while at < end and load8(base + at) == _SPACE:
            at += 1
        if at == end or (load8(base + at) == _HASH and not is_csv):
            counts[row] = SKIPPED
            continue
        field, first, kept = 0, total, total
        while at <= end:
            separator = comma if is_csv or field >= heads.shape[1] else _COLON
            while at < end and load8(base + at) == _SPACE:
                at += 1
            start = at
            is_quoted = is_csv and at < end and load8(base + at) == _QUOTE
            if is_quoted:
                at += 1
                while at < end and load8(base + at) != _QUOTE:
                    at += 1
            closing = at
            while at < end and load8(base + at) != separator:
                at += 1
            stop = at
            while stop > start and load8(base + stop - 1) == _SPACE:
                stop -= 1
            if is_quoted and closing == stop - 1:
                start, stop = start + 1, closing
            if field < heads.shape[1]:
                for inner in range(start, stop if is_csv else start):
                    if load8(base + inner) == _QUOTE:  # It may have swallowed values, so it counts as empty.
                        stop = start
                heads[row, field, 0], heads[row, field, 1] = start, stop
            else:
                size, byte = stop - start, load8(base + start)
                if is_csv:
                    is_missing = size == 0 or (size == 2 and byte == _N and load8(base + start + 1) == _A)
                else:
                    is_missing = size == 1 and byte == _QUERY
                values[total, 0, 0], values[total, 0, 1] = (0, 0) if is_missing else (start, stop)
                total += 1
                kept = kept if is_missing and is_csv else total
            field, at = field + 1, at + 1
        counts[row], total = kept - first, kept
    return total
