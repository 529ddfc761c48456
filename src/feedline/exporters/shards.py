"""Rows to a numbered series of files, here or on a cluster."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pyarrow as pa

from feedline.errors import DestinationError
from feedline.exporters.job import Job, Outbox
from feedline.source.partition import Partition, Plan
from feedline.source.run import group, rejecter

Write = Callable[[str, Iterable[pa.RecordBatch]], int]
"""Writes one file, and returns its number of rows. It must pickle."""


class Shard(NamedTuple):
    path: str
    rows: int
    bytes: int
    """Of its rows in memory."""


def write_shards(job: Job, plan: Plan, write: Write, shard_bytes: int, pattern: str) -> list[Shard]:
    """Fill `job.result` with files named `pattern.format(number, count)`. There is always at least one."""
    task, shards = _Task(job.work, write, shard_bytes, job.on_error, job.outbox), []
    if plan.engine is None:  # One stream gives even shards, and its reading and encoding are parallel anyway.
        shards = task.cut(job.results(plan=plan))
    else:
        tasks = group(plan.partitions, shard_bytes)
        for number, (made, rejects) in plan.engine.run(task, tasks):
            shards += made
            job.rejects += rejects
            job.advance(tasks[number].size)
    shards = shards or [task.make([])]
    # Only the attempts that won are moved. What others left goes with the work folder.
    named = []
    for number, shard in enumerate(shards):
        path = os.path.join(job.result, pattern.format(number, len(shards)))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            if job.outbox:
                job.outbox.places[os.path.relpath(path, job.result)] = shard.path
            else:
                os.rename(shard.path, path)
        except FileNotFoundError:
            raise DestinationError(f"the driver and the executors must share {job.work}") from None
        named.append(shard._replace(path=path))
    return named


@dataclass
class _Task:
    folder: str
    write: Write
    shard_bytes: int
    on_error: str
    outbox: Outbox | None

    def __call__(self, number: int, partition: Partition) -> tuple[list[Shard], list[dict[str, Any]]]:
        if not (self.outbox or os.path.isdir(self.folder)):
            raise DestinationError(f"the driver and the executors must share {self.folder}")
        rejects: list[dict[str, Any]] = []
        return self.cut(block.data for block in partition.read(rejecter(self.on_error, rejects))), rejects

    def make(self, batches: Iterable[pa.RecordBatch]) -> Shard:
        name = f"{uuid.uuid4().hex}.part"
        if self.outbox is None:
            return Shard(path := os.path.join(self.folder, name), self.write(path, batches), 0)
        with TemporaryDirectory(prefix="feedline-") as folder:
            rows = self.write(path := os.path.join(folder, name), batches)
            return Shard(self.outbox.send(path), rows, 0)

    def cut(self, batches: Iterable[pa.RecordBatch]) -> list[Shard]:
        source, shards, filled = filter(len, batches), [], 0
        waiting = next(source, None)

        def one_shard() -> Iterator[pa.RecordBatch]:
            nonlocal waiting, filled
            while waiting is not None:
                size = max(waiting.nbytes, 1)
                count = max(int(not filled), (self.shard_bytes - filled) * len(waiting) // size)
                if count < len(waiting):
                    part, waiting = waiting.slice(0, count), waiting.slice(count)
                    filled += part.nbytes
                    yield from filter(len, [part])
                    return
                filled += size
                yield waiting
                waiting = next(source, None)

        while waiting is not None:
            filled = 0
            shards.append(self.make(one_shard())._replace(bytes=filled))
        return shards
