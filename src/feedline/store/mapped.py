"""Shards in memory, mapped when first needed and described for the gather kernel."""

import weakref
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Rows
from feedline.errors import CorruptStoreError
from feedline.kernels.checksum import BLOCK_BYTES
from feedline.kernels.gather import FILE_WORDS
from feedline.store.manifest import Entry
from feedline.store.sidecar import Sidecar, block_sums

MOST_MAPPED = 24_000
"""Shards mapped by one process. Linux allows about 65,000 maps, and fetches in flight keep theirs."""

_STEP_BLOCKS = 64


class MappedShard:
    """A shard's bytes, which stay mapped for as long as this object lives. It holds no descriptor."""

    __slots__ = ("__weakref__", "_flags", "_words", "address", "data", "name", "sidecar")

    def __init__(self, name: str, data: pa.Buffer, sidecar: Sidecar, verify: bool = True) -> None:
        self.name, self.data, self.sidecar = name, data, sidecar
        self._flags = np.full(len(sidecar.sums), not verify)
        count, stride = len(sidecar.rows), FILE_WORDS + sidecar.buffers.shape[1]
        self._words = words = np.zeros(1 + count * (2 + stride), np.int64)
        self.address = address = words.ctypes.data
        words[0] = count
        np.cumsum(sidecar.rows[:-1], out=words[2 : 1 + count])
        first = address + 8 * (1 + 2 * count)
        words[1 + count : 1 + 2 * count] = range(first, first + 8 * stride * count, 8 * stride)
        segments = words[1 + 2 * count :].reshape(count, stride)
        segments[:, :FILE_WORDS] = data.address, data.size, sidecar.sums.ctypes.data, self._flags.ctypes.data
        segments[:, FILE_WORDS:] = sidecar.buffers

    @staticmethod
    def open(
        path: str, sidecar_path: str, shard: Entry, buffer_count: int, verify: bool = True
    ) -> MappedShard:
        try:
            with open(sidecar_path, "rb", buffering=0) as file:
                sidecar = Sidecar.decode(file.readall(), shard, buffer_count, path)
            with pa.memory_map(path) as mapped:
                # Touching a page past the end of a cut file would kill the process.
                if mapped.size() != shard.bytes:
                    raise CorruptStoreError(
                        path, f"it has {mapped.size():,} bytes instead of {shard.bytes:,}"
                    )
                return MappedShard(path, mapped.read_buffer(), sidecar, verify)
        except FileNotFoundError as error:
            missing = "its sidecar" if error.filename == sidecar_path else "it"
            raise CorruptStoreError(
                path, f"{missing} is missing, or the store was replaced after it was opened"
            ) from None

    def damaged_blocks(self) -> list[int]:
        """Check every block afresh."""
        damaged: list[int] = np.flatnonzero(block_sums(self.data) != self.sidecar.sums).tolist()
        return damaged

    def is_intact(self) -> bool:
        """Check the blocks that have not been. Threads that ask together share the work."""
        for first in range(0, len(self._flags), _STEP_BLOCKS):
            blocks = slice(first, first + _STEP_BLOCKS)
            if not self._flags[blocks].all():
                data = self.data[first * BLOCK_BYTES : min(blocks.stop * BLOCK_BYTES, self.data.size)]
                if (block_sums(data) != self.sidecar.sums[blocks]).any():
                    return False
                self._flags[blocks] = True
        return True

    def rows(self, start: int, stop: int) -> list[pa.RecordBatch]:
        """Consecutive rows, with no copy. Ask `is_intact` first."""
        reader, ends = pa.ipc.open_file(self.data), np.cumsum(self.sidecar.rows)
        starts = ends - self.sidecar.rows
        return [
            reader.get_batch(index)[max(start - starts[index], 0) : stop - starts[index]]
            for index in np.flatnonzero((ends > start) & (starts < stop))
        ]


def open_shard(path: str, shard: Entry, buffer_count: int, verify: bool) -> MappedShard:
    return MappedShard.open(
        f"{path}/{shard.data_name}", f"{path}/{shard.sidecar_name}", shard, buffer_count, verify
    )


class Mapped:
    """The shards of a table that are mapped. It only grows, so kernels can use it without a lock."""

    __slots__ = ("addresses", "pointer", "shards")

    def __init__(self, count: int) -> None:
        self.addresses = np.zeros(count, np.int64)
        self.pointer = self.addresses.ctypes.data
        self.shards: dict[int, MappedShard] = {}


class ShardTable:
    """Shards in row order. `open_shard` maps one by its number."""

    def __init__(self, row_counts: Iterable[int], open_shard: Callable[[int], MappedShard]) -> None:
        self.starts: Rows = np.cumsum([0, *row_counts], dtype=np.int64)
        self.pointer, self.count = self.starts.ctypes.data, len(self.starts) - 1
        self.open_shard = open_shard
        self.mapped = Mapped(self.count)
        _tables.add(self)

    def shards_of(self, rows: Rows) -> Rows:
        return np.searchsorted(self.starts, rows, side="right") - 1

    def map(self, numbers: Rows) -> Mapped:
        """Mapped shards that include these. A fetch holds the result for as long as it reads them."""
        missing = np.count_nonzero(self.mapped.addresses[numbers] == 0)
        tables = list(_tables)
        if missing + sum(len(table.mapped.shards) for table in tables) > MOST_MAPPED:
            for table in tables:
                table.mapped = Mapped(table.count)
        mapped = self.mapped
        for number in numbers[mapped.addresses[numbers] == 0].tolist():
            if number not in mapped.shards:
                mapped.shards.setdefault(number, self.open_shard(number))
            mapped.addresses[number] = mapped.shards[number].address
        return mapped


_tables: weakref.WeakSet[ShardTable] = weakref.WeakSet()
