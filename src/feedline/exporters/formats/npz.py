"""NumPy's npz: an array for each column, none of them pickled."""

import math
import zipfile
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.types as is_

from feedline.batch.arrays import Array, from_numpy, from_offsets, items_of, to_numpy
from feedline.batch.layouts import NOTE, encode_note
from feedline.batch.padding import DEFAULT_PAD, Pad, pad_rows
from feedline.batch.types import Numeric, numeric
from feedline.errors import UsageError
from feedline.exporters.dense import DenseTable, bytes_of, lengths_of, row_shape
from feedline.exporters.faults import Faults
from feedline.exporters.job import Job

SUFFIXES = (".npz",)
_STEP_BYTES = 8 << 20


def export(job: Job, compress: bool = False) -> int:
    for name in job.plan.schema.names:
        if "\0" in name or name.startswith("/") or ".." in name.split("/"):
            raise UsageError(f"{name!r} cannot name a member of a zip file; change it with .rename")
    table, longest = DenseTable(job, "npz", _holds, _check), Counter[str]()

    def measure(data: pa.RecordBatch) -> None:
        for field in filter(lambda field: _is_string(field.type), data.schema):
            longest[field.name] = max(longest[field.name], int(lengths_of(_units(data[field.name])).max()))

    batches = table.spool(measure)  # A zip file takes one column after another.
    rows = sum(map(len, batches))
    note = f"{NOTE} {encode_note(table.padded)}".encode()
    if len(note) > zipfile.ZIP_MAX_COMMENT:  # type: ignore[attr-defined]
        raise UsageError(f"{len(table.padded):,} ragged columns are more than an npz file can describe")
    with zipfile.ZipFile(
        job.result, "w", zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    ) as archive:
        archive.comment = note if table.padded else b""
        for field in table.schema:
            name, width = field.name, table.widths.get(field.name, max(longest[field.name], 1))
            form = numeric(field.type) or Numeric(_dtype(field.type, width), (), False)
            shape, pad = row_shape(name, form, width), table.padded[name].pad if form.ragged else DEFAULT_PAD
            step = max(1, _STEP_BYTES // max(1, math.prod(shape) * form.dtype.itemsize))
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": form.dtype.str, "fortran_order": False, "shape": (rows, *shape)}
                np.lib.format.write_array_header_1_0(member, header)
                for data in batches:
                    for start in range(0, len(data), step):
                        values = _dense(name, data[name].slice(start, step), pad._replace(length=width))
                        member.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return rows


def _is_string(kind: pa.DataType) -> bool:
    return kind in (pa.large_string(), pa.large_binary())


def _holds(kind: pa.DataType) -> bool:
    """NumPy's times have no zone."""
    is_time = (is_.is_timestamp(kind) and not kind.tz) or is_.is_date(kind) or is_.is_duration(kind)
    return _is_string(kind) or is_time


def _dtype(kind: pa.DataType, width: int) -> np.dtype[np.generic]:
    if _is_string(kind):
        return np.dtype(f"<U{width}" if is_.is_large_string(kind) else f"S{width}")
    unit = getattr(kind, "unit", "D" if is_.is_date32(kind) else "ms")
    return np.dtype(f"<{'m' if is_.is_duration(kind) else 'M'}8[{unit}]")


def _check(name: str, array: pa.Array, faults: Faults) -> None:
    if _is_string(array.type):
        offsets, content = bytes_of(array)
        if not content.all():
            ends_in_zero = (content[offsets[1:] - 1] == 0) & (np.diff(offsets) > 0)
            faults.add(name, ends_in_zero, "it ends in a zero byte, which a NumPy string drops")


def _units(array: pa.Array) -> pa.Array:
    """Text as a ragged column of code points, and bytes as one of bytes."""
    offsets, units = bytes_of(array)
    if is_.is_large_string(array.type) and units.max(initial=0) > 127:
        offsets = offsets - np.searchsorted(np.flatnonzero(units >> 6 == 2), offsets)
        units = np.frombuffer(str(units.data, "utf-8").encode("utf-32-le"), np.uint32)
    return from_offsets(offsets, from_numpy(units))


def _dense(name: str, array: pa.Array, pad: Pad) -> Array:
    kind = array.type
    if _is_string(kind) or is_.is_large_list(kind):
        offsets, items = items_of(_units(array) if _is_string(kind) else array)
        values = to_numpy(items)[0]
        values = values.astype(np.uint32, copy=False) if is_.is_large_string(kind) else values
        padded: Array = pad_rows(name, offsets, values, pad, [0, len(array)]).values[0]
        return padded
    if numeric(kind):
        return to_numpy(array)[0]
    return to_numpy(array.view(pa.int32() if is_.is_date32(kind) else pa.int64()))[0].astype(np.int64)
