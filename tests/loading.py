"""Shared by the tests of orders, the Loader and the frameworks."""

import json
from itertools import islice

import numpy as np
import pyarrow as pa

import feedline as fl
from feedline.batch.chunk import Chunk


class Numbered(fl.Dataset):
    """Any number of rows, each holding its position, with no store behind them. It records what is read."""

    schema = pa.schema({"id": pa.int64()})

    def __init__(self, rows, row_bytes=8, remote=False):
        self.size, self.stored_row_bytes, self.remote = rows, row_bytes, remote
        self.fetched, self.hinted = [], []

    def __len__(self):
        return self.size

    identity = property(lambda self: f"numbered {self.size}")
    nbytes = property(lambda self: self.size * self.stored_row_bytes)
    is_remote = property(lambda self: self.remote)

    def fetch(self, request):
        self.fetched.append(request.rows)
        return Chunk({"id": request.rows.copy()})

    def read_ahead(self, rows, epoch=0):
        self.hinted.append(rows)


def numbered_store(path, rows, **options):
    return fl.write({"id": np.arange(rows)}, path, **options)


def ids(batches, steps=None):
    return [batch["id"].tolist() for batch in islice(batches, steps)]


def flat(lists):
    return [item for each in lists for item in each]


def world(dataset, batch_size, world_size, state=None, **options):
    """A Loader for each rank."""
    loaders = [
        fl.Loader(dataset, batch_size, rank=r, world_size=world_size, **options) for r in range(world_size)
    ]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def global_batches(loaders, steps=None):
    """Each step's rows, sorted. The ranks must take equal steps, none of them empty."""
    each_rank = [ids(loader, steps) for loader in loaders]
    assert all(flat(map(len, batches) for batches in each_rank))
    return [sorted(flat(step)) for step in zip(*each_rank, strict=True)]


def common_state(loaders):
    states = [loader.state_dict() for loader in loaders]
    assert all(state == states[0] for state in states)
    return states[0]
