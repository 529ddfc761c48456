from collections import Counter
from math import factorial

import numpy as np
import pytest
from loading import Numbered, flat, ids
from scipy import stats

import feedline as fl
from feedline.order.permutation import derive_key, permute


def whole(size, *parts):
    return permute(np.arange(size), size, derive_key(*parts))


@pytest.mark.parametrize("size", [0, 1, 2, 3, 97, 4096, 4097, 16384, 16385, 100_003])
def test_is_a_permutation(size):
    assert np.array_equal(np.sort(whole(size, size)), np.arange(size))


@pytest.mark.parametrize("size", [2, 3, 4, 5])
@pytest.mark.parametrize("varied", ["seed", "epoch"])
def test_every_order_of_a_few_rows_is_equally_likely(size, varied):
    order = [fl.order.Shuffled(k if varied == "seed" else 0) for k in range(2400)]
    loaders = [fl.Loader(Numbered(size), size, order=each) for each in order]
    seen = Counter(
        tuple(loader.order.rows_at(np.arange(size), k if varied == "epoch" else 0))
        for k, loader in enumerate(loaders)
    )
    assert len(seen) == factorial(size)
    assert stats.chisquare(list(seen.values())).pvalue > 1e-3


@pytest.mark.parametrize("size", [10, 1000, 4100, 10**9])
@pytest.mark.parametrize("places", [(0, 1), (1, 9)])
def test_two_positions_are_jointly_uniform(size, places):
    pairs = np.array([permute(np.array(places), size, derive_key(k)) for k in range(6000)])
    for cells in (pairs * 10 // size, pairs % 10):
        counts = np.bincount(cells @ [10, 1], minlength=100)
        assert stats.chisquare(counts[counts > 0] if size == 10 else counts).pvalue > 1e-4


@pytest.mark.parametrize("lag", [1, 2, 128, 256])
def test_distances_between_rows_show_no_pattern(lag):
    size = 16385
    orders = np.array([whole(size, k) for k in range(40)])
    counts = np.bincount(((orders[:, lag:] - orders[:, :-lag]) % size).ravel())[1:]
    assert stats.chisquare(counts).pvalue > 1e-3


def test_seeds_and_epochs_are_independent():
    orders = []
    for seed in range(3):
        loader = fl.Loader(Numbered(10_000), 10_000, shuffle=True, seed=seed)
        orders += [ids(loader)[0] for _ in range(3)]
    correlation = np.corrcoef([*orders, range(10_000)]) - np.eye(10)
    assert np.abs(correlation).max() < 0.04


def test_keys_tell_their_parts_apart():
    parts = [(1, 23), (12, 3), ("1", 23), ("a", "b"), ("a,s1:b",), (0,), (0, 0), (-1,), (2**70,)]
    assert len({derive_key(*each) for each in parts}) == len(parts)
    assert derive_key(np.int32(5)) == derive_key(5)


def test_positions_outside_are_refused():
    for position in (-1, 10):
        with pytest.raises(IndexError):
            permute(np.array([position]), 10, 0)


def test_golden_permutations():
    assert derive_key("shuffle", 0, 0) == 8249592688445315143
    assert permute(np.arange(10), 10, 5).tolist() == [4, 1, 5, 8, 7, 0, 9, 3, 2, 6]
    assert permute(np.arange(3), 10**6, 5).tolist() == [314439, 120227, 402173]
    assert permute(np.arange(2), 2**62, 5).tolist() == [1955886277170756456, 2445958239082908798]


@pytest.mark.parametrize(
    ("order", "rows", "row_bytes", "first"),
    [
        (fl.order.Shuffled(7), 100, 8, [24, 20, 79, 52]),
        (fl.order.Shuffled(7), 10_000_000, 8, [3232066, 7294992, 3393777, 7467088]),
        (fl.order.Shuffled(7), 1_000_000_000, 100_000, [360264206, 319656933, 213793575, 349415390]),
        (fl.order.Shuffled(7, "1GB"), 1_000_000, 4_000, [908912, 844105, 339967, 451837]),
        (fl.order.Partitioned(7), 100, 8, [73, 71, 92, 48]),
        (fl.order.Weighted(range(100), 7), 100, 8, [75, 57, 36, 90]),
    ],
)
def test_golden_orders(order, rows, row_bytes, first):
    loader = fl.Loader(Numbered(rows, row_bytes), 2, order=order)
    loader.set_epoch(1)
    assert flat(ids(loader, 2)) == first


def test_golden_seeds():
    assert next(iter(fl.Loader(Numbered(10), 2, seed=3))).seeds.tolist() == [
        2185125423204503170,
        3503293806355998247,
    ]
