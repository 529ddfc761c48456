"""Data that a program already holds, as a Source."""

import os
import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from feedline.batch.retype import CAST_ERRORS, conform
from feedline.batch.types import unify_schemas
from feedline.batch.values import from_values
from feedline.errors import DataError, UnsupportedTypeError
from feedline.source.base import Planned, Source
from feedline.source.partition import PARTITION_BYTES, Block, Partition, Plan, Reject, numbered

_COPIERS: dict[type, Any] = {list: tuple, dict: dict, bytearray: bytearray, np.ndarray: np.array}
"""A generator may fill the same object again for its next row. Tuples spare the garbage collector."""
_HELD_BYTES = 128 << 20
"""Of rows that can be read only once, this much stays in memory. The rest waits in temporary files."""


def as_source(data: Any) -> Source:
    """A Source, a Dataset, anything with `__arrow_c_stream__`, a dict of arrays, or an iterable of rows."""
    if isinstance(data, Source):
        return data
    if hasattr(data, "as_source"):
        source: Source = data.as_source()
        return source
    if isinstance(data, Mapping):
        data = _from_columns(data)
    elif hasattr(data, "iloc"):
        data = _from_pandas(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        batches = data.to_batches() if isinstance(data, pa.Table) else [data]
        return _gather(batches, data.schema, spill=False)
    if hasattr(data, "__arrow_c_stream__"):
        reader = pa.RecordBatchReader.from_stream(data)
        return _gather(
            reader, reader.schema, spill=not hasattr(data, "estimated_size")
        )  # Polars holds it anyway.
    if isinstance(data, str | bytes | os.PathLike) or not (
        isinstance(data, Iterable) or hasattr(data, "__getitem__")
    ):
        hint = "; read a file with fl.read(path)" if isinstance(data, str | os.PathLike) else ""
        raise UnsupportedTypeError(
            f"expected a Source, a Dataset, a table or rows, not {type(data).__name__}{hint}"
        )
    return _gather(_from_rows(data), None, spill=True)


def _from_pandas(frame: Any) -> pa.Table:
    if frame.ndim != 2:
        raise UnsupportedTypeError("a pandas Series has no columns; use .to_frame(name)")
    try:  # An index without a name only numbers the rows.
        return pa.Table.from_pandas(frame, preserve_index=any(name is not None for name in frame.index.names))
    except (*CAST_ERRORS, OverflowError, ValueError) as error:
        raise UnsupportedTypeError("; ".join(map(str, error.args[::-1]))) from None


def _from_columns(columns: Mapping[str, Any]) -> pa.Table:
    for name, values in columns.items():
        if isinstance(values, str | bytes) or not hasattr(values, "__len__") or not isinstance(name, str):
            raise UnsupportedTypeError(f"column {name!r} must have a text name, and a value for each row")
    arrays = {
        name: values if isinstance(values, pa.ChunkedArray) else from_values(name, values)
        for name, values in columns.items()
    }
    if len({len(array) for array in arrays.values()}) > 1:
        sizes = ", ".join(f"{name!r} has {len(array):,}" for name, array in arrays.items())
        raise DataError(f"columns must have the same number of rows, but {sizes}")
    return pa.table(arrays)


def _from_rows(data: Any) -> Iterator[pa.RecordBatch]:
    count, rows, copiers = 16, iter(data), {} if isinstance(data, list | tuple) else _COPIERS
    while (columns := _as_columns(rows, count, copiers)) is not None:
        if not columns or not all(isinstance(name, str) for name in columns):
            raise UnsupportedTypeError(f"rows must have text for keys, not {list(columns)}")
        batch = pa.record_batch({name: from_values(name, each, stack=True) for name, each in columns.items()})
        yield batch
        count = max(1, min(4 * count, 1 << 14, count * PARTITION_BYTES // (4 * batch.nbytes + 1)))


def _as_columns(rows: Iterator[Any], count: int, copiers: dict[type, Any]) -> dict[Any, list[Any]] | None:
    """The values of up to `count` rows, with None where a row lacks a key."""
    columns: dict[Any, list[Any]] = defaultdict(lambda: [None] * count)
    index = -1
    for index, row in enumerate(islice(rows, count)):
        if type(row) is not dict and not isinstance(row, Mapping):
            raise UnsupportedTypeError(f"each row must be a dict, not {type(row).__name__}")
        for name, value in row.items():
            columns[name][index] = (
                copiers[type(value)](value) if copiers and type(value) in copiers else value
            )
    return {name: values[: index + 1] for name, values in columns.items()} if index >= 0 else None


def _gather(batches: Iterable[pa.RecordBatch], schema: pa.Schema | None, spill: bool) -> Source:
    spool, held, first = _Spool(), 0, 0
    parts: list[_Held] = []
    schemas, origins = [], []
    for batch in batches:
        size = batch.nbytes
        step = max(1, len(batch) * (PARTITION_BYTES // 2) // max(size, 1))
        for start in range(0, len(batch), step):
            data = batch.slice(start, step)
            part = _Held(data, batch.schema, first + start, size * len(data) // len(batch), spool)
            held += part.size
            if spill and held > _HELD_BYTES:
                part.data = spool.keep(data)
            parts.append(part)
        schemas.append(batch.schema)
        origins.append(f"rows {first:,} to {first + len(batch) - 1:,}")
        first += len(batch)
    if schema is None:
        schema = unify_schemas(schemas, origins) if schemas else pa.schema([])
    for part in parts:
        part.schema = schema
    return Planned(Plan(schema, parts, ["memory"]))


class _Spool:
    """A temporary folder that lasts as long as anything refers to it."""

    folder = ""

    def keep(self, data: pa.RecordBatch) -> str:
        if not self.folder:
            self.folder = tempfile.mkdtemp(prefix="feedline-")
            weakref.finalize(self, _remove, self.folder, os.getpid())
        descriptor, path = tempfile.mkstemp(dir=self.folder)
        with open(descriptor, "wb") as file, pa.ipc.new_stream(file, data.schema) as writer:
            writer.write_batch(data)
        return path


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker must leave it for its parent.
        shutil.rmtree(folder, ignore_errors=True)


@dataclass
class _Held(Partition):
    data: pa.RecordBatch | str
    schema: pa.Schema
    first: int
    size: int
    spool: _Spool | None

    def _load(self) -> pa.RecordBatch:
        if not isinstance(self.data, str):
            return self.data
        with pa.OSFile(self.data) as file:
            return pa.ipc.open_stream(file).read_next_batch()

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        yield Block(conform(self._load(), self.schema), numbered(None, self.first + 1))

    def fingerprint(self) -> str:
        data, sink = self._load(), _HashingSink()
        with pa.ipc.new_stream(sink, data.schema) as writer:
            writer.write_batch(data)
        return sink.state.hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled slice would bring its whole table along.
        return _Held, (pa.concat_batches([self._load()]), self.schema, self.first, self.size, None)


class _HashingSink:
    closed = False

    def __init__(self) -> None:
        self.state = xxhash.xxh3_128()
        self.write = self.state.update
