"""Rows that say what they should be, for the tests of object stores."""

import numpy as np
import pyarrow as pa


def rows(count, width=16, first=0):
    """`x` follows from `id`, and hardly compresses."""
    ids = np.arange(first, first + count)
    return {"id": ids, "x": x_of(ids, width)}


def x_of(ids, width):
    mixed = np.add.outer(np.asarray(ids, np.uint64) * np.uint64(width), np.arange(width, dtype=np.uint64))
    mixed *= np.uint64(0x9E3779B97F4A7C15)
    return ((mixed ^ mixed >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)).view(np.int64)


def checked_ids(batches):
    """The ids of each batch, whose values must all be right."""
    found = []
    for batch in batches:
        assert np.array_equal(batch["x"], x_of(batch["id"], batch["x"].shape[1]))
        found.append(batch["id"].tolist())
    return found


def flat(batches):
    return [row for batch in checked_ids(batches) for row in batch]


def varied(count):
    each = range(count)
    return pa.table(
        {
            "id": each,
            "text": [None if i % 7 == 0 else "é" * (i % 5) for i in each],
            "flag": [None if i % 11 == 0 else i % 2 == 0 for i in each],
            "list": [None if i % 13 == 0 else [None, 0.5, float(i)][: i % 4] for i in each],
            "point": [None if i % 3 == 0 else {"x": i, "tags": ["a", None][: i % 3]} for i in each],
            "pair": pa.array([None if i % 17 == 0 else [i, -i] for i in each], pa.list_(pa.int32(), 2)),
            "nothing": pa.nulls(count),
        }
    )
