"""Cells: a grid of places in a window of text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, allocate, offsets_of
from feedline.kernels.fields import check_utf8, copy_fields
from feedline.kernels.numbers import parse_numbers
from feedline.kernels.vectors import PADDING
from feedline.readers.cells.faults import Fault, quoted
from feedline.readers.textfile import NOT_UTF8, padded


class Numbers(NamedTuple):
    """A column read as plain numbers. `kinds` says what each cell really holds, and `seen` is their union."""

    values: Array
    kinds: Array
    seen: int


def validity(valid: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(valid, bitorder="little"))


@dataclass(slots=True)
class Cells:
    data: Array
    size: int
    spans: Array
    """int32 `[rows, columns, 2]`: where each cell starts and stops. A null stops at 0."""
    copy: Callable[..., int] = copy_fields
    """The kernel that copies cells out, undoing their escapes."""

    @classmethod
    def of(cls, text: pa.Array) -> Cells:
        """One column, from `large_string` without nulls or quotes."""
        offsets = offsets_of(text)
        size = int(offsets[-1])
        data = padded(size)
        data[:size], data[size:] = np.frombuffer(text.buffers()[2] or b"", np.uint8, size), 0
        return cls(data, size, np.stack([offsets[:-1], offsets[1:]], 1).astype(np.int32)[:, None])

    def __len__(self) -> int:
        return len(self.spans)

    def column(self, column: int, rows: Array | slice = slice(None)) -> Cells:
        return replace(self, spans=np.ascontiguousarray(self.spans[rows, column : column + 1]))

    def without(self, rows: Array) -> Cells:
        return replace(self, spans=np.delete(self.spans, rows, 0))

    def raw(self, row: int, column: int) -> bytes:
        start, stop = self.spans[row, column]
        return self.data[start:stop].tobytes()

    def show(self, row: int, column: int) -> str:
        return quoted(self.raw(row, column)) if self.spans[row, column, 1] else "nothing"

    def numbers(self, columns: Sequence[int], as_float: Sequence[bool]) -> list[Numbers]:
        if not columns:
            return []
        shape, spans = (len(columns), len(self)), np.ascontiguousarray(self.spans)
        values, kinds = allocate(shape, np.int64), allocate(shape, np.uint8)
        jobs = np.zeros((len(columns), 3), np.int64)
        jobs[:, 0], jobs[:, 1] = columns, as_float
        grid = spans.ctypes.data, len(spans), spans.shape[1]
        parse_numbers(self.data.ctypes.data, *grid, jobs, values.ctypes.data, kinds.ctypes.data)
        return list(map(Numbers, values, kinds, jobs[:, 2].tolist()))

    def texts(
        self, columns: Sequence[int], faults: list[Fault] | None = None, nulls: bool = True
    ) -> list[pa.Array]:
        """Columns as `large_string`. They are checked to be UTF-8 only if there are `faults` to add to."""
        if not columns:
            return []
        out = allocate((self.size + PADDING,), np.uint8)
        offsets, facts = (
            allocate((len(columns), len(self) + 1), np.int64),
            np.empty((len(columns), 2), np.int64),
        )
        used = self.copy(
            self.data.ctypes.data, self.spans, np.array(columns, np.int64), out.ctypes.data, offsets, facts
        )
        content = out if 2 * used > self.size else out[: used + PADDING].copy()
        arrays, start = [], 0
        for column, bounds, (null_count, size, beyond_ascii) in zip(
            columns, offsets, zip(facts[:, 0].tolist(), offsets[:, -1].tolist(), facts[:, 1].tolist())
        ):
            valid = validity(self.spans[:, column, 1] != 0) if nulls and null_count else None
            buffers = [valid, pa.py_buffer(bounds), pa.py_buffer(content[start : start + size])]
            arrays.append(pa.Array.from_buffers(pa.large_string(), len(self), buffers))
            start += size
            if beyond_ascii and faults is not None and len(rows := not_utf8(arrays[-1])):
                faults.append(Fault(column, rows, self.expected("UTF-8", column, f"; {NOT_UTF8}")))
        return arrays

    def expected(self, what: str, column: int, advice: str = "") -> Callable[[int], str]:
        return lambda row: f"expected {what}, found {self.show(row, column)}{advice}"


def not_utf8(text: pa.Array) -> Array:
    """The rows that are not. `text` must come from `Cells.texts`, which leaves spare bytes after it."""
    wrong = np.empty(len(text), np.bool_)
    check_utf8(text.buffers()[2].address, offsets_of(text), wrong)
    return np.flatnonzero(wrong)
