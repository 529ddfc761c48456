"""A row per file: what `files` and `images` share."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from feedline.batch.arrays import Array, Rows, allocate, offsets_from
from feedline.batch.texts import from_buffer, from_strings
from feedline.errors import BadRows
from feedline.kernels.whole_files import read_files
from feedline.source.base import reject_rows
from feedline.source.files import InputFile
from feedline.source.partition import PARTITION_BYTES, Block, Partition, Reject
from feedline.source.run import in_order

_REQUESTS = 16
_OPENING_BYTES = 2048
"""Opening a file is counted as this many bytes, so that a folder of tiny files has work for every core."""


def partitions_of(files: list[InputFile], schema: pa.Schema, *others: pa.Array) -> list[Partition]:
    """`schema` has the name, the content, and a column for each of `others`."""
    ends = offsets_from(np.array([file.size for file in files]) + _OPENING_BYTES)
    starts = np.flatnonzero(np.diff(ends[:-1] // (PARTITION_BYTES // 4), prepend=-1)).tolist()
    return [
        _Files(files[a:b], schema, [pa.concat_arrays([each[a:b]]) for each in others], int(ends[b] - ends[a]))
        for a, b in zip(starts, [*starts[1:], len(files)])
    ]


@dataclass
class _Files(Partition):
    files: list[InputFile]
    schema: pa.Schema
    others: list[pa.Array]
    size: int

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        names, bad = _names(self.files)
        if columns is None or self.schema.names[1] in columns:
            content = from_buffer(pa.large_binary(), *_contents(self.files))
            data = pa.record_batch([names, content, *self.others], schema=self.schema)
        else:
            data = pa.record_batch([names, *self.others], schema=self.schema.remove(1))
        block = Block(data, lambda row: (self.files[row].path, None))
        yield reject_rows(block, BadRows(bad, self.schema.names[0]), reject) if bad else block

    def fingerprint(self) -> str:
        state = xxhash.xxh3_128(os.fsencode("\0".join([file.name for file in self.files])))
        if _are_local(self.files):
            for array in _contents(self.files):
                state.update(array.data)
        else:
            state.update(" ".join([file.digest() for file in self.files]).encode())
        for column in self.others:
            state.update(pa.record_batch([column], [""]).serialize())
        return state.hexdigest()


def _names(files: list[InputFile]) -> tuple[pa.Array, dict[int, str]]:
    names = [file.name for file in files]
    try:
        return from_strings(names), {}
    except UnicodeEncodeError:
        shown = [name.encode(errors="replace").decode() for name in names]
        reason = "the file's name is not UTF-8; rename it"
        return from_strings(shown), {row: reason for row, name in enumerate(names) if name != shown[row]}


def _are_local(files: list[InputFile]) -> bool:
    return set(map(type, files)) == {InputFile}


def _contents(files: list[InputFile]) -> tuple[Rows, Array]:
    sizes = np.array([file.size for file in files], np.int64)
    offsets, done = offsets_from(sizes), np.full(len(files), -1, np.int64)
    content = allocate((int(offsets[-1]),), np.uint8)
    if _are_local(files):
        paths = np.frombuffer(os.fsencode("\0".join(["", *(file.location for file in files), ""])), np.uint8)
        starts = np.flatnonzero(paths == 0)[:-1] + (paths.ctypes.data + 1)
        read_files(starts, content.ctypes.data, offsets, done)
    others = np.flatnonzero(done != sizes)  # Each knows how to read itself, or what is wrong.
    for row, data in zip(others, in_order((files[row].read for row in others), _REQUESTS)):
        content[offsets[row] : offsets[row + 1]] = np.frombuffer(data, np.uint8)
    return offsets, content
