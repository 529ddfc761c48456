import numpy as np
import pytest

import feedline as fl


def counting(**lengths):
    """Series in which a value is its step, plus 1,000 for each series before."""
    values = [np.arange(length) + 1000.0 * number for number, length in enumerate(lengths.values())]
    return {"id": list(lengths), "values": values}


def raw(view, name):
    batch = view[:]
    return np.rint(fl.series.unscale(batch[name], batch))


@pytest.mark.parametrize("valid, cuts", [(0.1, [90, 63]), (0.25, [75, 52]), (12, [88, 58])])
def test_validation_is_the_end_of_each_series(valid, cuts):
    train, validation, test = fl.series.splits(counting(a=100, b=70), 8, 3, valid=valid)
    assert test is None
    assert {*raw(train, "x").flat, *raw(train, "y").flat} == {*range(cuts[0]), *range(1000, 1000 + cuts[1])}
    assert set(raw(validation, "y").flat) == {*range(cuts[0], 100), *range(1000 + cuts[1], 1070)}
    for view in (train, validation):
        assert view[0]["mean"] == pytest.approx(np.arange(cuts[0]).mean())
        assert view[-1]["std"] == pytest.approx(np.arange(cuts[1]).std())


def test_later_values_cannot_reach_training():
    data, spoilt = counting(a=100, b=70), counting(a=100, b=70)
    spoilt["values"][0][85:], spoilt["values"][1][58:] = 1e9, -1e9
    first, second = (
        fl.series.splits(each, 8, 3, stride=2, test=5).train.to_arrow() for each in (data, spoilt)
    )
    assert first.equals(second)


def test_continuations_are_matched_by_id(tmp_path):
    test = fl.write({"id": ["c", "a"], "values": [np.array([7.0, 8]), np.array([5.0, 6])]}, tmp_path / "test")
    view = fl.series.splits(counting(a=50, b=50, c=40), 3, 1, test=test, channel_axis=True).test
    assert raw(view, "y").tolist() == [[[5], [6]], [[7], [8]]]
    assert raw(view, "x")[..., 0].tolist() == [[47, 48, 49], [2037, 2038, 2039]]
    assert view[:]["series"].tolist() == [0, 2] and view[:]["start"].tolist() == [47, 37]
    assert view[0]["mean"] == 22


def test_horizons_may_differ_or_be_held_back():
    test = {"id": ["a", "b"], "values": [np.array([1.0, 2, 3]), np.array([4.0])]}
    batch = fl.series.splits(counting(a=50, b=50), 3, 1, test=test, scale=None).test[[1, 0]]
    assert batch["y"].tolist() == [[4, 0, 0], [1, 2, 3]] and batch.lengths["y"].tolist() == [1, 3]
    parts = fl.series.splits(counting(a=52), 3, 1, test=2)
    assert raw(parts.test, "x").tolist() == [[47, 48, 49]] and raw(parts.test, "y").tolist() == [[50, 51]]
    assert raw(parts.valid, "y").ravel().tolist() == [45, 46, 47, 48, 49]


def test_test_data_is_not_trusted():
    def split(ids, train=None, value=1.0):
        test = {"id": ids, "values": [np.full(2, value)] * len(ids)}
        return fl.series.splits(train or counting(a=50, b=50), 3, 1, test=test)

    with pytest.raises(fl.RecordError, match="row 1.*test series 'z' has no training series.*filter"):
        split(["a", "z"])
    with pytest.raises(fl.RecordError, match="row 2.*'a' is in the test set twice"):
        split(["a", "b", "a"])
    with pytest.raises(fl.RecordError, match="'a' is in the training set twice"):
        split(["a"], {**counting(a=50, b=50), "id": ["a", "a"]})
    with pytest.raises(fl.RecordError, match="'b' has a gap"):
        split(["b"], value=np.nan)
    with pytest.raises(fl.FeedlineError, match="ids are string in training"):
        split([1])
    with pytest.warns(UserWarning) as notes:
        test = split(["a", "b"], counting(a=2, b=50)).test
    assert "1 of 2 series are too short for a test window, such as series 'a'" in str(notes[-1].message)
    assert test[:]["series"].tolist() == [1] and test.report.short_rows.tolist() == [0]


def test_the_pieces_of_a_series_are_split_as_one():
    steps = np.delete(np.arange(102), [40, 41])
    pieces = fl.series.from_long({"t": steps, "v": steps * 1.0}, None, "t", "v", gaps="split")
    train, valid, test = fl.series.splits(pieces, 4, 1, test={"id": [0], "values": [np.array([102.0])]})
    assert set(raw(train, "y").flat) == {*range(4, 40), *range(46, 92)}
    assert set(raw(valid, "y").flat) == set(range(92, 102))
    assert (train[0]["mean"], train[-1]["std"]) == pytest.approx((steps[:90].mean(), steps[:90].std()))
    assert raw(test, "x").tolist() == [[98, 99, 100, 101]]
    with pytest.raises(fl.FeedlineError, match="in order"):
        fl.series.splits(pieces.take([1, 0]), 4, 1)


def test_no_window_of_any_part_touches_a_gap():
    data = counting(a=100, b=100)
    data["values"][0][[20, 88, 97]] = np.nan
    with pytest.warns(UserWarning, match="test window"):
        parts = fl.series.splits(data, 3, 2, test=4, gaps="split")
    assert all(np.isfinite(view[:][name]).all() for view in parts for name in "xy")
    assert [len(view) for view in parts] == [77 + 82, 4 + 9, 1]


@pytest.mark.parametrize("options", [{"valid": 1.0}, {"valid": -1}, {"valid": "10%"}, {"test": 0.1}])
def test_bad_arguments(options):
    with pytest.raises(fl.FeedlineError, match=next(iter(options))):
        fl.series.splits(counting(a=50), 3, 1, **options)
