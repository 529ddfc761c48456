"""Boxes that move with the pixels: `[left, top, right, bottom]`, in pixels from the top left corner."""

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, from_numpy, items_of, offsets_of, to_numpy
from feedline.batch.types import is_number, numeric, plain_type, type_name
from feedline.errors import BadRows, UnsupportedTypeError

_BOX = pa.list_(pa.float32(), 4)


def box_field(field: pa.Field) -> pa.Field:
    """The float32 column that a column of boxes becomes. Lists of lists, as JSON gives them, are boxes too."""
    kind = plain_type(field.type)
    form = numeric(kind)
    if form and form.shape[-1:] == (4,) and len(form.shape) + form.ragged <= 2:
        one = pa.list_(_BOX, form.shape[0]) if len(form.shape) == 2 else _BOX
        return pa.field(field.name, pa.large_list(one) if form.ragged else one)
    if _is_loose_box(kind):
        return pa.field(field.name, _BOX)
    if pa.types.is_large_list(kind) and _is_loose_box(kind.value_type):
        return pa.field(field.name, pa.large_list(_BOX))
    raise UnsupportedTypeError(
        f"column {field.name!r} is {type_name(kind)}, not boxes; each row needs [left, top, right, bottom] "
        "or a list of them, such as float32[*,4]"
    )


def move_boxes(name: str, column: pa.Array, scale: Array, shift: Array, bounds: Array) -> pa.Array | Array:
    """Each row's points become `point * scale + shift`, within its `bounds`, which are a box themselves.

    `scale` and `shift` have an (x, y) for each row. A box that is cut off stays, with no area, so that the
    columns beside it still line up.
    """
    ragged = pa.types.is_large_list(column.type) and not _is_loose_box(column.type)
    offsets, items = items_of(column) if ragged else (np.arange(len(column) + 1), column)
    owners = np.repeat(np.arange(len(column)), np.diff(offsets))
    if _is_loose_box(items.type):
        _refuse(name, owners[np.diff(offsets_of(items)) != 4], "a box does not have four numbers")
        items = pa.FixedSizeListArray.from_arrays(items_of(items)[1], 4)
    values, nulls = to_numpy(items)
    if nulls is not None:
        _refuse(name, owners[nulls.reshape(len(items), -1).any(axis=1)], "a box has a null")
    points = values.reshape(len(items), values.shape[1] if values.ndim == 3 else 1, 2, 2)
    upside_down = (points[:, :, 1] < points[:, :, 0]).any(axis=(1, 2))
    _refuse(name, owners[upside_down], "a box ends before it starts; it must be [left, top, right, bottom]")
    scale, shift, low, high = (
        each[owners, None, None] for each in (scale, shift, bounds[:, :2], bounds[:, 2:])
    )
    moved = np.clip(points * scale + shift, low, high)
    boxes = np.where(scale < 0, moved[:, :, ::-1], moved).astype(np.float32).reshape(values.shape)
    if not ragged:
        return boxes
    buffers = [column.is_valid().buffers()[1] if column.null_count else None, pa.py_buffer(offsets)]
    return pa.Array.from_buffers(pa.large_list(_BOX), len(column), buffers, children=[from_numpy(boxes)])


def _is_loose_box(kind: pa.DataType) -> bool:
    return pa.types.is_large_list(kind) and is_number(kind.value_type)


def _refuse(name: str, rows: Array, reason: str) -> None:
    if len(rows):
        raise BadRows(dict.fromkeys(rows.tolist(), reason), name)
