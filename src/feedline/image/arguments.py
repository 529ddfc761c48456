"""Checks on what the image transforms are given."""

from numbers import Integral
from typing import Any

import pyarrow as pa

from feedline.batch.types import Numeric, numeric, plain_type, type_name
from feedline.errors import UnsupportedTypeError, UsageError
from feedline.settings import limits

Size = int | tuple[int, int]


def height_and_width(size: Any) -> tuple[int, int]:
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, Integral) and int(side) > 0 for side in sides):
        raise UsageError(f"size must be a positive whole number or (height, width), not {size!r}")
    height, width = map(int, sides)
    if height * width > limits.image_pixels:
        raise UsageError(f"size {size} is over fl.limits.image_pixels = {limits.image_pixels:,}")
    return height, width


def image_form(field: pa.Field) -> Numeric:
    """The form of a column of `[channels, height, width]` or `[height, width]`."""
    kind = plain_type(field.type)
    form, found = numeric(kind), f"column {field.name!r} is {type_name(kind)}"
    if form is None or form.ragged or len(form.shape) not in (2, 3) or 0 in form.shape:
        hint = f"; first .map(fl.image.decode({field.name!r}))" * ("binary" in type_name(kind))
        raise UnsupportedTypeError(f"{found}, not [channels, height, width] or [height, width]{hint}")
    if len(form.shape) == 3 and form.shape[2] <= 4 < form.shape[0]:
        raise UnsupportedTypeError(
            f"{found}, with channels last; put them first with "
            f".map(lambda batch: {{{field.name!r}: batch[{field.name!r}].transpose(0, 3, 1, 2)}})"
        )
    return form
