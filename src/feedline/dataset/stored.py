"""`fl.open`: the rows of a store."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from feedline.batch.chunk import Chunk, Request
from feedline.batch.padding import pads_of
from feedline.batch.types import plain_schema
from feedline.dataset.base import Dataset, identity_of
from feedline.errors import StaleInputError
from feedline.source.files import PathLike
from feedline.store.gather import gather
from feedline.store.layout import Layout
from feedline.store.local import open_shard, read_manifest, read_rejects
from feedline.store.manifest import Manifest
from feedline.store.mapped import MappedShard, ShardTable
from feedline.store.paging import Paging
from feedline.store.storage import Folder, Options, Storage, storage_at

if TYPE_CHECKING:
    from feedline.store.cache import Cache


def open(
    path: PathLike | Storage,
    storage_options: Options | None = None,
    cache: "Cache | PathLike | None" = None,
    verify: bool = True,
) -> "Store":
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
    cache: "Cache | None" = None

    def __init__(self, storage: Storage, manifest: Manifest, verify: bool) -> None:
        self.storage, self.path, self.manifest, self.verify = storage, storage.path, manifest, verify
        self._pads = pads_of(manifest.schema)
        self._layout = Layout(plain_schema(manifest.schema), manifest.null_buffers)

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
        buffers, paging = self._layout.buffer_count, Paging(manifest.bytes)

        def open_mapped(number: int) -> MappedShard:
            shard = open_shard(storage.path, manifest.shards[number], buffers, verify)
            paging.advise(shard.data)
            return shard

        self._paging = paging
        self._table = ShardTable((shard.rows for shard in manifest.shards), open_mapped)

    def fetch(self, request: Request) -> Chunk:
        if self._paging.fits:
            return gather(self._table, self._layout, self._pads, request)
        with self._paging.fetching(len(request.rows)) as announce:
            return gather(self._table, self._layout, self._pads, request, announce)

    def scan(self, start: int, stop: int) -> list[pa.RecordBatch] | None:
        first, last = self._table.shards_of(np.array([start, stop - 1]))
        batches = []
        for number in range(first, last + 1):
            shard, before = self._table.map(np.array([number])).shards[number], self._table.starts[number]
            if not shard.is_intact():
                return None  # A fetch says which row is damaged.
            batches += shard.rows(start - before, stop - before)
        return batches


def _reopen(storage: Storage, cache: "Cache | None", verify: bool, identity: str) -> Store:
    dataset = open(storage, cache=cache, verify=verify)
    if dataset.identity != identity:
        raise StaleInputError(f"{storage.path} has changed since this dataset was opened; open it again")
    return dataset
