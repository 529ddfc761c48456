"""The work on one partition, wherever it runs: rows to shards, and a record of what was made."""

import json
import os
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import xxhash

from feedline.batch.categories import categories_of
from feedline.errors import CorruptStoreError
from feedline.source.partition import Partition
from feedline.source.run import rejecter
from feedline.store.layout import buffer_count
from feedline.store.manifest import Entry, file_stem
from feedline.store.mapped import MappedShard
from feedline.store.writer import ShardWriter, write_whole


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
    folder: str
    plain: pa.Schema
    shard_bytes: int
    on_error: str
    write_number: int
    recipe: list[Any] | None

    def __call__(self, number: int, partition: Partition) -> Result:
        fingerprint = None if self.recipe is None else partition.fingerprint()
        if fingerprint is None:
            return self._convert(number, partition, None)
        facts = [self.write_number, number, fingerprint, self.recipe, self.shard_bytes]
        key = xxhash.xxh3_128_hexdigest(json.dumps(facts).encode() + self.plain.serialize().to_pybytes())
        record = os.path.join(self.folder, f"{key}.json")
        result = self._finished(record)
        if result is None:
            result = self._convert(number, partition, fingerprint)
            content = json.dumps(asdict(result))
            # It need not be durable: a record that is lost or torn only means that the work is done again.
            write_whole(
                record, f"{xxhash.xxh64_hexdigest(content.encode())}\n{content}".encode(), durable=False
            )
        return result

    def _convert(self, number: int, partition: Partition, fingerprint: str | None) -> Result:
        rejects: list[dict[str, Any]] = []
        categories, stem = None, partial(file_stem, self.write_number, number)
        with ShardWriter(self.folder, self.plain, self.shard_bytes, stem) as writer:
            for block in partition.read(rejecter(self.on_error, rejects)):
                categories = categories_of(block.data) if categories is None else categories
                writer.write(block.data)
        lists = []
        if rejects:
            content = "".join(json.dumps(reject) + "\n" for reject in rejects).encode()
            lists.append(Entry(stem(0, content), len(rejects), len(content)))
            write_whole(os.path.join(self.folder, f"{lists[0].stem}.jsonl"), content)
        return Result(fingerprint, writer.shards, sorted(writer.used_buffers), lists, categories or {})

    def _finished(self, record: str) -> Result | None:
        """What an earlier run made of this very partition, if it is all there and intact."""
        try:
            with open(record, "rb") as file:
                checksum, _, content = file.read().partition(b"\n")
            if xxhash.xxh64_hexdigest(content).encode() != checksum:
                return None
            result = Result(**json.loads(content))
            result.shards = [Entry(*shard) for shard in result.shards]
            result.rejects = [Entry(*entry) for entry in result.rejects]
            buffers = sum(map(buffer_count, self.plain.types))
            for shard in result.shards:
                path = os.path.join(self.folder, shard.stem)
                if MappedShard.open(f"{path}.arrow", f"{path}.bin", shard, buffers).damaged_blocks():
                    return None
            for entry in result.rejects:
                if (
                    self.on_error != "skip"
                    or os.path.getsize(f"{self.folder}/{entry.stem}.jsonl") != entry.bytes
                ):
                    return None
        except (FileNotFoundError, CorruptStoreError):
            return None
        return result
