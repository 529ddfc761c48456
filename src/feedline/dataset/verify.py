"""Checking every byte of a store, and finding which rows any damage reaches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from feedline.batch.chunk import Request
from feedline.batch.types import plain_schema
from feedline.dataset.stored import Store, Stored
from feedline.errors import CorruptStoreError
from feedline.source.run import in_order
from feedline.store.layout import buffer_count
from feedline.store.mapped import open_shard
from feedline.store.pieces import Piece
from feedline.store.segments import Segments

_FETCH_BYTES, _RUN_BYTES = 16 << 20, 16 << 10
_REQUESTS = 8


@dataclass
class Damage:
    file: str
    reason: str
    rows: list[range]
    """The rows that cannot be read. There are none if only Arrow's own metadata is hit."""


def find_damage(store: Store, advance: Callable[[int], object]) -> Iterator[Damage]:
    """`advance` is called with the size of each shard that has been checked."""
    shards = store.manifest.shards
    starts = np.cumsum([0, *(shard.rows for shard in shards)]).tolist()
    # What is checked is the storage itself, and not the copy in the cache.
    check = (
        partial(_check_shard, store)
        if isinstance(store, Stored)
        else partial(_check_pieces, Segments(store.storage, store.manifest))
    )
    checks = (partial(check, number, range(*starts[number : number + 2])) for number in range(len(shards)))
    for shard, damage in zip(shards, in_order(checks)):
        advance(shard.bytes)
        if damage:
            yield damage
    try:
        len(store.rejects)
    except CorruptStoreError as error:
        yield Damage(error.shard, error.reason, [])


def _check_shard(store: Stored, number: int, rows: range) -> Damage | None:
    buffers = sum(buffer_count(kind) for kind in plain_schema(store.schema).types)
    try:
        shard = open_shard(store.path, store.manifest.shards[number], buffers, True)
    except CorruptStoreError as error:
        return Damage(error.shard, error.reason, [rows])
    if not (blocks := shard.damaged_blocks()):
        return None
    runs: list[range] = []
    for run in _unreadable(store, rows):
        runs.append(range(runs.pop().start, run.stop) if runs and runs[-1].stop == run.start else run)
    return Damage(
        shard.name, f"{len(blocks):,} of its {len(shard.sidecar.sums):,} blocks fail their checksums", runs
    )


def _check_pieces(segments: Segments, number: int, rows: range) -> Damage | None:
    def check(piece: Piece) -> Damage | None:
        try:
            piece.make()
        except CorruptStoreError as error:
            return Damage(error.shard, error.reason, [range(piece.first, piece.first + piece.rows)])
        return None

    try:
        pieces = segments.of_shard(number)
    except CorruptStoreError as error:
        return Damage(error.shard, error.reason, [rows])
    found = list(filter(None, in_order((partial(check, piece) for piece in pieces), _REQUESTS)))
    return replace(found[0], rows=[damage.rows[0] for damage in found]) if found else None


def _unreadable(store: Stored, rows: range) -> Iterator[range]:
    """Halve the rows until the ends of each damaged run are known."""

    def fails(rows: range) -> bool:
        try:
            store.fetch(Request(np.arange(rows.start, rows.stop), padded=False))
        except CorruptStoreError:
            return True
        return False

    size = len(rows) * store.row_bytes
    if (size <= _FETCH_BYTES or len(rows) == 1) and not fails(rows):
        return
    if len(rows) == 1 or (size <= _RUN_BYTES and fails(rows[:1]) and fails(rows[-1:])):
        yield rows
    else:
        yield from _unreadable(store, rows[: len(rows) // 2])
        yield from _unreadable(store, rows[len(rows) // 2 :])
