"""`fl.concat` and `fl.hstack`: more rows, and more columns."""

import operator
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Rows
from feedline.batch.categories import remembered, with_room
from feedline.batch.chunk import Chunk, Request
from feedline.batch.columns import Column, to_arrow
from feedline.batch.merge import groups, merge
from feedline.batch.padding import Pad, pads_of
from feedline.batch.retype import conform
from feedline.batch.types import plain_schema, unify_schemas
from feedline.dataset.base import Dataset, identity_of
from feedline.dataset.stored import Stored
from feedline.dataset.views import RowView
from feedline.errors import DataError, UnsupportedTypeError, UsageError
from feedline.store.local_rows import LocalRows


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """A view of the rows of each dataset in turn. They must have the same columns; types are widened."""
    return Concatenated(checked(datasets, "concat"))


def hstack(datasets: Iterable[Dataset]) -> Dataset:
    """A view of the columns of datasets of one length, side by side."""
    return _Stacked(checked(datasets, "hstack"))


def checked(datasets: Iterable[Dataset], function: str) -> list[Dataset]:
    parts = [] if isinstance(datasets, Dataset) else list(datasets)
    if not parts:
        raise UsageError(f"fl.{function} needs a list of one or more Datasets")
    for part in parts:
        if not isinstance(part, Dataset):
            raise UnsupportedTypeError(
                f"fl.{function} takes Datasets, not {type(part).__name__}; see fl.write"
            )
    return parts


class _Joint(NamedTuple):
    """Stores of one layout, which are read in one gather however many they are."""

    rows: LocalRows
    starts: Rows
    whole: bool
    """Whether the parts are the stores themselves, and not views that pick their rows."""


def _below_row_views(dataset: Dataset) -> Dataset:
    return _below_row_views(dataset.parent) if isinstance(dataset, RowView) else dataset


class Concatenated(Dataset):
    def __init__(self, parts: Sequence[Dataset]) -> None:
        self.parents, self.starts = parts, np.cumsum([0, *map(len, parts)])
        schemas = [part.schema for part in parts]
        for number, schema in enumerate(schemas):
            if odd := set(schema.names) ^ set(schemas[0].names):
                raise DataError(
                    f"only one of dataset 0 and dataset {number} has the column {min(odd)!r}; use .select"
                )
        unified = unify_schemas(schemas, [f"dataset {number}" for number in range(len(parts))])
        self._schema = with_room(unified, list(map(remembered, schemas)))
        self._pads, self._plain = pads_of(self._schema), plain_schema(self._schema)
        self._to_widen = [
            {field.name for field in plain_schema(schema) if field.type != self._plain.field(field.name).type}
            for schema in schemas
        ]

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    @cached_property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parents)

    @cached_property
    def identity(self) -> str:
        return identity_of("concat", [part.identity for part in self.parents])

    def _owners(self, rows: Rows) -> Rows:
        return np.searchsorted(self.starts, rows, side="right") - 1

    @cached_property
    def _as_one_store(self) -> _Joint | None:
        below = list(map(_below_row_views, self.parents))
        stores = [
            each for each in below if isinstance(each, Stored) and plain_schema(each.schema) == self._plain
        ]
        if len(stores) < len(below):
            return None
        rows = LocalRows([store.shards for store in stores], self._pads)
        whole = all(map(operator.is_, stores, self.parents))
        return _Joint(rows, np.cumsum([0, *map(len, stores)]), whole)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_as_one_store"}

    def _in_stores(self, rows: Rows, joint: _Joint) -> Rows:
        located = np.empty_like(rows)
        for number, picked in groups(self._owners(rows)):
            part, own = self.parents[number], rows[picked] - self.starts[number]
            while isinstance(part, RowView):
                own = part.locate(own)
                part = part.parent
            located[picked] = own + joint.starts[number]
        return located

    def fetch(self, request: Request) -> Chunk:
        if joint := self._as_one_store:
            return joint.rows.fetch(
                request if joint.whole else request.but(rows=self._in_stores(request.rows, joint))
            )
        request = request.but(
            columns=request.columns or self._schema.names, pads={**self._pads, **request.pads}
        )
        return merge(request, self._owners(request.rows), self._fetch_part)

    def _fetch_part(self, number: int, request: Request) -> Chunk:
        chunk = self.parents[number].fetch(request.redirect(request.rows - self.starts[number]))
        columns = {name: chunk.columns[name] for name in request.columns or ()}
        for name in self._to_widen[number].intersection(columns):
            narrow = pa.record_batch([to_arrow(name, columns[name])], [name])
            columns[name] = conform(narrow, pa.schema([self._plain.field(name)]))[0]
        return Chunk(columns, self._pads)

    def read_ahead(self, rows: Rows, epoch: int = 0) -> None:
        for number, picked in groups(self._owners(rows)):
            self.parents[number].read_ahead(rows[picked] - self.starts[number], epoch)


class _Stacked(Dataset):
    def __init__(self, parts: Sequence[Dataset]) -> None:
        if len(set(map(len, parts))) > 1:
            raise DataError(f"fl.hstack needs datasets of one length, not {[len(part) for part in parts]}")
        self.parents, self._names = parts, [set(part.schema.names) for part in parts]
        self._schema = pa.schema([field for part in parts for field in part.schema])
        plain_schema(self._schema)

    def __len__(self) -> int:
        return len(self.parents[0])

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    @cached_property
    def identity(self) -> str:
        return identity_of("hstack", [part.identity for part in self.parents])

    def fetch(self, request: Request) -> Chunk:
        columns: dict[str, Column] = {}
        pads: dict[str, Pad] = {}
        for part, names in zip(self.parents, self._names):
            wanted = request.columns and [name for name in request.columns if name in names]
            if wanted != []:
                chunk = part.fetch(request.but(columns=wanted))
                columns |= {name: column for name, column in chunk.columns.items() if name in names}
                pads |= {name: pad for name, pad in chunk.pads.items() if name in names}
        return Chunk(columns, pads)

    def read_ahead(self, rows: Rows, epoch: int = 0) -> None:
        for part in self.parents:
            part.read_ahead(rows, epoch)
