import datetime
import gzip
import pickle

import h5py
import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.errors import DataError, UnsupportedTypeError

RANDOM = np.random.default_rng(0)
NUMBERS = {
    "image": RANDOM.integers(0, 256, (5, 3, 4, 2), np.uint8),
    "big_endian": np.arange(5, dtype=">i4"),
    "fortran": np.asfortranarray(RANDOM.random((5, 2, 3))),
    "half": np.ones(5, np.float16),
    "flag": np.array([True, False, True, True, False]),
    "huge": np.full(5, 2**64 - 1, np.uint64),
}
OTHERS = {
    "text": np.array(["", "a\0b", "é", "日本語", "🙂"]),
    "bytes": np.array([b"", b"\xff\0a", b"a", b"b", b"c"]),
    "grid": np.array([["a", "bb"]] * 5),
    "day": np.array(["2024-02-29", "NaT", "1900-01-01", "2000-01-01", "2001-01-01"], "M8[D]"),
    "minute": np.arange(5).astype("M8[m]"),
    "wait": np.arange(5).astype("m8[ms]"),
}


def lists(arrays):
    return {name: array.tolist() for name, array in arrays.items()}


@pytest.mark.parametrize("name", [*NUMBERS, *OTHERS])
def test_npy(tmp_path, name):
    array = {**NUMBERS, **OTHERS}[name]
    np.save(tmp_path / "a.npy", array)
    (tmp_path / "b.npy.gz").write_bytes(gzip.compress((tmp_path / "a.npy").read_bytes()))
    assert fl.write(fl.read(tmp_path), tmp_path / "s").to_arrow().to_pydict() == {
        "values": array.tolist() * 2
    }


@pytest.mark.parametrize("order", "CF")
def test_a_large_npy_is_cut(tmp_path, order):
    array = np.arange(4_500_000).reshape(-1, 9).copy(order)
    np.save(tmp_path / "a.npy", array)
    source = fl.read(tmp_path / "a.npy", names=["x"])
    assert len(source.plan(exact=True).partitions) == 3
    assert np.array_equal(fl.write(source, tmp_path / "s")[:]["x"], array)


def test_structured_arrays_give_a_column_for_each_field(tmp_path):
    array = np.array(
        [(1, [0.5, 2], b"ab"), (2, [3, 4], b"c")], [("id", "i2"), ("xy", "f4", 2), ("tag", "S3")]
    )
    np.save(tmp_path / "a.npy", array)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["table"] = array
    expected = {"id": [1, 2], "xy": [[0.5, 2], [3, 4]]}
    assert fl.read(tmp_path / "a.npy").to_arrow().to_pydict() == expected | {"tag": [b"ab", b"c"]}
    assert fl.read(tmp_path / "a.h5").to_arrow().to_pydict() == expected | {"tag": ["ab", "c"]}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    save(tmp_path / "a.npz", **NUMBERS, **OTHERS)
    source = fl.read(tmp_path / "a.npz")
    assert source.to_arrow().to_pydict() == lists(NUMBERS | OTHERS)
    assert source.select("day").to_arrow()[0][0].as_py() == datetime.date(2024, 2, 29)


def test_arrays_of_different_lengths_must_be_chosen(tmp_path):
    arrays = {"x_train": np.arange(3), "y_train": np.ones(3), "x_test": np.arange(2), "version": np.array(1)}
    np.savez(tmp_path / "a.npz", **arrays)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(arrays)
    for path in tmp_path.iterdir():
        with pytest.raises(DataError, match=r"'x_test' is \[2\].*arrays="):
            fl.read(path)
        found = fl.read(path, arrays=["y_train", "x_train"]).to_arrow()
        assert found.to_pydict() == {"y_train": [1, 1, 1], "x_train": [0, 1, 2]}


def test_objects_and_complex_numbers_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, []], object))
    np.savez(tmp_path / "b.npz", z=np.ones(2, complex))
    with pytest.raises(UnsupportedTypeError, match="a.npy.*pickled"):
        fl.read(tmp_path / "a.npy")
    with pytest.raises(UnsupportedTypeError, match="'z' holds complex128"):
        fl.read(tmp_path / "b.npz")


def test_damaged_arrays_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(100_000))
    np.savez(tmp_path / "b.npz", x=np.arange(100_000))
    (tmp_path / "a.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-8])
    content = bytearray((tmp_path / "b.npz").read_bytes())
    content[500_000] ^= 1
    (tmp_path / "b.npz").write_bytes(content)
    for path in tmp_path.iterdir():
        with pytest.raises(DataError, match=path.name):
            fl.read(path).to_arrow()


def test_limits_on_rows_and_expansion(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("hollow", (10**12,), "f8", chunks=(1000,))
    with pytest.raises(DataError, match="limits.expansion"):
        fl.read(tmp_path / "a.h5")
    np.save(tmp_path / "b.npy", np.ones((2, 1000)))
    monkeypatch.setattr(fl.limits, "tensor_bytes", 1000)
    with pytest.raises(DataError, match="limits.tensor_bytes"):
        fl.read(tmp_path / "b.npy")


def test_what_h5py_writes(tmp_path):
    ragged = [[1], [], [2, 3], [4], [5, 6, 7]]
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.update(NUMBERS)
        file["meta/name"] = ["", "é", "b", "c", "d"]
        file["meta/code"] = np.array([b"a", b"bb", b"", b"c", b"d"])
        file["link"] = h5py.SoftLink("/flag")
        for name, dtype in (("ragged", np.int32), ("encoded", np.uint8)):
            dataset = file.create_dataset(name, (5,), h5py.vlen_dtype(dtype))
            for row, items in enumerate(ragged):
                dataset[row] = items
    texts = {"name": ["", "é", "b", "c", "d"], "code": ["a", "bb", "", "c", "d"]}
    assert fl.write(fl.read(tmp_path / "a.hdf5"), tmp_path / "s").to_arrow().to_pydict() == {
        **lists(NUMBERS),
        **{f"meta/{name}": values for name, values in texts.items()},
        "ragged": ragged,
        "encoded": list(map(bytes, ragged)),
    }
    assert fl.read(tmp_path / "a.hdf5", group="meta").to_arrow().to_pydict() == texts


def test_hdf5_strings_that_are_not_text_can_be_declared(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["name"] = np.array([b"a", b"\xe9"])
    with pytest.raises(fl.RecordError, match="line 2, column 'name'"):
        fl.read(tmp_path / "a.h5").to_arrow()
    assert fl.read(tmp_path / "a.h5", columns={"name": "bytes"}).to_arrow()[0].to_pylist() == [b"a", b"\xe9"]


def test_hdf5_does_not_read_other_files(tmp_path):
    (tmp_path / "other").write_bytes(b"abcd")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (4,), "u1", external=[(tmp_path / "other", 0, 4)])
    with pytest.raises(DataError, match="other files"):
        fl.read(tmp_path / "a.h5")


def test_hdf5_group_that_is_a_link_to_another_file(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["train/x"] = np.arange(50)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["linked"], file["filler"] = h5py.ExternalLink("other.h5", "train"), np.ones(5000)
    assert fl.read(tmp_path / "a.h5", group="linked").to_arrow()["x"].to_pylist() == list(range(50))


def test_hdf5_with_several_workers_while_the_parent_has_it_open(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_THREADS", "4")
    rows = np.repeat(np.arange(40_000), 128).reshape(-1, 128)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=rows, chunks=(100, 128), compression="gzip", compression_opts=1)
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["x"][7, 0] == 7
        source = fl.read(tmp_path / "a.h5")
        assert np.array_equal(fl.write(source, tmp_path / "s")[:]["x"], rows)
        last = pickle.loads(pickle.dumps(source.plan(exact=True).partitions[-1]))
        assert pa.Table.from_batches([block.data for block in last.read(None)])[0][-1][0].as_py() == 39_999


@pytest.mark.parametrize("user_block", [0, 512])
def test_hdf5_numbers_however_they_lie_in_the_file(tmp_path, user_block):
    rows, narrow = 3000, h5py.h5t.STD_I32LE.copy()
    narrow.set_precision(12)
    narrow.set_offset(4)
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=user_block) as file:
        file["bytes"] = np.arange(rows).astype(np.uint8)
        file["wide"] = np.random.default_rng(0).random((rows, 2, 500))
        file["big_endian"] = np.arange(rows, dtype=">i4")
        file.create_dataset("unwritten", (rows,), np.int16, fillvalue=7)
        h5py.h5d.create(file.id, b"twelve_bits", narrow, h5py.h5s.create_simple((rows,)))
        file["twelve_bits"][:] = np.arange(rows) % 2000 - 1000
        expected = {name: dataset[:] for name, dataset in file.items()}
    for index, names in enumerate([list(expected), ["wide", "big_endian"]]):
        found = fl.write(fl.read(tmp_path / "a.h5").select(names), tmp_path / f"{index}.feed")[:]
        assert all(np.array_equal(found[name], expected[name]) for name in names)
