"""A store in a local folder, for reading."""

import json
import os
from typing import Any

import xxhash

from feedline.errors import CorruptStoreError, NotFoundError
from feedline.store import manifest as manifests
from feedline.store.manifest import Entry, Manifest
from feedline.store.mapped import MappedShard

UNFINISHED = ".unfinished"
"""The folder in a store where a writer works."""


def is_store(path: str) -> bool:
    try:
        with open(os.path.join(path, manifests.NAME), "rb") as file:
            return manifests.looks_like_manifest(file.read(1 << 24))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return False


def read_manifest(path: str) -> Manifest:
    where = os.path.join(path, manifests.NAME)
    try:
        with open(where, "rb") as file:
            content = file.read()
    except (FileNotFoundError, NotADirectoryError):
        content = None
    has_sidecars = os.path.isdir(os.path.join(path, "checksums"))
    if content is not None and (has_sidecars or manifests.looks_like_manifest(content)):
        return manifests.decode(content, where)
    if os.path.isdir(os.path.join(path, UNFINISHED)):
        raise NotFoundError(f"{path} is not finished; run the conversion again to complete it")
    if has_sidecars:
        raise CorruptStoreError(where, "it is missing")
    if os.path.exists(path):
        raise NotFoundError(f"{path} is not a feedline store; make one with fl.write or `feedline convert`")
    raise NotFoundError(f"there is no store at {path}")


def open_shard(path: str, shard: Entry, buffer_count: int, verify: bool) -> MappedShard:
    return MappedShard.open(
        f"{path}/{shard.data_name}", f"{path}/{shard.sidecar_name}", shard, buffer_count, verify
    )


def read_rejects(path: str, entry: Entry) -> list[dict[str, Any]]:
    where = os.path.join(path, entry.rejects_name)
    try:
        with open(where, "rb") as file:
            return decode_rejects(file.read(), entry, where)
    except FileNotFoundError:
        raise CorruptStoreError(where, "it is missing") from None


def decode_rejects(content: bytes, entry: Entry, where: str) -> list[dict[str, Any]]:
    if xxhash.xxh64_hexdigest(content) != entry.checksum:
        raise CorruptStoreError(where, "it does not match its checksum")
    return list(map(json.loads, content.splitlines()))
