"""Small shards joined into larger ones. A DataFrame's partitions have no known size until they are written."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
import xxhash

from feedline.errors import CorruptStoreError
from feedline.source.partition import Block, Engine, Partition, Reject, numbered, raise_error
from feedline.store.layout import buffer_count
from feedline.store.manifest import Entry
from feedline.store.sidecar import Sidecar, block_sums
from feedline.store.storage import Storage
from feedline.write.task import Task


def join_small(engine: Engine, task: Task, shards: Sequence[Entry], size: int) -> list[Entry]:
    """The same rows, with neighbours of under half of `size` joined. Publishing removes those replaced."""
    runs: list[list[Entry]] = []
    room = 0
    for shard in shards:
        held = shard.expanded or shard.bytes
        if held > min(room, size // 2):
            runs.append([])
            room = size if held <= size // 2 else held
        runs[-1].append(shard)
        room -= held
    buffers = sum(map(buffer_count, task.plain.types))
    small = {number: _Shards(task.storage, run, buffers) for number, run in enumerate(runs) if len(run) > 1}
    joined = dict(engine.run(partial(_join, replace(task, shard_bytes=sys.maxsize)), small))
    return [joined.get(number, run[0]) for number, run in enumerate(runs)]


def _join(task: Task, _: int, partition: Partition) -> Entry:
    assert isinstance(partition, _Shards)
    first = partition.shards[0]
    place = first.stem.removesuffix(first.checksum)  # So that names still sort in row order.
    with task.writer(lambda _, content: place + xxhash.xxh64_hexdigest(content)) as writer:
        for block in partition.read(raise_error):
            writer.write(block.data)
    return writer.shards[0]


@dataclass
class _Shards(Partition):
    """Shards that are not yet published."""

    storage: Storage
    shards: list[Entry]
    buffers: int

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        for shard in self.shards:
            file = pa.ipc.open_file(self._content(shard))
            for index in range(file.num_record_batches):
                yield Block(file.get_batch(index), numbered(shard.data_name, 1))

    def _content(self, shard: Entry) -> pa.Buffer:
        storage, name = self.storage, self.storage.unpublished(shard.data_name)
        sidecar = storage.read_checked(
            storage.unpublished(shard.sidecar_name),
            lambda content: Sidecar.decode(bytes(content), shard, self.buffers, storage.where(name)),
        )

        def checked(content: Any) -> pa.Buffer:
            data = pa.py_buffer(content)
            if data.size != shard.bytes or (block_sums(data) != sidecar.sums).any():
                raise CorruptStoreError(storage.where(name), "it does not match its checksums")
            return data

        return storage.read_checked(name, checked)
