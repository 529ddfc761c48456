import numpy as np
import pytest
from loading import Numbered, flat, ids
from scipy import stats

import feedline as fl


@pytest.mark.parametrize("scale", [1, 1e-300, 1e306])
def test_rows_are_drawn_by_weight(scale):
    weights = np.array([0, 1, 2, 0, 30, 5, 0.5, 100, 1, 0])
    loader = fl.Loader(Numbered(10), 10_000, order=fl.order.Weighted(weights * scale, seed=1, size=200_000))
    counts = np.bincount(flat(ids(loader)), minlength=10)
    assert not counts[weights == 0].any()
    assert stats.chisquare(counts[weights > 0], weights[weights > 0] / weights.sum() * 200_000).pvalue > 1e-3


def test_an_epoch_has_one_draw_a_row_and_differs_from_the_last():
    loader = fl.Loader(Numbered(100), 8, order=fl.order.Weighted([1] * 100))
    first, second = flat(ids(loader)), flat(ids(loader))
    assert len(first) == len(second) == 100
    assert first != second


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], "row 1"),
        ([1, 1, np.nan], "row 2"),
        ([0, 0, 0], "zero"),
        ([1, 1], "2 weights for 3"),
        ("abc", "number"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        fl.Loader(Numbered(3), 1, order=fl.order.Weighted(weights))


@pytest.mark.parametrize("names", [[7, -1, 3], ["cat", "dog", "emu"]])
def test_classes_are_drawn_equally_and_later_epochs_reach_every_row(tmp_path, names):
    labels = np.repeat(names, [900, 90, 9])
    dataset = fl.write({"id": np.arange(999), "label": labels.tolist()}, tmp_path / "d")
    loader = fl.Loader(dataset, 50, order=fl.order.Balanced("label", seed=0))
    epochs = [flat(ids(loader)) for _ in range(3)]
    for epoch in epochs:
        assert np.unique(labels[epoch], return_counts=True)[1].tolist() == [333] * 3
        assert len(set(labels[epoch[:30]])) == 3
    assert set(flat(epochs)) == set(range(999))


def test_bad_class_columns(tmp_path):
    dataset = fl.write([{"label": 1, "list": [1]}, {"label": None, "list": [2]}], tmp_path / "d")
    for column, message in (("label", "nulls"), ("list", "single value"), ("absent", "absent")):
        with pytest.raises(fl.FeedlineError, match=message):
            fl.Loader(dataset, 1, order=fl.order.Balanced(column))
