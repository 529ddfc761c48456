"""Record batches to shards."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from feedline.batch.retype import conform
from feedline.store.aligned import AlignedFile
from feedline.store.layout import buffers_with_nulls
from feedline.store.manifest import Entry
from feedline.store.sidecar import Sidecar
from feedline.store.storage import temporary_name, write_whole

SEGMENT_BYTES = 4 << 20
"""The size of a shard's record batches: the least that a remote reader fetches."""


@dataclass
class ShardWriter:
    """Cuts batches into shards of about `shard_bytes`, as `<stem>.arrow` and `<stem>.bin` in `folder`.

    A file has its final name only once it is whole, and that name follows from its content. So any number of
    attempts at one task may share the folder. `stem` takes the shard's number and its sidecar.
    """

    folder: str
    plain: pa.Schema
    shard_bytes: int
    stem: Callable[[int, bytes], str]
    durable: bool = True
    compression: str | None = None
    finished: Callable[[Entry], None] = lambda shard: None

    def __post_init__(self) -> None:
        self.shards: list[Entry] = []
        self.used_buffers: set[int] = set()
        """The buffers that some shard has."""
        self._pending: list[pa.RecordBatch] = []
        self._pending_bytes = self._shard_filled = 0
        self._open: tuple[str, AlignedFile, pa.RecordBatchFileWriter] | None = None
        self._compressed: list[
            tuple[int, int]
        ] = []  # The rows and expanded size of the open shard's segments.

    def __enter__(self) -> ShardWriter:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._write_segment()
                self._finish_shard()
        finally:
            if self._open:
                self._open[1].close()
                os.unlink(self._open[0])

    def write(self, data: pa.RecordBatch) -> None:
        data = conform(data, self.plain)
        row_bytes, start = max(data.nbytes, 1) / max(len(data), 1), 0
        even = math.ceil(len(data) / math.ceil(row_bytes * len(data) / SEGMENT_BYTES or 1))
        while start < len(data):
            room = min(SEGMENT_BYTES, self.shard_bytes - self._shard_filled) - self._pending_bytes
            count = max(1, min(even, int(room / row_bytes) + (room == SEGMENT_BYTES)))
            part = data.slice(start, count)
            if len(part) < len(data):  # Rows differ in size, so measure the part.
                while (size := part.nbytes) > 1.5 * room and len(part) > 1:
                    part = part.slice(0, max(1, int(len(part) * room / size)))
            else:
                size = int(row_bytes * len(part))
            self._pending.append(part)
            self._pending_bytes += size
            start += len(part)
            full = self._shard_filled + self._pending_bytes + size / len(part) > self.shard_bytes
            # Joining batches copies them, which is worth it only for small ones.
            if full or self._pending_bytes >= SEGMENT_BYTES // 4:
                self._write_segment()
            if full:
                self._finish_shard()

    def _write_segment(self) -> None:
        if not self._pending:
            return
        if self._open is None:
            path = temporary_name(self.folder)
            file = AlignedFile(path, self.durable)
            options = pa.ipc.IpcWriteOptions(
                allow_64bit=True, compression=self.compression, use_threads=False
            )
            self._open = path, file, pa.ipc.new_file(file, self.plain, options=options)
        pending, self._pending = self._pending, []
        segment = pending[0] if len(pending) == 1 else pa.concat_batches(pending)
        self._open[2].write_batch(segment)
        if self.compression:
            self._compressed.append((len(segment), pa.ipc.get_record_batch_size(segment)))
            self.used_buffers.update(buffers_with_nulls(segment))
        self._shard_filled += self._pending_bytes
        self._pending_bytes = 0

    def _finish_shard(self) -> None:
        if self._open is None:
            return
        path, file, writer = self._open
        writer.close()
        file.flush()
        with pa.memory_map(path) as mapped:
            size = mapped.size()
            rows, sizes = [each[0] for each in self._compressed], [each[1] for each in self._compressed]
            data = mapped.read_buffer()
            sidecar = Sidecar.of_compressed(data, rows, sizes) if self.compression else Sidecar.of(data)
        if self.durable:
            os.fsync(file.fileno())
        file.close()
        content = sidecar.encode()
        stem = self.stem(len(self.shards), content)
        write_whole(os.path.join(self.folder, f"{stem}.bin"), content, self.durable)
        os.replace(path, os.path.join(self.folder, f"{stem}.arrow"))
        self._open, self._shard_filled, self._compressed = None, 0, []
        self.shards.append(Entry(stem, int(sidecar.rows.sum()), size, sum(sizes)))
        if not self.compression:
            self.used_buffers.update((sidecar.buffers.max(axis=0) >= 0).nonzero()[0].tolist())
        self.finished(self.shards[-1])
