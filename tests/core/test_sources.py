"""Data that a program already holds."""

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl

PLAIN = {"a": [1, 2, 3], "b": ["x", None, "z"]}


def frames():
    import duckdb
    import pandas as pd
    import polars as pl

    table = pa.table(PLAIN)
    yield from (
        table,
        table.to_batches()[0],
        table.to_reader(),
        pd.DataFrame(PLAIN),
        pl.DataFrame(PLAIN),
        PLAIN,
    )
    yield from (duckdb.from_arrow(table), table.to_pylist(), iter(table.to_pylist()))
    yield {"a": pd.Series([1, 2, 3]), "b": pl.Series(PLAIN["b"])}
    yield {"a": np.array([1, 2, 3], ">i4"), "b": np.array(PLAIN["b"], object)}


def test_every_kind_of_table(tmp_path):
    for number, frame in enumerate(frames()):
        assert fl.write(frame, tmp_path / str(number)).to_arrow().to_pydict() == PLAIN


def test_a_shuffled_pandas_frame_has_only_its_columns(tmp_path):
    import pandas as pd

    frame = pd.DataFrame(PLAIN).iloc[[2, 0, 1]]
    assert fl.write(frame, tmp_path / "a").to_arrow().to_pydict() == {"a": [3, 1, 2], "b": ["z", "x", None]}
    assert fl.write(frame.set_index("b"), tmp_path / "b").schema.names == ["a", "b"]


def test_arrays_of_any_layout_and_framework(tmp_path):
    import torch

    x = np.arange(24, dtype=np.float16).reshape(2, 3, 4)
    data = {
        "strided": x.transpose(0, 2, 1),
        "torch": torch.arange(4).reshape(2, 2),
        "mask": x > 5,
        "none": x[:, :0],
    }
    batch = fl.write(data, tmp_path / "store")[:]
    for name, array in data.items():
        np.testing.assert_array_equal(batch[name], np.asarray(array), strict=True)


def test_rows_whose_types_show_late(tmp_path):
    def rows():
        for i in range(3000):
            yield {"n": i, "note": None, "tags": [], "v": np.zeros(2, "int16")}
        yield {"n": 0.5, "note": "late", "tags": [{"k": 1}], "v": np.ones(3, "int16"), "new": True}

    table = fl.write(rows(), tmp_path / "store").to_arrow().to_pylist()
    assert table[2999] == {"n": 2999, "note": None, "tags": [], "v": [0, 0], "new": None}
    assert table[3000] == {"n": 0.5, "note": "late", "tags": [{"k": 1}], "v": [1, 1, 1], "new": True}


def test_a_long_generator_waits_on_disk(tmp_path):
    before, most = pa.total_allocated_bytes(), 0

    def rows():
        nonlocal most
        for i in range(400):
            most = max(most, pa.total_allocated_bytes() - before)
            yield {"blob": bytes([i % 256]) * 1_000_000}

    dataset = fl.write(rows(), tmp_path / "store")
    assert [dataset[i]["blob"][-1] for i in range(0, 400, 57)] == [i % 256 for i in range(0, 400, 57)]
    assert most < 250_000_000


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "same number of rows"),
        ({"a": [1, "x"]}, "column 'a'"),
        ({"a": [2**53 + 1, 0.5]}, "column 'a'"),
        ({"a": [True, 0.5]}, "column 'a'"),
        ({"a": ["x", b"y"]}, "column 'a'"),
        ({"a": [[{"k": "x"}], None, [{"k": b"y"}]]}, "column 'a'"),
        ({"a": [[0.5], [True]]}, "column 'a'"),
        ({"a": np.array([1j])}, "column 'a'"),
        ([{"a": 2**53 + 1}] * 100 + [{"a": 0.5}], "column 'a'"),
        ([(1, 2)], "must be a dict"),
        ("file.csv", "fl.read"),
        ([], "no columns"),
    ],
)
def test_what_cannot_be_kept_exactly_is_refused(tmp_path, data, message):
    with pytest.raises(fl.FeedlineError, match=message):
        fl.write(data, tmp_path / "store")
    assert not list(tmp_path.iterdir())
