"""Parquet files, cut at their row groups."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import pyarrow as pa

from feedline.batch.retype import conform
from feedline.batch.texts import from_strings
from feedline.batch.types import is_number
from feedline.errors import DataError
from feedline.readers.binary import (
    check_expansion,
    is_joinable,
    joined_schema,
    narrowed,
    parsing,
    refuse_compressed,
    validate,
    with_count,
)
from feedline.settings import thread_count
from feedline.source.base import Planned, Source
from feedline.source.files import InputFile
from feedline.source.partition import PARTITION_BYTES, Block, Partition, Plan, Reject, numbered
from feedline.source.run import in_order

if TYPE_CHECKING:
    from feedline.readers.int96 import Mends

SUFFIXES = (".parquet", ".parq", ".pq")
SHARD = re.compile(r"(?:([^/]+)/)?(\w+(?:\.\w+)*)-\d{5}-of-(\d{5})[^/]*\.parquet")
"""Its folder, its split, and the number of shards."""
_EXPORTED = re.compile(r"part-\d+-of-\d+\.parquet")
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_BLOCK_BYTES = 2 << 20
_FIRST_ROWS = 64
"""A footer does not tell how large repeated values become, so the size of the blocks follows from the first."""


def read(files: list[InputFile]) -> Source:
    check_complete([file for file in files if file.listed and _EXPORTED.fullmatch(file.name)])
    return Planned(plan_files(files))


def check_complete(shards: list[InputFile]) -> None:
    """A download, or an export to a bucket, that was interrupted leaves fewer shards than their names say."""
    counts = {int(match[3]) for file in shards if (match := SHARD.fullmatch(file.name))}
    if len(counts) == 1 and len(shards) < min(counts):
        raise DataError(
            f"{posixpath.dirname(shards[0].path)} has {len(shards)} of the {min(counts)} shards that their names "
            "promise; fetch or export them again, or name the Parquet files to read only these"
        )


def plan_files(files: list[InputFile], adapt: Callable[[pa.Schema], pa.Schema] = lambda each: each) -> Plan:
    """`adapt` gives the schema that each file's rows are to take."""
    from feedline.readers import int96

    footers = list(in_order(partial(_footer, file) for file in files))
    surveys = list(in_order(partial(_parsed, int96.survey, *each) for each in zip(files, footers)))
    wide = next((file for file, survey in zip(files, surveys) if survey.wide), None)
    fine = next((file for file, survey in zip(files, surveys) if survey.fine), None)
    if wide and fine:
        raise DataError(
            f"{wide.path} has timestamps outside the years 1678 to 2262, and {fine.path} has fractions of a "
            "microsecond; no 64-bit timestamp holds both"
        )
    unit, folders = "us" if wide else "ns", _folder_columns(files)
    schemas = [adapt(_parsed(partial(_schema, unit), *each)) for each in zip(files, footers)]
    schema = joined_schema(files, schemas)
    for name in [name for name in folders if name not in schema.names]:
        schema = schema.append(pa.field(name, folders[name].type))
    parts: list[_Groups] = []
    for index, (file, footer, survey) in enumerate(zip(files, footers, surveys)):
        constants = {name: values.slice(index, 1) for name, values in folders.items()}
        parts += _cut(_Groups(file, range(0), 0, 0, (0, 0), schema, unit, survey.mends, constants), footer)
    for part in parts:
        part.alone = len(parts) < 2 * thread_count()
    return Plan(schema, parts, ["parquet", unit], files)


def _parsed(job: Callable[[InputFile, Any], Any], file: InputFile, footer: Any) -> Any:
    with parsing(file, "Parquet"):
        return job(file, footer)


def _footer(file: InputFile) -> Any:
    import pyarrow.parquet as pq

    refuse_compressed(file, "Parquet")
    with parsing(file, "Parquet"), file.open() as source:
        return pq.ParquetFile(source).metadata


def _schema(unit: str, file: InputFile, footer: Any) -> pa.Schema:
    import pyarrow.parquet as pq

    return pq.ParquetFile(
        pa.BufferReader(b""), metadata=footer, coerce_int96_timestamp_unit=unit
    ).schema_arrow


def _folder_columns(files: list[InputFile]) -> dict[str, pa.Array]:
    """Each file's value for the columns that folders such as `year=2024/` stand for."""
    found = [
        {unquote(name): unquote(value) for name, value in re.findall(r"([^/=]+)=([^/]*)/", file.name)}
        for file in files
    ]
    columns = {}
    for name in dict.fromkeys(name for each in found for name in each):
        texts = [each.get(name, _NULL_FOLDER) for each in found]
        values = from_strings(texts)
        if _NULL_FOLDER in texts:
            values = pa.array([None if text == _NULL_FOLDER else text for text in texts])
        try:
            numbers = values.cast(pa.int64())
            columns[name] = numbers if numbers.cast(values.type).equals(values) else values
        except pa.ArrowInvalid:
            columns[name] = values
    return columns


def _cut(whole: _Groups, footer: Any) -> list[_Groups]:
    groups = list(map(footer.row_group, range(footer.num_row_groups)))
    check_expansion(whole.file, sum(group.total_byte_size for group in groups))
    chunks = [group.column(0) for group in groups if group.num_columns]
    starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
    in_file_order = len(starts) == len(groups) and all(a < b for a, b in pairwise(starts))
    parts: list[_Groups] = []
    first = 0
    for index, group in enumerate(groups):
        if not parts or (in_file_order and parts[-1].size + group.total_byte_size > PARTITION_BYTES // 2):
            start = starts[index] if parts else 0
            if parts:
                parts[-1].span = parts[-1].span[0], start
            parts.append(
                replace(whole, groups=range(index, index), first=first, span=(start, whole.file.size))
            )
        parts[-1].groups = range(parts[-1].groups.start, index + 1)
        parts[-1].size += group.total_byte_size
        first += group.num_rows
    for part in parts if len(parts) > 1 else ():
        part.footer = footer  # Parsing it again for each part would take quadratic time.
    return parts


@dataclass
class _Groups(Partition):
    file: InputFile
    groups: range
    first: int
    size: int
    span: tuple[int, int]
    schema: pa.Schema
    unit: str
    mends: Mends
    constants: dict[str, pa.Array]
    footer: Any = None
    alone: bool = False
    """Whether there are too few partitions to keep the cores busy, so that its columns should."""

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        from feedline.readers.int96 import mend

        schema, first, expanded = narrowed(self.schema, columns), self.first, 0
        with parsing(self.file, "Parquet"), self.file.open() as source:
            for data in self._batches(source, None if columns is None else set(schema.names)):
                validate(data)  # The reader takes any bytes for text.
                data = mend(data, first, self.mends)
                check_expansion(self.file, expanded := expanded + data.get_total_buffer_size())
                for name in (self.constants.keys() & schema.names) - set(data.schema.names):
                    data = data.append_column(name, pa.repeat(self.constants[name][0], len(data)))
                yield Block(conform(with_count(data, schema), schema), numbered(self.file.path, first + 1))
                first += len(data)

    def _batches(self, source: pa.NativeFile, wanted: set[str] | None) -> Iterator[pa.RecordBatch]:
        import pyarrow.parquet as pq

        large = self.size > 4 * PARTITION_BYTES
        file = pq.ParquetFile(
            source,
            metadata=self.footer,
            coerce_int96_timestamp_unit=self.unit,
            page_checksum_verification=True,
            pre_buffer=not large and type(self.file) is not InputFile,
            buffer_size=(1 << 18) * large,
        )
        reader, rows = file.reader, sum(file.metadata.row_group(index).num_rows for index in self.groups)
        leaves = wanted and [index for index, path in enumerate(reader.column_paths) if path[0] in wanted]
        count = max(1, min(_FIRST_ROWS, _BLOCK_BYTES * rows // max(self.size, 1)))
        if leaves is None and all(map(is_number, self.schema.types)):  # Their size is known.
            count = max(1, 2 * _BLOCK_BYTES * 8 // sum(kind.bit_width for kind in self.schema.types))
        batches = reader.iter_batches(count, list(self.groups), leaves, use_threads=self.alone)
        for number, data in enumerate(batches):
            if count <= _FIRST_ROWS:
                size = data.get_total_buffer_size() + len(data)
                reader.set_batch_size(fitting := max(1, _BLOCK_BYTES * len(data) // size))
                if number == 0 and len(data) < rows <= fitting and is_joinable(data.schema):
                    data = pa.concat_batches([data, *islice(batches, 1)])  # A small file is then one block.
            rows -= len(data)
            yield data
        if rows:
            raise pa.ArrowInvalid(
                f"it holds {abs(rows):,} rows {'fewer' if rows > 0 else 'more'} than it says"
            )

    def fingerprint(self) -> str:
        constants = {name: value[0].as_py() for name, value in self.constants.items()}
        return f"{self.file.digest(*self.span)} {self.groups} {constants}"
