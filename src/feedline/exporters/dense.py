"""What HDF5 and npz share: every column is one array, so ragged ones are padded and their lengths kept."""

import os
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, from_numpy, offsets_of
from feedline.batch.columns import check_lengths
from feedline.batch.layouts import Padded
from feedline.batch.padding import Pad
from feedline.batch.retype import conform
from feedline.batch.types import Numeric, numeric, plain_schema, plain_type, type_name
from feedline.errors import BadRows, DataError, UnsupportedTypeError
from feedline.exporters.faults import Faults
from feedline.exporters.job import Job
from feedline.settings import limits
from feedline.source.partition import Block, Reject


class DenseTable:
    """A Job's rows in plain types, checked, with a column of lengths after each ragged one.

    `holds` says which types the format has besides numbers, and `check` notes their faults.
    """

    def __init__(
        self,
        job: Job,
        format: str,
        holds: Callable[[pa.DataType], bool],
        check: Callable[[str, pa.Array, Faults], None],
    ) -> None:
        self._job, self._format, self._check = job, format, check
        self._plain = plain_schema(job.plan.schema)
        self.padded: dict[str, Padded] = {}
        fields, taken = [], set(self._plain.names)
        for field in job.plan.schema:
            kind = plain_type(field.type)
            form = numeric(kind)
            if not (form or holds(kind)):
                is_grid = type_name(kind).startswith("list<list<")
                sizes = " (give inner lists a size, as in 'float64[*,4]')" if is_grid else ""
                raise UnsupportedTypeError(
                    f"column {field.name!r} is {type_name(kind)}, which {format} cannot hold; "
                    f"change it with .cast{sizes} or .map, or leave it out with .select"
                )
            fields.append(pa.field(field.name, kind))
            if form and form.ragged:
                name = f"{field.name}_lengths"
                while name in taken:
                    name += "_"
                taken.add(name)
                self.padded[field.name] = Padded(name, Pad.of(field))
                fields.append(pa.field(name, pa.int64()))
        self.schema = pa.schema(fields)
        self.widths = {name: each.pad.length or 0 for name, each in self.padded.items()}
        """The length to pad to. Where `.pad` gives none, it is known only after `spool`."""

    def batches(self) -> Iterator[pa.RecordBatch]:
        return self._job.results(self._prepare)

    def spool(self, look: Callable[[pa.RecordBatch], None] = lambda data: None) -> list[pa.RecordBatch]:
        """All rows, mapped from a temporary file. The input is read once, as a function in it may be random."""
        path = os.path.join(self._job.work, "rows.spool")
        options = pa.ipc.IpcWriteOptions(allow_64bit=True)
        with pa.OSFile(path, "wb") as file, pa.ipc.new_stream(file, self.schema, options=options) as writer:
            for data in filter(len, self.batches()):
                for name in self.padded:
                    self.widths[name] = max(self.widths[name], int(lengths_of(data[name]).max()))
                look(data)
                writer.write_batch(data)
        with pa.memory_map(path) as mapped:
            batches = list(pa.ipc.open_stream(mapped))
        os.unlink(path)
        return batches

    def _prepare(self, block: Block, reject: Reject) -> pa.RecordBatch:
        block, faults = Block(conform(block.data, self._plain), block.locate), Faults()
        for name, array in zip(self._plain.names, block.data.columns):
            faults.add_nulls(name, array, self._format)
            self._check(name, array, faults)
            if name in self.padded:
                try:
                    check_lengths(name, lengths_of(array), self.padded[name].pad)
                except BadRows as bad:
                    faults.add_raised(bad)
        data = faults.reject(block, reject).data
        columns = dict(zip(data.schema.names, data.columns))
        columns |= {each.lengths: from_numpy(lengths_of(data[name])) for name, each in self.padded.items()}
        return pa.record_batch([columns[name] for name in self.schema.names], schema=self.schema)


def lengths_of(array: pa.Array) -> Array:
    return np.diff(offsets_of(array))


def bytes_of(array: pa.Array) -> tuple[Array, Array]:
    """A column of text or bytes, as offsets from 0 and the bytes that they cover."""
    offsets = offsets_of(array)
    return offsets - offsets[0], np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def row_shape(name: str, form: Numeric, width: int) -> tuple[int, ...]:
    """Of one padded row, which must be within the limit."""
    if form.ragged and width * form.item_bytes > limits.tensor_bytes:
        raise DataError(
            f"column {name!r}, padded to {width:,}, takes {width * form.item_bytes:,} bytes a row, "
            f"which is past fl.limits.tensor_bytes = {limits.tensor_bytes:,}"
        )
    return (width, *form.shape) if form.ragged else form.shape


def in_multiples(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """The rows again, with a multiple of `rows` in every batch but the last."""
    rest = None
    for data in batches:
        if rest:
            missing = rows - len(rest)
            rest = pa.concat_batches([rest, data.slice(0, missing)])
            data = data.slice(min(missing, len(data)))
            if len(rest) < rows:
                continue
            yield rest
        whole = len(data) - len(data) % rows
        yield from filter(len, [data.slice(0, whole)])
        rest = data.slice(whole)
    if rest:
        yield rest
