import datetime
import os

import h5py
import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.errors import DataError, UnsupportedTypeError, UsageError

both = pytest.mark.parametrize("suffix", ["h5", "npz"])


def load(path):
    with h5py.File(path) if path.suffix == ".h5" else np.load(path) as file:
        return {name: file[name][:] for name in file}


def stored(tmp_path, data):
    return fl.write(data, tmp_path / "s")


@both
def test_a_root_array_for_each_column(tmp_path, suffix):
    columns = {
        "z": np.array([2**64 - 1, 0, 1], np.uint64),
        "image": np.arange(72, dtype=np.uint8).reshape(3, 2, 3, 4),
        "real": np.array([1e300, np.inf, -0.0]),
        "half": np.ones(3, np.float16),
        "flag": np.array([True, False, True]),
    }
    texts = {"text": ["", "日本語 🙂", "a"], "bytes": [b"\0\xff", b"", b"abc"], "same": [b"ab", b"cd", b"ef"]}
    path = tmp_path / f"a.{suffix}"
    assert fl.export(columns | texts, path).rows == 3
    found = load(path)
    assert list(found) == [*columns, *texts]
    for name, array in columns.items():
        assert found[name].dtype == array.dtype and np.array_equal(found[name], array)
    assert [each.decode() if suffix == "h5" else each for each in found["text"]] == texts["text"]
    assert [bytes(each) for each in found["bytes"]] == texts["bytes"]
    back = fl.read(path).to_arrow().to_pydict()
    assert back == {name: array.tolist() for name, array in columns.items()} | texts


@both
@pytest.mark.parametrize("pad", [{}, {"length": 5, "value": -1}, {"side": "left", "value": 7}])
def test_ragged_columns_are_padded_and_read_back_whole(tmp_path, suffix, pad):
    rows = [[1, 0], [], [3, 4, 7]]
    dataset = stored(tmp_path, {"x": rows, "x_lengths": [9, 9, 9]}).pad("x", **pad)
    fl.export(dataset, path := tmp_path / f"a.{suffix}")
    found = load(path)
    assert np.array_equal(found["x"], dataset[:]["x"]) and found["x_lengths_"].tolist() == [2, 0, 3]
    back = fl.write(fl.read(path), tmp_path / "back")
    assert back.to_arrow().to_pydict() == {"x": rows, "x_lengths": [9, 9, 9]}
    assert np.array_equal(back[:]["x"], found["x"])


@both
@pytest.mark.parametrize("seed", range(10))
def test_any_padded_shape_equals_numpy(tmp_path, suffix, seed):
    random = np.random.default_rng(seed)
    dtype = np.dtype(["u1", "i2", "f4", "i8", "?"][seed % 5])
    inner, width = [(), (3,), (2, 700)][seed % 3], [1, 7, 300, 9000][seed % 4 if seed % 3 < 2 else 1]
    count, side = (
        int(random.integers(1, min(9000, 10**6 // width // np.prod(inner, dtype=int)))),
        ("left", "right")[seed > 3],
    )
    rows = [
        random.integers(0, 2 if n % 2 else 99, (n, *inner)).astype(dtype)
        for n in random.integers(0, width + 1, count)
    ]
    expected = np.ones((count, width, *inner), dtype)
    for out, row in zip(expected, rows):
        out[slice(width - len(row), None) if side == "left" else slice(len(row))] = row
    dataset = fl.write({"x": rows}, tmp_path / "s").pad("x", width, 1, side)
    uneven = pa.Table.from_batches(dataset.to_arrow().to_batches(count // 7 + 1), dataset.schema)
    fl.export(uneven, path := tmp_path / f"a.{suffix}")
    assert np.array_equal(load(path)["x"], expected)
    assert fl.read(path).to_arrow()["x"].equals(dataset.to_arrow()["x"])


@both
def test_no_rows_and_empty_rows(tmp_path, suffix):
    table = pa.table({"x": pa.array([[], []], pa.list_(pa.int32())), "text": ["", ""]})
    for name, part in (("empty", table), ("none", table.slice(0, 0))):
        fl.export(part, path := tmp_path / f"{name}.{suffix}")
        assert load(path)["x"].shape == (len(part), 0)
        assert fl.read(path).to_arrow().to_pydict() == part.to_pydict()


@both
@pytest.mark.parametrize(
    "values", [[1, None], [1.5, None], ["a", None], [[1], None], [[1], [None]], ["a", "b\0"]]
)
def test_a_value_that_would_change_is_an_error(tmp_path, suffix, values):
    with pytest.raises(fl.RecordError, match="row 1, column 'x'"):
        fl.export({"x": values}, tmp_path / f"a.{suffix}")
    assert not os.listdir(tmp_path)
    result = fl.export({"x": values}, tmp_path / f"a.{suffix}", on_error="skip")
    assert (result.rows, result.rejects[0]["line"]) == (1, 2)
    assert fl.read(result.path).to_arrow()["x"].to_pylist() == values[:1]


@both
def test_long_rows_are_never_cut(tmp_path, suffix, monkeypatch):
    dataset = stored(tmp_path, {"x": [[1], [1, 2, 3]]})
    with pytest.raises(fl.RecordError, match="at most 2 items.*found 3"):
        fl.export(dataset.pad("x", 2), tmp_path / f"a.{suffix}")
    with pytest.raises(DataError, match="limits.tensor_bytes"):
        fl.export(dataset.pad("x", 10**10), tmp_path / f"a.{suffix}")
    assert os.listdir(tmp_path) == ["s"]


@both
@pytest.mark.parametrize("values", [[{"a": 1}], [["a"]], [[[1], [2, 3]]], [datetime.time(1)]])
def test_a_type_that_the_format_lacks(tmp_path, suffix, values):
    with pytest.raises(UnsupportedTypeError, match="column 'x'"):
        fl.export({"x": values}, tmp_path / f"a.{suffix}")
    assert not os.listdir(tmp_path)


def test_real_boxes_from_jsonl_once_their_size_is_given(shared, tmp_path):
    source = fl.read(shared / "kdd/train_rows_without_features.jsonl")
    with pytest.raises(UnsupportedTypeError, match="'boxes'.*give inner lists a size"):
        fl.export(source, tmp_path / "a.h5")
    fl.export(source.cast({"boxes": "float32[*,4]"}), tmp_path / "a.h5")
    assert load(tmp_path / "a.h5")["boxes"].shape == (700, 43, 4)
    assert fl.read(tmp_path / "a.h5").to_arrow().to_pydict() == source.to_arrow().to_pydict()


def test_npz_holds_times_and_compresses(tmp_path):
    columns = {
        "day": [datetime.date(1, 1, 1)],
        "at": [datetime.datetime(2024, 1, 1, 1, 1, 1, 1)],
        "for": [datetime.timedelta(1)],
    }
    fl.export(columns, tmp_path / "a.npz", compress=True)
    assert {name: array.tolist() for name, array in load(tmp_path / "a.npz").items()} == columns
    assert fl.read(tmp_path / "a.npz").to_arrow().to_pydict() == columns


def test_a_name_that_hdf5_would_take_for_a_path(tmp_path):
    with pytest.raises(UsageError, match="rename"):
        fl.export({"a/b": [1]}, tmp_path / "a.h5")


def test_hdf5_is_written_in_the_format_that_release_1_10_reads(tmp_path):
    fl.export({"x": [[1.0], [2.0, 3.0]]}, path := tmp_path / "a.h5")
    # HDF5 copies a dataset only to a file whose bounds admit its version.
    with h5py.File(path) as file, h5py.File(tmp_path / "old.h5", "w", libver=("earliest", "v110")) as old:
        old.copy(file["x"], "x")
        assert old["x"][:].tolist() == [[1, 0], [2, 3]]


@pytest.mark.parametrize("written", [0, 1])
def test_hdf5_chunks_that_were_never_written_hold_the_fill_value(tmp_path, written):
    fl.export({"x": [[1], [2, 3]]}, path := tmp_path / "a.h5")
    with h5py.File(path, "r+") as file:
        del file["x"]
        sparse = file.create_dataset("x", (2, 2), "int64", chunks=(1, 2), compression="lzf", fillvalue=7)
        sparse[:written] = 5
    assert fl.read(path).to_arrow()["x"].to_pylist() == [[5 if written else 7], [7, 7]]
