import numpy as np
import pytest
from loading import common_state, flat, global_batches, ids, world

import feedline as fl

LENGTHS = np.random.default_rng(0).integers(1, 901, 5000)


def store(path, lengths):
    return fl.write({"id": np.arange(len(lengths)), "tokens": [np.ones(n, np.int8) for n in lengths]}, path)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return store(tmp_path_factory.mktemp("tokens") / "d", LENGTHS)


def order(max_tokens=4096):
    return fl.order.ByLength("tokens", max_tokens)


@pytest.mark.parametrize("world_size", [1, 3, 7])
def test_token_budget_across_ranks(dataset, world_size):
    loaders = world(dataset, None, world_size, order=order())
    each_rank = [list(loader) for loader in loaders]
    assert {len(batches) for batches in each_rank} == {len(loaders[0])}
    sizes = [batch["tokens"].size for batch in flat(each_rank)]
    assert max(sizes) <= 4096
    assert LENGTHS.sum() > 0.97 * sum(sizes)  # Random batches would be half padding.
    assert np.mean(sizes) > 0.85 * 4096
    assert sorted(flat(ids(flat(each_rank)))) == list(range(5000))


def test_dropped_rows_are_reported(dataset):
    loaders = world(dataset, None, 8, order=order(), remainder="drop")
    rows = flat(global_batches(loaders))
    assert len(set(rows)) == len(rows) == 5000 - loaders[0].stats.dropped < 5000


def test_epochs_have_the_same_steps_and_other_batches(dataset):
    loader = fl.Loader(dataset, order=order())
    first, second = ids(loader), ids(loader)
    assert len(first) == len(second)
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < 0.05 * len(first)
    assert abs(np.corrcoef(range(len(first)), [LENGTHS[rows].max() for rows in first])[0, 1]) < 0.15


def test_batch_size_limits_the_rows(dataset):
    assert max(map(len, ids(fl.Loader(dataset, 16, order=order())))) == 16


@pytest.mark.parametrize("world_size", [2, 3, 5])
def test_resumes_from_every_step(tmp_path, world_size):
    dataset = store(tmp_path / "d", LENGTHS[:60] % 31)
    unbroken = global_batches(world(dataset, None, world_size, order=order(100)))
    for stop in range(1, len(unbroken)):
        first = world(dataset, None, world_size, order=order(100))
        head = global_batches(first, stop)
        state = common_state(first)
        assert head + global_batches(world(dataset, None, world_size, state, order=order(100))) == unbroken
        alone = global_batches(world(dataset, None, 1, state, order=order(100)))
        assert sorted(flat(head + alone)) == list(range(60))


def test_refusals(dataset, tmp_path):
    with pytest.raises(
        fl.RecordError, match=f"row {np.argmax(LENGTHS > 800)}, column 'tokens'.*raise it to 900"
    ):
        fl.Loader(dataset, order=order(800))
    with pytest.raises(TypeError, match="lists"):
        fl.Loader(dataset, order=fl.order.ByLength("id", 10))
    with pytest.raises(ValueError, match="too few rows"):
        world(store(tmp_path / "d", [1, 2]), None, 3, order=order())


def test_a_fixed_padding_is_refused_as_it_would_overrun_the_budget(tmp_path):
    dataset = fl.write({"tokens": [[1] * (1 + row % 5) for row in range(40)]}, tmp_path / "store")
    order, fixed = fl.order.ByLength("tokens", 20), dataset.pad("tokens", 16)
    with pytest.raises(fl.FeedlineError, match="always padded to 16"):
        fl.Loader(fixed, order=order)
    assert max(batch["tokens"].size for batch in fl.Loader(fixed.pad("tokens"), order=order)) <= 20
    assert sum(map(len, fl.Loader(fixed, order=order, output="arrow"))) == 40
