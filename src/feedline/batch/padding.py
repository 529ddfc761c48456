"""Ragged columns as padded arrays, and back."""

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, Rows, from_lengths, from_numpy
from feedline.batch.types import Numeric
from feedline.errors import UsageError
from feedline.kernels import gather

_KEY = b"feedline.pad"


class Pad(NamedTuple):
    """How a ragged column is padded. A schema carries it in the field's metadata."""

    length: int | None = None
    value: float = 0
    side: str = "right"

    @staticmethod
    def of(field: pa.Field) -> Pad:
        saved = (field.metadata or {}).get(_KEY)
        return Pad(*json.loads(saved)) if saved else DEFAULT_PAD

    def attach(self, field: pa.Field) -> pa.Field:
        others = {key: value for key, value in (field.metadata or {}).items() if key != _KEY}
        return field.with_metadata(others if self == DEFAULT_PAD else {**others, _KEY: json.dumps(self)})

    def filler(self, dtype: np.dtype[Any], name: str) -> Array:
        with np.errstate(all="ignore"):
            filler = np.array([self.value]).astype(dtype)
        if np.isinf(filler[0]) != np.isinf(self.value) if dtype.kind == "f" else filler.item() != self.value:
            raise UsageError(
                f"column {name!r} holds {dtype.name}, which cannot be padded with {self.value!r}"
            )
        return filler


DEFAULT_PAD = Pad()


def pads_of(schema: pa.Schema) -> dict[str, Pad]:
    return {field.name: pad for field in schema if (pad := Pad.of(field)) is not DEFAULT_PAD}


class Pieces(NamedTuple):
    """A column that is already cut into batches. `lengths` and `pad` are set if it is padded."""

    values: Sequence[Any]
    lengths: Sequence[Array] | None = None
    pad: Pad = DEFAULT_PAD


def plan_padding(
    name: str, form: Numeric, pad: Pad, lengths: Rows, bounds: Sequence[int], op: Rows, room: Rows
) -> Pieces:
    """Allocate a padded array for each batch, and set `op` and `room` for `gather.place` to fill them."""
    spans = list(pairwise(bounds))
    if pad.length is not None or not len(lengths):
        longest = [pad.length or 0] * len(spans)
        room[:] = pad.length or 0
    elif len(spans) == 1:
        room[:] = most = int(lengths[lengths.argmax()])  # Several times quicker than `max`, for few rows.
        longest = [most]
    else:
        sizes = np.diff(bounds)
        each = np.maximum.reduceat(np.append(lengths, 0), bounds[:-1]) * (sizes > 0)
        room[:], longest = np.repeat(each, sizes), each.tolist()
    item_bytes, dtype, shape = form.item_bytes, form.dtype, form.shape
    buffer = pa.allocate_buffer(sum((b - a) * most for (a, b), most in zip(spans, longest)) * item_bytes)
    values, at = [], 0
    for (a, b), most in zip(spans, longest):
        values.append(np.ndarray((b - a, most, *shape), dtype, buffer, at))
        at += (b - a) * most * item_bytes
    op[gather.OUT], op[gather.LEFT] = buffer.address, pad.side == "left"
    if pad.value != 0:
        fill = int.from_bytes(pad.filler(dtype, name).tobytes(), "little", signed=True)
        op[gather.FILL], op[gather.FILL_WIDTH] = fill, dtype.itemsize
    return Pieces(values, [lengths[a:b] for a, b in spans], pad)


def pad_rows(name: str, offsets: Rows, items: Array, pad: Pad, bounds: Sequence[int]) -> Pieces:
    """Pad the rows `items[offsets[i]:offsets[i + 1]]`, none of which is longer than `pad.length`."""
    items = np.ascontiguousarray(items)
    form, count = Numeric(items.dtype, items.shape[1:], True), len(offsets) - 1
    ops, runs = np.zeros((1, gather.OP_WORDS), np.int64), np.empty((1, 2, count), np.int64)
    ops[0, gather.KIND], ops[0, gather.WIDTH] = gather.PADDED, form.item_bytes
    runs[0, 0], runs[0, 1] = items.ctypes.data + offsets[:-1] * form.item_bytes, np.diff(offsets)
    room = np.empty((1, count), np.int64)
    pieces = plan_padding(name, form, pad, runs[0, 1].copy(), bounds, ops[0], room[0])
    gather.place(ops, runs, room)
    return pieces


def real_positions(lengths: Array, width: int, side: str) -> Array:
    """True where a padded array holds a value."""
    positions = np.arange(width)
    return (positions[::-1] if side == "left" else positions) < lengths[..., None]


def unpad(padded: Array, lengths: Array, side: str) -> pa.Array:
    return from_lengths(lengths, from_numpy(padded[real_positions(lengths, padded.shape[1], side)]))
