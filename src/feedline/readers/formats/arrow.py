"""Arrow IPC files (Feather) and streams."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from feedline.batch.retype import conform
from feedline.readers.binary import (
    check_expansion,
    digest_batches,
    expanded,
    joined_schema,
    narrowed,
    parsing,
    with_count,
)
from feedline.source.base import Planned, Source
from feedline.source.files import InputFile
from feedline.source.partition import PARTITION_BYTES, Block, Partition, Plan, Reject, numbered
from feedline.source.run import in_order

SUFFIXES = (".arrow", ".arrows", ".arrow_file", ".feather", ".ipc", ".stream")
_MAGIC = b"ARROW1"


def read(files: list[InputFile]) -> Source:
    return Planned(plan_files(files))


def plan_files(files: list[InputFile], adapt: Callable[[pa.Schema], pa.Schema] = lambda each: each) -> Plan:
    """`adapt` gives the schema that each file's rows are to take."""
    found = list(in_order(partial(_survey, file) for file in files))
    schema = joined_schema(files, [adapt(schema) for schema, _ in found])
    partitions = [
        _Batches(file, schema, *piece) for file, (_, pieces) in zip(files, found) for piece in pieces
    ]
    return Plan(schema, partitions, ["arrow"], files)


def _open(file: InputFile) -> pa.NativeFile:
    """A local file is mapped, so that its batches cost nothing until they are used."""
    if file.codec or type(file) is not InputFile:
        return expanded(file)
    file.check_unchanged()
    return pa.memory_map(file.location)


def _batches(
    file: InputFile, numbers: range | None
) -> tuple[pa.Schema, int | None, Iterator[pa.RecordBatch]]:
    """The schema, the number of batches if they can be read in any order, and the batches."""
    with _open(file) as source:
        is_file = source.read(len(_MAGIC)) == _MAGIC
    source = _open(file)
    if is_file and not file.codec:
        reader = pa.ipc.open_file(source)
        count = reader.num_record_batches
        return reader.schema, count, map(reader.get_batch, range(count) if numbers is None else numbers)
    source.read(8 * is_file)  # After its magic, a file is a stream.
    stream = pa.ipc.open_stream(source)
    return stream.schema, None, iter(stream)


def _survey(file: InputFile) -> tuple[pa.Schema, list[tuple[range | None, int]]]:
    with parsing(file, "Arrow"):
        schema, count, _ = _batches(file, None)
    if not count:
        return schema, [(None, file.size)]
    step = max(1, count * PARTITION_BYTES // file.size)
    spans = [range(start, min(start + step, count)) for start in range(0, count, step)]
    return schema, [(span, file.size * len(span) // count) for span in spans]


@dataclass
class _Batches(Partition):
    file: InputFile
    schema: pa.Schema
    numbers: range | None
    size: int

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        schema, first, total = narrowed(self.schema, columns), 0, 0
        with parsing(self.file, "Arrow"):
            for data in _batches(self.file, self.numbers)[2]:
                data = with_count(
                    data.select([name for name in schema.names if name in data.schema.names]), schema
                )
                data.validate(full=True)  # Nothing else checks the offsets in a damaged file.
                size = data.get_total_buffer_size()
                check_expansion(self.file, total := total + size)
                step = max(1, len(data) * (PARTITION_BYTES // 2) // (size + 1))
                for start in range(0, len(data), step):
                    yield Block(
                        conform(data.slice(start, step), schema), partial(self._locate, first + start)
                    )
                first += len(data)

    def _locate(self, first: int, row: int) -> tuple[str | None, int | None]:
        before = _batches(self.file, range(self.numbers.start))[2] if self.numbers else ()
        return numbered(self.file.path, sum(map(len, before)) + first + 1)(row)

    def fingerprint(self) -> str:
        if self.numbers is None or self.size == self.file.size:
            return self.file.digest()
        with parsing(self.file, "Arrow"):
            return digest_batches(_batches(self.file, self.numbers)[2])
