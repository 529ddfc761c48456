"""Datasets whose rows pass through the cache: streams, and remote or compressed stores."""

from feedline.batch.arrays import Rows
from feedline.batch.chunk import Chunk, Request
from feedline.batch.padding import pads_of
from feedline.batch.types import plain_schema
from feedline.dataset.base import Dataset
from feedline.dataset.stored import Store
from feedline.source.files import PathLike
from feedline.store.cache import Cache, as_cache
from feedline.store.cached import CachedRows
from feedline.store.layout import Layout
from feedline.store.manifest import Manifest
from feedline.store.segments import Segments
from feedline.store.storage import Storage


class Cached(Dataset):
    _rows: CachedRows

    @property
    def is_remote(self) -> bool:
        """False once every row is mapped, so that a warm epoch pays nothing for reading ahead."""
        return not self._rows.is_complete

    def read_ahead(self, rows: Rows, epoch: int = 0) -> None:
        self._rows.read_ahead(rows)

    def fetch(self, request: Request) -> Chunk:
        return self._rows.fetch(request)


class CachedStore(Cached, Store):
    def __init__(
        self, storage: Storage, manifest: Manifest, verify: bool, cache: Cache | PathLike | None
    ) -> None:
        super().__init__(storage, manifest, verify)
        self.cache = as_cache(cache)
        origin = Segments(storage, manifest)
        layout = Layout(plain_schema(manifest.schema), manifest.null_buffers)
        self._rows = CachedRows(origin, manifest.rows, self.cache, layout, pads_of(manifest.schema), verify)
