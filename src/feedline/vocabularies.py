"""`fl.vocabulary`: categories to ids."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as is_
import xxhash

from feedline.batch.arrays import Rows, allocate, from_numpy, offsets_of, to_numpy
from feedline.batch.batch import Batch
from feedline.batch.frameworks import as_numpy
from feedline.batch.retype import CAST_ERRORS, to_plain
from feedline.batch.types import check_columns, plain_type, type_name
from feedline.errors import DataError, NotFoundError, UnsupportedTypeError, UsageError
from feedline.kernels.lookup import find
from feedline.source.files import PathLike
from feedline.source.memory import as_source
from feedline.source.partition import Partition, Plan, raise_error
from feedline.source.run import check_inputs, engine_of
from feedline.source.transform import Transform, arrow_column
from feedline.store.storage import write_whole

_NUMBERS = {"unsigned": pa.uint64(), "integer": pa.int64(), "float": pa.float64()}
_KINDS = {"text": pa.large_string(), "boolean": pa.bool_(), **_NUMBERS}
_FIRST_ID = 2
_Counted = tuple[pa.Array, Rows]


def vocabulary(data: Any, column: str, min_count: int = 1) -> Vocabulary:
    """Number the values that occur at least `min_count` times in a column, or in the lists that it holds.

    Id 0 is null and id 1 is any other value. The rest go by falling count, and then by value.
    """
    if min_count < 1:
        raise UsageError(f"min_count must be at least 1, not {min_count}")
    plan: Plan = as_source(data).plan(exact=True)
    check_columns([column], plan.schema.names)
    kind = _KINDS[_kind_of(plan.schema.field(column)) or "text"]

    def count(_: int, partition: Partition) -> _Counted:
        tally = _Tally(kind)
        for block in partition.read(raise_error, [column]):
            values = _comparable(_items(to_plain(block.data[column])), kind, column).drop_null()
            tally.add(*_total(values, None))
        return tally.total()

    tally = _Tally(kind)
    for _, counted in engine_of(plan).run(count, dict(enumerate(plan.partitions))):
        tally.add(*counted)
    check_inputs(plan)
    values, counts = tally.total()
    order = to_numpy(pc.array_sort_indices(values))[0]
    order = order[np.argsort(-counts[order], kind="stable")][: np.count_nonzero(counts >= min_count)]
    return Vocabulary(column, values.take(from_numpy(order)), counts[order])


class Vocabulary:
    """Ids for the values of one column. `len` counts every id, so it is the size of an embedding table."""

    null_id, unknown_id = 0, 1

    def __init__(self, column: str, values: pa.Array, counts: Rows) -> None:
        self.column, self._values, self._counts = column, values, counts

    def __len__(self) -> int:
        return _FIRST_ID + len(self._values)

    @property
    def values(self) -> list[Any]:
        """The value of each id, with None for the first two."""
        return [None] * _FIRST_ID + self._values.to_pylist()

    @property
    def counts(self) -> dict[Any, int]:
        """How often each value occurred."""
        return dict(zip(self._values.to_pylist(), self._counts.tolist()))

    @cached_property
    def encode(self) -> Transform:
        """For `.map`: replaces the column with int64 ids."""
        return Encode(self.column, self._values)

    def decode(self, ids: Any) -> Any:
        """The value of an id, or nested lists for an array of them. Null and unknown give None."""
        ids = as_numpy(ids)
        if ids.size and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= len(self)):
            raise UsageError(f"ids must be whole numbers from 0 to {len(self) - 1}")
        return np.asarray(self._by_id[ids.astype(np.int64)], object).tolist()

    @cached_property
    def _by_id(self) -> np.ndarray:
        return np.array(self.values, object)

    def save(self, path: PathLike) -> None:
        """Write it as JSON, for `fl.Vocabulary.load`."""
        kind = _kind_of(pa.field(self.column, self._values.type))
        saved = {"column": self.column, "kind": kind, "first_id": _FIRST_ID}
        saved |= {"values": self._values.to_pylist(), "counts": self._counts.tolist()}
        location = os.path.abspath(os.path.expanduser(path))
        os.makedirs(os.path.dirname(location), exist_ok=True)
        write_whole(location, json.dumps(saved, ensure_ascii=False).encode())

    @classmethod
    def load(cls, path: PathLike) -> Vocabulary:
        if not os.path.isfile(os.path.expanduser(path)):
            raise NotFoundError(f"there is no saved vocabulary at {path}")
        with open(os.path.expanduser(path), "rb") as file:
            try:
                saved = json.load(file)
                values = pa.array(saved["values"], _KINDS[saved["kind"]])
                if not pc.count_distinct(values).as_py() == len(values) == len(saved["counts"]):
                    raise ValueError("it needs different values, and a count for each")
                return cls(saved["column"], values, np.array(saved["counts"], np.int64))
            except (*CAST_ERRORS, ValueError, KeyError, TypeError, OverflowError) as error:
                raise DataError(f"{path} is not a saved vocabulary: {error!r}") from None

    def __repr__(self) -> str:
        return f"Vocabulary({self.column!r}, {len(self._values):,} values, with ids for null and unknown)"


class Encode(Transform):
    def __init__(self, column: str, values: pa.Array) -> None:
        self.inputs, self._kind, self._count = [column], values.type, len(values)
        self._known, self._known_at = _as_bytes(values)
        self._slots = _indexed(values)[0]
        digest = xxhash.xxh3_128(self._known_at.data)
        digest.update(self._known[: self._known_at[-1]].data)
        self.recipe = [column, str(values.type), digest.hexdigest()]

    def fields(self, schema: pa.Schema) -> list[pa.Field]:
        field = schema.field(self.inputs[0])
        kinds = {_kind_of(field), _kind_of(field.with_type(self._kind))} - {None}
        if len(kinds) > 1 and not kinds <= _NUMBERS.keys() and self._count:
            raise UnsupportedTypeError(
                f"column {field.name!r} is {type_name(field.type)}, but the vocabulary was made from "
                f"{type_name(self._kind)}; declare the same type for both, with columns= or .cast"
            )
        return [pa.field(field.name, _id_type(plain_type(field.type)))]

    def __call__(self, batch: Batch) -> Mapping[str, Any]:
        try:
            if not isinstance(batch, Batch):
                batch[self.inputs[0]]
        except TypeError, LookupError:
            raise UsageError(
                f"encode takes a batch with the column {self.inputs[0]!r}; use dataset.map(vocabulary.encode), "
                f"or vocabulary.encode({{{self.inputs[0]!r}: values}})"
            ) from None
        column = arrow_column(batch, self.inputs[0])
        return {self.inputs[0]: self._nested_ids(column) if _is_list(column.type) else self._ids(column)}

    def _nested_ids(self, column: pa.Array) -> pa.Array:
        if not _is_list(column.type):
            return from_numpy(self._ids(column))
        own, items = column.buffers()[: column.type.num_buffers], self._nested_ids(column.values)
        return pa.Array.from_buffers(_id_type(column.type), len(column), own, -1, column.offset, [items])

    def _ids(self, values: pa.Array) -> Rows:
        if not self._count:
            return np.where(to_numpy(values.is_null(nan_is_null=True))[0], 0, Vocabulary.unknown_id)
        values = _comparable(values, self._kind, self.inputs[0])
        (data, at), ids = _as_bytes(values), np.empty(len(values), np.int64)
        find(self._slots, self._known.ctypes.data, self._known_at, data.ctypes.data, at, False, ids)
        ids += _FIRST_ID  # This also takes the -1 of a value that was not found to the unknown id.
        if values.null_count:
            ids[to_numpy(values.is_null())[0]] = Vocabulary.null_id
        return ids


class _Tally:
    """Counts that are merged whenever they have doubled, so that memory follows the number of values."""

    def __init__(self, kind: pa.DataType) -> None:
        self.parts: list[_Counted] = [(pa.nulls(0, kind), np.empty(0, np.int64))]
        self.waiting = 0

    def add(self, values: pa.Array, counts: Rows) -> None:
        self.parts.append((values, counts))
        self.waiting += len(values)
        if self.waiting > 2 * len(self.parts[0][0]) + (1 << 20):
            self.parts, self.waiting = [self.total()], 0

    def total(self) -> _Counted:
        parts: Sequence[_Counted] = [part for part in self.parts if len(part[0])] or self.parts[:1]
        if len(parts) == 1:
            return parts[0]
        values, counts = zip(*parts)
        return _total(pa.concat_arrays(values), np.concatenate(counts))


def _indexed(values: pa.Array) -> tuple[Rows, Rows]:
    """A hash table of values that are not null, and the row at which each value first comes."""
    (data, at), firsts = _as_bytes(values), allocate((len(values),), np.int64)
    slots = allocate((1 << (2 * len(values)).bit_length(),), np.int64)
    slots[:] = 0
    find(slots, data.ctypes.data, at, data.ctypes.data, at, True, firsts)
    return slots, firsts


def _total(values: pa.Array, counts: Rows | None) -> _Counted:
    totals = np.bincount(_indexed(values)[1], counts)
    firsts = np.flatnonzero(totals > 0)
    return values.take(from_numpy(firsts)), totals[firsts].astype(np.int64)


def _is_list(kind: pa.DataType) -> bool:
    return bool(is_.is_large_list(kind) or is_.is_fixed_size_list(kind))


def _items(column: pa.Array) -> pa.Array:
    return _items(column.flatten()) if _is_list(column.type) else column


def _id_type(kind: pa.DataType) -> pa.DataType:
    if is_.is_fixed_size_list(kind):
        return pa.list_(_id_type(kind.value_type), kind.list_size)
    return pa.large_list(_id_type(kind.value_type)) if _is_list(kind) else pa.int64()


def _kind_of(field: pa.Field) -> str | None:
    """Its key in `_KINDS`, or None for a column of nothing but nulls."""
    kind = plain_type(field.type)
    while _is_list(kind):
        kind = kind.value_type
    tests = is_.is_large_string, is_.is_boolean, is_.is_uint64, is_.is_integer, is_.is_floating
    name = next((name for name, test in zip(_KINDS, tests) if test(kind)), None)
    if name is None and not is_.is_null(kind):
        raise UnsupportedTypeError(
            f"a vocabulary takes text, numbers, booleans or lists of them, and {field.name!r} is "
            f"{type_name(field.type)}; use .cast({{{field.name!r}: 'string'}})"
        )
    return name


def _comparable(values: pa.Array, kind: pa.DataType, column: str) -> pa.Array:
    """In the vocabulary's type, and with equal bytes for equal values. NaN counts as null."""
    if is_.is_floating(values.type):
        numbers, absent = to_numpy(values)[0] + np.float64(0), values.is_null(nan_is_null=True)
        buffers = [pc.invert(absent).buffers()[1], pa.py_buffer(numbers)]
        values = pa.Array.from_buffers(pa.float64(), len(values), buffers)
    try:
        return values if values.type == kind else values.cast(kind)
    except CAST_ERRORS as error:
        raise DataError(f"column {column!r} does not fit a vocabulary of {kind}: {error}") from None


def _as_bytes(values: pa.Array) -> tuple[np.ndarray, Rows]:
    """The bytes of all values, and where each starts."""
    if is_.is_large_string(values.type):
        return np.frombuffer(values.buffers()[2] or b"", np.uint8), offsets_of(values).copy()
    numbers = to_numpy(values)[0]
    return numbers.view(np.uint8), np.arange(len(values) + 1) * numbers.itemsize
