"""Rows that pass through the cache. Once their pieces are mapped, a fetch is that of a local store."""

import math
import os
import threading
import warnings
import weakref
from collections.abc import Mapping
from functools import partial

import numpy as np

from feedline.batch.arrays import Rows
from feedline.batch.chunk import Chunk, Request
from feedline.batch.merge import merge
from feedline.batch.padding import Pad
from feedline.errors import CorruptStoreError
from feedline.settings import local_ranks
from feedline.store import mapped as mapping
from feedline.store.cache import Cache
from feedline.store.gather import gather
from feedline.store.layout import Layout
from feedline.store.mapped import Mapped, MappedShard, ShardTable
from feedline.store.pieces import Origin, Piece, load
from feedline.store.prefetch import Loaded, Prefetcher, forget_prefetchers

_HARMLESS_BYTES = 10**8
_WASTE = 20
"""Fetching this many times more than is delivered, beyond filling the cache twice, earns a warning."""


class _Missing(Exception):
    """Some row lies in a gap of a snapshot."""


class _Snapshot(ShardTable):
    """Some pieces, with gaps between them. It never changes, so a fetch needs no lock."""

    def __init__(self, spans: Rows, shards: list[MappedShard]) -> None:
        """`spans` has each shard's first row, end and address."""
        order = np.argsort(spans[:, 0], kind="stable")
        self.spans, self.shards = spans, shards
        self.starts = np.concatenate([[0], spans[order, :2].ravel()])
        self.pointer, self.count = self.starts.ctypes.data, len(self.starts)
        self.rows = int((spans[:, 1] - spans[:, 0]).sum())
        self.mapped = Mapped(self.count)
        self.mapped.addresses[1::2] = spans[order, 2]
        self.mapped.shards = dict(zip((2 * np.argsort(order) + 1).tolist(), shards))

    def map(self, numbers: Rows) -> Mapped:
        raise _Missing

    def lacks(self, rows: Rows) -> Rows:
        return self.shards_of(rows) % 2 == 0

    def plus(self, loaded: Loaded) -> _Snapshot:
        loaded = list({piece.first: (piece, shard) for piece, shard in loaded}.values())
        spans = [(piece.first, piece.first + piece.rows, shard.address) for piece, shard in loaded]
        table = np.array(spans, np.int64).reshape(-1, 3)
        new = np.flatnonzero(self.lacks(table[:, 0]))
        shards = self.shards + [loaded[index][1] for index in new.tolist()]
        return _Snapshot(np.concatenate([self.spans, table[new]]), shards)

    def only(self, kept: list[int]) -> _Snapshot:
        return _Snapshot(self.spans[kept], [self.shards[index] for index in kept])


class CachedRows:
    def __init__(
        self, origin: Origin, rows: int, cache: Cache, layout: Layout, pads: Mapping[str, Pad], verify: bool
    ) -> None:
        self._origin, self._rows, self._cache, self._layout, self._pads = origin, rows, cache, layout, pads
        self._load = partial(load, cache=cache, buffer_count=layout.buffer_count, verify=verify)
        self._snapshot = _Snapshot(np.empty((0, 3), np.int64), [])
        self._evictions = -1
        self._fetched_bytes = self._delivered_rows = 0
        self._warned = False
        self._in_memory = False
        """Whether a piece that is too large for the cache is held, as it is until the next one comes."""
        self._fits = origin.nbytes <= 0.8 * cache.limit
        self._share = cache.limit / (4 * local_ranks())
        """The most bytes that one fetch holds on to, and the most that are read ahead."""
        self._start()
        _all.add(self)

    def _start(self) -> None:
        self._lock = threading.Lock()
        budget = math.inf if self._fits else self._share
        self._prefetcher = Prefetcher(self._load, self._origin.concurrency, budget)

    @property
    def is_complete(self) -> bool:
        """Whether every row is mapped."""
        return self._snapshot.rows == self._rows

    def read_ahead(self, rows: Rows) -> None:
        if len(rows) and not self.is_complete:
            self._prefetcher.hint(partial(_missing_pieces, weakref.ref(self), rows.copy()))

    def fetch(self, request: Request) -> Chunk:
        self._delivered_rows += len(request.rows)
        try:
            return self._gather(self._snapshot, request)
        except _Missing:
            return self._fetch_missing(request)

    def _gather(self, snapshot: _Snapshot, request: Request) -> Chunk:
        try:
            return gather(snapshot, self._layout, self._pads, request)
        except CorruptStoreError:
            # Pieces are checked as they arrive, so the cache's copy was damaged later.
            used = filter(None, map(snapshot.mapped.shards.get, np.unique(snapshot.shards_of(request.rows))))
            damaged = {shard.name for shard in used if shard.damaged_blocks()}
            if not damaged:
                raise
        for key in damaged:
            self._cache.drop(key)
        with self._lock:
            self._keep({shard.name for shard in self._snapshot.shards} - damaged)
        return self._fetch_missing(request)

    def _fetch_missing(self, request: Request) -> Chunk:
        snapshot, rows = self._snapshot, request.rows
        lacking = snapshot.lacks(rows)
        pieces = self._origin.pieces(rows[lacking])
        too_large = not self._fits and sum(piece.nbytes for piece in pieces) > self._share
        if len(pieces) > 1 and (too_large or len(pieces) > mapping.MOST_MAPPED // 8):
            middle = sorted(piece.first for piece in pieces)[len(pieces) // 2]
            del snapshot  # It would keep evicted files on the disk.
            return merge(
                request, (rows >= middle).astype(np.int64), lambda _, part: self._fetch_missing(part)
            )
        loaded = self._prefetcher.get(pieces)
        self._adopt(loaded + self._prefetcher.finished() if self._fits else loaded)
        self._notice_waste(pieces)
        try:
            return self._gather(self._snapshot, request)
        except _Missing:  # Something that it needs was evicted meanwhile, but is still mapped here.
            return self._gather(snapshot.plus(loaded), request)

    def _adopt(self, loaded: Loaded) -> None:
        for other in list(_all):
            other._unmap_evicted()
        with self._lock:
            count = len(self._snapshot.shards)
            if count + len(loaded) > mapping.MOST_MAPPED // 2:
                self._snapshot = self._snapshot.only(list(range(count // 2, count)))
            self._snapshot = self._snapshot.plus(loaded)
            self._in_memory |= any(shard.data.size > 0.9 * self._cache.limit for _, shard in loaded)
        self._prefetcher.release(loaded)

    def _unmap_evicted(self) -> None:
        """The disk gets a file's room back only when no process maps it."""
        evictions = self._cache.evictions()
        if evictions != self._evictions or self._in_memory:
            with self._lock:
                self._evictions, self._in_memory = evictions, False
                self._keep(self._cache.keys())

    def _keep(self, keys: set[str]) -> None:
        snapshot = self._snapshot
        kept = [index for index, shard in enumerate(snapshot.shards) if shard.name in keys]
        if len(kept) < len(snapshot.shards):
            self._snapshot = snapshot.only(kept)

    def _notice_waste(self, pieces: list[Piece]) -> None:
        self._fetched_bytes += sum(piece.nbytes for piece in pieces)
        delivered = self._delivered_rows * self._origin.nbytes / self._rows
        if (
            self._fetched_bytes > 2 * max(self._cache.limit, _HARMLESS_BYTES) + _WASTE * delivered
            and not self._warned
        ):
            self._warned = True
            warnings.warn(
                f"blocks are fetched again and again, because the cache ({self._cache.limit:,} bytes) is too small "
                "for this order; raise its limit, or use order=fl.order.Shuffled(window=...) with half of it",
                stacklevel=2,
            )

    def __del__(self) -> None:
        self._prefetcher.abandoned = True  # No lock: the collector may run on a thread that holds it.


def _missing_pieces(owner: weakref.ref[CachedRows], rows: Rows) -> list[Piece]:
    if (cached := owner()) is None:
        return []
    pieces = cached._origin.pieces(rows[cached._snapshot.lacks(rows)])
    still = cached._snapshot.lacks(np.array([piece.first for piece in pieces], np.int64))
    return [piece for piece, lacking in zip(pieces, still.tolist()) if lacking]


_all: weakref.WeakSet[CachedRows] = weakref.WeakSet()


def _restart_all() -> None:
    forget_prefetchers()
    for cached in _all:
        cached._start()


os.register_at_fork(after_in_child=_restart_all)
