"""Python strings and raw bytes as Arrow columns, without `pa.array` and its import of pandas."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Rows, offsets_from


def from_buffer(kind: pa.DataType, offsets: Rows, data: object) -> pa.Array:
    """A `large_string` or `large_binary` column over `data`, which is neither copied nor checked."""
    return pa.Array.from_buffers(kind, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def from_bytes(values: Sequence[bytes]) -> pa.Array:
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    return from_buffer(pa.large_binary(), offsets_from(lengths), b"".join(values))


def from_strings(values: Sequence[str]) -> pa.Array:
    return from_bytes(list(map(str.encode, values))).view(pa.large_string())
