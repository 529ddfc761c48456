"""Parquet's old INT96 timestamps, as Spark, Hive and Impala write them.

They span more years than 64 bits of nanoseconds do, and PyArrow lets the excess wrap around. So they are
looked at first, and read as microseconds where nanoseconds cannot hold them.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedline.batch.arrays import Rows, to_numpy
from feedline.batch.retype import to_plain
from feedline.errors import DataError
from feedline.source.files import InputFile

_MOST_SECONDS = 2**63 // 10**9
_FIRST_NEGATIVE_DAY = (2**31 - 2440588) * 86400
"""In seconds since 1970: where the Julian day has its top bit set."""
_WRAPPED_DAYS, _WRAPPED_NANOS = np.uint64(2**32 * 86400 * 10**6 % 2**64), np.uint64(2**64 // 1000)

Mends = Mapping[str, Mapping[int, int]]
"""By column and row, the microseconds that PyArrow gets wrong."""


class Survey(NamedTuple):
    wide: bool
    """Whether a value lies outside the years 1678 to 2262."""
    fine: bool
    """Whether a value has a fraction of a microsecond."""
    mends: Mends


def survey(file: InputFile, metadata: pq.FileMetaData) -> Survey:
    leaves = [each for each in metadata.schema if each.physical_type == "INT96"]
    wide, fine, mends = False, False, dict[str, dict[int, int]]()
    for leaf in leaves:
        first = 0
        for seconds, micros, nanos in zip(*(_values(file, metadata, leaf, u) for u in ("s", "us", "ns"))):
            wide |= bool(((seconds >= _MOST_SECONDS) | (seconds < -_MOST_SECONDS)).any())
            # Past the year 287,000 Spark overflows into a negative day and time, which PyArrow takes as unsigned.
            wrapped, rest = seconds >= _FIRST_NEGATIVE_DAY, nanos - micros * 1000
            fine |= bool(rest[~wrapped].any())
            if (rows := np.flatnonzero(wrapped)).size:
                if "." in leaf.path:
                    raise DataError(f"{file.path}: column {leaf.path!r} has a timestamp out of all range")
                right = micros[rows].view(np.uint64) - _WRAPPED_DAYS - _WRAPPED_NANOS * (rest[rows] != 0)
                found = zip((rows + first).tolist(), right.view(np.int64).tolist())
                mends.setdefault(leaf.path, {}).update(found)
            first += len(seconds)
    return Survey(wide, fine, mends)


def _values(file: InputFile, metadata: pq.FileMetaData, leaf: Any, unit: str) -> Iterator[Rows]:
    with file.open() as source:
        reader = pq.ParquetFile(source, metadata=metadata, coerce_int96_timestamp_unit=unit).reader
        index, groups = list(metadata.schema).index(leaf), list(range(metadata.num_row_groups))
        for data in reader.iter_batches(1 << 18, groups, [index], use_threads=False):
            column = to_plain(data.column(0))
            while pa.types.is_nested(column.type):
                column = column.flatten()[0] if pa.types.is_struct(column.type) else column.flatten()
            values, nulls = to_numpy(column.view(pa.int64()))
            yield values if nulls is None else np.where(nulls, 0, values)


def mend(data: pa.RecordBatch, first: int, mends: Mends) -> pa.RecordBatch:
    """`data` begins at row `first` of its file."""
    for name in mends.keys() & data.schema.names:
        values, nulls = to_numpy(data[name].view(pa.int64()))
        values = values.copy()
        for row, micros in mends[name].items():
            if first <= row < first + len(data):
                values[row - first] = micros
        column = pa.array(values, mask=nulls).view(data[name].type)
        data = data.set_column(data.schema.get_field_index(name), data.schema.field(name), column)
    return data
