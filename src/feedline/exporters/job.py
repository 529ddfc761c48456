"""One export under way: what a format's module is given."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from feedline.errors import UsageError
from feedline.source.partition import Block, Plan, Reject
from feedline.source.run import read_blocks, rejecter
from feedline.store.storage import Storage

Work = Callable[[Block, Reject], Any]
MOST_COPIED_BYTES = 5 << 30
"""Amazon copies no larger object in one request."""


def _data(block: Block, reject: Reject) -> pa.RecordBatch:
    return block.data


@dataclass
class Outbox:
    """A hidden folder in a bucket, where finished shards wait for their names."""

    storage: Storage
    folder: str
    places: dict[str, str] = field(default_factory=dict)
    """Where each shard waits, by its name within the export."""

    def send(self, path: str) -> str:
        size = os.path.getsize(path)
        if size > MOST_COPIED_BYTES:  # Later, the old export would be gone already.
            raise UsageError(f"a bucket cannot copy a shard of {size:,} bytes into place; lower shard_size")
        self.storage.upload(path, sent := f"{self.folder}/{os.path.basename(path)}")
        os.unlink(path)
        return sent


@dataclass
class Job:
    splits: Mapping[str | None, Plan]
    """By name. Data that is not in splits has the name None."""
    name: str
    """The destination, as the user spelt it."""
    result: str
    """The file to write, or the empty folder to fill."""
    is_folder: bool
    work: str
    """A folder for anything temporary, on the same file system."""
    on_error: str
    advance: Callable[[int], object]
    outbox: Outbox | None = None
    rejects: list[dict[str, Any]] = field(default_factory=list)

    @property
    def plan(self) -> Plan:
        return self.splits[None]

    def results(self, work: Work = _data, plan: Plan | None = None) -> Iterator[Any]:
        """`work(block, reject)` for each block, made on threads and yielded in order."""
        reject = rejecter(self.on_error, self.rejects)
        return read_blocks(plan or self.plan, reject, work, advance=self.advance)


def regroup(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[list[pa.RecordBatch]]:
    """The rows again, in groups of about `size` bytes. Nothing is copied."""
    pending, room = [], size
    for data in batches:
        row_bytes = max(data.nbytes, len(data)) / max(len(data), 1)
        while len(data):
            count = max(1, int(room / row_bytes))
            pending.append(data.slice(0, count))
            room -= int(row_bytes * len(pending[-1]))
            data = data.slice(len(pending[-1]))
            if room < row_bytes:
                yield pending
                pending, room = [], size
    if pending:
        yield pending
