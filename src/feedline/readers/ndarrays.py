"""What the readers of npy, npz and HDF5 share: arrays whose first axis is the rows, as columns."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, from_numpy, offsets_from
from feedline.batch.layouts import Padded
from feedline.batch.padding import real_positions, unpad
from feedline.batch.texts import from_buffer
from feedline.batch.types import check_columns
from feedline.errors import DataError, UnsupportedTypeError
from feedline.readers.binary import check_row_size
from feedline.source.files import InputFile

BLOCK_BYTES = 4 << 20


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran: bool = False

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def rows_of(self, content: Any, count: int) -> Array:
        """`count` rows from their bytes."""
        return np.ndarray((count, *self.shape[1:]), self.dtype, content, order="F" if self.fortran else "C")

    def field(self, file: InputFile, name: str) -> pa.Field:
        check_row_size(file, name, self.row_bytes)
        try:
            return pa.field(name, to_column(np.empty((0, *self.shape[1:]), self.dtype)).type)
        except TypeError:
            why = "pickled objects, which are not loaded" if self.dtype.hasobject else f"{self.dtype} values"
            raise UnsupportedTypeError(f"{file.path}: {name!r} holds {why}; save numbers or text") from None


def read_header(stream: Any) -> Header:
    """Of the npy data that `stream` is at. It raises ValueError for anything else."""
    version = np.lib.format.read_magic(stream)
    parse = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    try:
        shape, fortran, dtype = parse(stream)
    except Exception as error:  # It is Python source, and NumPy lets through what the tokenizer raises.
        raise ValueError(f"its header is damaged: {error}") from None
    if version >= (3, 0) and dtype.names:  # Its names are in UTF-8.
        dtype.names = tuple(name.encode("latin1").decode() for name in dtype.names)
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    return Header(shape, dtype, fortran and len(shape) > 1)


def read_exactly(stream: Any, size: int) -> Any:
    content = stream.read_buffer(size) if isinstance(stream, pa.NativeFile) else stream.read(size)
    if len(content) < size:
        raise ValueError("it is cut short")
    return content


def choose_arrays(
    file: InputFile,
    shapes: Mapping[str, tuple[int, ...]],
    arrays: Sequence[str] | None,
    padded: Mapping[str, Padded],
) -> tuple[list[str], int]:
    """The arrays that become columns, and their number of rows."""
    lengths = {each.lengths for name, each in padded.items() if name in shapes}
    names = [name for name in shapes if name not in lengths] if arrays is None else list(arrays)
    check_columns(names, list(shapes))
    counts = {name: shapes[name][:1] for name in names}
    if not counts:
        raise DataError(f"{file.path} holds no arrays")
    if len(set(counts.values())) > 1 or () in counts.values():
        listed = ", ".join(f"{name!r} is {list(shapes[name])}" for name in names[:20])
        raise DataError(
            f"the arrays of {file.path} must have the same number of rows, but {listed}; "
            "choose some with arrays=[...]"
        )
    for name in padded.keys() & counts:
        if len(shapes[name]) < 2 or shapes.get(padded[name].lengths) != counts[name]:
            raise DataError(
                f"{file.path}: {padded[name].lengths!r} must have a length for each row of {name!r}"
            )
    return names, counts[names[0]][0]


def ragged_field(field: pa.Field, padded: Padded) -> pa.Field:
    return padded.pad.attach(field.with_type(pa.large_list(field.type.value_type)))


def check_fit(name: str, lengths: Array, width: int) -> None:
    if lengths.dtype.kind not in "iu" or lengths.min(initial=0) < 0 or lengths.max(initial=0) > width:
        raise ValueError(f"the lengths of {name!r} must be whole numbers from 0 to {width}")


def unpadded(name: str, values: Array, lengths: Array, side: str) -> pa.Array:
    check_fit(name, lengths, values.shape[1])
    return unpad(values, lengths, side)


def nested(flat: pa.Array, shape: tuple[int, ...]) -> pa.Array:
    for axis in range(len(shape) - 1, 0, -1):
        kind = pa.list_(flat.type, shape[axis])
        flat = pa.Array.from_buffers(kind, math.prod(shape[:axis]), [None], children=[flat])
    return flat


def to_column(array: Array) -> pa.Array:
    """Raises TypeError for values that Arrow has no type for."""
    dtype = array.dtype
    if dtype.kind in "biuf" and dtype.itemsize <= 8:
        return from_numpy(array)
    if dtype.hasobject or dtype.kind not in "SUMmV":
        raise TypeError(dtype)
    if dtype.names:
        flat = array.reshape(-1)
        fields = [to_column(flat[name]) for name in dtype.names]
        return nested(pa.StructArray.from_arrays(fields, dtype.names), array.shape)
    flat = np.ascontiguousarray(array, dtype.newbyteorder("=")).reshape(-1)
    return nested(_times(flat) if dtype.kind in "Mm" else _strings(flat), array.shape)


def _times(flat: Array) -> pa.Array:
    (unit, count), kind = np.datetime_data(flat.dtype), flat.dtype.kind
    if unit in ("ps", "fs", "as", "generic") or (kind == "m" and unit in "YM"):
        raise TypeError(flat.dtype)
    if unit not in ("s", "ms", "us", "ns"):
        unit = "D" if kind == "M" and unit in "YMWD" else "s"
    return pa.array(flat.astype(f"{kind}8[{unit}]", copy=count > 1))


def _strings(flat: Array) -> pa.Array:
    """Arrow's own conversion would end a string at its first NUL."""
    is_text = flat.dtype.kind == "U"
    unit = np.dtype(np.uint32 if is_text else np.uint8)
    width = flat.dtype.itemsize // unit.itemsize
    lengths = np.full(len(flat), width) if flat.dtype.kind == "V" else np.strings.str_len(flat)
    units = np.ndarray((len(flat), width), unit, flat.view(np.uint8))[real_positions(lengths, width, "right")]
    offsets = offsets_from(lengths)
    if not is_text:
        return from_buffer(pa.large_binary(), offsets, units)
    if units.max(initial=0) < 128:
        return from_buffer(pa.large_string(), offsets, units.astype(np.uint8))
    sizes = 1 + np.searchsorted([0x80, 0x800, 0x10000], units, side="right")
    return from_buffer(pa.large_string(), offsets_from(sizes)[offsets], str(units.data, "utf-32-le").encode())
