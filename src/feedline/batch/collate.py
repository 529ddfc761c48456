"""Rows to a Batch, for PyTorch's DataLoader."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Rows
from feedline.batch.batch import Batch
from feedline.batch.chunk import Chunk, Request
from feedline.batch.columns import is_ragged_column, to_rows
from feedline.batch.frameworks import converter
from feedline.batch.padding import DEFAULT_PAD, Pad, Pieces
from feedline.batch.types import numeric, plain_type
from feedline.batch.values import from_values, with_nulls
from feedline.errors import UnsupportedTypeError


class Row(dict[str, Any]):
    """One row of a Dataset. It remembers what `collate` cannot tell from the values."""

    __slots__ = ("facts", "position")
    position: int
    facts: _Facts


class _Facts(NamedTuple):
    ragged: Mapping[str, Pad]
    nullable: Mapping[str, pa.DataType]
    """The numeric columns that may hold nulls."""

    @staticmethod
    def of(chunk: Chunk) -> _Facts:
        ragged, nullable = {}, {}
        for name, column in chunk.columns.items():
            if type(column) is np.ndarray:
                continue
            if isinstance(column, pa.Array):
                if not numeric(kind := plain_type(column.type)):
                    continue
                nullable[name] = kind
            if is_ragged_column(column):
                ragged[name] = chunk.pads.get(name, DEFAULT_PAD)
        return _Facts(ragged, nullable)


_ALL_DENSE = _Facts({}, {})


def only_row(chunk: Chunk, position: int) -> Row:
    """`rows_of` for a Chunk of one row, in a third of the time."""
    row, dense = Row(), True
    for name, column in chunk.columns.items():
        if type(column) is np.ndarray:
            row[name] = column[0]
        else:
            row[name], dense = to_rows(column)[0], False
    row.position, row.facts = position, _ALL_DENSE if dense else _Facts.of(chunk)
    return row


def rows_of(chunk: Chunk, positions: Rows) -> list[Row]:
    rows, facts = chunk.row_dicts(Row), _Facts.of(chunk)
    for row, position in zip(rows, positions.tolist()):
        row.position, row.facts = position, facts
    return rows


def collate(rows: Sequence[Mapping[str, Any]]) -> Batch:
    """A `collate_fn` that pads ragged columns. It gives a Batch of PyTorch tensors."""
    ragged, nullable = getattr(rows[0], "facts", _ALL_DENSE)
    chunk = Chunk({}, ragged)
    for name in rows[0]:
        values = [row[name] for row in rows]
        array = with_nulls(values, nullable[name]) if name in nullable else None
        if array is None:
            with suppress(UnsupportedTypeError):  # Objects that a `map` made.
                array = from_values(name, values, stack=name not in ragged)
        # What stays a list stays as it is: a trip through Arrow would cut nanoseconds off a time.
        is_array = array is not None and numeric(plain_type(array.type))
        chunk.columns[name] = array if is_array else Pieces([values])
    (batch,) = chunk.batches(Request(np.array([getattr(row, "position", -1) for row in rows], np.int64)))
    if not all(isinstance(row, Row) for row in rows):
        del batch._rows, batch._seeds
    return batch.with_arrays(converter("torch"))
