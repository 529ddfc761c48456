import pickle
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
import torch

import feedline as fl


def make(lengths, shape=(), dtype="float64", seed=0):
    random = np.random.default_rng(seed)
    return [
        (random.normal(50, 9, (length, *shape)) + number).astype(dtype)
        for number, length in enumerate(lengths)
    ]


def store(tmp_path, series, name="series.feed", **options):
    return fl.write(
        {"id": [f"s{n}" for n in range(len(series))], "values": series}, tmp_path / name, **options
    )


def check(view, series, inputs, outputs, stride=1, scaled=False):
    """Compare every window, fetched in a random order, with plain slicing."""
    places = [
        (n, j) for n, each in enumerate(series) for j in range(0, len(each) - inputs - outputs + 1, stride)
    ]
    places = [(n, j) for n, j in places if np.isfinite(series[n][j : j + inputs + outputs]).all()]
    assert len(view) == len(places)
    rows = np.random.default_rng(1).permutation(len(view))
    batch = view[rows]
    assert list(zip(batch["series"], batch["start"])) == [places[row] for row in rows]
    if scaled:
        wide = [each.astype(np.float64) for each in series]
        means, stds = ([measure(each, axis=0) for each in wide] for measure in (np.nanmean, np.nanstd))
        np.testing.assert_allclose(batch["mean"], np.array(means)[batch["series"]], rtol=1e-12)
        np.testing.assert_allclose(batch["std"], np.array(stds)[batch["series"]], rtol=1e-12)
        series = [(each - mean) / std for each, mean, std in zip(wide, means, stds)]
    wanted = np.array([series[n][j : j + inputs + outputs] for n, j in places])[rows]
    found = np.concatenate([batch["x"], batch["y"]], axis=1)
    assert found.dtype == (np.float32 if scaled else series[0].dtype) and batch["x"].shape[1] == inputs
    np.testing.assert_allclose(found, wanted, rtol=1e-6 * scaled, atol=1e-12 * scaled)


@pytest.mark.parametrize("scale", [None, "standard"])
@pytest.mark.parametrize("shape", [(), (1,), (3,), (11,), (2, 2)])
@pytest.mark.parametrize("inputs, outputs, stride", [(20, 6, 3), (1, 1, 1), (8, 0, 5), (37, 3, 2)])
def test_windows_equal_slices(tmp_path, scale, shape, inputs, outputs, stride):
    series = make([40, 300, 41, 77], shape)
    view = fl.series.windows(store(tmp_path, series, shard_size=900), inputs, outputs, stride, scale)
    check(view, series, inputs, outputs, stride, scaled=bool(scale))


@pytest.mark.parametrize("scale", [None, "standard"])
@pytest.mark.parametrize("dtype", ["float16", "int64"])
def test_other_types(tmp_path, dtype, scale):
    series = make([30, 50], dtype=dtype)
    check(fl.series.windows(store(tmp_path, series), 9, 5, scale=scale), series, 9, 5, scaled=bool(scale))


VIEWS = {
    "taken": lambda ds: ds.shuffle(3).take(np.argsort(ds.shuffle(3)[:]["id"])),
    "renamed": lambda ds: ds.rename({"values": "v"}).select(["v"]).rename({"v": "values"}),
    "joined": lambda ds: fl.concat([ds.take([0]), ds.take([1, 2])]),
    "stacked": lambda ds: fl.hstack([ds.select("id"), ds.select("values")]),
    "mapped": lambda ds: ds.map(lambda batch: {"values": batch["values"] + 0}),
    "streamed": lambda ds: fl.stream(ds.as_source()),
    "source": lambda ds: ds.as_source(),
    "table": lambda ds: ds.to_arrow(),
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_dataset_gives_the_same_windows(tmp_path, view):
    series = make([30, 200, 15])
    windows = fl.series.windows(VIEWS[view](store(tmp_path, series, shard_size=500)), 10, 2, scale="standard")
    check(windows, series, 10, 2, scaled=True)
    if view != "mapped":
        check(pickle.loads(pickle.dumps(windows)), series, 10, 2, scaled=True)


def test_series_of_one_length(tmp_path):
    series = np.stack(make([25] * 4, (3,)))
    check(fl.series.windows(fl.write({"values": series}, tmp_path / "s"), 5, 2), list(series), 5, 2)
    check(fl.series.windows({"values": series}, 5, 2), list(series), 5, 2)


def test_very_uneven_series():
    series = make([3] * 200 + [20_000] + [3, 4] * 100)
    check(fl.series.windows({"values": series}, 2, 1), series, 2, 1)


def test_a_window_of_a_huge_series_reads_only_itself(tmp_path):
    values = np.arange(18_000_000, dtype=np.float64)
    dataset = fl.write({"values": [values[:100], values]}, tmp_path / "huge")
    del values
    pool = pa.default_memory_pool()
    fl.series.windows(dataset.take([0]), 20, 6, scale="standard")[[0]]
    tracemalloc.start()
    before = pool.total_bytes_allocated()
    view = fl.series.windows(dataset, 20, 6, scale="standard")
    batch = view[[3, 75, len(view) - 1]]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + pool.total_bytes_allocated() - before < 8e6
    np.testing.assert_allclose(fl.series.unscale(batch["y"], batch)[:, -1], [28, 25, 17_999_999], atol=2)
    assert fl.series.windows(dataset, 20, 6)[-1]["y"].tolist() == list(range(17_999_994, 18_000_000))


def test_damage_is_noticed(tmp_path):
    store(tmp_path, make([50_000]))
    [shard] = (tmp_path / "series.feed/data").iterdir()
    content = bytearray(shard.read_bytes())
    content[200_000] ^= 1
    shard.chmod(0o644)
    shard.write_bytes(content)
    with pytest.raises(fl.CorruptStoreError, match=shard.name):
        fl.series.windows(fl.open(tmp_path / "series.feed"), 5, 1, gaps="keep")[25_000]


@pytest.mark.parametrize("value", [0.0, 0.1, -1e300])
def test_constant_series_stay_finite(value):
    batch = fl.series.windows({"values": [np.full(33, value)]}, 5, 2, scale="standard")[:]
    assert not batch["x"].any() and (batch["std"] == 1).all()
    assert (fl.series.unscale(batch["y"], batch) == value).all()


def test_values_too_large_to_measure():
    with pytest.raises(fl.RecordError, match="too large"):
        fl.series.windows({"values": [np.array([1e300, -1e300, 0])]}, 1, 1, scale="standard")


def test_short_series_are_reported_and_the_last_window_is_kept(tmp_path):
    with pytest.warns(UserWarning, match="2 of 4 series are too short.*'s1'"):
        view = fl.series.windows(store(tmp_path, make([10, 9, 0, 13])), 7, 3, stride=3)
    assert (len(view), view.report.too_short, view.report.short_rows.tolist()) == (3, 2, [1, 2])
    with pytest.warns(UserWarning):
        empty = fl.series.windows({"values": make([3])}, 7, 3, scale="standard")
    assert empty[:]["x"].shape == (0, 7) and not list(empty)


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("nulls", [False, True])
def test_gaps(tmp_path, shape, nulls):
    series = make([30, 30, 30], shape)
    series[1].flat[[0, 16, 17]], series[2].flat[[12, -1]] = np.nan, np.nan
    column = pa.array([each.tolist() for each in series], from_pandas=nulls)
    column = column.cast(pa.list_(pa.list_(pa.float64(), 2))) if shape else column
    dataset = fl.write({"id": ["a", "b", "c"], "values": column}, tmp_path / "s")
    with pytest.raises(fl.RecordError, match="row 1.*series 'b' has a gap.*gaps='split'"):
        fl.series.windows(dataset, 4, 2)
    check(fl.series.windows(dataset, 4, 2, scale="standard", gaps="split"), series, 4, 2, scaled=True)
    kept = fl.series.windows(dataset, 4, 2, gaps="keep")
    assert len(kept) == 75 and np.isnan(kept[25]["x"]).sum() == 1


def test_trailing_axis_types_and_the_way_back(tmp_path):
    series = make([40, 50])
    dataset = store(tmp_path, series)
    raw = fl.series.windows(dataset, 8, 3, channel_axis=True, dtype="float32")
    assert raw[:]["x"].dtype == np.float32 and list(raw[0]) == ["x", "y", "series", "start"]
    np.testing.assert_array_equal(raw[np.int32(0)]["y"], series[0][8:11, None].astype(np.float32))
    view = fl.series.windows(dataset, 8, 3, scale="standard", channel_axis=True)
    batch = next(iter(fl.Loader(view, 4, rank="all", world_size=2, output="torch")))
    assert batch["x"].shape == (2, 4, 8, 1) and batch["x"].dtype == torch.float32
    wanted = raw[batch.rows.reshape(-1)]["y"].reshape(2, 4, 3, 1)
    np.testing.assert_allclose(fl.series.unscale(batch["y"], batch), wanted, rtol=1e-6)
    with pytest.raises(fl.FeedlineError, match=r"\[2, 4, steps, 1\]"):
        fl.series.unscale(batch["y"][..., 0], batch)


def test_resume_and_write(tmp_path):
    dataset = store(tmp_path, make([90, 70]))
    view = fl.series.windows(dataset, 8, 3, scale="standard")
    whole = [batch["x"] for batch in fl.Loader(view, 16, shuffle=True)]
    loader = fl.Loader(view, 16, shuffle=True)
    for _ in zip(range(3), loader):
        state = loader.state_dict()
    resumed = fl.Loader(fl.series.windows(dataset, 8, 3, scale="standard"), 16, shuffle=True)
    resumed.load_state_dict(state)
    np.testing.assert_array_equal(
        np.concatenate([batch["x"] for batch in resumed]), np.concatenate(whole[3:])
    )
    with pytest.raises(fl.FeedlineError):
        fl.Loader(fl.series.windows(dataset, 7, 4), 16, shuffle=True).load_state_dict(state)
    np.testing.assert_array_equal(fl.write(view, tmp_path / "windows")[:]["x"], view[:]["x"])
    with pytest.raises(fl.FeedlineError, match="exists"):
        fl.write(fl.series.windows(dataset, 8, 3), tmp_path / "windows")


def test_random_transforms_are_not_frozen(tmp_path):
    noisy = store(tmp_path, make([30])).map(
        lambda batch: {"values": batch["values"] + batch.seeds[:, None] % 997}
    )
    loader = fl.Loader(fl.series.windows(noisy, 4, 1), 64)
    first, second = ([batch["x"] for batch in loader] for _ in range(2))
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(
    "options",
    [
        {"input_length": 0},
        {"output_length": -1},
        {"stride": 1.5},
        {"scale": "standrad"},
        {"gaps": "fill"},
        {"dtype": "int8"},
        {"column": "id"},
        {"column": "absent"},
    ],
)
def test_bad_arguments(options):
    with pytest.raises(fl.FeedlineError, match=next(iter(options))):
        fl.series.windows(
            {"id": ["a"], "values": make([9])}, **{"input_length": 2, "output_length": 1, **options}
        )
