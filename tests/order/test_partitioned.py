import numpy as np
import pytest
from loading import Numbered, common_state, flat, global_batches, ids, world

import feedline as fl


def test_the_table_of_shares():
    assert np.array_equal(fl.order.shares(103, 4), np.arange(96).reshape(4, 24))
    assert np.array_equal(fl.order.shares(103, 4, microbatch=5), np.arange(80).reshape(4, 20))
    assert fl.order.shares(10, 1, microbatch=3).shape == (1, 6)
    dealt = fl.order.shares(103, 4, seed=0)
    assert len(np.unique(dealt)) == 96
    assert dealt.max() > 95
    with pytest.raises(ValueError, match="too few rows: 7 .* 4 ranks"):
        fl.order.shares(7, 4)


def test_a_rank_keeps_its_share_in_a_new_order():
    for rank, loader in enumerate(world(Numbered(103), 5, 4, order=fl.order.Partitioned(3))):
        first, second = flat(ids(loader)), flat(ids(loader))
        assert first != second
        assert sorted(first) == sorted(second) == sorted(fl.order.shares(103, 4, seed=3)[rank])
        assert loader.stats.dropped == 7


def test_without_shuffling_a_share_is_consecutive():
    order = fl.order.Partitioned(shuffle=False, reshuffle=False)
    loader = fl.Loader(Numbered(103), 5, order=order, rank=1, world_size=4, remainder="drop")
    assert flat(ids(loader)) == flat(ids(loader)) == list(range(24, 44))
    assert loader.stats.dropped == 23


def test_microbatches_stay_together():
    order = fl.order.Partitioned(shuffle=False, microbatch=5)
    batches = ids(fl.Loader(Numbered(103), 5, order=order, rank=2, world_size=4))
    assert sorted(batches) == np.arange(40, 60).reshape(4, 5).tolist()
    with pytest.raises(ValueError, match="multiple"):
        fl.Loader(Numbered(103), 7, order=order, world_size=1)


@pytest.mark.parametrize("remainder", ["drop", "pad"])
@pytest.mark.parametrize("order", [fl.order.Partitioned(1), fl.order.Shuffled(1), fl.order.Shuffled(1, 200)])
def test_simulated_ranks_equal_real_ones(order, remainder):
    options = {"order": order, "remainder": remainder}
    real = [list(loader) for loader in world(Numbered(103), 5, 4, **options)]
    simulated = list(fl.Loader(Numbered(103), 5, rank="all", world_size=4, **options))
    for batch, step in zip(simulated, zip(*real), strict=True):
        for name in batch:
            assert np.array_equal(batch[name], [each[name] for each in step])
        assert np.array_equal(batch.seeds, [each.seeds for each in step])


def test_resumes_with_another_batch_size_but_not_another_world():
    options = {"order": fl.order.Partitioned(1)}
    unbroken = flat(ids(world(Numbered(103), 5, 4, **options)[2]))
    first = world(Numbered(103), 5, 4, **options)
    global_batches(first, 2)
    assert flat(ids(world(Numbered(103), 3, 4, common_state(first), **options)[2])) == unbroken[10:]
    with pytest.raises(ValueError, match="world_size is 4"):
        world(Numbered(103), 5, 2, common_state(first), **options)
