"""One side of a pairing: its names, which are held, and its rows, which are not."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Rows, from_numpy
from feedline.batch.retype import join, to_plain
from feedline.batch.types import check_columns, plain_type, type_name
from feedline.dataset.as_source import DatasetSource
from feedline.dataset.base import Dataset, identity_of
from feedline.errors import ColumnError, StaleInputError, UnsupportedTypeError
from feedline.readers.read import read
from feedline.source.base import Source
from feedline.source.memory import as_source
from feedline.source.partition import Engine, Partition
from feedline.source.run import check_cancelled, engine_of, in_order, read_through, rejecter
from feedline.store.local import is_store


def open_side(data: Any, format: str | None = None) -> Source:
    """A folder gives a row per file, unless it is a store or holds a table in Parquet or Arrow shards."""
    if not isinstance(data, str | os.PathLike):
        return as_source(data)
    path = os.path.expanduser(data)
    if format is None and os.path.isdir(path) and not is_store(path):
        format = None if any(name.endswith((".parquet", ".arrow")) for name in os.listdir(path)) else "files"
    return read(path, format)


class Side:
    def __init__(self, label: str, source: Source, on: str, on_error: str) -> None:
        self.label, self.on, self.plan = label, on, source.plan(exact=True)
        schema = self.plan.schema
        try:
            check_columns([on], schema.names)
        except ColumnError as error:
            raise ColumnError(f"in {label}, {error}; say which has the names with on= or --on") from None
        kind = plain_type(schema.field(on).type)
        if not (pa.types.is_large_string(kind) or pa.types.is_integer(kind) or pa.types.is_null(kind)):
            raise UnsupportedTypeError(
                f"names must be text or whole numbers, but column {on!r} of {label} is {type_name(kind)}"
            )
        dataset = source.dataset if isinstance(source, DatasetSource) else None
        self.dataset: Dataset | None = (
            None if not dataset or dataset.is_remote or dataset.calls_python else dataset
        )
        """Set if rows can be had by position, cheaply."""

        self.on_error, parts = on_error, []
        self.rejects: list[dict[str, Any]] = []
        job = partial(_read_names, on, on_error)
        for _, (arrays, rejects) in engine_of(self.plan).run(job, dict(enumerate(self.plan.partitions))):
            parts.append(arrays)
            self.rejects += rejects
        if self.rejects:  # Positions no longer count the dataset's rows.
            self.dataset = None
        self.starts: Rows = np.cumsum([0, *(sum(map(len, arrays)) for arrays in parts)])
        """The first row of each partition, and then the number of rows."""
        self.column = join([array for arrays in parts for array in arrays] or [pa.nulls(0, kind)])
        self.names = self.column.cast(pa.large_string())
        self.row_bytes = sum(each.size for each in self.plan.partitions) // max(len(self.names), 1) + 1

    def pieces(self, rows: Rows) -> list[Piece]:
        """Rows that never decrease, cut where the partitions are. Partitions without any are left out."""
        pieces, edges = [], np.searchsorted(rows, self.starts)
        for number in np.flatnonzero(np.diff(edges)).tolist():
            own = rows[edges[number] : edges[number + 1]]
            names, partition = self.column.take(from_numpy(own)), self.plan.partitions[number]
            local = own - self.starts[number]
            pieces.append(Piece(partition, self.plan.engine, self.on_error, local, self.on, names))
        return pieces

    @cached_property
    def fingerprint(self) -> str | None:
        if self.plan.fingerprint or self.plan.engine:
            return self.plan.fingerprint
        each = list(in_order(partition.fingerprint for partition in self.plan.partitions))
        return None if None in each else identity_of(each)


def _read_names(on: str, on_error: str, _: int, partition: Partition) -> tuple[list[pa.Array], list[Any]]:
    rejects: list[Any] = []
    blocks = partition.read(rejecter(on_error, rejects), _to_read([on], on_error))
    # A copy, because the names may be a view of a buffer that holds the contents too.
    return [pa.concat_arrays([to_plain(block.data[on])]) for block in blocks], rejects


def _to_read(columns: list[str], on_error: str) -> list[str] | None:
    """To skip the same records every time, every column must be read every time."""
    return columns if on_error == "raise" else None


@dataclass
class Piece:
    """Some rows of one partition, in order and perhaps repeated, with the names that they had."""

    partition: Partition
    engine: Engine | None
    on_error: str
    rows: Rows
    on: str
    names: pa.Array

    def batches(self, columns: Sequence[str], most_rows: int) -> Iterator[pa.RecordBatch]:
        """In plain types, and with the column of names besides `columns`."""
        columns = list(dict.fromkeys([*columns, self.on]))
        read = partial(read_through, self.engine, self.partition) if self.engine else self.partition.read
        first = done = 0
        for block in read(rejecter(self.on_error, []), _to_read(columns, self.on_error)):
            data = pa.record_batch([to_plain(block.data[name]) for name in columns], columns)
            end = int(np.searchsorted(self.rows, first + len(data)))
            while done < end:
                check_cancelled()
                part = _take(data, self.rows[done : min(done + most_rows, end)] - first)
                if not part[self.on].equals(self.names.slice(done, len(part))):
                    raise _unrepeatable()
                yield part
                done += len(part)
            first += len(data)
            if done == len(self.rows):
                return
        raise _unrepeatable()


def _take(data: pa.RecordBatch, rows: Rows) -> pa.RecordBatch:
    return data.slice(int(rows[0]), len(rows)) if (np.diff(rows) == 1).all() else data.take(from_numpy(rows))


def _unrepeatable() -> StaleInputError:
    return StaleInputError(
        "a side of the pairing gave other rows when it was read again; if it is random or still changing, "
        "write it to a store first"
    )
