"""The pieces of a remote or compressed store: runs of segments, read by range and checked as they arrive."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Rows
from feedline.batch.types import plain_schema
from feedline.errors import CorruptStoreError
from feedline.kernels.checksum import BLOCK_BYTES
from feedline.settings import thread_count
from feedline.store.cache import cache_key
from feedline.store.layout import buffer_count
from feedline.store.manifest import Entry, Manifest
from feedline.store.pieces import Piece, as_shard, in_order_of_need
from feedline.store.sidecar import Sidecar, block_sums
from feedline.store.storage import Folder, Storage
from feedline.store.writer import SEGMENT_BYTES

_PIECE_BYTES = SEGMENT_BYTES * 9 // 8
_REQUESTS = 48
"""Under way at once. At 4 MiB and 100 ms each, that is 2 GB/s."""
_KEPT_SIDECARS = 2048


class Segments:
    """The Origin of a store."""

    def __init__(self, storage: Storage, manifest: Manifest) -> None:
        self._storage, self._shards = storage, manifest.shards
        self._plain = plain_schema(manifest.schema)
        self._buffers = sum(map(buffer_count, self._plain.types))
        self._starts = np.cumsum([0, *(shard.rows for shard in self._shards)], dtype=np.int64)
        self._known: dict[int, list[Piece]] = {}
        self._locks: dict[int, threading.Lock] = {}  # By process: a fork may copy one that is held.
        self.nbytes = manifest.expanded_bytes
        self.concurrency = thread_count() if isinstance(storage, Folder) else _REQUESTS

    def pieces(self, rows: Rows) -> list[Piece]:
        numbers = sorted(in_order_of_need(self._starts, rows))
        known = self._known
        if not all(map(known.__contains__, numbers)):
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                known = self._learn(numbers)
        pieces = [piece for number in numbers for piece in known[number]]
        return [
            pieces[index] for index in in_order_of_need(np.array([piece.first for piece in pieces]), rows)
        ]

    def _learn(self, numbers: list[int]) -> dict[int, list[Piece]]:
        """Read the sidecars of these shards, and forget the oldest of the others."""
        missing = [number for number in numbers if number not in self._known]
        with ThreadPoolExecutor(self.concurrency, "feedline") as pool:
            known = self._known | dict(
                zip(missing, (pool.map if missing[1:] else map)(self.of_shard, missing))
            )
        if len(known) > _KEPT_SIDECARS:
            known = {number: known[number] for number in [*list(known)[-_KEPT_SIDECARS // 2 :], *numbers]}
        self._known = known
        return known

    def of_shard(self, number: int) -> list[Piece]:
        shard = self._shards[number]
        sidecar = self._sidecar(shard)
        if shard.expanded:
            edges, sizes = np.append(sidecar.buffers[:, 0], shard.bytes), sidecar.buffers[:, 1]
        else:  # A segment reaches from its first buffer to that of the next.
            firsts = np.where(sidecar.buffers < 0, shard.bytes, sidecar.buffers).min(axis=1)
            edges = np.minimum.accumulate(np.append(firsts, shard.bytes)[::-1])[::-1]
            sizes = np.diff(edges)
        ends, rows = np.cumsum([0, *sizes.tolist()]), np.cumsum([0, *sidecar.rows.tolist()]).tolist()
        cuts = [0]
        while cuts[-1] < len(sizes):
            cuts.append(
                max(cuts[-1] + 1, int(np.searchsorted(ends, ends[cuts[-1]] + _PIECE_BYTES, "right")) - 1)
            )
        first, key = int(self._starts[number]), (self._storage.path, shard.checksum)
        pieces = []
        for a, b in pairwise(cuts):
            start = min(int(edges[a]), shard.bytes - 1) // BLOCK_BYTES if a else 0
            blocks = slice(start, max(start + 1, -(-int(edges[b]) // BLOCK_BYTES)))
            part = Sidecar(sidecar.rows[a:b], sidecar.buffers[a:b], sidecar.sums[blocks])
            make = partial(self._make, shard, part, start * BLOCK_BYTES)
            pieces.append(
                Piece(first + rows[a], rows[b] - rows[a], int(ends[b] - ends[a]), cache_key(key, a, b), make)
            )
        return pieces

    def _sidecar(self, shard: Entry) -> Sidecar:
        def decode(content: Any) -> Sidecar:
            return Sidecar.decode(bytes(content), shard, self._buffers, self._storage.where(shard.data_name))

        return self._storage.read_checked(shard.sidecar_name, decode)

    def _make(self, shard: Entry, part: Sidecar, start: int) -> tuple[pa.Buffer, Sidecar]:
        stop, where = (
            min(start + len(part.sums) * BLOCK_BYTES, shard.bytes),
            self._storage.where(shard.data_name),
        )

        def check(content: Any) -> pa.Buffer:
            data = pa.py_buffer(content)
            if data.size != stop - start:
                raise CorruptStoreError(where, f"it has fewer than its {shard.bytes:,} bytes")
            if (block_sums(data) != part.sums).any():
                raise CorruptStoreError(where, f"bytes {start:,} to {stop:,} do not match their checksums")
            return data

        data = self._storage.read_checked(shard.data_name, check, start, stop)
        if not shard.expanded:
            return data, part._replace(buffers=np.where(part.buffers < 0, -1, part.buffers - start))
        try:
            places = (part.buffers[:, 0] - start).tolist()
            batches = [pa.ipc.read_record_batch(data.slice(place), self._plain) for place in places]
            for batch in batches:
                batch.validate()
        except (pa.ArrowException, OSError, EOFError, IndexError) as error:
            raise CorruptStoreError(where, f"it cannot be expanded ({error})") from None
        expanded = as_shard(batches)
        return expanded, Sidecar.of(expanded)
