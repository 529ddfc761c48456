"""NumPy's npz: a column for each array."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from feedline.batch.arrays import Array
from feedline.batch.layouts import NOTE, Padded, decode_note
from feedline.batch.retype import conform
from feedline.readers.binary import check_expansion, joined_schema, narrowed, parsing, refuse_compressed
from feedline.readers.ndarrays import (
    BLOCK_BYTES,
    choose_arrays,
    ragged_field,
    read_exactly,
    read_header,
    to_column,
    unpadded,
)
from feedline.source.base import Planned, Source
from feedline.source.files import InputFile
from feedline.source.partition import Block, Partition, Plan, Reject, numbered
from feedline.source.run import in_order

SUFFIXES = (".npz",)


def read(files: list[InputFile], arrays: Sequence[str] | None = None) -> Source:
    """`arrays` chooses some, as is needed where their numbers of rows differ."""
    parts = [_survey(file, arrays) for file in files]
    schema = joined_schema(files, [part.schema for part in parts])
    for part in parts:
        part.schema = schema
    return Planned(Plan(schema, parts, ["npz"], files))


@contextmanager
def _opened(file: InputFile) -> Iterator[zipfile.ZipFile]:
    refuse_compressed(file, "npz")
    errors = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, TypeError, ValueError)
    with parsing(file, "npz", *errors), file.open() as source, zipfile.ZipFile(source) as archive:
        yield archive


def _survey(file: InputFile, arrays: Sequence[str] | None) -> _Archive:
    with _opened(file) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        headers = {name.removesuffix(".npy"): read_header(archive.open(name)) for name in members}
        label, _, note = archive.comment.partition(b" ")
        padded = decode_note(note.decode()) if label == NOTE.encode() else {}
    names, rows = choose_arrays(file, {name: each.shape for name, each in headers.items()}, arrays, padded)
    fields = [headers[name].field(file, name) for name in names]
    schema = pa.schema(
        [ragged_field(each, padded[each.name]) if each.name in padded else each for each in fields]
    )
    row_bytes = max(1, sum(headers[name].row_bytes for name in names))
    check_expansion(file, rows * row_bytes)
    return _Archive(file, names, padded, rows, rows * row_bytes, schema)


@dataclass
class _Archive(Partition):
    """A whole file: its checksums cover whole arrays."""

    file: InputFile
    names: list[str]
    padded: dict[str, Padded]
    rows: int
    size: int
    schema: pa.Schema

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        schema, step = narrowed(self.schema, columns), max(1, BLOCK_BYTES * self.rows // max(self.size, 1))
        names = [name for name in self.names if name in schema.names] or self.names[:1]
        with _opened(self.file) as archive:
            pieces = zip(*[self._columns(archive, name, step) for name in names])
            # Reading, with its checksum, takes as long as writing, so another thread runs ahead with it.
            jobs = (partial(next, pieces) for _ in range(0, self.rows, step))
            with closing(in_order(jobs, 1)) as ahead:
                for index, arrays in enumerate(ahead):
                    data = conform(pa.record_batch(list(arrays), names), schema)
                    yield Block(data, numbered(self.file.path, index * step + 1))

    def _columns(self, archive: zipfile.ZipFile, name: str, step: int) -> Iterator[pa.Array]:
        if name not in self.padded:
            return map(to_column, _pieces(archive, name, step))
        lengths, pad = self.padded[name]
        both = zip(_pieces(archive, name, step), _pieces(archive, lengths, step))
        return (unpadded(name, *each, pad.side) for each in both)

    def fingerprint(self) -> str:
        return self.file.digest()


def _pieces(archive: zipfile.ZipFile, name: str, step: int) -> Iterator[Array]:
    with archive.open(f"{name}.npy") as member:
        header = read_header(member)
        rows = header.shape[0]
        whole = (
            header.rows_of(read_exactly(member, rows * header.row_bytes), rows) if header.fortran else None
        )
        for start in range(0, rows, step):
            count = min(step, rows - start)
            if whole is None:
                yield header.rows_of(read_exactly(member, count * header.row_bytes), count)
            else:
                yield whole[start : start + count]
