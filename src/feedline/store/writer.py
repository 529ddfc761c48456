"""Record batches to shards."""

import math
import os
import uuid
from collections.abc import Callable

import pyarrow as pa

from feedline.batch.retype import conform
from feedline.store.aligned import AlignedFile
from feedline.store.manifest import Entry
from feedline.store.sidecar import Sidecar

SEGMENT_BYTES = 4 << 20
"""The size of a shard's record batches: the least that a remote reader fetches."""


class ShardWriter:
    """Cuts batches into shards of about `shard_bytes`, as `<stem>.arrow` and `<stem>.bin` in `folder`.

    A file has its final name only once it is whole, and that name follows from its content. So any number of
    attempts at one task may share the folder. `stem` takes the shard's number and its sidecar.
    """

    def __init__(
        self,
        folder: str,
        plain: pa.Schema,
        shard_bytes: int,
        stem: Callable[[int, bytes], str],
        durable: bool = True,
    ) -> None:
        self.folder, self.plain, self.shard_bytes, self.stem, self.durable = (
            folder,
            plain,
            shard_bytes,
            stem,
            durable,
        )
        self.shards: list[Entry] = []
        self.used_buffers: set[int] = set()
        """The buffers that some shard has."""
        self._pending: list[pa.RecordBatch] = []
        self._pending_bytes = self._shard_filled = 0
        self._open: tuple[str, AlignedFile, pa.RecordBatchFileWriter] | None = None

    def __enter__(self) -> "ShardWriter":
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
            file = AlignedFile(path)
            self._open = (
                path,
                file,
                pa.ipc.new_file(file, self.plain, options=pa.ipc.IpcWriteOptions(allow_64bit=True)),
            )
        pending, self._pending = self._pending, []
        self._open[2].write_batch(pending[0] if len(pending) == 1 else pa.concat_batches(pending))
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
            sidecar = Sidecar.of(mapped.read_buffer())
        if self.durable:
            os.fsync(file.fileno())
        file.close()
        content = sidecar.encode()
        stem = self.stem(len(self.shards), content)
        write_whole(os.path.join(self.folder, f"{stem}.bin"), content, self.durable)
        os.replace(path, os.path.join(self.folder, f"{stem}.arrow"))
        self._open, self._shard_filled = None, 0
        self.shards.append(Entry(stem, int(sidecar.rows.sum()), size))
        self.used_buffers.update((sidecar.buffers >= 0).any(axis=0).nonzero()[0].tolist())


def temporary_name(folder: str) -> str:
    return os.path.join(folder, f"{uuid.uuid4().hex}.part")


def write_whole(path: str, content: bytes, durable: bool = True, staging: str | None = None) -> None:
    """Write a file so that it appears whole or not at all. It is made in `staging`, or beside its place."""
    temporary = temporary_name(staging or os.path.dirname(path))
    with open(temporary, "wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    os.replace(temporary, path)


def sync_folder(path: str) -> None:
    """Make the names in a folder durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
