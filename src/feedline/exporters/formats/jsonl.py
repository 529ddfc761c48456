"""JSON Lines, in UTF-8. Each column becomes text as a whole, and the rows are joined from those."""

import json
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.types as is_

from feedline.batch.arrays import (
    Array,
    Rows,
    allocate,
    from_numpy,
    items_of,
    offsets_from,
    offsets_of,
    to_numpy,
)
from feedline.batch.retype import conform, retype
from feedline.batch.texts import from_buffer, from_strings
from feedline.batch.types import is_number, plain_schema, type_name
from feedline.errors import UnsupportedTypeError
from feedline.exporters.dense import bytes_of
from feedline.exporters.faults import Faults, Mask, nulls, rows_with
from feedline.exporters.job import Job
from feedline.kernels import json_numbers, json_text
from feedline.source.files import CODECS
from feedline.source.partition import Block, Reject

SUFFIXES = tuple(name + codec for name in (".jsonl", ".ndjson") for codec in ("", *CODECS))
_STEP_BYTES = 1 << 20
_NULL, _FALSE, _TRUE, _NO_FIELDS = from_strings(["null,", "false,", "true,", "{},"])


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
    labels = _labels(plain.names)
    step = max(1, len(data) * _STEP_BYTES // max(data.nbytes, 1))
    for start in range(0, len(data), step):
        texts = list(map(_text, data.slice(start, step).columns))
        pieces.append(bytes_of(_enclosed(labels, texts, b"}\n"))[1])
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


def _labels(names: list[str]) -> list[bytes]:
    keys = [json.dumps(name, ensure_ascii=False).encode() + b":" for name in names]
    return [b"{" + keys[0], *keys[1:]]


def _text(array: pa.Array) -> pa.Array:
    """Each value as JSON, with a comma after it."""
    import pyarrow.compute as pc

    kind = array.type
    if is_.is_large_string(kind):
        text = _strings(array)
    elif is_.is_integer(kind) or is_.is_floating(kind):
        text = _numbers(to_numpy(array)[0])
    elif is_.is_boolean(kind):
        text = pc.if_else(array, _TRUE, _FALSE)
    elif not kind.num_fields:  # Nulls, or structs of nothing.
        text = pa.repeat(_NO_FIELDS, len(array))
    elif is_.is_struct(kind):
        text = _enclosed(_labels([field.name for field in kind]), list(map(_text, array.flatten())), b"},")
    else:
        offsets, items = items_of(retype(array, pa.large_list(kind.value_type)))
        ends, content = bytes_of(_text(items))
        text = _enclosed([b"["], [from_buffer(pa.large_string(), ends[offsets], content)], b"],")
    absent = nulls(array)
    return text if absent is None else pc.if_else(from_numpy(absent), _NULL, text)


def _strings(array: pa.Array) -> pa.Array:
    offsets, content = bytes_of(array)
    ends, out = _room(len(array), json_text.escaped_size(content) + len('"",') * len(array))
    json_text.quote(offsets, content.ctypes.data, ends, out.ctypes.data)
    return from_buffer(pa.large_string(), ends, out)


def _numbers(values: Array) -> pa.Array:
    ends, out = _room(len(values), len(values) * json_numbers.MOST_BYTES)
    if values.dtype.kind == "f":  # Readers take JSON's numbers as float64, and one without a point as whole.
        json_numbers.write_floats(values.astype(np.float64).view(np.int64), ends, out.ctypes.data)
    else:
        json_numbers.write_integers(values.astype(np.int64), values.dtype.kind == "i", ends, out.ctypes.data)
    return from_buffer(pa.large_string(), ends, out)


def _enclosed(labels: list[bytes], parts: list[pa.Array], closing: bytes) -> pa.Array:
    """Each row of the parts, which are text, with their labels before them and `closing` at the end."""
    rows, joined = len(parts[0]), pa.py_buffer(b"".join(labels) + bytes(json_text.SLACK_BYTES))
    starts, places = offsets_from(np.array(list(map(len, labels)))), np.empty((len(parts), 3), np.int64)
    size = rows * (int(starts[-1]) + len(closing))
    for index, part in enumerate(parts):
        offsets, content = offsets_of(part), part.buffers()[2]
        places[index] = offsets.ctypes.data, content.address, content.address + content.size
        size += int(offsets[-1] - offsets[0])
    ends, out = _room(rows, size)
    json_text.enclose(
        joined.address + starts, places, int.from_bytes(closing, "little"), ends, out.ctypes.data
    )
    return from_buffer(pa.large_string(), ends, out)


def _room(rows: int, size: int) -> tuple[Rows, Array]:
    """For the offsets and the bytes of a column of text."""
    ends = allocate((rows + 1,), np.int64)
    ends[0] = 0
    return ends, allocate((size + json_text.SLACK_BYTES,), np.uint8)
