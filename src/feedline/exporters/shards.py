"""Rows to a numbered series of files, here or on a cluster."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from feedline.errors import DestinationError
from feedline.exporters.job import Job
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
    task, shards = _Task(job.work, write, shard_bytes, job.on_error), []
    if plan.engine is None:  # One stream gives even shards, and its reading and encoding are parallel anyway.
        shards = task.cut(job.results(plan=plan))
    else:
        tasks = group(plan.partitions, shard_bytes)
        for number, (made, rejects) in plan.engine.run(task, tasks):
            shards += made
            job.rejects += rejects
            job.advance(tasks[number].size)
    shards = shards or [Shard(path := task.new_path(), write(path, []), 0)]
    # Only the attempts that won are moved. What others left goes with the work folder.
    named = []
    for number, shard in enumerate(shards):
        path = os.path.join(job.result, pattern.format(number, len(shards)))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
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

    def __call__(self, number: int, partition: Partition) -> tuple[list[Shard], list[dict[str, Any]]]:
        if not os.path.isdir(self.folder):
            raise DestinationError(f"the driver and the executors must share {self.folder}")
        rejects: list[dict[str, Any]] = []
        return self.cut(block.data for block in partition.read(rejecter(self.on_error, rejects))), rejects

    def new_path(self) -> str:
        return os.path.join(self.folder, f"{uuid.uuid4().hex}.part")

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
            path, filled = self.new_path(), 0
            rows = self.write(path, one_shard())
            shards.append(Shard(path, rows, filled))
        return shards
