"""JSON Lines, in UTF-8. Each column becomes text as a whole, and the rows are joined from those."""

from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.types as is_

from feedline.batch.arrays import allocate, from_numpy, from_offsets, items_of, to_numpy
from feedline.batch.retype import conform, retype
from feedline.batch.texts import from_buffer, from_strings
from feedline.batch.types import is_number, plain_schema, type_name
from feedline.errors import UnsupportedTypeError
from feedline.exporters.dense import bytes_of
from feedline.exporters.faults import Faults, Mask, nulls, rows_with
from feedline.exporters.job import Job
from feedline.kernels import json_floats, json_text
from feedline.source.files import CODECS
from feedline.source.partition import Block, Reject

SUFFIXES = tuple(name + codec for name in (".jsonl", ".ndjson") for codec in ("", *CODECS))
_STEP_BYTES = 1 << 20


def export(job: Job) -> int:
    plain, rows = plain_schema(job.plan.schema), 0
    for field in plain:
        if not _holds(field.type):
            raise UnsupportedTypeError(
                f"column {field.name!r} is {type_name(field.type)}, which JSON cannot hold; "
                "make it text with .cast or .map, or leave it out with .select"
            )
    codec = next((codec for suffix, codec in CODECS.items() if job.name.lower().endswith(suffix)), None)
    with open(job.result, "wb") as file:
        for count, pieces in job.results(partial(_lines, plain, codec)):
            file.writelines(pieces)
            rows += count
        if codec and not rows:
            file.write(_compressed([], codec))
    return rows


def _holds(kind: pa.DataType) -> bool:
    if is_.is_nested(kind):
        return all(_holds(kind.field(index).type) for index in range(kind.num_fields))
    return is_number(kind) or kind in (pa.large_string(), pa.null())


def _lines(plain: pa.Schema, codec: str | None, block: Block, reject: Reject) -> tuple[int, list[pa.Buffer]]:
    block, faults = Block(conform(block.data, plain), block.locate), Faults()
    for name, array in zip(plain.names, block.data.columns):
        faults.add(name, rows_with(array, _not_finite), "found NaN or infinity, which JSON cannot hold")
    data, pieces = faults.reject(block, reject).data, []
    step = max(1, len(data) * _STEP_BYTES // max(data.nbytes, 1))
    for start in range(0, len(data), step):
        pieces.append(bytes_of(_objects(plain.names, data.slice(start, step).columns, "}\n"))[1])
    return len(data), [_compressed(pieces, codec)] if codec else pieces


def _compressed(pieces: list[pa.Buffer], codec: str) -> pa.Buffer:
    """Streams of these codecs may follow one another in a file, so each block makes its own."""
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, codec) as stream:
        stream.writelines(pieces)
    return sink.getvalue()


def _not_finite(array: pa.Array) -> Mask | None:
    if not is_.is_floating(array.type):
        return None
    values, absent = to_numpy(array)
    found: Mask = ~np.isfinite(values)
    return found if absent is None else found & ~absent


@cache
def _constant(text: str) -> pa.Scalar:
    return from_strings([text])[0]


def _joined(*parts: pa.Array | str) -> pa.Array:
    import pyarrow.compute as pc

    return pc.binary_join_element_wise(*(_constant(p) if isinstance(p, str) else p for p in (*parts, "")))


def _objects(names: list[str], columns: list[pa.Array], end: str) -> pa.Array:
    keys = _text(from_strings(names)).to_pylist()
    starts = [f"{',' if index else '{'}{key}:" for index, key in enumerate(keys)]
    return _joined(*(part for pair in zip(starts, map(_text, columns)) for part in pair), end)


def _text(array: pa.Array) -> pa.Array:
    """Each value as JSON."""
    import pyarrow.compute as pc

    kind = array.type
    if is_.is_large_string(kind):
        offsets, content = bytes_of(array)
        ends = np.zeros_like(offsets)
        out = allocate((json_text.quoted_size(content) + 2 * len(array),), np.uint8)
        json_text.quote(offsets, content, ends, out)
        text = from_buffer(kind, ends, out)
    elif is_.is_struct(kind):
        names = [field.name for field in kind]
        text = _objects(names, array.flatten(), "}") if names else pa.repeat(_constant("{}"), len(array))
    elif is_.is_nested(kind):
        offsets, items = items_of(retype(array, pa.large_list(kind.value_type)))
        text = _joined("[", pc.binary_join(from_offsets(offsets, _text(items)), _constant(",")), "]")
    elif is_.is_floating(kind):
        # Readers take JSON's numbers as float64, and one without a fraction as an integer.
        values, ends = to_numpy(array)[0].astype(np.float64), np.zeros(len(array) + 1, np.int64)
        out = allocate((len(array) * json_floats.MOST_BYTES,), np.uint8)
        json_floats.write_floats(values.view(np.int64), ends, out.ctypes.data)
        text = from_buffer(pa.large_string(), ends, out)
    else:
        text = array.cast(pa.large_string())
    absent = nulls(array)
    return text if absent is None else pc.if_else(from_numpy(absent), _constant("null"), text)
