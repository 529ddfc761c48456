"""Runs of rows of HDF5 datasets, as Arrow columns."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, allocate, from_lengths, from_numpy, offsets_from
from feedline.batch.layouts import Padded
from feedline.batch.texts import from_buffer, from_bytes
from feedline.errors import DataError, UnsupportedTypeError
from feedline.extras import require
from feedline.kernels import lzf
from feedline.readers.ndarrays import Header, check_fit, nested, ragged_field, to_column, unpadded
from feedline.source.files import InputFile


@dataclass(frozen=True)
class Contiguous:
    """A dataset of numbers that lie in the file as they would in memory. h5py reads on one thread at a time."""

    header: Header
    start: int

    @staticmethod
    def of(file: InputFile, dataset: Any) -> Contiguous | None:
        start, dtype, size = dataset.id.get_offset(), dataset.dtype, dataset.nbytes
        if start is None or dtype.kind not in "iuf" or dataset.id.get_storage_size() != size:
            return None
        if type(file) is InputFile and dataset.file.filename != file.location:  # Its group is a link.
            return None
        is_standard = dataset.id.get_type() == require("h5py.h5t", "hdf5").py_create(dtype)
        is_whole = start + size <= file.size
        return Contiguous(Header(dataset.shape, dtype), start) if is_standard and is_whole else None

    def read(self, file: InputFile, start: int, stop: int) -> Array:
        size = self.header.row_bytes
        return self.header.rows_of(
            file.read(self.start + start * size, self.start + stop * size), stop - start
        )


@dataclass(frozen=True)
class Column:
    path: str
    part: int | str | None = None
    """The position on the second axis, or the field of a compound type, if it is not the whole dataset."""
    lengths: Column | None = None
    padded: Padded | None = None

    def field(self, file: InputFile, root: Any, name: str) -> pa.Field:
        dataset = root[self.path]
        if dataset.external or dataset.is_virtual:
            raise DataError(f"{file.path}: {self.path!r} lies in other files; read those instead")
        empty = self._part(np.empty((0, *dataset.shape[1:]), dataset.dtype))
        if (item := _variable(empty.dtype)) is None:
            field = Header(empty.shape, empty.dtype).field(file, name)
            return ragged_field(field, self.padded) if self.padded else field
        try:
            return pa.field(name, _from_objects(empty, item).type)
        except TypeError:
            raise UnsupportedTypeError(f"{file.path}: {self.path!r} holds lists of {item}") from None

    def is_text(self, root: Any) -> bool:
        dtype = root[self.path].dtype
        dtype = (dtype[self.part] if isinstance(self.part, str) else dtype).base
        return dtype.kind == "S" or isinstance(_variable(dtype), type)

    def read(self, root: Any, start: int, stop: int, arrays: dict[str, Array]) -> pa.Array:
        """`arrays` has what was read already, by path. `root` is used only for what it lacks."""
        if self.lengths is None or self.padded is None:
            values = self._values(root, start, stop, arrays)
            item = _variable(values.dtype)
            return to_column(values) if item is None else _from_objects(values, item)
        dataset, lengths = root[self.path], self.lengths._values(root, start, stop, arrays)
        side, shape = self.padded.pad.side, dataset.shape
        row_chunks = dataset.chunks == (1, *shape[1:]) and dataset.dtype.kind in "biuf"
        if side == "right" and row_chunks and _filters(dataset) == [b"lzf"]:
            check_fit(self.path, lengths, shape[1])
            return from_lengths(lengths, from_numpy(_row_starts(dataset, start, lengths)))
        step = max(1, (16 << 20) // max(1, math.prod(shape[1:]) * dataset.dtype.itemsize))
        spans = [(at, min(at + step, stop)) for at in range(start, stop, step)]
        pieces = [unpadded(self.path, dataset[a:b], lengths[a - start : b - start], side) for a, b in spans]
        return pa.concat_arrays(pieces)

    def _values(self, root: Any, start: int, stop: int, arrays: dict[str, Array]) -> Array:
        if self.path not in arrays:
            dataset = root[self.path]
            if dataset.dtype.kind in "biuf" and dataset.size:
                arrays[self.path] = allocate((stop - start, *dataset.shape[1:]), dataset.dtype)
                dataset.read_direct(arrays[self.path], slice(start, stop))
            else:
                arrays[self.path] = dataset[start:stop].view(dataset.dtype.base)
        return self._part(arrays[self.path])

    def _part(self, values: Array) -> Array:
        if self.part is None:
            return values
        return values[self.part] if isinstance(self.part, str) else values[:, self.part]


def _variable(dtype: np.dtype[Any]) -> Any:
    """For a variable-length type: `str`, `bytes`, or the type of its items."""
    return dtype.metadata.get("vlen") if dtype.metadata else None


def _filters(dataset: Any) -> list[bytes]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(index)[3] for index in range(properties.get_nfilters())]


def _from_objects(values: Array, item: Any) -> pa.Array:
    flat = values.reshape(-1).tolist()
    if item is str or item is bytes:
        return nested(from_bytes(flat), values.shape)
    lengths = np.fromiter(map(len, flat), np.int64, len(flat))
    items = np.concatenate(flat, dtype=item) if flat else np.empty(0, item)
    if item == np.uint8:
        return nested(from_buffer(pa.large_binary(), offsets_from(lengths), items), values.shape)
    return nested(from_lengths(lengths, to_column(items)), values.shape)


def _row_starts(dataset: Any, first: int, lengths: Array) -> Array:
    """The first `lengths[i]` items of each row. The padding, which is most of a chunk, is never expanded."""
    offsets, zeros = offsets_from(lengths).tolist(), (0,) * (dataset.ndim - 1)
    items = allocate((offsets[-1], *dataset.shape[2:]), dataset.dtype)
    read_chunk = dataset.id.read_direct_chunk
    content, size = items.reshape(-1).view(np.uint8), math.prod(items.shape[1:]) * items.itemsize
    for row, (start, stop) in enumerate(pairwise(offsets), first):
        try:
            skipped, chunk = read_chunk((row, *zeros))
        except MemoryError, OSError, RuntimeError, ValueError:
            # h5py raises any of these for a chunk that was never written. A plain read tells that from damage.
            skipped = True
        if skipped:
            items[start:stop] = dataset[row, : stop - start]
        elif not lzf.decode_start(np.frombuffer(chunk, np.uint8), content[start * size : stop * size]):
            raise ValueError(f"row {row} of {dataset.name!r} is damaged")
    return items
