"""Record batches to the datasets of an HDF5 file. Padded rows are handed over as ready-made LZF chunks."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import allocate, items_of, to_numpy
from feedline.batch.padding import DEFAULT_PAD, Pad
from feedline.batch.types import numeric
from feedline.exporters.dense import bytes_of, in_multiples, row_shape
from feedline.exporters.faults import Faults
from feedline.extras import require
from feedline.kernels import lzf
from feedline.source.run import in_order

_CHUNK_BYTES, _MOST_CHUNK_ROWS, _JOB_PADDED_BYTES = 64 << 10, 4096, 512 << 20


@dataclass
class Target:
    """A column's dataset."""

    path: str
    kind: pa.DataType
    width: int = 0
    pad: Pad = DEFAULT_PAD
    single_rows: bool = False
    """Whether each row is a compressed chunk of its own, however small."""

    def __post_init__(self) -> None:
        self.form = form = numeric(self.kind)
        self.ragged = bool(form and form.ragged)
        self.shape = row_shape(self.path, form, self.width) if form else ()
        self.row_bytes = math.prod(self.shape) * form.dtype.itemsize if form else 16
        # Powers of two, so that a multiple of the largest suits every dataset.
        fitting = min(_CHUNK_BYTES // max(self.row_bytes, 1), _MOST_CHUNK_ROWS)
        self.chunk_rows = 1 if self.single_rows else 1 << max(fitting.bit_length() - 1, 0)

    def create(self, h5py: Any, file: Any) -> Any:
        text = h5py.string_dtype() if pa.types.is_large_string(self.kind) else h5py.vlen_dtype(np.uint8)
        return file.create_dataset(
            self.path,
            (0, *self.shape),
            self.form.dtype if self.form else text,
            maxshape=(None, *(size or None for size in self.shape)),
            chunks=(self.chunk_rows, *(size or 1 for size in self.shape)),
            compression="lzf" if self.ragged or self.single_rows else None,
            fill_time="never" if self.form else None,
        )

    def encode(self, array: pa.Array) -> Any:
        if pa.types.is_large_string(self.kind):
            return array.view(pa.large_binary()).to_numpy(zero_copy_only=False)
        if self.form is None:
            offsets, content = bytes_of(array.cast(pa.large_binary()))
            return np.fromiter(np.split(content, offsets[1:-1]), object, len(array))
        if not self.ragged:
            return to_numpy(array)[0]
        offsets, items = items_of(array)
        values, chunks = np.ascontiguousarray(to_numpy(items)[0]), -(-len(array) // self.chunk_rows)
        rows, filler = chunks * self.chunk_rows, self.pad.filler(values.dtype, self.path)
        out = allocate((lzf.most_bytes(values.nbytes, rows * self.row_bytes, rows),), np.uint8)
        ends, seen = np.empty(chunks, np.int64), np.zeros(4096, np.int64)
        starts, fill = values.ctypes.data + offsets * self.form.item_bytes, np.tile(filler, 8).view(np.int64)
        left = self.pad.side == "left"
        lzf.encode_chunks(starts, self.row_bytes, left, fill[0], self.chunk_rows, out.ctypes.data, ends, seen)
        return out.data, ends.tolist()

    def append(self, dataset: Any, first: int, count: int, encoded: Any) -> None:
        dataset.id.set_extent((first + count, *self.shape))
        if not self.row_bytes:
            return
        if not self.ragged:
            space = dataset.id.get_space()
            space.select_hyperslab((first, *[0] * len(self.shape)), (count, *self.shape))
            source = require("h5py.h5s", "hdf5").create_simple((count, *self.shape))
            dataset.id.write(source, space, np.ascontiguousarray(encoded).view(dataset.dtype))
            return
        (content, ends), write, zeros = encoded, dataset.id.write_direct_chunk, (0,) * len(self.shape)
        for row, start, end in zip(range(first, first + count, self.chunk_rows), [0, *ends], ends):
            write((row, *zeros), content[start:end])


def check_text(name: str, array: pa.Array, faults: Faults) -> None:
    if pa.types.is_large_string(array.type):
        offsets, content = bytes_of(array)
        if not content.all():
            rows = np.diff(np.searchsorted(np.flatnonzero(content == 0), offsets)) > 0
            faults.add(name, rows, "found a NUL character, which ends a string in HDF5")


def write_hdf5(
    path: str, targets: Sequence[Target], batches: Iterable[pa.RecordBatch], attributes: Mapping[str, str]
) -> int:
    """Each batch has a column for each target. Returns the number of rows."""
    h5py, rows = require("h5py", "hdf5"), 0
    multiple = max(target.chunk_rows if target.ragged else 1 for target in targets)
    padded_bytes = max(1, sum(target.row_bytes for target in targets))
    most = multiple * max(1, _JOB_PADDED_BYTES // (padded_bytes * multiple))

    def parts() -> Iterator[pa.RecordBatch]:
        for data in in_multiples(batches, multiple):
            yield from (data.slice(start, most) for start in range(0, len(data), most))

    def encode(data: pa.RecordBatch) -> tuple[int, list[Any]]:
        return len(data), [target.encode(array) for target, array in zip(targets, data.columns)]

    # With "latest", HDF5 2 writes compressed datasets that no earlier release opens.
    with h5py.File(
        path, "w", libver=("v110", "v110"), track_order=True, locking=False, rdcc_nbytes=0
    ) as file:
        file.attrs.update(attributes)
        datasets = [target.create(h5py, file) for target in targets]
        for count, columns in in_order((partial(encode, data) for data in parts()), 1):
            for target, dataset, encoded in zip(targets, datasets, columns):
                target.append(dataset, rows, count, encoded)
            rows += count
    return rows
