"""A column in flight, and its conversion to batches, to rows and to Arrow."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, allocate, from_numpy, items_of, to_numpy
from feedline.batch.padding import Pad, Pieces, pad_rows, unpad
from feedline.batch.retype import join, retype, to_plain
from feedline.batch.types import numeric, plain_type, type_name, unify
from feedline.batch.values import from_values
from feedline.errors import BadRows, DataError

type Column = Array | pa.Array | Pieces
"""Dense numbers `[rows, ...]`; any Arrow array; or values that are already cut into batches."""


def cut(values: Any, bounds: Sequence[int]) -> list[Any]:
    return [values] if len(bounds) == 2 else [values[start:stop] for start, stop in pairwise(bounds)]


def is_ragged_column(column: Column) -> bool:
    """Whether a batch holds it padded."""
    if isinstance(column, np.ndarray):
        return False
    if isinstance(column, Pieces):
        return column.lengths is not None
    form = numeric(plain_type(column.type))
    return form is not None and form.ragged


def to_pieces(name: str, column: Column, pad: Pad, bounds: Sequence[int], lists: bool = True) -> Pieces:
    """What each batch holds for a column. Unless `lists`, what would be a Python list stays in Arrow."""
    if isinstance(column, np.ndarray):
        return Pieces(cut(column, bounds))
    if isinstance(column, Pieces):
        if column.lengths is None or column.pad == pad:
            return column
        column = to_arrow(name, column)
    form = numeric(plain_type(column.type))
    if form is None:
        return Pieces(cut(column.to_pylist() if lists else column, bounds))
    column = to_plain(column)
    if not form.ragged:
        return Pieces(cut(_dense(name, column, own=True), bounds))
    if column.null_count:
        raise DataError(f"column {name!r} has null rows; replace them with .fill_null({{{name!r}: []}})")
    offsets, items = items_of(column)
    check_lengths(name, np.diff(offsets), pad)
    return pad_rows(name, offsets, _dense(name, items, own=False), pad, bounds)


def check_lengths(name: str, lengths: Array, pad: Pad) -> None:
    if pad.length is not None and len(lengths) and lengths.max() > pad.length:
        reason = "expected at most {} items, the length given to .pad, found {}; rows are never cut"
        rows = np.flatnonzero(lengths > pad.length)
        raise BadRows({int(row): reason.format(pad.length, lengths[row]) for row in rows}, name)


def _dense(name: str, column: pa.Array, own: bool) -> Array:
    values, nulls = to_numpy(column)
    if nulls is not None and values.dtype.kind != "f":
        raise DataError(
            f"column {name!r} has nulls, which an array of {values.dtype} cannot hold; "
            f"replace them with .fill_null({{{name!r}: value}}), or read it as Arrow"
        )
    if own or nulls is not None:
        shared, values = values, allocate(values.shape, values.dtype)
        values[...] = shared
        if nulls is not None:
            np.putmask(values, nulls, np.nan)
    return values


def to_rows(column: Column) -> Sequence[Any]:
    """Each row's value: unpadded, with NumPy scalars for numbers and None for null."""
    if isinstance(column, np.ndarray):
        return list(column)
    if isinstance(column, Pieces):
        if column.lengths is None:
            return list(chain.from_iterable(column.values))
        left = column.pad.side == "left"
        return [
            padded[row, padded.shape[1] - length :] if left else padded[row, :length]
            for padded, lengths in zip(column.values, column.lengths)
            for row, length in enumerate(lengths.tolist())
        ]
    form = numeric(plain_type(column.type))
    if form is None:
        return column.to_pylist()
    column = to_plain(column)
    offsets, items = items_of(column) if form.ragged else (None, column)
    values, nulls = to_numpy(items)
    rows = list(values.copy()) if offsets is None else cut(values.copy(), offsets.tolist())
    if nulls is not None or column.null_count:
        each = (
            [False] * len(rows)
            if nulls is None
            else nulls
            if offsets is None
            else cut(nulls, offsets.tolist())
        )
        for index, (holes, absent) in enumerate(zip(each, to_numpy(column.is_null())[0])):
            if absent or np.any(holes):
                rows[index] = column[index].as_py()
    return rows


def to_arrow(name: str, column: Column) -> pa.Array:
    if isinstance(column, np.ndarray):
        return from_numpy(column)
    if not isinstance(column, Pieces):
        return column
    if column.lengths is None:
        return join_arrays(name, [from_values(name, piece) for piece in column.values])
    return join_arrays(name, [unpad(*piece, column.pad.side) for piece in zip(column.values, column.lengths)])


def join_arrays(name: str, arrays: list[pa.Array]) -> pa.Array:
    """What a function returned for several batches, as one array."""
    kind = arrays[0].type
    for array in arrays[1:]:
        kind = widen(name, kind, array.type)
    return join([retype(array, kind) for array in arrays])


def widen(name: str, a: pa.DataType, b: pa.DataType) -> pa.DataType:
    kind = unify(a, b)
    # Dense arrays whose width changes have most likely been padded, and padding must not become data.
    if kind is None or (pa.types.is_large_list(kind) and all(map(pa.types.is_fixed_size_list, (a, b)))):
        raise DataError(
            f"column {name!r} is {type_name(a)} in one batch and {type_name(b)} in another; "
            "return one type, and a list of arrays for rows of different lengths"
        )
    return kind
