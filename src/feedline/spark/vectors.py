"""Spark ML's vectors, dense or sparse, as lists of floats."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import from_lengths, from_numpy, items_of, to_numpy
from feedline.batch.retype import conform, to_plain
from feedline.batch.types import plain_type
from feedline.errors import DataError
from feedline.settings import limits
from feedline.source.partition import PARTITION_BYTES

_SPARSE = 0


class _TooLarge(Exception):
    pass


def densified(data: pa.RecordBatch, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """`data` in `schema`, which has a list wherever `data` has a vector. Sparse rows grow, so it may be cut."""
    most, columns = limits.tensor_bytes if len(data) == 1 else PARTITION_BYTES, []
    try:
        for column, field in zip(data.columns, schema):
            target = plain_type(field.type)
            columns.append(
                column if plain_type(column.type) == target else _convert(to_plain(column), target, most)
            )
    except _TooLarge:
        if len(data) == 1:
            raise DataError(
                f"column {field.name!r} has a vector of over fl.limits.tensor_bytes = {most:,} bytes when dense"
            ) from None
        yield from densified(data.slice(0, len(data) // 2), schema)
        yield from densified(data.slice(len(data) // 2), schema)
    else:
        if len(data):
            yield conform(pa.record_batch(columns, schema.names), schema)


def _convert(array: pa.Array, target: pa.DataType, most: int) -> pa.Array:
    if pa.types.is_large_list(array.type):
        offsets, items = items_of(array)
        return _lists(np.diff(offsets), _convert(items, target.value_type, most), array)
    if not pa.types.is_struct(array.type):
        return array
    if not pa.types.is_struct(target):
        return _dense(array, most)
    children = [_convert(child, field.type, most) for child, field in zip(array.flatten(), target)]
    return pa.StructArray.from_arrays(children, [field.name for field in target], mask=array.is_null())


def _dense(vectors: pa.Array, most: int) -> pa.Array:
    kinds, sizes, indices, values = vectors.flatten()
    sparse = to_numpy(kinds.fill_null(1))[0] == _SPARSE
    if not sparse.any():
        return values
    offsets, items = items_of(values)
    counts = np.diff(offsets)
    lengths = np.where(sparse, to_numpy(sizes)[0], counts)
    if lengths.sum() * 8 > most:
        raise _TooLarge
    places = np.arange(len(items)) - np.repeat(offsets[:-1], counts)
    places[np.repeat(sparse, counts)] = to_numpy(items_of(indices)[1])[0]
    dense = np.zeros(lengths.sum())
    dense[places + np.repeat(np.cumsum(lengths) - lengths, counts)] = to_numpy(items)[0]
    return _lists(lengths, from_numpy(dense), vectors)


def _lists(lengths: np.ndarray, items: pa.Array, like: pa.Array) -> pa.Array:
    """Lists that are null where `like` is."""
    lists = from_lengths(lengths, items)
    return (
        pa.LargeListArray.from_arrays(lists.offsets, items, mask=like.is_null()) if like.null_count else lists
    )
