"""One Parquet file, encoded on every core.

PyArrow's writer uses one. So each row group is encoded as a file of its own, in memory; their pages are laid
end to end, and one footer lists them all.
"""

from collections.abc import Iterable
from functools import partial

import pyarrow as pa
import pyarrow.types as is_

from feedline.batch.retype import conform, to_plain
from feedline.batch.types import item_type, plain_type
from feedline.errors import UnsupportedTypeError, UsageError
from feedline.exporters import thrift
from feedline.exporters.job import regroup
from feedline.source.run import in_order

_MAGIC = b"PAR1"
_CODECS = ("snappy", "zstd", "gzip", "lz4", "brotli", "none")
# Field numbers of FileMetaData, RowGroup and ColumnChunk, and those that hold positions in the file.
_ROWS, _GROUPS, _COLUMNS, _ORDINAL, _CHUNK_FACTS = 3, 4, 1, 7, 3
_GROUP_OFFSETS, _CHUNK_OFFSETS, _PAGE_OFFSETS = (5,), (2,), (9, 10, 11)


def parquet_schema(schema: pa.Schema, compression: str) -> pa.Schema:
    """The types that the rows are written in. It refuses what Parquet cannot hold."""
    if compression not in _CODECS:
        raise UsageError(f"compression must be one of {', '.join(_CODECS)}, not {compression!r}")
    fields = [field.with_type(_stored_type(field.type)) for field in schema]
    result = pa.schema(fields, schema.metadata)
    try:
        _encode([], result, compression)
    except pa.ArrowNotImplementedError:
        for field in fields:
            try:
                _encode([], pa.schema([field]), compression)
            except pa.ArrowNotImplementedError:
                raise UnsupportedTypeError(
                    f"column {field.name!r} is {field.type}, which Parquet cannot hold"
                ) from None
        raise
    return result


def _stored_type(kind: pa.DataType, inner: bool = False) -> pa.DataType:
    """The writer would make these changes too, but without checking that the values fit."""
    if is_.is_timestamp(kind) and kind.unit == "s":
        return pa.timestamp("ms", kind.tz)
    if is_.is_date64(kind):
        return pa.date32()
    if is_.is_run_end_encoded(kind) or is_.is_list_view(kind) or is_.is_large_list_view(kind):
        return _stored_type(plain_type(kind), True)
    if is_.is_dictionary(kind) and (inner or is_.is_nested(kind.value_type)):
        return _stored_type(kind.value_type, True)
    if is_.is_string_view(kind) or is_.is_binary_view(kind):
        return plain_type(kind)
    if is_.is_struct(kind):
        return pa.struct([field.with_type(_stored_type(field.type, True)) for field in kind])
    if not kind.num_fields or (item := _stored_type(item_type(kind), True)) == item_type(kind):
        return kind
    return pa.list_(item, kind.list_size) if is_.is_fixed_size_list(kind) else pa.large_list(item)


def write_parquet(
    path: str,
    batches: Iterable[pa.RecordBatch],
    schema: pa.Schema,
    compression: str,
    most_bytes: int = 1 << 40,
) -> int:
    """`schema` is from `parquet_schema`, and `most_bytes` bounds the batches. Returns the number of rows."""
    footer, groups, rows = _encode([], schema, compression)[1], [], 0
    group_bytes = min(max(len(schema), 8), 48) << 20  # Each column of each group has a fixed cost.
    group_bytes = min(group_bytes, max(most_bytes // 4, 1 << 20))  # A small shard still takes several cores.
    jobs = (partial(_encode, group, schema, compression) for group in regroup(batches, group_bytes))
    with open(path, "wb") as file:
        file.write(_MAGIC)
        for pages, own in in_order(jobs):
            groups += [_moved(group, file.tell() - len(_MAGIC)) for group in own[_GROUPS][1][1]]
            rows += own[_ROWS][1]
            file.write(pages)
        footer |= {_ROWS: (thrift.I64, rows), _GROUPS: (thrift.LIST, (thrift.STRUCT, groups))}
        content = thrift.encode(footer)
        file.write(content + len(content).to_bytes(4, "little") + _MAGIC)
    return rows


def _encode(
    batches: list[pa.RecordBatch], schema: pa.Schema, compression: str
) -> tuple[pa.Buffer, thrift.Struct]:
    import pyarrow.parquet as pq

    table = pa.Table.from_batches(
        [conform(_without_null_categories(data), schema) for data in batches], schema
    )
    sink = pa.BufferOutputStream()
    flat = [field for field in schema if not is_.is_nested(plain_type(field.type))]
    short = [field.name for field in flat if table[field.name].nbytes <= 128 * len(table)]
    options = {
        "use_dictionary": [name for name in short if _repeats(table[name])],
        "write_statistics": [name for name in short if not is_.is_floating(schema.field(name).type)],
        "data_page_size": 1 << 17,  # A page is then still in the cache when it is compressed.
        "write_batch_size": max(1, min(8192, (len(table) * len(schema) << 17) // (table.nbytes + 1))),
        "data_page_version": "1.0",
    }
    with pq.ParquetWriter(sink, schema, compression=compression, **options) as writer:
        if batches:
            writer.write_table(table, len(table))
    content = sink.getvalue()
    start = content.size - 8 - int.from_bytes(content[-8:-4].to_pybytes(), "little")
    return content[len(_MAGIC) : start], thrift.decode(content[start:-8].to_pybytes())


def _without_null_categories(data: pa.RecordBatch) -> pa.RecordBatch:
    """The writer takes nulls only among a dictionary's indices, which is where `conform` puts them."""
    for index, field in enumerate(data.schema):
        if is_.is_dictionary(field.type) and data[index].dictionary.null_count:
            data = data.set_column(index, field.name, to_plain(data[index]))
    return data


def _repeats(column: pa.ChunkedArray) -> bool:
    """Whether a dictionary is worth its time, to judge by the first values."""
    if isinstance(column.type, pa.BaseExtensionType) or is_.is_float16(column.type):
        return False
    sample = column.slice(0, 2048)
    return is_.is_dictionary(column.type) or 2 * len(sample.unique()) < len(sample)


def _moved(group: thrift.Struct, distance: int) -> bytes:
    def move(fields: thrift.Struct, numbers: tuple[int, ...]) -> None:
        for number in fields.keys() & numbers:
            kind, offset = fields[number]
            fields[number] = kind, offset and offset + distance

    move(group, _GROUP_OFFSETS)
    group.pop(_ORDINAL, None)  # Only encrypted files need it.
    for chunk in group[_COLUMNS][1][1]:
        move(chunk, _CHUNK_OFFSETS)
        move(chunk[_CHUNK_FACTS][1], _PAGE_OFFSETS)
    return thrift.encode(group)
