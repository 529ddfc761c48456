"""Dataset: rows by position."""

import json
import operator
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from itertools import pairwise
from multiprocessing.context import get_spawning_popen
from typing import Any, SupportsIndex, overload

import numpy as np
import pyarrow as pa
import xxhash

from feedline.batch.arrays import Array, Rows
from feedline.batch.batch import Batch
from feedline.batch.categories import restore
from feedline.batch.chunk import Chunk, Request
from feedline.batch.collate import Row, only_row, rows_of
from feedline.batch.frameworks import as_numpy
from feedline.batch.types import numeric, plain_type, type_name
from feedline.errors import BadRows, RowIndexError, UnsupportedTypeError
from feedline.settings import InheritedLimits
from feedline.source.base import Source
from feedline.source.methods import Methods
from feedline.source.partition import Reject
from feedline.source.steps import Step


class Dataset(Methods["Dataset"]):
    """Rows by position. A subclass gives the length, `schema`, `identity` and `fetch`, and must pickle."""

    parents: Sequence[Dataset] = ()
    """The datasets that it is a view of."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @property
    @abstractmethod
    def identity(self) -> str:
        """Says which rows it has, in which order. It is the same in every process."""

    @abstractmethod
    def fetch(self, request: Request) -> Chunk:
        """The requested rows, from any thread. It may raise `BadRows`, with indices into the request."""

    def scan(self, start: int, stop: int) -> list[pa.RecordBatch] | None:
        """Consecutive rows in their plain types, if that is cheaper than fetching them."""
        return None

    def read_ahead(self, rows: Rows, epoch: int = 0) -> None:
        """A hint that these rows will be fetched soon. It returns at once."""

    @property
    def nbytes(self) -> int:
        """About how many bytes its rows take in storage."""
        return sum(parent.nbytes * len(self) // max(len(parent), 1) for parent in self.parents)

    @cached_property
    def row_bytes(self) -> int:
        """About how many bytes a fetched row takes. A transform may make that far more than a stored one."""
        forms = [numeric(plain_type(kind)) for kind in self.schema.types]
        dense = sum(form.item_bytes for form in forms if form and not form.ragged)
        return max(1, dense, self.nbytes // max(len(self), 1))

    @property
    def is_remote(self) -> bool:
        return any(parent.is_remote for parent in self.parents)

    @cached_property
    def calls_python(self) -> bool:
        """Whether fetching runs a user's function."""
        return any(parent.calls_python for parent in self.parents)

    @property
    def changes_by_epoch(self) -> bool:
        """Whether a position holds another row in each epoch."""
        return any(parent.changes_by_epoch for parent in self.parents)

    @property
    def recipe(self) -> str | None:
        """Like `identity`, but it also covers transforms. None if one of them is random or has no version."""
        below = [parent.recipe for parent in self.parents]
        return None if None in below else identity_of(self.identity, below)

    @property
    def rejects(self) -> list[dict[str, Any]]:
        """The records that `on_error="skip"` left out, as dicts of `file`, `line`, `column` and `reason`."""
        return [reject for parent in self.parents for reject in parent.rejects]

    def batches(self, request: Request) -> list[Batch]:
        try:
            return self.fetch(request).batches(request)
        except BadRows as bad:  # Padding can find them too.
            raise bad.first(request.rows) from None

    def fetch_or_blame(self, request: Request) -> Chunk:
        """`fetch`, with the first bad row as a `RecordError`."""
        try:
            return self.fetch(request)
        except BadRows as bad:
            raise bad.first(request.rows) from None

    def record_batches(self, request: Request) -> list[pa.RecordBatch]:
        """Unpadded, and in the types of `schema`."""
        data = self.fetch_or_blame(request.but(padded=False)).arrow(request.columns)
        # A user's function may not keep to the types that its first rows had.
        known = self._fields
        fields = [
            known[field.name]
            if field.name in known and plain_type(known[field.name].type) == plain_type(field.type)
            else field
            for field in data.schema
        ]
        data = restore(data, pa.schema(fields, self.schema.metadata))
        return [data.slice(start, stop - start) for start, stop in pairwise(request.bounds)]

    @cached_property
    def _fields(self) -> Mapping[str, pa.Field]:
        return {field.name: field for field in self.schema}

    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array) -> Batch: ...
    @overload
    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]: ...
    def __getitem__(self, index: Any) -> Any:
        """One row as a dict, unpadded; or several as a Batch."""
        if type(index) is not int:
            if not hasattr(index, "__index__") or getattr(index, "ndim", 0) > 0:
                return self.batches(Request(self.positions(index)))[0]
            index = operator.index(index)
        size = len(self)
        if not -size <= index < size:
            raise RowIndexError(f"row {index} is outside a dataset of {size:,} rows")
        position = index % size
        request = Request(np.array([position]), [0, 1])
        return only_row(self.fetch_or_blame(request), position)

    def __getitems__(self, indices: Sequence[int]) -> list[Row]:
        """Several rows in one fetch. PyTorch's DataLoader calls this."""
        return self._row_dicts(self.positions(indices))

    def __iter__(self) -> Iterator[Row]:
        step = max(1, min(1024, (4 << 20) // self.row_bytes))
        for start in range(0, len(self), step):
            yield from self._row_dicts(np.arange(start, min(start + step, len(self))))

    def _row_dicts(self, rows: Rows) -> list[Row]:
        return rows_of(self.fetch_or_blame(Request(rows, padded=False)), rows)

    def positions(self, indices: Any) -> Rows:
        """Checked positions from a slice, whole numbers (negative ones count from the end) or a boolean mask."""
        size = len(self)
        if isinstance(indices, slice | range):
            span = range(size)[indices] if isinstance(indices, slice) else indices
            indices = np.arange(span.start, span.stop, span.step)
        given = as_numpy(indices)
        if given.dtype.kind == "b" and given.shape == (size,):
            return np.flatnonzero(given)
        if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
            hint = "; for columns, use .select" if given.dtype.kind == "U" else ""
            raise UnsupportedTypeError(
                f"rows are picked by a number, a slice or a list of numbers, not {indices!r:.60}{hint}"
            )
        rows = given.astype(np.int64)
        if len(rows) and rows.view(np.uint64).max() >= size:
            if given.max() >= size or int(given.min()) < -size:
                worst = given.max() if given.max() >= size else given.min()
                raise RowIndexError(f"row {worst} is outside a dataset of {size:,} rows")
            rows[rows < 0] += size
        return rows

    def to_arrow(self) -> pa.Table:
        """All rows, in memory, in their logical types."""
        return self.as_source().to_arrow()

    def as_source(self) -> Source:
        from feedline.dataset.as_source import DatasetSource

        return DatasetSource(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        reduced = super().__reduce_ex__(protocol)
        if get_spawning_popen() is None or isinstance(reduced, str):
            return reduced
        # A worker that is not forked starts with the default limits, and needs ours before it opens a store.
        return _rebuild, (InheritedLimits(), *reduced[:2]), *reduced[2:]

    def then(self, step: Step) -> Dataset:
        from feedline.dataset.views import apply_step

        return apply_step(self, step)

    def take(self, indices: Any) -> Dataset:
        """A view of these rows, in this order."""
        from feedline.dataset.views import Taken

        return Taken(self, self.positions(indices))

    def shuffle(self, seed: int = 0) -> Dataset:
        """A view in one fixed random order. For a new order in each epoch, use the Loader's `shuffle`."""
        from feedline.dataset.views import Permuted

        return Permuted(self, seed)

    def split(self, *sizes: float, seed: int = 0, by: str | None = None) -> tuple[Dataset, ...]:
        """Disjoint random views, sized by fractions that add up to 1 or by row counts. Each keeps the row order.

        Rows with the same value in the column `by` stay together, so then the sizes are approximate.
        """
        from feedline.dataset.split import split

        return split(self, sizes, seed, by)

    def __repr__(self) -> str:
        columns = ", ".join(f"{field.name}: {type_name(field.type)}" for field in self.schema)
        return f"Dataset({len(self):,} rows; {columns})"

    def _repr_html_(self) -> str:
        """How a notebook shows it."""
        return str(import_module("feedline.report").fragment(self))


def _rebuild(_: None, make: Callable[..., Dataset], arguments: tuple[Any, ...]) -> Dataset:
    return make(*arguments)


def without_bad_rows[T](job: Callable[[Rows], T], rows: Rows, reject: Reject) -> T | None:
    """`job` on those of the rows that it can take, if there are any. The others go to `reject`."""
    while len(rows):
        try:
            return job(rows)
        except BadRows as bad:
            reasons = sorted(bad.reasons)
            for index in reasons:
                reject(bad.error(index, row=int(rows[index])))
            rows = np.delete(rows, reasons)
    return None


def identity_of(*facts: Any) -> str:
    """An identity for a view, from its parents' identities and whatever else decides its rows."""
    return xxhash.xxh3_128_hexdigest(json.dumps(facts).encode())
