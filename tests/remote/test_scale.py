"""The arithmetic of docs/scale.md, by running the order on sizes alone; and the same order on a real server."""

from collections import OrderedDict

import numpy as np
import pyarrow as pa
import pytest
from remote_rows import flat, rows

import feedline as fl
from feedline.order.base import Job, Table
from feedline.store import manifest as manifests

ROW, BLOCK, SHARD, BATCH = 100_000, 4 << 20, 256_000_000, 64


def rows_read(nbytes, rank, world_size, window=None):
    order = fl.order.Shuffled(window=window).bind(Table(nbytes // ROW, nbytes, None))
    schedule = order.schedule(Job(rank, world_size, BATCH, "drop"), 0, 0)
    return schedule.cut(range(schedule.steps)).rows


def downloads(read, cache_bytes):
    """Blocks fetched, when the oldest are evicted first."""
    held, count = OrderedDict(), 0
    for block in (read * ROW // BLOCK).tolist():
        if block not in held:
            held[block], count = None, count + 1
            if len(held) * BLOCK > cache_bytes:
                held.popitem(last=False)
    return count


@pytest.mark.parametrize("rank", [0, 517])
def test_100_tb_on_1024_ranks(rank):
    read = rows_read(10**14, rank, 1024)
    assert len(np.unique(read)) == len(read) == 15_258 * BATCH
    requests = downloads(read, 250_000_000)
    assert 28_000 < requests < 30_000
    assert requests * BLOCK < 1.3 * 10**14 / 1024
    assert len(np.unique(read * ROW // SHARD)) < 6_500
    assert downloads(read[:BATCH], 10**9) <= 4


def test_ranks_that_outnumber_the_lanes_share_their_downloads():
    def shares(window):
        return downloads(rows_read(10**12, 3, 64, window), 10**9) * BLOCK / (10**12 / 64)

    assert 7 < shares(None) < 11
    assert shares("5GB") < 1.3


def test_the_manifest_of_100_tb_takes_40_mb():
    shards = [manifests.Entry(f"00000-{n:07}-00000-{n:016x}", SHARD // ROW, SHARD) for n in range(3906)]
    size = len(manifests.Manifest(pa.schema({"x": pa.int8()}), shards).encode())
    assert 30e6 < size * 100 < 40e6


def test_each_of_8_ranks_downloads_about_its_share(s3, proxy, tmp_path):
    part, url, seen = fl.write(rows(600, 10_000), tmp_path / "part"), s3.new_url(), 0
    stored = fl.write(fl.concat([part] * 8), url, shard_size="256MB", storage_options=s3.options)
    for rank in range(8):
        (cache := fl.Cache()).clear()
        proxy.seen.clear()
        dataset, order = fl.open(url, proxy.options, cache), fl.order.Shuffled(window="128MB")
        loader = fl.Loader(dataset, 8, order=order, rank=rank, world_size=8)
        next(iter(loader))
        assert proxy.downloaded() <= 3 * BLOCK
        seen += len(flat(loader))
        assert proxy.downloaded() < 1.5 * stored.nbytes / 8
    assert seen == len(stored)
