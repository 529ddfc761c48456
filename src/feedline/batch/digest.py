"""A digest of rows that depends on their values alone: not on how they are cut into batches, nor on what
lies under a null."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.types as is_
import xxhash


class RowDigest:
    """Takes batches in plain types. Each buffer of the schema has a running hash of its own."""

    def __init__(self) -> None:
        self._states: defaultdict[int, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        self._items: defaultdict[int, int] = defaultdict(int)

    def update(self, batch: pa.RecordBatch) -> None:
        slot = 0
        for column in batch.columns:
            slot = self._add(column, slot)

    def hexdigest(self) -> str:
        parts = [(slot, self._states[slot].hexdigest()) for slot in sorted(self._states)]
        return xxhash.xxh3_128_hexdigest(repr([parts, sorted(self._items.items())]).encode())

    def _add(self, array: pa.Array, slot: int) -> int:
        """Returns the number of the next array's first buffer."""
        kind, seen = array.type, self._items[slot]
        self._items[slot] += len(array)
        if array.null_count and not is_.is_null(kind):
            self._states[slot].update((np.flatnonzero(_bits(array, 0) == 0) + seen).data)
            array = array.drop_null()
        start, count = array.offset, len(array)
        if count and (is_.is_large_list(kind) or is_.is_large_string(kind) or is_.is_large_binary(kind)):
            offsets = np.frombuffer(array.buffers()[1], np.int64, count + 1, 8 * start)
            self._states[slot + 1].update(np.diff(offsets).data)
            if not is_.is_large_list(kind):
                self._states[slot + 2].update(memoryview(array.buffers()[2] or b"")[offsets[0] : offsets[-1]])
        elif count and is_.is_boolean(kind):
            self._states[slot + 1].update(_bits(array, 1).data)
        elif count and not (is_.is_nested(kind) or is_.is_null(kind)):
            width = kind.byte_width
            self._states[slot + 1].update(array.buffers()[1].slice(start * width, count * width))
        slot += kind.num_buffers
        if kind.num_fields:
            for child in array.flatten() if is_.is_struct(kind) else [array.flatten()]:
                slot = self._add(child, slot)
        return int(slot)


def _bits(array: pa.Array, buffer: int) -> np.ndarray:
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, (skipped + len(array) + 7) // 8, first)
    return np.unpackbits(packed, bitorder="little")[skipped : skipped + len(array)]
