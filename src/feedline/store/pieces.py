"""A piece: consecutive rows that are fetched together, and kept in the cache as one small shard.

In the cache, its bytes are followed by their sidecar, that sidecar's checksum, and the number of the bytes.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import xxhash

from feedline.batch.arrays import Rows
from feedline.errors import CorruptStoreError
from feedline.store.cache import Cache
from feedline.store.manifest import Entry
from feedline.store.mapped import MappedShard
from feedline.store.sidecar import Sidecar

_TRAILER = struct.Struct("<16sQ")


class Piece(NamedTuple):
    first: int
    rows: int
    nbytes: int
    """About how much room it takes in the cache."""
    key: str
    make: Callable[[], tuple[pa.Buffer, Sidecar]]
    """Fetches its bytes, and returns them only if they are right."""


class Origin(Protocol):
    """Where the pieces of a dataset come from."""

    nbytes: int
    concurrency: int

    def pieces(self, rows: Rows) -> list[Piece]:
        """The pieces with these rows, in order of first need. It may wait for the network."""


def load(piece: Piece, cache: Cache, buffer_count: int, verify: bool) -> MappedShard:
    """From the cache if it is there. The shard is named by the piece's key."""

    def make() -> list[Any]:
        data, sidecar = piece.make()
        content = sidecar.encode()
        trailer = _TRAILER.pack(xxhash.xxh64_hexdigest(content).encode(), data.size)
        return [data, bytes(-data.size % 8), content, trailer]

    def attempt() -> MappedShard | None:
        block, is_new = cache.get(piece.key, make)
        try:
            checksum, size = _TRAILER.unpack(memoryview(block)[-_TRAILER.size :])
            content = bytes(memoryview(block)[size + -size % 8 : -_TRAILER.size])
            sidecar = Sidecar.decode(content, Entry(checksum.decode(), piece.rows, size), buffer_count, "")
        except struct.error, UnicodeDecodeError, CorruptStoreError:  # A power cut can leave such a file.
            cache.drop(piece.key)
            return None
        return MappedShard(piece.key, block.slice(0, size), sidecar, verify and not is_new)

    if (shard := attempt() or attempt()) is None:
        raise CorruptStoreError(cache.folder, "a block did not survive being written to this cache")
    return shard


def as_shard(batches: Sequence[pa.RecordBatch]) -> pa.Buffer:
    """Batches in plain types, none of them empty, as the bytes of a shard."""

    def write(sink: pa.NativeFile) -> None:
        options = pa.ipc.IpcWriteOptions(allow_64bit=True)
        with pa.ipc.new_file(sink, batches[0].schema, options=options) as writer:
            for batch in batches:
                writer.write_batch(batch)

    write(measure := pa.MockOutputStream())
    data = pa.allocate_buffer(measure.size())
    write(pa.FixedSizeBufferWriter(data))
    return data


def in_order_of_need(starts: Rows, rows: Rows) -> list[int]:
    """Which of the runs that begin at `starts` hold these rows."""
    owners = np.searchsorted(starts, rows, side="right") - 1
    changes = owners[np.diff(owners, prepend=-1) != 0]
    return list(dict.fromkeys(changes.tolist()))
