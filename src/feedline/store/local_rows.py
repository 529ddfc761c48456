"""The rows of local, uncompressed stores, read from where their shards lie."""

from collections.abc import Mapping, Sequence
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa

from feedline.batch.chunk import Chunk, Request
from feedline.batch.padding import Pad
from feedline.batch.types import plain_schema
from feedline.store.gather import gather
from feedline.store.layout import Layout
from feedline.store.manifest import Manifest
from feedline.store.mapped import MappedShard, ShardTable, open_shard
from feedline.store.paging import Paging


class LocalShards:
    """One store's shards. Whoever reads them shares their maps, and so what has been verified."""

    def __init__(self, path: str, manifest: Manifest, verify: bool) -> None:
        self.path, self.manifest, self.verify = path, manifest, verify
        self.live: WeakValueDictionary[int, MappedShard] = WeakValueDictionary()


class LocalRows:
    """The rows of each store in turn. All have the same plain schema."""

    def __init__(self, stores: Sequence[LocalShards], pads: Mapping[str, Pad]) -> None:
        manifests = [store.manifest for store in stores]
        layout = Layout(
            plain_schema(manifests[0].schema), {n for each in manifests for n in each.null_buffers}
        )
        paging = Paging(sum(store.manifest.bytes for store in set(stores)))
        firsts = np.cumsum([0, *(len(each.shards) for each in manifests)])

        def open_mapped(number: int) -> MappedShard:
            owner = int(np.searchsorted(firsts, number, side="right")) - 1
            store, own = stores[owner], number - int(firsts[owner])
            if (shard := store.live.get(own)) is None:
                shard = open_shard(store.path, store.manifest.shards[own], layout.buffer_count, store.verify)
                paging.advise(shard.data)
                store.live[own] = shard
            return shard

        self.layout, self._pads, self._paging = layout, pads, paging
        self.table = ShardTable((shard.rows for each in manifests for shard in each.shards), open_mapped)

    def fetch(self, request: Request) -> Chunk:
        if self._paging.fits:
            return gather(self.table, self.layout, self._pads, request)
        with self._paging.fetching(len(request.rows)) as announce:
            return gather(self.table, self.layout, self._pads, request, announce)

    def scan(self, start: int, stop: int) -> list[pa.RecordBatch] | None:
        first, last = self.table.shards_of(np.array([start, stop - 1]))
        batches = []
        for number in range(first, last + 1):
            shard, before = self.table.map(np.array([number])).shards[number], self.table.starts[number]
            if not shard.is_intact():
                return None  # A fetch says which row is damaged.
            batches += shard.rows(start - before, stop - before)
        return batches
