"""Rows by position, for rows that can be read only in order. They wait on disk, and not in memory."""

import tempfile
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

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


class Spool:
    """The rows of some pieces, end to end. They are written on first use, and anew after pickling.

    The files lose their names as soon as they are mapped, so the space comes back when this object goes,
    however the process ends.
    """

    def __init__(self, schema: pa.Schema, pieces: Sequence[Piece]) -> None:
        self._plain, self.pieces = plain_schema(schema), pieces
        self._filled: tuple[ShardTable, Layout] | None = None
        self._lock = threading.Lock()

    def fetch(self, rows: Rows, columns: Sequence[str]) -> pa.RecordBatch:
        with self._lock:
            check_cancelled()
            self._filled = self._filled or self._fill()
        return gather(*self._filled, {}, Request(rows, (), columns, padded=False)).arrow(columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (self._plain, self.pieces)

    def _fill(self) -> tuple[ShardTable, Layout]:
        shards: list[MappedShard] = []
        used: set[int] = set()
        for own, buffers in in_order(partial(self._write, piece) for piece in self.pieces):
            check_cancelled()
            shards += own
            used |= buffers
        table = ShardTable((int(shard.sidecar.rows.sum()) for shard in shards), shards.__getitem__)
        return table, Layout(self._plain, used.intersection(validity_buffers(self._plain.types)))

    def _write(self, piece: Piece) -> tuple[list[MappedShard], set[int]]:
        plain = self._plain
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
