"""Finding the rows that a format cannot hold, and reporting them by file, line and column."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline.batch.arrays import items_of, unpack_bits
from feedline.errors import BadRows
from feedline.source.base import reject_rows, take_rows
from feedline.source.partition import Block, Reject

Mask = NDArray[np.bool_]
Test = Callable[[pa.Array], Mask | None]


class Faults:
    """The first fault of each row of a block."""

    def __init__(self) -> None:
        self.found: dict[int, tuple[str, str]] = {}

    def add(self, column: str, rows: Mask | None, reason: str | Callable[[int], str]) -> None:
        for row in () if rows is None else np.flatnonzero(rows).tolist():
            self.found.setdefault(row, (column, reason if isinstance(reason, str) else reason(row)))

    def add_raised(self, bad: BadRows) -> None:
        for row in bad.reasons:
            self.found.setdefault(row, (str(bad.column), bad.error(row).reason))

    def add_nulls(self, column: str, array: pa.Array, format: str) -> None:
        reason = (
            f"found a null, which {format} cannot hold; replace it with .fill_null({{{column!r}: value}})"
        )
        self.add(column, rows_with(array, nulls), reason)

    def reject(self, block: Block, reject: Reject) -> Block:
        """Report them in order, and return the other rows."""
        for row, (column, reason) in sorted(self.found.items()):
            one = Block(block.data.slice(row, 1), lambda _, row=row: block.locate(row))  # type: ignore[misc]
            reject_rows(one, BadRows({0: reason}, column), reject)
        return take_rows(block, np.delete(np.arange(len(block.data)), list(self.found)))


def nulls(array: pa.Array) -> Mask | None:
    if not array.null_count:
        return None
    if pa.types.is_null(array.type):
        return np.ones(len(array), np.bool_)
    return ~unpack_bits(array.buffers()[0], array.offset, len(array))


def rows_with(array: pa.Array, test: Test) -> Mask | None:
    """The rows of a plain column where `test` holds, at any depth. None if there are none."""
    kind, inner = array.type, None
    if pa.types.is_struct(kind):
        found = [mask for field in array.flatten() if (mask := rows_with(field, test)) is not None]
        inner = np.logical_or.reduce(found) if found else None
    elif pa.types.is_fixed_size_list(kind):
        items = rows_with(
            array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size), test
        )
        inner = None if items is None else items.reshape(len(array), kind.list_size).any(axis=1)
    elif pa.types.is_large_list(kind):
        offsets, values = items_of(array)
        items = rows_with(values, test)
        inner = None if items is None else np.diff(np.searchsorted(np.flatnonzero(items), offsets)) > 0
    if inner is not None and (absent := nulls(array)) is not None:
        inner &= ~absent
    own = test(array)
    result = own if inner is None else inner if own is None else own | inner
    return result if result is not None and result.any() else None
