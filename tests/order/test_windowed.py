import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loading import Numbered, common_state, flat, global_batches, ids, world

import feedline as fl

BLOCK = 4 << 20


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(1, 1500), st.sampled_from([1, 100, 10**5, 10**7, 10**9]), st.floats(0.02, 2))
def test_every_row_once(rows, row_bytes, fraction):
    order = fl.order.Shuffled(1, window=max(1, int(rows * row_bytes * fraction)))
    assert sorted(flat(ids(fl.Loader(Numbered(rows, row_bytes), 64, order=order)))) == list(range(rows))


@pytest.mark.parametrize(("batch_size", "window"), [(32, "128MB"), (7, "1GB"), (1, "256MB")])
def test_each_of_eight_ranks_reads_about_its_share(batch_size, window):
    rows, row_bytes = 20_003, 60_000
    remainder = "keep" if batch_size > 1 else "drop"
    order = fl.order.Shuffled(0, window=window)
    for loader in world(Numbered(rows, row_bytes), batch_size, 8, order=order, remainder=remainder):
        blocks = np.unique(np.array(flat(ids(loader))) * row_bytes // BLOCK)
        assert len(blocks) * BLOCK < 1.35 * rows * row_bytes / 8


def test_first_batch_needs_few_blocks():
    for world_size, most in ((1, 16), (8, 2)):
        dataset = Numbered(10**6, 4000, remote=True)
        next(iter(fl.Loader(dataset, 64, order=fl.order.Shuffled(0, "1GB"), rank=0, world_size=world_size)))
        assert len(np.unique(np.concatenate(dataset.fetched + dataset.hinted) * 4000 // BLOCK)) <= most


def test_about_one_window_is_in_use_at_a_time():
    order = np.array(
        flat(ids(fl.Loader(Numbered(200_000, 20_000), 1000, order=fl.order.Shuffled(0, "256MB"))))
    )
    blocks = order * 20_000 // BLOCK
    in_use = [
        len(np.intersect1d(blocks[at - 6000 : at], blocks[at : at + 6000]))
        for at in range(30_000, 190_000, 7000)
    ]
    assert max(in_use) * BLOCK < 1.6 * 256e6
    assert np.median(np.abs(np.diff(order))) > 20_000


def test_large_data_gets_a_window_by_default_and_the_state_keeps_it():
    loader = fl.Loader(Numbered(10**6, 10**5), 500, shuffle=True)
    epoch = iter(loader)
    assert len(np.unique(np.array(ids(epoch, 1)) // 1000)) <= 16
    resumed = fl.Loader(Numbered(10**6, 8), 500, shuffle=True)
    resumed.load_state_dict(loader.state_dict())
    assert ids(resumed, 3) == ids(epoch, 3)


@pytest.mark.parametrize("world_size", [1, 3, 6])
def test_resumes_on_another_world_size(world_size):
    dataset, options = Numbered(2410, 10**5), {"order": fl.order.Shuffled(2, "40MB")}
    unbroken = global_batches(world(dataset, 6, 4, **options))
    first = world(dataset, 6, 4, **options)
    head = global_batches(first, 7)
    assert (
        head + global_batches(world(dataset, 24 // world_size, world_size, common_state(first), **options))
        == unbroken
    )


def test_a_rank_of_a_thousand_keeps_to_its_own_part_of_100_terabytes():
    def blocks(rank):
        loader = fl.Loader(Numbered(10**9, 10**5), 32, shuffle=True, rank=rank, world_size=1024)
        return set((np.array(ids(loader, 600)) * 10**5 // BLOCK).ravel().tolist())

    one, other = blocks(5), blocks(6)
    assert not one & other
    assert len(one) * BLOCK < 1.4 * 600 * 32 * 10**5


def test_remote_rows_are_announced_before_they_are_fetched():
    dataset = Numbered(50_000, 10**4, remote=True)
    epoch = iter(fl.Loader(dataset, 10, shuffle=True))
    head = flat(ids(epoch, 100))
    assert sum(map(len, dataset.hinted)) > 4 * len(head)
    assert head + flat(ids(epoch)) == np.concatenate(dataset.hinted).tolist()
