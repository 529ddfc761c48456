"""NumPy's npy: one column, or one for each field of a structured array."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array
from feedline.batch.retype import conform
from feedline.errors import DataError, UsageError
from feedline.readers.binary import check_expansion, digest_batches, expanded, joined_schema, parsing
from feedline.readers.ndarrays import BLOCK_BYTES, Header, read_exactly, read_header, to_column
from feedline.source.base import Planned, Source
from feedline.source.files import InputFile
from feedline.source.partition import PARTITION_BYTES, Block, Partition, Plan, Reject, numbered, raise_error

SUFFIXES = (".npy",)


def read(files: list[InputFile], names: Sequence[str] | None = None) -> Source:
    """The column is `values`, unless `names` says otherwise."""
    headers = list(map(_header, files))
    own = [_schema(file, header, names) for file, (header, _) in zip(files, headers)]
    schema, parts = joined_schema(files, own), []
    for file, (header, start), each in zip(files, headers, own):
        rows = header.shape[0]
        step = max(1, rows if file.codec else PARTITION_BYTES // max(header.row_bytes, 1))
        for first in range(0, rows, step):
            span = range(first, min(first + step, rows))
            parts.append(_Rows(file, header, start, span, len(span) * header.row_bytes, each.names, schema))
    return Planned(Plan(schema, parts, ["npy"], files))


def _header(file: InputFile) -> tuple[Header, int]:
    with parsing(file, "npy", ValueError), expanded(file) as stream:
        header = read_header(stream)
        if not header.shape:
            raise DataError(f"{file.path} holds a single value, and no rows")
        header.field(file, "values")
        size, start = header.shape[0] * header.row_bytes, 0 if file.codec else stream.tell()
        if not file.codec and start + size != file.size:
            raise ValueError(f"its header promises {size:,} bytes, but {file.size - start:,} follow")
    check_expansion(file, max(size, header.shape[0]))
    return header, start


def _schema(file: InputFile, header: Header, names: Sequence[str] | None) -> pa.Schema:
    field = header.field(file, "values")
    fields = list(field.type) if pa.types.is_struct(field.type) else [field]
    if names is not None and len(names) != len(fields):
        raise UsageError(f"names must have {len(fields)} for {file.path}, not {len(names)}")
    return pa.schema(fields if names is None else list(map(pa.Field.with_name, fields, names)))


@dataclass
class _Rows(Partition):
    file: InputFile
    header: Header
    start: int
    rows: range
    size: int
    names: list[str]
    schema: pa.Schema

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        first = self.rows.start
        with parsing(self.file, "npy", ValueError):
            for array in self._arrays():
                column = to_column(array)
                data = pa.record_batch(
                    column.flatten() if pa.types.is_struct(column.type) else [column], self.names
                )
                yield Block(conform(data, self.schema), numbered(self.file.path, first + 1))
                first += len(array)

    def _arrays(self) -> Iterator[Array]:
        header, rows = self.header, self.rows
        step = len(rows) if header.fortran else max(1, BLOCK_BYTES // max(header.row_bytes, 1))
        with expanded(self.file) as stream:
            if self.file.codec:
                read_header(stream)
            elif header.fortran:  # Each value of a row lies in a run of its own.
                size, runs = header.dtype.itemsize, range(header.row_bytes // header.dtype.itemsize)
                starts = (self.start + (run * header.shape[0] + rows.start) * size for run in runs)
                yield header.rows_of(
                    b"".join(stream.read_at(len(rows) * size, at) for at in starts), len(rows)
                )
                return
            else:
                stream.seek(self.start + rows.start * header.row_bytes)
            for count in np.diff([*range(0, len(rows), step), len(rows)]).tolist():
                yield header.rows_of(read_exactly(stream, count * header.row_bytes), count)
            stream.read(1)  # A codec checks its sum at the end.

    def fingerprint(self) -> str:
        if self.file.codec:
            return self.file.digest()
        if self.header.fortran:
            return digest_batches(block.data for block in self.read(raise_error))
        start = self.start + self.rows.start * self.header.row_bytes
        return f"{self.header} {self.file.digest(start, start + self.size)}"
