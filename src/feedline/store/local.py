"""Reading a store's manifest and rejects, wherever it is."""

import json
from typing import Any

import xxhash

from feedline.errors import CorruptStoreError, NotFoundError
from feedline.store import manifest as manifests
from feedline.store.manifest import Entry, Manifest
from feedline.store.storage import UNFINISHED, Storage, storage_at


def is_store(place: str | Storage) -> bool:
    return manifests.looks_like_manifest(bytes(storage_at(place).read(manifests.NAME, 0, 1 << 24) or b""))


def read_manifest(place: str | Storage) -> Manifest:
    storage = storage_at(place)
    path, where, content = storage.path, storage.where(manifests.NAME), storage.read(manifests.NAME)
    if content is not None and (manifests.looks_like_manifest(bytes(content)) or storage.has("checksums")):
        try:
            return manifests.decode(bytes(content), where)
        except CorruptStoreError:
            pass
        return storage.read_checked(manifests.NAME, lambda again: manifests.decode(bytes(again), where))
    if storage.has(UNFINISHED):
        raise NotFoundError(f"{path} is not finished; run the conversion again to complete it")
    if storage.has("checksums"):
        raise CorruptStoreError(where, "it is missing")
    if storage.has(""):
        raise NotFoundError(f"{path} is not a feedline store; make one with fl.write or `feedline convert`")
    raise NotFoundError(f"there is no store at {path}")


def read_rejects(storage: Storage, entry: Entry) -> list[dict[str, Any]]:
    def decode(content: Any) -> list[dict[str, Any]]:
        if xxhash.xxh64_hexdigest(content) != entry.checksum:
            raise CorruptStoreError(storage.where(entry.rejects_name), "it does not match its checksum")
        return list(map(json.loads, bytes(content).splitlines()))

    return storage.read_checked(entry.rejects_name, decode)
