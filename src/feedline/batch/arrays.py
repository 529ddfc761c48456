"""NumPy arrays and Arrow arrays as views of one another.

Buffers are handled directly, because `pa.array` imports pandas, which takes longer than the rest of start-up.
"""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from feedline.batch.types import tensor_type

Array = NDArray[Any]
Rows = NDArray[np.int64]


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Like `np.empty`, from Arrow's pool: it reuses pages, where fresh ones cost five times the copy."""
    dtype = np.dtype(dtype)
    return np.ndarray(shape, dtype, pa.allocate_buffer(math.prod(shape) * dtype.itemsize))


def is_numeric(array: Array) -> bool:
    return array.dtype.kind in "biuf"


def from_numpy(array: Array) -> pa.Array:
    """A numeric array `[rows, ...]` as nested fixed-size lists. It shares memory where it can."""
    flat = np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1)
    element = pa.from_numpy_dtype(flat.dtype)
    data = np.packbits(flat, bitorder="little") if flat.dtype.kind == "b" else flat
    result = pa.Array.from_buffers(element, flat.size, [None, pa.py_buffer(data)])
    for axis in range(array.ndim - 1, 0, -1):
        kind, count = tensor_type(element, array.shape[axis:]), math.prod(array.shape[:axis])
        result = pa.Array.from_buffers(kind, count, [None], children=[result])
    return result


def from_offsets(offsets: Rows, items: pa.Array) -> pa.Array:
    """A ragged column whose row i is `items[offsets[i]:offsets[i + 1]]`."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64))]
    return pa.Array.from_buffers(pa.large_list(items.type), len(offsets) - 1, buffers, children=[items])


def offsets_from(lengths: Array) -> Rows:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def from_lengths(lengths: Array, items: pa.Array) -> pa.Array:
    return from_offsets(offsets_from(lengths), items)


def offsets_of(array: pa.Array) -> Rows:
    """The `len(array) + 1` offsets of a plain list, text or bytes column. The first need not be 0."""
    if not len(array):
        return np.zeros(1, np.int64)
    return np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, array.offset * 8)


def items_of(array: pa.Array) -> tuple[Rows, pa.Array]:
    """A plain ragged column as offsets from 0, and the items that they cover."""
    offsets = offsets_of(array)
    first, last = int(offsets[0]), int(offsets[-1])
    return offsets - first if first else offsets, array.values.slice(first, last - first)


def unpack_bits(buffer: pa.Buffer, start: int, count: int) -> NDArray[np.bool_]:
    packed = np.frombuffer(buffer, np.uint8)[start // 8 : (start + count + 7) // 8]
    return np.unpackbits(packed, bitorder="little")[start % 8 :][:count].view(np.bool_)


def to_numpy(array: pa.Array) -> tuple[Array, NDArray[np.bool_] | None]:
    """A plain dense column as `[rows, ...]`, and where its nulls are, if it has any.

    The result may share the column's memory. Values at nulls mean nothing.
    """
    count, kind = len(array), array.type
    if pa.types.is_fixed_size_list(kind):
        size = kind.list_size
        values, nulls = to_numpy(array.values.slice(array.offset * size, count * size))
        values = values.reshape(count, size, *values.shape[1:])
        nulls = None if nulls is None else nulls.reshape(values.shape)
    elif not count:
        return np.empty(0, kind.to_pandas_dtype()), None
    elif pa.types.is_boolean(kind):
        values, nulls = unpack_bits(array.buffers()[1], array.offset, count), None
    else:
        dtype = np.dtype(kind.to_pandas_dtype())
        values, nulls = np.frombuffer(array.buffers()[1], dtype, count, array.offset * dtype.itemsize), None
    if array.null_count:
        own = ~unpack_bits(array.buffers()[0], array.offset, count).reshape(count, *[1] * (values.ndim - 1))
        nulls = np.broadcast_to(own, values.shape) if nulls is None else nulls | own
    return values, nulls
