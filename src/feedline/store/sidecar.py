"""A shard's sidecar: where its buffers are, and the checksum of each block. docs/format.md describes it."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from feedline.batch.arrays import Rows
from feedline.errors import CorruptStoreError
from feedline.kernels.checksum import BLOCK_BYTES, hash_blocks
from feedline.store.manifest import Entry

_HEADER_WORDS = 3
_MAGIC_BYTES = 8


class Sidecar(NamedTuple):
    rows: Rows
    """For each segment (record batch) of the shard."""
    buffers: Rows
    """`[segments, buffers]`: each buffer's position in the file, or -1 if it is absent or empty.

    A compressed shard has `[segments, 2]` instead: each segment's position, and its size once expanded.
    """
    sums: Rows

    @staticmethod
    def of(shard: pa.Buffer) -> Sidecar:
        """From the bytes of a whole shard."""
        reader, base = (
            pa.ipc.open_file(shard, options=pa.ipc.IpcReadOptions(use_threads=False)),
            shard.address,
        )
        segments = [reader.get_batch(index) for index in range(reader.num_record_batches)]
        buffers = [
            [each.address - base if each else -1 for column in segment.columns for each in column.buffers()]
            for segment in segments
        ]
        rows = np.array([len(segment) for segment in segments])
        return Sidecar(rows, np.array(buffers, np.int64), block_sums(shard))

    @staticmethod
    def of_compressed(shard: pa.Buffer, rows: list[int], sizes: list[int]) -> Sidecar:
        source, positions = pa.BufferReader(shard), []
        source.seek(_MAGIC_BYTES)
        for _ in rows:  # The first message is the schema.
            pa.ipc.read_message(source)
            positions.append(source.tell())
        return Sidecar(np.array(rows), np.array([positions, sizes], np.int64).T, block_sums(shard))

    def encode(self) -> bytes:
        header = [*self.buffers.shape, len(self.sums)]
        return np.concatenate([header, self.rows, self.buffers.ravel(), self.sums]).astype("<i8").tobytes()

    @staticmethod
    def decode(content: bytes, shard: Entry, buffer_count: int, where: str) -> Sidecar:
        if xxhash.xxh64_hexdigest(content) != shard.checksum:
            raise CorruptStoreError(where, f"its sidecar {shard.sidecar_name} does not match the manifest")
        words = np.frombuffer(content, "<i8", len(content) // 8)
        segments, buffers, blocks = (
            words[:_HEADER_WORDS].tolist() if len(words) > _HEADER_WORDS else (0, 0, 0)
        )
        table = _HEADER_WORDS + segments
        rows = words[_HEADER_WORDS:table].tolist()
        if not (
            (buffers, blocks) == (2 if shard.expanded else buffer_count, -(-shard.bytes // BLOCK_BYTES))
            and len(words) == table + segments * buffers + blocks
            and sum(rows) == shard.rows
            and min(rows) > 0
        ):
            raise CorruptStoreError(where, "its sidecar describes another shard")
        return Sidecar(
            words[_HEADER_WORDS:table], words[table:-blocks].reshape(segments, buffers), words[-blocks:]
        )


def block_sums(data: pa.Buffer) -> Rows:
    sums = np.empty(-(-data.size // BLOCK_BYTES), np.int64)
    hash_blocks(data.address, data.size, sums.ctypes.data)
    return sums
