"""Rows by position, for rows that can be read only in order. They wait on disk, and not in memory."""

import tempfile
import threading
from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from feedline.batch.arrays import Rows
from feedline.batch.chunk import Request
from feedline.batch.types import plain_schema
from feedline.errors import FeedlineError, StorageError
from feedline.pairing.side import Piece
from feedline.source.run import check_cancelled, in_order
from feedline.store.gather import gather
from feedline.store.layout import Layout, validity_buffers
from feedline.store.manifest import file_stem
from feedline.store.mapped import MappedShard, ShardTable
from feedline.store.writer import ShardWriter

_SHARD_BYTES, _MOST_ROWS = 1 << 30, 1 << 16
_Written = tuple[list[MappedShard], set[int]]


class Spool:
    """For each side, the rows of its pieces, end to end.

    They are written on first use, both sides at once. The files lose their names as soon as they are mapped,
    so the space comes back when this object goes, however the process ends.
    """

    def __init__(self, schemas: Sequence[pa.Schema], pieces: Sequence[Sequence[Piece]]) -> None:
        self._plains, self._pieces = list(map(plain_schema, schemas)), pieces
        self._tables: list[tuple[ShardTable, Layout]] = []
        self._lock = threading.Lock()

    def fetch(self, side: int, rows: Rows, columns: Sequence[str]) -> pa.RecordBatch:
        if not self._tables:
            with self._lock:
                check_cancelled()
                self._tables = self._tables or self._fill()
        return gather(*self._tables[side], {}, Request(rows, (), columns, padded=False)).arrow(columns)

    def _fill(self) -> list[tuple[ShardTable, Layout]]:
        jobs = [(side, piece) for side, pieces in enumerate(self._pieces) for piece in pieces]
        shards: list[list[MappedShard]] = [[] for _ in self._plains]
        used: list[set[int]] = [set() for _ in self._plains]
        for (side, _), (own, buffers) in zip(
            jobs, in_order(partial(self._write, *job) for job in jobs), strict=True
        ):
            check_cancelled()
            shards[side] += own
            used[side] |= buffers
        return [
            (
                ShardTable((int(shard.sidecar.rows.sum()) for shard in own), own.__getitem__),
                Layout(plain, buffers.intersection(validity_buffers(plain.types))),
            )
            for plain, own, buffers in zip(self._plains, shards, used)
        ]

    def _write(self, side: int, piece: Piece) -> _Written:
        plain = self._plains[side]
        try:
            with tempfile.TemporaryDirectory(prefix="feedline-") as folder:
                with ShardWriter(
                    folder, plain, _SHARD_BYTES, partial(file_stem, 0, 0), durable=False
                ) as writer:
                    for data in piece.batches(plain.names, _MOST_ROWS):
                        writer.write(data)
                count, paths = (
                    Layout(plain, ()).buffer_count,
                    (f"{folder}/{each.stem}" for each in writer.shards),
                )
                shards = [
                    MappedShard.open(f"{path}.arrow", f"{path}.bin", entry, count, verify=False)
                    for path, entry in zip(paths, writer.shards)
                ]
                return shards, writer.used_buffers
        except OSError as error:
            if isinstance(error, FeedlineError) or error.errno is None:
                raise
            raise StorageError(
                error.errno,
                f"pairing keeps rows in {tempfile.gettempdir()}, which TMPDIR can change: {error}",
            ) from error
