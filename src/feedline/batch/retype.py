"""The same values in another Arrow type: to the plain form, back from it, or into a wider schema."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.types as is_

from feedline.batch.arrays import from_lengths, from_numpy, to_numpy
from feedline.batch.types import is_ragged, item_type, plain_type
from feedline.errors import DataError

CAST_ERRORS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, pa.ArrowCapacityError)


def to_plain(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    target = plain_type(array.type)
    if isinstance(array, pa.ChunkedArray):
        return join([retype(chunk, target) for chunk in array.chunks] or [pa.nulls(0, target)])
    return retype(array, target)


def join(arrays: list[pa.Array]) -> pa.Array:
    return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)


def conform(data: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """`data` in `schema`, with nulls for columns that it lacks. A value that would change is an error."""
    if data.schema.equals(schema, check_metadata=True):
        return data
    present = dict(zip(data.schema.names, data.columns))
    arrays = []
    for field in schema:
        try:
            array = present.get(field.name)
            arrays.append(pa.nulls(len(data), field.type) if array is None else retype(array, field.type))
        except CAST_ERRORS as error:
            raise DataError(f"column {field.name!r} cannot become {field.type}: {error}") from None
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def retype(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Raises one of `CAST_ERRORS` if the values do not fit."""
    kind = array.type
    if kind == target:
        return array
    if isinstance(kind, pa.FixedShapeTensorType):
        return retype(_nest(array.storage, kind.shape), target)
    if isinstance(kind, pa.BaseExtensionType):
        return retype(array.storage, target)
    if is_.is_dictionary(kind):
        return retype(to_plain(array.dictionary).take(array.indices), target)
    if is_.is_run_end_encoded(kind):
        positions = np.arange(array.offset, array.offset + len(array))
        runs = np.searchsorted(to_numpy(array.run_ends)[0], positions, side="right")
        return retype(to_plain(array.values).take(from_numpy(runs)), target)
    if isinstance(target, pa.FixedShapeTensorType):
        flat = retype(array, plain_type(target))
        for _ in target.shape:
            flat = _fixed_items(flat)
        storage = _fixed(flat, math.prod(target.shape), len(array), _validity(array))
        return pa.ExtensionArray.from_storage(target, storage)
    if isinstance(target, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(target, retype(array, target.storage_type))
    if is_.is_null(kind):
        return pa.nulls(len(array), target)
    if is_.is_dictionary(target):
        return _encode(array, target)
    if is_.is_run_end_encoded(target):
        ends = from_numpy(np.arange(1, len(array) + 1)).cast(target.run_end_type)
        return pa.RunEndEncodedArray.from_arrays(ends, retype(array, target.value_type), target)
    if is_.is_struct(kind) and is_.is_struct(target):
        return _restructure(array, target)
    if all(is_ragged(each) or is_.is_fixed_size_list(each) for each in (kind, target)):
        return _relist(array, target)
    return array.cast(target)


def _validity(array: pa.Array) -> pa.Buffer | None:
    return array.is_valid().buffers()[1] if array.null_count else None


def _fixed(items: pa.Array, size: int, count: int, validity: pa.Buffer | None = None) -> pa.Array:
    return pa.Array.from_buffers(pa.list_(items.type, size), count, [validity], children=[items])


def _fixed_items(array: pa.Array) -> pa.Array:
    size = array.type.list_size
    return array.values.slice(array.offset * size, len(array) * size)


def _nest(flat: pa.Array, shape: list[int]) -> pa.Array:
    items = _fixed_items(flat)
    for axis in range(len(shape) - 1, 0, -1):
        items = _fixed(items, shape[axis], len(flat) * math.prod(shape[:axis]))
    return _fixed(items, shape[0], len(flat), _validity(flat)) if shape else items


def _encode(array: pa.Array, target: pa.DataType) -> pa.Array:
    if is_.is_nested(array.type):  # Arrow cannot look for repeats among these.
        indices = pa.array(np.arange(len(array)), mask=to_numpy(array.is_null())[0])
        values = array
    else:
        encoded = array.dictionary_encode()
        indices, values = encoded.indices, encoded.dictionary
    indices, values = indices.cast(target.index_type), retype(values, target.value_type)
    return pa.DictionaryArray.from_arrays(indices, values, ordered=target.ordered)


def _restructure(array: pa.Array, target: pa.DataType) -> pa.Array:
    names, wanted = [field.name for field in array.type], [field.name for field in target]
    if lost := set(names) - set(wanted):
        raise pa.ArrowInvalid(f"the field {min(lost)!r} would be lost")
    children = []
    for index, field in enumerate(target):
        if field.name in names:
            children.append(retype(array.field(index if names == wanted else field.name), field.type))
        else:
            children.append(pa.nulls(len(array), field.type))
    return pa.Array.from_buffers(target, len(array), [_validity(array)], children=children)


def _relist(array: pa.Array, target: pa.DataType) -> pa.Array:
    kind, count = array.type, len(array)
    if is_.is_fixed_size_list(kind):
        offsets, items = np.arange(count + 1) * kind.list_size, _fixed_items(array)
    elif is_.is_list_view(kind) or is_.is_large_list_view(kind):
        packed = from_lengths(to_numpy(array.value_lengths().fill_null(0))[0], array.flatten())
        offsets, items = to_numpy(packed.offsets)[0], packed.values
    else:
        offsets = to_numpy(array.offsets)[0].astype(np.int64) if count else np.zeros(1, np.int64)
        items = array.values.slice(int(offsets[0]), int(offsets[-1] - offsets[0]))
        offsets -= offsets[0]
    items, validity = retype(items, item_type(target)), _validity(array)
    if is_.is_fixed_size_list(target):
        if (np.diff(offsets) == target.list_size).all():
            return pa.Array.from_buffers(target, count, [validity], children=[items])
        buffers = [validity, pa.py_buffer(offsets)]  # Arrow makes room for null rows, or says what is wrong.
        return pa.Array.from_buffers(pa.large_list(items.type), count, buffers, children=[items]).cast(target)
    if not (is_.is_large_list(target) or is_.is_large_list_view(target)):
        if offsets[-1] >= 2**31:
            raise pa.ArrowCapacityError(f"too many items for {target}")
        offsets = offsets.astype(np.int32)
    buffers = [validity, pa.py_buffer(offsets)]
    if is_.is_list_view(target) or is_.is_large_list_view(target):
        buffers.append(pa.py_buffer(np.diff(offsets)))
    return pa.Array.from_buffers(target, count, buffers, children=[items])
