"""HDF5: a root dataset for each column, or the layout `kdd2020`."""

import pyarrow as pa

from feedline.batch.layouts import NOTE, encode_note
from feedline.errors import UsageError
from feedline.exporters import kdd2020
from feedline.exporters.dense import DenseTable
from feedline.exporters.hdf5_file import Target, check_text, write_hdf5
from feedline.exporters.job import Job

SUFFIXES = (".h5", ".hdf5", ".hdf")


def export(
    job: Job, layout: str | None = None, max_boxes: int | None = None, integers: str | None = None
) -> int:
    if layout == "kdd2020":
        return kdd2020.export(job, max_boxes, integers or "int32")
    if layout is not None:
        raise UsageError(f"{layout!r} is not a layout of HDF5; there is only 'kdd2020'")
    if max_boxes is not None or integers is not None:
        raise UsageError("max_boxes and integers belong to layout='kdd2020'; otherwise use .pad and .cast")
    for name in job.plan.schema.names:
        if name in ("", ".") or "/" in name or "\0" in name:
            raise UsageError(f"{name!r} cannot name an HDF5 dataset; change it with .rename")
    table = DenseTable(job, "HDF5", _holds, check_text)
    unknown = any(each.pad.length is None for each in table.padded.values())
    batches = table.spool() if unknown else table.batches()
    targets = [
        Target(field.name, field.type, table.widths[field.name], table.padded[field.name].pad)
        if field.name in table.padded
        else Target(field.name, field.type)
        for field in table.schema
    ]
    return write_hdf5(job.result, targets, batches, {NOTE: encode_note(table.padded)} if table.padded else {})


def _holds(kind: pa.DataType) -> bool:
    return kind in (pa.large_string(), pa.large_binary()) or bool(pa.types.is_fixed_size_binary(kind))
