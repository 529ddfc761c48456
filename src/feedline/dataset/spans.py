"""Parts of long rows. Windows and packs read a few items of a list, and must not pay for the rest of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, Rows, allocate, items_of, to_numpy
from feedline.batch.chunk import Request
from feedline.batch.columns import to_arrow
from feedline.batch.merge import groups
from feedline.batch.retype import retype
from feedline.batch.types import Numeric, check_columns, numeric, plain_type, tensor_type, type_name
from feedline.dataset.base import Dataset
from feedline.dataset.combine import Concatenated
from feedline.dataset.held import Held
from feedline.dataset.stored import Stored
from feedline.dataset.views import RowView, Stepped
from feedline.errors import BadRows, CorruptStoreError, RecordError, UnsupportedTypeError
from feedline.kernels import spans as kernels
from feedline.kernels.gather import DONE, UNMAPPED
from feedline.source.casting import Cast, FillNull
from feedline.source.mapping import Apply
from feedline.source.steps import Rename, Select, SetPad, Step
from feedline.store.layout import buffer_count
from feedline.store.mapped import MOST_MAPPED

_NONE: Rows = np.empty(0, np.int64)
_FETCH_BYTES = 8 << 20


class Located(NamedTuple):
    addresses: Rows
    """`[columns, spans]`: where each span's first item is. Booleans take a byte each."""
    owner: Any
    """The addresses are good for as long as this lives."""


def item_form(dataset: Dataset, name: str) -> Numeric:
    """The type and shape of one item of a list column, whether its length varies or not."""
    check_columns([name], dataset.schema.names)
    kind = dataset.schema.field(name).type
    form = numeric(plain_type(kind))
    if form is None or not (form.ragged or form.shape):
        raise UnsupportedTypeError(
            f"column {name!r} must hold a list of numbers in each row, not {type_name(kind)}"
        )
    return Numeric(form.dtype, form.shape if form.ragged else form.shape[1:], False)


class Spans:
    """Reads parts of the rows of list columns, which have the same length within a row.

    Rows that lie in a local store or in memory are read in place. Any others are fetched, a few at a time.
    Rows are those of the first epoch, because a plan that is made from their lengths must stay true.
    """

    def __init__(self, dataset: Dataset, names: Sequence[str]) -> None:
        self.dataset, self.names = dataset, list(names)
        self.forms = [item_form(dataset, name) for name in names]
        self.in_place = _in_place(dataset, self.names)
        self._step = max(1, _FETCH_BYTES // dataset.row_bytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spans, (self.dataset, self.names), None if self.in_place else {"lengths": self.lengths}

    @cached_property
    def lengths(self) -> Rows:
        lengths, step = np.empty(len(self.dataset), np.int64), 1 << 16 if self.in_place else self._step
        for start in range(0, len(lengths), step):
            rows = np.arange(start, min(start + step, len(lengths)))
            each = (self.in_place or self._fetch(rows, 0)).lengths(rows if self.in_place else rows - start)
            if (uneven := each != each[0]).any():
                row, other = np.argwhere(uneven.T)[0]
                reason = f"it has {each[other, row]:,} items, but {self.names[0]!r} has {each[0, row]:,}"
                raise RecordError(f"{reason}; they must match", column=self.names[other], row=int(rows[row]))
            lengths[start : start + step] = each[0]
        return lengths

    def locate(self, rows: Rows, firsts: Rows, counts: Rows, seed_key: int = 0) -> Located:
        """`counts[i]` items of `rows[i]`, from item `firsts[i]`. They must lie within `lengths`."""
        if self.in_place:
            return self.in_place.locate(rows, firsts, counts)
        needed, places = np.unique(rows, return_inverse=True)
        addresses, copies = np.empty((len(self.names), len(rows)), np.int64), []
        for number, picked in groups(places // self._step):
            some = needed[number * self._step :][: self._step]
            fetched, sizes = self._fetch(some, seed_key), counts[picked]
            if len(
                changed := some[(fetched.lengths(np.arange(len(some))) != self.lengths[some]).any(axis=0)]
            ):
                reason = "its length changes from one reading to the next; store the rows with fl.write first"
                raise RecordError(reason, column=self.names[0], row=int(changed[0]))
            found = fetched.locate(places[picked] % self._step, firsts[picked], sizes).addresses
            copies += [join_spans(each, sizes, form) for each, form in zip(found, self.forms)]
            addresses[:, picked] = found
        return Located(addresses, copies)

    def _fetch(self, rows: Rows, seed_key: int) -> _InMemory:
        try:
            chunk = self.dataset.fetch(Request(rows, columns=self.names, padded=False, seed_key=seed_key))
            arrays = [to_arrow(name, chunk.columns[name]) for name in self.names]
            return _InMemory(list(map(_flatten, self.names, arrays, self.forms)))
        except BadRows as bad:
            raise bad.first(rows) from None


def join_spans(addresses: Rows, counts: Rows, form: Numeric) -> Array:
    """The items of spans, one span after another. `addresses` then point into the result."""
    joined = allocate((int(counts.sum()), *form.shape), form.dtype)
    kernels.copy_spans(addresses, counts, form.item_bytes, joined.ctypes.data)
    return joined


def _flatten(name: str, array: pa.Array, form: Numeric) -> tuple[Rows, Array]:
    array = retype(array, pa.large_list(tensor_type(pa.from_numpy_dtype(form.dtype), form.shape)))
    offsets, items = items_of(array)
    if array.null_count:
        row = int(to_numpy(array.is_null())[0].argmax())
        raise BadRows({row: f"it is null; filter it out, or use .fill_null({{{name!r}: []}})"}, name)
    values, nulls = to_numpy(items)
    if nulls is not None and form.dtype.kind != "f":
        item = int(np.argwhere(nulls)[0, 0])
        row = int(np.searchsorted(offsets, item, "right")) - 1
        raise BadRows({row: f"item {item - offsets[row]} is null; use .fill_null, or .cast to floats"}, name)
    return offsets, values if nulls is None else np.where(nulls, form.dtype.type("nan"), values)


class _Reader(ABC):
    @abstractmethod
    def lengths(self, rows: Rows) -> Rows:
        """`[columns, rows]`."""

    @abstractmethod
    def locate(self, rows: Rows, firsts: Rows, counts: Rows) -> Located: ...


class _InMemory(_Reader):
    def __init__(self, columns: list[tuple[Rows, Array]]) -> None:
        self.columns = columns

    def lengths(self, rows: Rows) -> Rows:
        return np.stack([offsets[rows + 1] - offsets[rows] for offsets, _ in self.columns])

    def locate(self, rows: Rows, firsts: Rows, counts: Rows) -> Located:
        found = [
            items.ctypes.data + (offsets[rows] + firsts) * items[:1].nbytes for offsets, items in self.columns
        ]
        return Located(np.stack(found), self)


class _InStore(_Reader):
    def __init__(self, store: Stored, columns: Sequence[tuple[int, ...]]) -> None:
        self.table, self.columns = store.local.table, np.array(columns, np.int64)

    def _find(self, rows: Rows, firsts: Rows, counts: Rows) -> Located:
        table, found = self.table, np.empty((len(self.columns), len(rows)), np.int64)
        mapped, status = table.mapped, UNMAPPED
        while status == UNMAPPED:
            arguments = table.pointer, mapped.pointer, table.count, self.columns, found
            if (status := kernels.find_spans(rows, firsts, counts, *arguments)) == UNMAPPED:
                mapped = table.map(np.unique(table.shards_of(rows)))
        if status != DONE:
            shard = mapped.shards[int(table.shards_of(rows[status]))]
            raise CorruptStoreError(shard.name, f"row {rows[status]} does not match its checksum")
        return Located(found, mapped)

    def lengths(self, rows: Rows) -> Rows:
        return self._find(rows, _NONE, _NONE).addresses

    def locate(self, rows: Rows, firsts: Rows, counts: Rows) -> Located:
        addresses, *owners = self._find(rows, firsts, counts)
        for column, (*_, bits, is_boolean) in enumerate(self.columns.tolist()):
            if is_boolean:
                owners.append(allocate((int(counts.sum()), bits), bool))
                kernels.unpack_spans(addresses[column], counts, bits, owners[-1].ctypes.data)
        return Located(addresses, owners)


class _InView(_Reader):
    def __init__(self, view: RowView, below: _Reader) -> None:
        self.view, self.below = view, below

    def lengths(self, rows: Rows) -> Rows:
        return self.below.lengths(self.view.locate(rows))

    def locate(self, rows: Rows, firsts: Rows, counts: Rows) -> Located:
        return self.below.locate(self.view.locate(rows), firsts, counts)


class _InParts(_Reader):
    def __init__(self, starts: Rows, parts: list[_Reader], columns: int) -> None:
        self.starts, self.parts, self.columns = starts, parts, columns

    def _deal(self, rows: Rows) -> list[tuple[_Reader, Rows, Rows]]:
        dealt = groups(np.searchsorted(self.starts, rows, "right") - 1)
        return [(self.parts[number], picked, rows[picked] - self.starts[number]) for number, picked in dealt]

    def lengths(self, rows: Rows) -> Rows:
        lengths = np.empty((self.columns, len(rows)), np.int64)
        for part, picked, own in self._deal(rows):
            lengths[:, picked] = part.lengths(own)
        return lengths

    def locate(self, rows: Rows, firsts: Rows, counts: Rows) -> Located:
        addresses, owners = np.empty((self.columns, len(rows)), np.int64), []
        for part, picked, own in self._deal(rows):
            addresses[:, picked], owner = part.locate(own, firsts[picked], counts[picked])
            owners.append(owner)
        return Located(addresses, owners)


def _in_place(dataset: Dataset, names: list[str]) -> _Reader | None:
    if isinstance(dataset, Stored):
        return _in_store(dataset, names)
    if isinstance(dataset, Held):
        try:
            return _InMemory(
                [_flatten(name, dataset.columns[name], item_form(dataset, name)) for name in names]
            )
        except BadRows:  # The rows with nulls may not be in view.
            return None
    if isinstance(dataset, RowView):
        below = _in_place(dataset.parent, names)
        return below and _InView(dataset, below)
    if isinstance(dataset, Stepped) and (before := _names_before(dataset.step, names)):
        return _in_place(dataset.parent, before)
    if isinstance(dataset, Concatenated):
        kinds = {
            tuple(plain_type(part.schema.field(name).type) for name in names) for part in dataset.parents
        }
        parts = [reader for part in dataset.parents if len(kinds) == 1 and (reader := _in_place(part, names))]
        return _InParts(dataset.starts, parts, len(names)) if len(parts) == len(dataset.parents) else None
    return None


def _in_store(store: Stored, names: list[str]) -> _Reader | None:
    if store.local.table.count > MOST_MAPPED:
        return None
    columns = []
    for name in names:
        kind, first = store.local.layout.columns[name]
        end, form = first + buffer_count(kind), item_form(store, name)
        if not store.local.layout.null_buffers.isdisjoint(range(first, end)):
            return None
        is_boolean, length = form.dtype.kind == "b", getattr(kind, "list_size", -1)
        bits = form.item_bytes * (1 if is_boolean else 8)
        columns.append((first + 1 if length < 0 else -1, end - 1, length, bits, is_boolean))
    return _InStore(store, columns)


def _names_before(step: Step, names: list[str]) -> list[str] | None:
    """What columns are called below a step, or None if it may change them."""
    if isinstance(step, Rename):
        return [step.old.get(name, name) for name in names]
    if isinstance(step, Cast | FillNull | Apply):
        changed = step.outputs if isinstance(step, Apply) else step.settings
        return names if set(names).isdisjoint(changed) else None
    return names if isinstance(step, Select | SetPad) else None
