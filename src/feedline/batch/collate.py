"""Rows to a Batch, for PyTorch's DataLoader."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.batch.batch import Batch
from feedline.batch.chunk import Chunk, Request
from feedline.batch.frameworks import converter
from feedline.batch.padding import Pad, Pieces
from feedline.batch.types import numeric, plain_type
from feedline.batch.values import from_values
from feedline.errors import UnsupportedTypeError


class Row(dict[str, Any]):
    """One row of a Dataset. It remembers what `collate` cannot tell from the values."""

    __slots__ = ("position", "ragged")
    position: int
    ragged: Mapping[str, Pad]


def collate(rows: Sequence[Mapping[str, Any]]) -> Batch:
    """A `collate_fn` that pads ragged columns. It gives a Batch of PyTorch tensors."""
    ragged = getattr(rows[0], "ragged", {})
    chunk = Chunk({}, ragged)
    for name in rows[0]:
        values = [row[name] for row in rows]
        try:
            array = from_values(name, values, stack=name not in ragged)
        except UnsupportedTypeError:  # Objects that a `map` made.
            array = None
        # What stays a list stays as it is: a trip through Arrow would cut nanoseconds off a time.
        is_array = array is not None and numeric(plain_type(array.type))
        chunk.columns[name] = array if is_array else Pieces([values])
    (batch,) = chunk.batches(Request(np.array([getattr(row, "position", -1) for row in rows], np.int64)))
    if not all(isinstance(row, Row) for row in rows):
        del batch._rows, batch._seeds
    return batch.with_arrays(converter("torch"))
