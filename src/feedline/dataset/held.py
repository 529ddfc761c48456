"""Rows that are held in memory."""

from functools import cached_property

import pyarrow as pa
import xxhash

from feedline.batch.arrays import from_numpy
from feedline.batch.chunk import Chunk, Request
from feedline.batch.padding import pads_of
from feedline.batch.retype import to_plain
from feedline.dataset.base import Dataset, identity_of
from feedline.source.memory import as_source


class Held(Dataset):
    def __init__(self, table: pa.Table) -> None:
        self.columns = {name: to_plain(table[name]) for name in table.column_names}
        self._schema, self._size = table.schema, len(table)

    def __len__(self) -> int:
        return self._size

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    @cached_property
    def nbytes(self) -> int:  # type: ignore[override]
        return sum(column.nbytes for column in self.columns.values())

    @cached_property
    def identity(self) -> str:
        parts = as_source(pa.table(self.columns)).plan(exact=True).partitions
        return identity_of("held", [part.fingerprint() for part in parts])

    @property
    def recipe(self) -> str:
        return identity_of(self.identity, xxhash.xxh3_128_hexdigest(self._schema.serialize()))

    def fetch(self, request: Request) -> Chunk:
        rows, names = from_numpy(request.rows), self.columns if request.columns is None else request.columns
        return Chunk({name: self.columns[name].take(rows) for name in names}, pads_of(self._schema))
