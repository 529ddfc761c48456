"""The work on one partition, wherever it runs: rows to shards, and a record of what was made."""

import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import xxhash

from feedline.batch.categories import categories_of
from feedline.errors import CorruptStoreError, StorageError
from feedline.source.partition import Partition
from feedline.source.run import rejecter
from feedline.store.layout import buffer_count
from feedline.store.manifest import Entry, file_stem
from feedline.store.mapped import MappedShard
from feedline.store.storage import UNFINISHED, Folder, Storage
from feedline.store.writer import ShardWriter


@dataclass
class Result:
    """Only counts and names, so that it is cheap to send back from an executor."""

    fingerprint: str | None
    shards: list[Entry]
    used_buffers: list[int]
    rejects: list[Entry]
    categories: dict[str, str]


@dataclass
class Task:
    storage: Storage
    plain: pa.Schema
    shard_bytes: int
    on_error: str
    write_number: int
    recipe: list[Any] | None
    compression: str | None = None
    working_dir: str | None = None
    """Where shards are made before they are copied to the store. For a bucket, by default the temporary folder."""
    token: str = ""
    """On a cluster, names this write's probe and working folders."""

    @property
    def probe(self) -> str:
        return f"{UNFINISHED}/{self.token}.probe"

    @property
    def scratch_prefix(self) -> str:
        return f"feedline-{self.token}"

    def check_shared(self) -> None:
        """The probe lasts as long as the write, so this also stops an attempt that has outlived it."""
        if self.token and self.storage.size(self.probe) is None:
            raise StorageError(
                f"the executor on {socket.gethostname()} does not see the driver's {self.storage.path}; "
                "write to a folder that all machines share, or to a bucket"
            )

    def __call__(self, number: int, partition: Partition) -> Result:
        self.check_shared()
        fingerprint = None if self.recipe is None else partition.fingerprint()
        if fingerprint is None:
            return self._convert(number, partition, None)
        facts = [self.write_number, number, fingerprint, self.recipe, self.shard_bytes, self.compression]
        key = xxhash.xxh3_128_hexdigest(json.dumps(facts).encode() + self.plain.serialize().to_pybytes())
        record = f"{UNFINISHED}/{key}.json"
        result = self._finished(record)
        if result is None:
            result = self._convert(number, partition, fingerprint)
            content = json.dumps(asdict(result))
            # It need not be durable: a record that is lost or torn only means that the work is done again.
            self.storage.write(
                record, f"{xxhash.xxh64_hexdigest(content.encode())}\n{content}".encode(), durable=False
            )
        return result

    def _convert(self, number: int, partition: Partition, fingerprint: str | None) -> Result:
        rejects: list[dict[str, Any]] = []
        categories, stem = None, partial(file_stem, self.write_number, number)
        with self.writer(stem) as writer:
            for block in partition.read(rejecter(self.on_error, rejects)):
                categories = categories_of(block.data) if categories is None else categories
                writer.write(block.data)
        lists = []
        if rejects:
            content = "".join(json.dumps(reject) + "\n" for reject in rejects).encode()
            lists.append(Entry(stem(0, content), len(rejects), len(content)))
            self.storage.write(self.storage.unpublished(lists[0].rejects_name), content)
        return Result(fingerprint, writer.shards, sorted(writer.used_buffers), lists, categories or {})

    @contextmanager
    def writer(self, stem: Callable[[int, bytes], str]) -> Iterator[ShardWriter]:
        storage = self.storage
        writer = partial(
            ShardWriter,
            plain=self.plain,
            shard_bytes=self.shard_bytes,
            stem=stem,
            compression=self.compression,
        )
        if isinstance(storage, Folder) and self.working_dir is None:
            with writer(storage.where(UNFINISHED)) as direct:
                yield direct
            return

        def deliver(shard: Entry) -> None:
            self.check_shared()
            for name in (shard.sidecar_name, shard.data_name):
                storage.upload(
                    made := os.path.join(folder, os.path.basename(name)), storage.unpublished(name)
                )
                os.unlink(made)

        if self.working_dir:
            os.makedirs(self.working_dir, exist_ok=True)
        with (
            TemporaryDirectory(prefix=self.scratch_prefix, dir=self.working_dir) as folder,
            writer(folder, durable=False, finished=deliver) as staged,
        ):
            yield staged

    def _finished(self, record: str) -> Result | None:
        """What an earlier run made of this very partition, if it is all there and intact."""
        storage = self.storage
        checksum, _, content = bytes(storage.read(record) or b"").partition(b"\n")
        if xxhash.xxh64_hexdigest(content).encode() != checksum:
            return None
        result = Result(**json.loads(content))
        result.shards = [Entry(*shard) for shard in result.shards]
        result.rejects = [Entry(*entry) for entry in result.rejects]
        for entry in result.rejects:
            if (
                self.on_error != "skip"
                or storage.size(storage.unpublished(entry.rejects_name)) != entry.bytes
            ):
                return None
        return result if all(map(self._is_intact, result.shards)) else None

    def _is_intact(self, shard: Entry) -> bool:
        storage = self.storage
        data, sidecar = map(storage.unpublished, (shard.data_name, shard.sidecar_name))
        if not isinstance(storage, Folder):  # An object appears whole or not at all.
            return storage.size(data) == shard.bytes and storage.size(sidecar) is not None
        buffers = sum(map(buffer_count, self.plain.types))
        try:
            return not MappedShard.open(
                storage.where(data), storage.where(sidecar), shard, buffers
            ).damaged_blocks()
        except CorruptStoreError:
            return False
