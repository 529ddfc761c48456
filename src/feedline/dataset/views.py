"""Views of one Dataset: other rows, or other columns."""

from abc import abstractmethod
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import xxhash

from feedline.batch.arrays import Rows
from feedline.batch.chunk import BATCH_ROWS, Chunk, Request
from feedline.batch.columns import to_arrow, to_rows
from feedline.batch.padding import Pieces
from feedline.batch.retype import retype
from feedline.batch.types import is_ragged, item_type, plain_type
from feedline.dataset.base import Dataset, identity_of, without_bad_rows
from feedline.errors import BadRows, UnsupportedTypeError
from feedline.order.permutation import derive_key, permute
from feedline.source.base import observed_schema
from feedline.source.mapping import KEEP, marked
from feedline.source.steps import Step

_PROBE_ROWS = 8


class RowView(Dataset):
    """The parent's rows, picked by `locate`."""

    def __init__(self, parent: Dataset, size: int) -> None:
        self.parent, self.parents, self._size = parent, (parent,), size

    @abstractmethod
    def locate(self, rows: Rows) -> Rows:
        """The parent's position for each of these."""

    def __len__(self) -> int:
        return self._size

    @property
    def schema(self) -> pa.Schema:
        return self.parent.schema

    def fetch(self, request: Request) -> Chunk:
        return self.parent.fetch(request.redirect(self.locate(request.rows)))

    def read_ahead(self, rows: Rows, epoch: int = 0) -> None:
        self.parent.read_ahead(self.locate(rows), epoch)


class Taken(RowView):
    def __init__(self, parent: Dataset, rows: Rows) -> None:
        if isinstance(parent, Taken):
            rows, parent = parent.rows[rows], parent.parent
        super().__init__(parent, len(rows))
        self.rows: Rows = rows

    @cached_property
    def identity(self) -> str:
        return identity_of("take", self.parent.identity, xxhash.xxh3_128_hexdigest(self.rows.data))

    def locate(self, rows: Rows) -> Rows:
        return self.rows.take(rows)


class Permuted(RowView):
    def __init__(self, parent: Dataset, seed: int) -> None:
        super().__init__(parent, len(parent))
        self.key = derive_key("Dataset.shuffle", seed)

    @cached_property
    def identity(self) -> str:
        return identity_of("shuffle", self.parent.identity, self.key)

    def locate(self, rows: Rows) -> Rows:
        return permute(rows, self._size, self.key)


class _FirstEpoch(RowView):
    changes_by_epoch = False

    @cached_property
    def identity(self) -> str:
        return identity_of("first epoch", self.parent.identity)

    def locate(self, rows: Rows) -> Rows:
        return rows

    def fetch(self, request: Request) -> Chunk:
        return self.parent.fetch(request.but(epoch=0))

    def read_ahead(self, rows: Rows, epoch: int = 0) -> None:
        self.parent.read_ahead(rows)


def settled(dataset: Dataset) -> Dataset:
    """The same rows in every epoch, so that a choice among them stays true."""
    return _FirstEpoch(dataset, len(dataset)) if dataset.changes_by_epoch else dataset


class Stepped(Dataset):
    def __init__(self, parent: Dataset, step: Step) -> None:
        self.parent, self.parents, self.step, self._size = parent, (parent,), step, len(parent)
        # A user's function is not run until its result is needed. Any other step is checked now.
        self._schema = None if step.calls_python else step.schema(parent.schema)

    def __len__(self) -> int:
        return self._size

    @property
    def schema(self) -> pa.Schema:
        if self._schema is None:
            schema = self._observe(_PROBE_ROWS)
            self._schema = self._observe(BATCH_ROWS) if any(map(_is_untyped, schema.types)) else schema
        return self._schema

    def _observe(self, count: int) -> pa.Schema:
        """The schema that a user's function gives on the first rows that it can take."""
        if not self._size:
            # A function need not cope with no rows, but one that does can say what its columns are.
            with suppress(Exception):
                return self._schema_on(np.arange(0))
        for start in range(0, self._size, count):
            rows = np.arange(start, min(start + count, self._size))
            if schema := without_bad_rows(self._schema_on, rows, lambda error: None):
                return schema
        return self.parent.schema

    def _schema_on(self, rows: Rows) -> pa.Schema:
        chunk = self._apply(Request(rows, padded=False))
        for name, column in chunk.columns.items():
            try:
                to_arrow(name, column)
            except UnsupportedTypeError:  # Python objects have no Arrow type.
                chunk.columns[name] = pa.nulls(len(rows))
        return observed_schema(chunk.arrow(), chunk, self.parent.schema)

    @property
    def identity(self) -> str:
        # Steps keep each row in its place, so a loader's state stays good when one of them is edited.
        return self.parent.identity

    @property
    def recipe(self) -> str | None:
        below = self.parent.recipe
        return None if below is None or self.step.recipe is None else identity_of(below, self.step.recipe)

    @property
    def calls_python(self) -> bool:
        return self.step.calls_python or self.parent.calls_python

    def fetch(self, request: Request) -> Chunk:
        chunk = self._apply(request)
        if self.step.calls_python and not self.step.drops_rows:
            # Lists that happen to be all empty must be padded like those of any other batch.
            for name, column in chunk.columns.items():
                if isinstance(column, pa.Array) and _is_untyped(column.type) and name in self._fields:
                    kind = plain_type(self._fields[name].type)
                    chunk.columns[name] = retype(column, kind) if is_ragged(kind) else column
        return chunk

    def _apply(self, request: Request) -> Chunk:
        chunk = self.parent.fetch(self.step.narrow(request))
        try:
            return self.step.apply(chunk, request)
        except BadRows as bad:
            files = chunk.columns.get("filename")
            if files is not None and not isinstance(files, np.ndarray | Pieces):
                bad.files = {index: str(to_rows(files[index : index + 1])[0]) for index in bad.reasons}
            raise

    def read_ahead(self, rows: Rows, epoch: int = 0) -> None:
        self.parent.read_ahead(rows, epoch)


def _is_untyped(kind: pa.DataType) -> bool:
    """Whether it is the type of Python lists without a single item."""
    return is_ragged(kind) and pa.types.is_null(item_type(kind))


def apply_step(dataset: Dataset, step: Step) -> Dataset:
    view = Stepped(dataset, step)
    if not step.drops_rows:
        return view
    kept, size = [np.empty(0, np.int64)], max(1, (8 << 20) // dataset.row_bytes)
    for start in range(0, len(dataset), size):
        rows = np.arange(start, min(start + size, len(dataset)))
        kept.append(rows[marked(view.fetch_or_blame(Request.in_bulk(rows, [KEEP])))])
    return Taken(settled(dataset), np.concatenate(kept))
