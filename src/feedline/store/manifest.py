"""`manifest.json`: the one file that says what a store is. docs/format.md describes it."""

import base64
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import xxhash

from feedline.batch.types import type_name
from feedline.errors import CorruptStoreError, UnsupportedStoreError

NAME = "manifest.json"
VERSION = 1
FEATURES = frozenset({"zstd"})
"""The optional features that this release can read."""

FILE_STEM = re.compile(r"\d{5,}-\d{7,}-\d{5,}-[0-9a-f]{16}")
"""Shards and reject lists are named after their write, task, place in the task, and checksum."""

_HEAD = '{"format": "feedline", "checksum": "%s",\n'
_HEAD_BYTES = len(_HEAD % ("0" * 16))


class Entry(NamedTuple):
    """A shard, or a list of rejects."""

    stem: str
    rows: int
    bytes: int
    expanded: int = 0
    """The size of a compressed shard once it is expanded. 0 for any other."""

    @property
    def checksum(self) -> str:
        return self.stem[-16:]

    @property
    def data_name(self) -> str:
        return f"data/{self.stem}.arrow"

    @property
    def sidecar_name(self) -> str:
        return f"checksums/{self.stem}.bin"

    @property
    def rejects_name(self) -> str:
        return f"rejects/{self.stem}.jsonl"


def file_stem(write: int, task: int, place: int, content: bytes) -> str:
    return f"{write:05}-{task:07}-{place:05}-{xxhash.xxh64_hexdigest(content)}"


@dataclass
class Manifest:
    schema: pa.Schema
    """The logical schema. Shards have its plain form."""
    shards: list[Entry] = field(default_factory=list)
    null_buffers: list[int] = field(default_factory=list)
    """The validity buffers that some shard has. Fetches do not look for the others."""
    rejects: list[Entry] = field(default_factory=list)
    writes: list[dict[str, Any]] = field(default_factory=list)
    """The inputs and recipe of the write that made the store, and of each append."""
    requires: list[str] = field(default_factory=list)

    @cached_property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @cached_property
    def bytes(self) -> int:
        return sum(shard.bytes for shard in self.shards)

    @cached_property
    def expanded_bytes(self) -> int:
        return sum(shard.expanded or shard.bytes for shard in self.shards)

    @cached_property
    def identity(self) -> str:
        """Follows from the shards' content, so a copy of a store has it too."""
        return xxhash.xxh3_128_hexdigest("".join(shard.checksum for shard in self.shards).encode())

    def file_names(self) -> list[str]:
        """Every file of the store but the manifest."""
        names = [name for shard in self.shards for name in (shard.data_name, shard.sidecar_name)]
        return names + [entry.rejects_name for entry in self.rejects]

    def encode(self) -> Any:
        content = {
            "version": VERSION,
            "requires": self.requires,
            "rows": self.rows,
            "columns": {field.name: type_name(field.type) for field in self.schema},
            "schema": base64.b64encode(self.schema.serialize()).decode(),
            "null_buffers": self.null_buffers,
            "writes": self.writes,
            "rejects": [_listed(entry) for entry in self.rejects],
        }
        lines = [f"{json.dumps(key)}: {json.dumps(value)},\n" for key, value in content.items()]
        shards = ",".join(f"\n {json.dumps(_listed(shard))}" for shard in self.shards)
        body = f'{"".join(lines)}"shards": [{shards}\n]}}\n'.encode()
        return (_HEAD % xxhash.xxh64_hexdigest(body)).encode() + body


def looks_like_manifest(content: bytes) -> bool:
    """Whether it is ours, even if damaged. Other programs have files of this name too."""
    return b'"format": "feedline"' in content[:64] or b'"null_buffers"' in content


def decode(content: bytes, where: str) -> Manifest:
    intact = content[:_HEAD_BYTES] == (_HEAD % xxhash.xxh64_hexdigest(content[_HEAD_BYTES:])).encode()
    try:
        document = json.loads(content)
        version, unknown = document["version"], set(document["requires"]) - FEATURES
        if version != VERSION or unknown:
            needs = f"format version {version}" if version != VERSION else f"the feature {min(unknown)!r}"
            reason = f"it needs {needs}, which this release of feedline does not know"
            if intact:
                raise UnsupportedStoreError(f"{where} cannot be read: {reason}; upgrade feedline")
            raise CorruptStoreError(where, f"its checksum does not match, and {reason}")
        if not intact:
            raise CorruptStoreError(where, "its checksum does not match")
        return Manifest(
            pa.ipc.read_schema(pa.py_buffer(base64.b64decode(document["schema"]))),
            _entries(document["shards"]),
            list(map(int, document["null_buffers"])),
            _entries(document["rejects"]),
            list(map(dict, document["writes"])),
            document["requires"],
        )
    except CorruptStoreError, UnsupportedStoreError:
        raise
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RecursionError,
        OSError,
        pa.ArrowException,
    ) as error:
        raise CorruptStoreError(where, f"it is not a valid manifest ({error})") from None


def _listed(entry: Entry) -> dict[str, Any]:
    return {key: value for key, value in entry._asdict().items() if value}


def _entries(listed: list[dict[str, Any]]) -> list[Entry]:
    entries = [
        Entry(entry["stem"], entry["rows"], entry["bytes"], entry.get("expanded", 0)) for entry in listed
    ]
    for stem, rows, size, expanded in entries:
        # The pattern also keeps every name inside the store.
        if not (
            FILE_STEM.fullmatch(stem)
            and type(rows) is type(size) is type(expanded) is int
            and 0 < rows < 2**40
            and 0 < size < 2**50
            and 0 <= expanded < 2**50
        ):
            raise ValueError(f"bad entry {stem!r}")
    return entries
