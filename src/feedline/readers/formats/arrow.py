"""Arrow IPC files (Feather) and streams."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby, islice

import pyarrow as pa

from feedline.batch.retype import conform
from feedline.readers.binary import (
    SharedDigest,
    check_expansion,
    digest_batches,
    expanded,
    is_joinable,
    joined_schema,
    narrowed,
    parsing,
    validate,
    with_count,
)
from feedline.source.base import Planned, Source
from feedline.source.files import InputFile
from feedline.source.partition import PARTITION_BYTES, Block, Partition, Plan, Reject, numbered
from feedline.source.run import in_order

SUFFIXES = (".arrow", ".arrows", ".arrow_file", ".feather", ".ipc", ".stream")
_MAGIC, _PIECE_BYTES = b"ARROW1", PARTITION_BYTES // 2
_JOINED = 16


def read(files: list[InputFile]) -> Source:
    return Planned(plan_files(files))


def plan_files(files: list[InputFile], adapt: Callable[[pa.Schema], pa.Schema] = lambda each: each) -> Plan:
    """`adapt` gives the schema that each file's rows are to take."""
    found = list(in_order(partial(_survey, file) for file in files))
    schema = joined_schema(files, [adapt(pieces[0].schema) for pieces in found])
    partitions = [piece for pieces in found for piece in pieces]
    for partition in partitions:
        partition.schema = schema
    return Plan(schema, partitions, ["arrow"], files)


def _survey(file: InputFile) -> Sequence[_Whole]:
    with parsing(file, "Arrow"):
        with expanded(file) as source:
            is_file = source.read(len(_MAGIC)) == _MAGIC
        if is_file and not file.codec:
            with file.open() as source:
                reader = pa.ipc.open_file(source)
                schema, count = reader.schema, reader.num_record_batches
            step = max(1, count * _PIECE_BYTES // file.size)
            spans = [range(start, min(start + step, count)) for start in range(0, max(count, 1), step)]
            digest = SharedDigest(file)
            return [
                _OfFile(file, schema, file.size * len(span) // max(count, 1), span, digest) for span in spans
            ]
        with expanded(file) as source:
            source.read(skip := 8 * is_file)  # After its magic, a file is a stream.
            whole = _Whole(file, pa.ipc.open_stream(source).schema, file.size, range(skip, file.size))
        can_cut = file.size > _PIECE_BYTES and type(file) is InputFile and not file.codec
        return (can_cut and _cut_stream(whole)) or [whole]


def _cut_stream(whole: _Whole) -> list[_OfStream]:
    """Nothing if it has dictionaries, on which its batches depend."""
    with pa.memory_map(whole.file.location) as source:  # Only the headers are touched.
        messages = pa.ipc.MessageReader.open_stream(source)
        messages.read_next_message()
        edges = [end := source.tell()]
        for message in messages:
            if message.type != "record batch":
                return []
            if end - edges[-1] >= _PIECE_BYTES:
                edges.append(end)
            end = source.tell()
    spans = map(range, edges, [*edges[1:], end])
    return [_OfStream(whole.file, whole.schema, len(span), span, edges[0]) for span in spans]


def _checked(data: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if data.schema.names != schema.names:
        present = set(data.schema.names)
        data = with_count(data.select([name for name in schema.names if name in present]), schema)
    validate(data)  # Nothing else checks the offsets in a damaged file.
    return data


def _joined(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Each block costs some time in Python, and Hugging Face saves batches of only 1,000 rows."""
    for is_small, run in groupby(batches, _can_join):
        while is_small and (some := list(islice(run, _JOINED))):
            yield pa.concat_batches(some)
        yield from run


def _can_join(data: pa.RecordBatch) -> bool:
    size = data.get_total_buffer_size() + len(data)
    return size < _PIECE_BYTES // 2 // _JOINED and is_joinable(data.schema)


@dataclass
class _Whole(Partition):
    """A stream, read from the front."""

    file: InputFile
    schema: pa.Schema
    size: int
    span: range

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        schema, first, total = narrowed(self.schema, columns), 0, 0
        with parsing(self.file, "Arrow"):
            for data in _joined(_checked(data, schema) for data in self.batches(self.span)):
                size = data.nbytes
                check_expansion(self.file, total := total + size)
                step = max(1, len(data) * _PIECE_BYTES // (size + 1))
                for start in range(0, len(data), step):
                    yield Block(
                        conform(data.slice(start, step), schema), partial(self._locate, first + start)
                    )
                first += len(data)

    def _locate(self, first: int, row: int) -> tuple[str | None, int | None]:
        return numbered(self.file.path, self.rows_before + first + 1)(row)

    @cached_property
    def rows_before(self) -> int:
        return 0

    def batches(self, span: range) -> Iterator[pa.RecordBatch]:
        source = expanded(self.file) if self.file.codec else self.open()
        source.read(span.start)
        return iter(pa.ipc.open_stream(source))

    def open(self) -> pa.NativeFile:
        """Only a map keeps a very large batch out of memory. Reading is safer against a file that shrinks."""
        self.file.check_unchanged()
        is_large = self.size > 16 * _PIECE_BYTES and type(self.file) is InputFile
        return pa.memory_map(self.file.location) if is_large else self.file.open(self.size)

    def fingerprint(self) -> str:
        return self.file.digest(self.span.start, self.span.stop)


@dataclass
class _OfStream(_Whole):
    """A range of the bytes of a stream."""

    schema_bytes: int

    @cached_property
    def rows_before(self) -> int:
        return sum(map(len, self.batches(range(self.schema_bytes, self.span.start))))

    def batches(self, span: range) -> Iterator[pa.RecordBatch]:
        source = self.open()
        schema = pa.ipc.open_stream(source).schema
        source.seek(span.start)
        while source.tell() < span.stop:
            yield pa.ipc.read_record_batch(pa.ipc.read_message(source), schema)


@dataclass
class _OfFile(_Whole):
    """A range of the batches of a file."""

    digest: SharedDigest

    @cached_property
    def rows_before(self) -> int:
        return sum(map(len, self.batches(range(self.span.start))))

    def batches(self, span: range) -> Iterator[pa.RecordBatch]:
        return map(pa.ipc.open_file(self.open()).get_batch, span)

    def fingerprint(self) -> str:
        if self.size == self.file.size:
            return self.file.digest()
        if type(self.file) is not InputFile:  # A bucket knows the version without a download.
            return f"{self.digest()} {self.span}"
        with parsing(self.file, "Arrow"):
            return digest_batches(self.batches(self.span))
