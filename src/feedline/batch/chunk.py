"""A fetch: the Request that goes down through a Dataset's views, and the Chunk that comes back.

One fetch serves many batches, so that its fixed costs are shared.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, repeat
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Rows
from feedline.batch.batch import Batch
from feedline.batch.columns import Column, to_arrow, to_pieces, to_rows
from feedline.batch.padding import DEFAULT_PAD, Pad
from feedline.batch.seeds import fresh_key, row_seeds

BATCH_ROWS = 1024
"""The most rows that a user's function is given at once, outside a Loader."""


@dataclass(slots=True)
class Request:
    rows: Rows
    """Contiguous, and all within the dataset: whoever makes the Request checks."""
    bounds: Sequence[int] = ()
    """The edges of the batches, from 0 to `len(rows)`. By default there is one batch."""
    columns: Sequence[str] | None = None
    """The columns needed, or None for all. A Chunk may bring others too."""
    padded: bool = True
    """A hint that ragged columns will be padded, as `pads` say, so that a store can do it as it gathers."""
    pads: Mapping[str, Pad] = field(default_factory=dict)
    epoch: int = 0
    seed_key: int = field(default_factory=fresh_key)
    seed_rows: Rows | None = None
    """The positions that the seeds come from, if a view has changed `rows` since."""
    lists: bool = True
    """False leaves the columns that become Python lists as Arrow arrays, for `with_lists` to finish."""

    def __post_init__(self) -> None:
        if type(self.bounds) is not list:
            self.bounds = np.asarray(self.bounds, np.int64).tolist() or [0, len(self.rows)]

    @staticmethod
    def in_bulk(rows: Rows, columns: Sequence[str] | None = None) -> Request:
        """For a pass outside a Loader: unpadded, in batches of BATCH_ROWS."""
        return Request(rows, [*range(0, len(rows), BATCH_ROWS), len(rows)], columns, padded=False)

    def but(self, **changes: Any) -> Request:
        changed = Request(
            self.rows,
            self.bounds,
            self.columns,
            self.padded,
            self.pads,
            self.epoch,
            self.seed_key,
            self.seed_rows,
            self.lists,
        )
        for name, value in changes.items():
            setattr(changed, name, value)
        return changed

    def redirect(self, rows: Rows) -> Request:
        """The same request, with each row replaced by its position in the dataset below a view."""
        return self.but(rows=rows, seed_rows=self.rows if self.seed_rows is None else self.seed_rows)

    def subset(self, picked: Rows) -> Request:
        """Some of the rows, given by ascending indices. Batches that this leaves empty are dropped."""
        bounds = list(dict.fromkeys(picked.searchsorted(self.bounds).tolist()))
        seed_rows = None if self.seed_rows is None else self.seed_rows[picked]
        return self.but(rows=self.rows[picked], bounds=bounds if len(picked) else [0, 0], seed_rows=seed_rows)

    @property
    def seeds(self) -> Rows:
        return row_seeds(self.seed_key, self.rows if self.seed_rows is None else self.seed_rows)


@dataclass(slots=True)
class Chunk:
    """The columns of a Request's rows, each in whichever form was cheapest to make.

    Its NumPy arrays belong to it, and go to the user as they are. Its Arrow arrays may be shared.
    """

    columns: dict[str, Column]
    pads: Mapping[str, Pad] = field(default_factory=dict)

    @staticmethod
    def of(data: pa.RecordBatch, pads: Mapping[str, Pad]) -> Chunk:
        return Chunk(dict(zip(data.schema.names, data.columns)), pads)

    def batches(self, request: Request) -> list[Batch]:
        bounds, rows, key = request.bounds, request.rows, request.seed_key
        names = list(self.columns) if request.columns is None else request.columns
        values, lengths, left = [], {}, []
        for name in names:
            pad = self.pads.get(name, DEFAULT_PAD)
            pieces = to_pieces(name, self.columns[name], pad, bounds, request.lists)
            values.append(pieces.values)
            if pieces.lengths is not None:
                lengths[name] = pieces.lengths
                left += [name] * (pad.side == "left")
        count = len(bounds) - 1
        batches = list(map(Batch, map(zip, repeat(names), zip(*values) if values else repeat((), count))))
        each_lengths = map(dict, map(zip, repeat(lengths), zip(*lengths.values()))) if lengths else repeat({})
        for batch, (start, stop), own in zip(batches, pairwise(bounds), each_lengths):
            batch._rows, batch._seeds, batch._lengths, batch._left = rows[start:stop], key, own, left
        return batches

    def arrow(self, names: Sequence[str] | None = None) -> pa.RecordBatch:
        """Unpadded. Fetched columns are in their plain types."""
        names = list(self.columns) if names is None else names
        return pa.RecordBatch.from_arrays([to_arrow(name, self.columns[name]) for name in names], names)

    def row_dicts[RowType](self, kind: Callable[[Any], RowType]) -> list[RowType]:
        """Unpadded, with None for null."""
        return list(
            map(kind, map(zip, repeat(list(self.columns)), zip(*map(to_rows, self.columns.values()))))
        )


def with_lists(batch: Batch) -> Batch:
    """Make the Python objects only as a batch is delivered. Objects that wait cost many times more, because
    they take fresh memory and the garbage collector walks them again and again.
    """
    finished = batch.copy()
    for name, value in batch.items():
        if isinstance(value, pa.Array):
            finished[name] = value.to_pylist()
    return finished
