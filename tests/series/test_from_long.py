import datetime

import numpy as np
import pandas as pd
import pytest

import feedline as fl


def daily():
    """100 days, 7 days, and 30 days with day 16 absent, in random order."""
    days = {"long": np.arange(100), "short": np.arange(7), "holed": np.delete(np.arange(30), 15)}
    frames = [
        pd.DataFrame(
            {"name": name, "day": np.datetime64("2024-01-01") + each, "value": each + 1000.0 * number}
        )
        for number, (name, each) in enumerate(days.items())
    ]
    return pd.concat(frames).sample(frac=1, random_state=0).reset_index(drop=True)


def one(times, **options):
    return fl.series.from_long({"t": times, "v": np.arange(len(times))}, None, "t", "v", **options)


@pytest.mark.filterwarnings("ignore:.*too short")
@pytest.mark.parametrize("shard_size", [200, 1000, None])
def test_gaps_and_boundaries(tmp_path, shard_size):
    long = fl.write(daily(), tmp_path / "long", shard_size=shard_size)
    series = fl.series.from_long(long, "name", "day", "value", gaps="split")
    series = fl.write(series, tmp_path / "series", shard_size=shard_size)
    batch = fl.series.windows(series, 9, 1)[:]
    names = [series[row]["id"] for row in batch["series"]]
    assert [names.count(name) for name in ("long", "short", "holed")] == [91, 0, 11]
    assert (np.diff(np.hstack([batch["x"], batch["y"]])) == 1).all()
    holed = [(row["piece"], row["start"].day) for row in series if row["id"] == "holed"]
    assert holed == [(0, 1), (1, 17)]


@pytest.mark.filterwarnings("ignore:.*too short")
def test_filling_is_explicit_and_marked(tmp_path):
    with pytest.raises(
        fl.RecordError, match="'holed' has a gap between 2024-01-15.*2024-01-17.*'split'.*'fill'"
    ):
        fl.series.from_long(daily(), "name", "day", "value")
    series = fl.series.from_long(daily(), "name", "day", "value", freq="D", gaps="fill")
    [holed] = [row for row in series if row["id"] == "holed"]
    assert holed["values"][14:17].tolist() == [2014, 2014, 2016] and np.flatnonzero(holed["filled"]) == [15]
    for dataset in (series, fl.write(series, tmp_path / "filled")):
        batch = fl.series.windows(dataset, 9, 1)[:]
        assert (len(batch["x"]), batch["x_filled"].sum(), batch["y_filled"].sum()) == (91 + 21, 9, 1)
        assert set(batch["x"][batch["x_filled"]]) == {2014}


def test_errors_name_the_line(tmp_path):
    path = tmp_path / "long.csv"

    def refusal(*lines):
        path.write_text(
            "\n".join(["id,time,v", "a,2024-01-01,1", "b,2024-01-01,1", "a,2024-01-02,2", *lines])
        )
        with pytest.raises(fl.RecordError) as caught:
            fl.series.from_long(fl.read(path), "id", "time", "v")
        assert (caught.value.file, caught.value.line) == (str(path), 5)
        return caught.value.column, caught.value.reason

    assert refusal("a,2024-01-01,3") == (
        "time",
        "series 'a' has a repeated timestamp, 2024-01-01; drop or combine the repeats first",
    )
    assert "2 missing at a step of 1 day" in refusal("a,2024-01-05,3")[1]
    assert "03/01/2024" in refusal("a,03/01/2024,3")[1]
    assert refusal("a,2024-01-03,")[0] == refusal("a,2024-01-03,many")[0] == "v"
    assert refusal(",2024-01-03,3")[0] == "id"


def test_channels_equal_a_pandas_pivot():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"k": np.repeat(np.arange(20), 30), "t": np.tile(np.arange(0, 150, 5), 20)})
    frame = frame.assign(a=random.random(600), b=random.integers(0, 9, 600)).sample(frac=1, random_state=1)
    series = fl.series.from_long(frame, "k", "t", ["a", "b"])
    assert [row["id"] for row in series] == frame["k"].unique().tolist()
    for row in series:
        np.testing.assert_array_equal(
            row["values"], frame[frame["k"] == row["id"]].sort_values("t")[["a", "b"]]
        )
    assert fl.series.windows(series, 5, 2, scale="standard")[:4]["x"].shape == (4, 5, 2)


def test_missing_values():
    data = {
        "k": list("aaaabb"),
        "t": [0, 1, 2, 3, 0, 1],
        "v": [1, None, None, 4, None, 6],
        "w": [1, 2, None, 4, 5, 6],
    }
    filled = fl.series.from_long(data, "k", "t", ["v", "w"], gaps="fill")
    assert filled[0]["values"].tolist() == [[1, 1], [1, 2], [1, 2], [4, 4]]
    assert filled[0]["filled"].tolist() == [[0, 0], [1, 0], [1, 1], [0, 0]]
    assert np.isnan(filled[1]["values"][0, 0])
    pieces = fl.series.from_long(data, "k", "t", "v", gaps="split")
    assert [(row["id"], row["start"], *row["values"]) for row in pieces] == [
        ("a", 0, 1),
        ("a", 3, 4),
        ("b", 1, 6),
    ]


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("freq", ["15min", "h", "D", "B", "W-SUN", "4W", "MS", "ME", "QS", "QE", "YS", "YE"])
def test_frequencies(freq, zone):
    times = pd.Series(pd.date_range("2023-03-25", periods=40, freq=freq, tz=zone))
    for given in [freq] if freq == "B" else [freq, None]:
        assert one(times, freq=given)[0]["values"].tolist() == list(range(40))
        pieces = one(times.drop([30, 31]), freq=given, gaps="split")
        assert [len(row["values"]) for row in pieces] == [30, 8] and pieces[1]["start"] == times[32]
        assert np.flatnonzero(one(times.drop([30, 31]), freq=given, gaps="fill")[0]["filled"]).tolist() == [
            30,
            31,
        ]


@pytest.mark.parametrize(
    "freq", [datetime.timedelta(hours=2), np.timedelta64(2, "h"), pd.Timedelta("2h"), "2 hours"]
)
def test_ways_to_give_a_frequency(freq):
    assert len(one(["2024-01-01T00:00:00Z", "2024-01-01T05:00:00+01:00"], freq=freq, gaps="split")) == 2


def test_times_off_the_grid_and_absurd_gaps():
    with pytest.raises(fl.RecordError, match="row 3.*from 20 to 23, not in whole steps of 10"):
        one([0, 10, 20, 23, 30, 40], gaps="fill")
    with pytest.raises(fl.RecordError, match="row 3.*limits"):
        one([0, 1, 2, 10**15], gaps="fill")
    with pytest.raises(fl.RecordError, match="row 1.*not a business day"):
        one(["2024-01-05", "2024-01-06"], freq="B")
    for options in ({"freq": "m"}, {"freq": "h"}, {"freq": 3}, {"gaps": "drop"}):
        with pytest.raises(fl.FeedlineError, match=next(iter(options))):
            one(["2024-01-05", "2024-01-06"], **options)


@pytest.mark.parametrize("gaps", ["error", "split", "fill"])
@pytest.mark.parametrize("count", [0, 1])
def test_next_to_nothing(gaps, count):
    assert len(one(np.arange(count), gaps=gaps)) == count


def test_several_id_columns_are_refused():
    rows = {"shop": ["a"], "item": ["b"], "day": [1], "sold": [2]}
    with pytest.raises(fl.FeedlineError, match="each name one column"):
        fl.series.from_long(rows, ["shop", "item"], "day", "sold")


@pytest.mark.parametrize("mark", "-/")
def test_months_without_a_day(mark):
    months = [each.replace("-", mark) for each in ("2024-01", "2023-12", "2024-02", "2024-04")]
    [row] = one(months, gaps="fill").to_arrow().to_pylist()
    assert (row["start"], row["values"]) == (datetime.date(2023, 12, 1), [1, 0, 2, 2, 3])


def test_a_year_of_two_digits_is_named_as_the_cause():
    with pytest.raises(fl.RecordError, match="two digits"):
        one(["1/31/24", "2/1/24"])


def test_ids_keep_their_order_over_many_rows():
    ids = np.random.default_rng(0).zipf(1.3, 300_000)
    frame = pd.DataFrame({"id": ids.astype(str), "v": np.arange(len(ids))})
    groups = frame.groupby("id", sort=False)
    found = fl.series.from_long(frame.assign(t=groups.cumcount()), "id", "t", "v").to_arrow().to_pydict()
    assert list(zip(found["id"], found["values"])) == list(groups["v"].agg(list).items())
