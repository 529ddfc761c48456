"""Pairs whose names match but whose contents are suspect: null, empty, or the same on both sides."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.batch.arrays import Array, offsets_of, to_numpy
from feedline.batch.types import plain_type

NULL, EMPTY, IDENTICAL = (1, 2), (4, 8), 16
"""Bits of a pair's marks. The first two have one for each side."""


def content_columns(schema: pa.Schema, on: str) -> list[str]:
    """The column `content`, or failing that every column of text or bytes but the names."""
    kinds = (pa.large_string(), pa.large_binary())
    names = [field.name for field in schema if field.name != on and plain_type(field.type) in kinds]
    return ["content"] if "content" in names else names


def mark(sides: Sequence[Mapping[str, pa.Array]], count: int) -> Array:
    """The marks of `count` pairs, from each side's content columns."""
    marks = np.zeros(count, np.uint8)
    for columns, null, empty in zip(sides, NULL, EMPTY):
        for column in columns.values():
            absent = to_numpy(column.is_null())[0]
            marks[absent] |= null
            marks[(np.diff(offsets_of(column)) == 0) & ~absent] |= empty
    shared = sides[0].keys() & sides[1].keys()
    same = (marks == 0) & bool(shared)
    for name in shared:
        same &= to_numpy(pc.equal(*(columns[name].view(pa.large_binary()) for columns in sides)))[0]
    marks[same] |= IDENTICAL
    return marks
