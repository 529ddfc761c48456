"""Splitting a window of delimited text into records."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedline.batch.arrays import Array, allocate
from feedline.kernels.fields import split_records
from feedline.readers.cells.cells import Cells
from feedline.readers.textfile import Window

_FAULTS = 4096


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    newline: int
    width: int
    quotes: bool = True
    wary: bool = False
    """Quotes count only for as long as they are those that a spreadsheet would write."""
    spaced: bool = False
    """Spaces follow each delimiter."""
    heading: tuple[str, ...] = ()
    """The header's fields, if a row that repeats them is a fault."""


class Misshapen(NamedTuple):
    """A record with the wrong number of fields, or bad quotes."""

    line: int
    kind: int
    fields: int
    last_line: int
    start: int
    stop: int


class Records(NamedTuple):
    cells: Cells
    lines: Array
    misshapen: list[Misshapen]


def split(window: Window, dialect: Dialect, most_faults: int = _FAULTS) -> Records:
    """The window's whole records, which it takes. Lines count from the start of its range."""
    most = min(window.size // max(dialect.width, 2) + 1, window.size if dialect.width else 1)
    spans, lines = allocate((most, dialect.width, 2), np.int32), allocate((most,), np.int64)
    faults = np.empty((most_faults, len(Misshapen._fields)), np.int64)
    marks = ord(dialect.delimiter), dialect.newline, dialect.quotes, dialect.wary, dialect.spaced
    rows, bad, size, line_count = split_records(
        window.data.ctypes.data,
        window.size,
        window.final,
        *marks,
        dialect.width,
        spans.ctypes.data,
        lines,
        faults,
    )
    window.take(size, line_count)
    faults[:bad, [0, 3]] += window.line
    misshapen = list(map(Misshapen._make, faults[:bad].tolist()))
    return Records(Cells(window.data, window.size, spans[:rows]), lines[:rows] + window.line, misshapen)
