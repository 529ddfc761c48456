"""`fl.open`: the rows of a store."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from feedline.batch.chunk import Chunk, Request
from feedline.batch.padding import pads_of
from feedline.dataset.base import Dataset, identity_of
from feedline.errors import StaleInputError
from feedline.source.files import PathLike
from feedline.store.local import read_manifest, read_rejects
from feedline.store.local_rows import LocalRows, LocalShards
from feedline.store.manifest import Manifest
from feedline.store.storage import Folder, Options, Storage, storage_at

if TYPE_CHECKING:
    from feedline.store.cache import Cache


def open(
    path: PathLike | Storage,
    storage_options: Options | None = None,
    cache: "Cache | PathLike | None" = None,  # noqa: UP037  Unquoted, it would break `inspect.signature`.
    verify: bool = True,
) -> Store:
    """Open the store in a folder or at a URL. Only its manifest is read.

    With `verify`, each block is checked when first touched; a download always is. The rows of a remote or
    compressed store pass through `cache`.
    """
    storage = storage_at(path, storage_options)
    manifest = read_manifest(storage)
    if isinstance(storage, Folder) and "zstd" not in manifest.requires:
        return Stored(storage, manifest, verify)
    from feedline.dataset.cached import CachedStore

    return CachedStore(storage, manifest, verify, cache)


class Store(Dataset):
    cache: "Cache | None" = None  # noqa: UP037

    def __init__(self, storage: Storage, manifest: Manifest, verify: bool) -> None:
        self.storage, self.path, self.manifest, self.verify = storage, storage.path, manifest, verify

    def __len__(self) -> int:
        return self.manifest.rows

    @property
    def schema(self) -> pa.Schema:
        return self.manifest.schema

    @property
    def nbytes(self) -> int:
        return self.manifest.expanded_bytes

    @property
    def identity(self) -> str:
        return self.manifest.identity

    @property
    def recipe(self) -> str:
        return identity_of(self.identity, self.schema.serialize().hex().decode())

    @cached_property
    def rejects(self) -> list[dict[str, Any]]:
        return [reject for entry in self.manifest.rejects for reject in read_rejects(self.storage, entry)]

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.storage, self.cache, self.verify, self.identity)


class Stored(Store):
    """Local and uncompressed, so its shards are mapped where they lie."""

    def __init__(self, storage: Folder, manifest: Manifest, verify: bool) -> None:
        super().__init__(storage, manifest, verify)
        self.shards = LocalShards(storage.path, manifest, verify)
        self.local = LocalRows([self.shards], pads_of(manifest.schema))

    def fetch(self, request: Request) -> Chunk:
        return self.local.fetch(request)

    def scan(self, start: int, stop: int) -> list[pa.RecordBatch] | None:
        return self.local.scan(start, stop)


def _reopen(storage: Storage, cache: Cache | None, verify: bool, identity: str) -> Store:
    dataset = open(storage, cache=cache, verify=verify)
    if dataset.identity != identity:
        raise StaleInputError(f"{storage.path} has changed since this dataset was opened; open it again")
    return dataset
