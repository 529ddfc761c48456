"""`fl.open`: the rows of a store."""

import os
from functools import cached_property
from typing import Any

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
from feedline.store.mapped import ShardTable


def open(path: PathLike, verify: bool = True) -> "Stored":
    """Open a store. Only its manifest is read; with `verify`, each block is checked when first touched."""
    return Stored(os.path.abspath(os.path.expanduser(path)), verify)


class Stored(Dataset):
    def __init__(self, path: str, verify: bool = True) -> None:
        self.path, self.verify = path, verify
        self.manifest = manifest = read_manifest(path)
        self._pads = pads_of(manifest.schema)
        self._layout = layout = Layout(plain_schema(manifest.schema), manifest.null_buffers)
        self._table = ShardTable(
            (shard.rows for shard in manifest.shards),
            lambda number: open_shard(path, manifest.shards[number], layout.buffer_count, verify),
        )

    def __len__(self) -> int:
        return self.manifest.rows

    @property
    def schema(self) -> pa.Schema:
        return self.manifest.schema

    @property
    def nbytes(self) -> int:
        return self.manifest.bytes

    @property
    def identity(self) -> str:
        return self.manifest.identity

    @property
    def recipe(self) -> str:
        return identity_of(self.identity, self.schema.serialize().hex().decode())

    @cached_property
    def rejects(self) -> list[dict[str, Any]]:
        return [reject for entry in self.manifest.rejects for reject in read_rejects(self.path, entry)]

    def fetch(self, request: Request) -> Chunk:
        return gather(self._table, self._layout, self._pads, request)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self.verify, self.identity)


def _reopen(path: str, verify: bool, identity: str) -> Stored:
    dataset = Stored(path, verify)
    if dataset.identity != identity:
        raise StaleInputError(f"{path} has changed since this dataset was opened; open it again")
    return dataset
