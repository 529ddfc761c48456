"""Python values, as users hand them over, to Arrow columns. No value is changed on the way."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, from_lengths, from_numpy, is_numeric
from feedline.batch.frameworks import as_numpy, framework_of
from feedline.batch.retype import CAST_ERRORS, to_plain
from feedline.batch.types import numeric
from feedline.errors import UnsupportedTypeError

_SHAPE, _DTYPE = attrgetter("shape"), attrgetter("dtype")


def from_values(name: str, values: Any, stack: bool = False) -> pa.Array:
    """A column from an array of any framework or a sequence with a value for each row.

    A sequence of arrays is ragged, unless `stack` is set and they all have one shape.
    """
    try:
        if isinstance(values, pa.Array):
            return values
        if isinstance(values, pa.ChunkedArray):
            return to_plain(values)
        if hasattr(values, "to_arrow"):  # A Polars series.
            return from_values(name, values.to_arrow())
        if isinstance(values, np.ma.MaskedArray) or hasattr(values, "iloc"):
            return from_values(name, pa.array(values))
        if framework_of(values):
            values = as_numpy(values)
            if is_numeric(values):
                return from_numpy(values)
            if values.ndim == 1 and values.dtype.kind in "Mm":
                return pa.array(values)
            if values.ndim == 1 and (fields := values.dtype.names):
                return pa.StructArray.from_arrays(
                    [from_values(name, values[each]) for each in fields], fields
                )
            values = values.tolist()
        return _from_sequence(values if isinstance(values, list) else list(values), stack)
    except (*CAST_ERRORS, OverflowError, ValueError) as error:
        raise UnsupportedTypeError(f"column {name!r} cannot be kept as one Arrow type: {error}") from None


def with_nulls(values: Sequence[Any], kind: pa.DataType) -> pa.Array | None:
    """Numeric rows back in the type that they came from, if some hold nulls and no value changes by it.

    Such a row is None or a list with None in it, so it cannot tell its type itself. The others can, and must agree.
    """
    form, typed = numeric(kind), [value for value in values if not _holds_null(value)]
    if form is None or len(typed) == len(values):
        return None
    if not all(isinstance(value, np.ndarray | np.generic) and value.dtype == form.dtype for value in typed):
        return None
    plain = [value.tolist() if isinstance(value, np.ndarray | np.generic) else value for value in values]
    with suppress(*CAST_ERRORS, ValueError, TypeError, OverflowError):
        array = pa.array(plain, kind)
        if repr(array.to_pylist()) == repr(plain):  # Unlike ==, this matches NaN, and tells 1 from 1.0.
            return array
    return None


def _holds_null(value: Any) -> bool:
    return value is None or (type(value) is list and any(map(_holds_null, value)))


def _from_sequence(values: list[Any], stack: bool) -> pa.Array:
    kinds = set(map(type, values))
    if kinds == {np.ndarray} and all(dtype.kind in "biuf" for dtype in set(map(_DTYPE, values))):
        return _from_arrays(values, stack)
    kinds -= {type(None)}
    if kinds and all(hasattr(kind, "ndim") and not issubclass(kind, np.generic) for kind in kinds):
        arrays = [None if value is None else as_numpy(value) for value in values]
        present = [array for array in arrays if array is not None]
        if all(map(is_numeric, present)):
            column = _from_arrays(present, stack)
            if len(present) == len(arrays):
                return column
            absent = np.array([array is None for array in arrays])
            return column.take(pa.array(np.cumsum(~absent) - 1, mask=absent))
        values = [None if array is None else array.tolist() for array in arrays]
    try:
        column = pa.array(values)
    except OverflowError:
        if kinds != {int}:
            raise
        column = pa.array(values, pa.uint64())
    _check_unmixed(values, column.type)
    return to_plain(column) if isinstance(column, pa.ChunkedArray) else column


def _check_unmixed(values: Iterable[Any], kind: pa.DataType) -> None:
    """Arrow would turn text beside bytes into bytes, True beside a float into 1.0, and cut a time off a date."""
    present = (value for value in values if value is not None)
    if pa.types.is_struct(kind):
        records = list(present)
        for field in kind:
            _check_unmixed((record.get(field.name) for record in records), field.type)
    elif pa.types.is_list(kind):
        _check_unmixed(chain.from_iterable(present), kind.value_type)
    elif pa.types.is_floating(kind) or pa.types.is_binary(kind) or pa.types.is_temporal(kind):
        values = list(values)
        names = {each.__name__ for each in set(map(type, values))}
        if len({_FAMILIES[name] for name in names if name in _FAMILIES}) > 1:
            raise ValueError("it mixes " + " and ".join(sorted(names - {"NoneType"})))
        if (
            "datetime" in names
            and len({getattr(each, "tzinfo", None) is None for each in filter(None, values)}) > 1
        ):
            raise ValueError("it mixes times with and without a time zone")


_FAMILIES = {"str": "text", "bytes": "bytes", "bool": "truth", "int": "number", "float": "number"}
_FAMILIES |= {"date": "day", "datetime": "moment"}


def _from_arrays(arrays: Sequence[Array], stack: bool) -> pa.Array:
    shapes, dtypes = set(map(_SHAPE, arrays)), set(map(_DTYPE, arrays))
    if len({len(shape) for shape in shapes}) > 1:
        raise ValueError("its arrays have different numbers of dimensions")
    # An empty array is float64 unless told otherwise, which says nothing about the column.
    if len(dtypes) > 1:
        dtypes = {array.dtype for array in arrays if array.size} or {arrays[0].dtype}
    dtype = np.result_type(*dtypes)
    if dtype.kind == "f" and any(each.kind in "iu" and each.itemsize == 8 for each in dtypes):
        raise ValueError(f"its arrays mix {' and '.join(sorted(map(str, dtypes)))}")
    if shapes == {()} or (stack and len(shapes) == 1):
        return from_numpy(np.array(arrays, dtype))
    lengths = np.fromiter(map(len, arrays), np.int64, len(arrays))
    if len({shape[1:] for shape in shapes}) == 1:
        return from_lengths(lengths, from_numpy(np.concatenate(arrays, dtype=dtype, casting="unsafe")))
    return from_lengths(lengths, _from_arrays([part for array in arrays for part in array], False))
