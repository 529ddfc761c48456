"""The files of a store are what docs/format.md says, and other tools read them."""

import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pytest
import xxhash

import feedline as fl

ROWS = 3000


@pytest.fixture(scope="module")
def columns():
    random = np.random.default_rng(0)
    return {
        "id": np.arange(ROWS),
        "image": random.integers(0, 256, (ROWS, 3, 4, 4), np.uint8),
        "boxes": [random.random((row % 4, 4), np.float32) for row in range(ROWS)],
        "text": [None if row % 7 == 0 else f"né {row}" for row in range(ROWS)],
        "kind": pa.array(["b", "a", "c"] * (ROWS // 3)).dictionary_encode(),
    }


@pytest.fixture(scope="module")
def expected(columns):
    return {
        name: [getattr(v, "tolist", getattr(v, "as_py", lambda v=v: v))() for v in c]
        for name, c in columns.items()
    }


@pytest.fixture(scope="module")
def store(tmp_path_factory, columns):
    path = tmp_path_factory.mktemp("format") / "store"
    fl.write(columns, path, shard_size="100kB")
    assert len(list(path.glob("data/*.arrow"))) > 2
    return path


def test_pyarrow_reads_the_shards(store, expected):
    assert pyarrow.dataset.dataset(store / "data", format="arrow").to_table().to_pydict() == expected


def test_polars_reads_the_shards(store, expected):
    import polars as pl

    assert pl.scan_ipc(f"{store}/data/*.arrow").collect().to_dict(as_series=False) == expected


def test_duckdb_reads_the_shards(store, expected):
    import duckdb

    shards = pyarrow.dataset.dataset(store / "data", format="arrow")
    assert pa.table(duckdb.from_arrow(shards).order("id")).to_pydict() == expected


def test_hugging_face_reads_the_shards(store, expected, tmp_path):
    import datasets

    loaded = datasets.load_dataset(
        "arrow", data_files=f"{store}/data/*.arrow", cache_dir=tmp_path, split="train"
    )
    assert loaded.to_dict() == expected


def test_checksums_are_as_documented(store):
    head, _, body = (store / "manifest.json").read_bytes().partition(b"\n")
    manifest = json.loads(head + body)
    assert manifest["checksum"] == xxhash.xxh64_hexdigest(body)
    assert [f"{shard['stem']}.arrow" for shard in manifest["shards"]] == sorted(
        p.name for p in store.glob("data/*")
    )
    for shard in manifest["shards"]:
        data = (store / "data" / f"{shard['stem']}.arrow").read_bytes()
        sidecar = (store / "checksums" / f"{shard['stem']}.bin").read_bytes()
        words = struct.unpack(f"<{len(sidecar) // 8}Q", sidecar)
        assert shard["stem"].endswith(xxhash.xxh64_hexdigest(sidecar))
        assert (shard["bytes"], shard["rows"]) == (len(data), sum(words[3 : 3 + words[0]]))
        blocks = [data[start : start + 65536] for start in range(0, len(data), 65536)]
        assert list(words[-words[2] :]) == list(map(xxhash.xxh64_intdigest, blocks))


def test_tensors_and_categories_are_restored(tmp_path):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(24.0).reshape(4, 2, 3))
    levels = pa.DictionaryArray.from_arrays(
        pa.array([2, 0, None, 2], pa.int8()), ["low", "mid", "high"], ordered=True
    )
    table = pa.table({"tensor": tensors, "level": levels})
    dataset = fl.write(table, tmp_path / "store")

    assert dataset.to_arrow().equals(table)
    np.testing.assert_array_equal(dataset[:]["tensor"], np.arange(24.0).reshape(4, 2, 3))
    assert dataset[:]["level"] == ["high", "low", None, "high"]


def test_types_that_cannot_be_kept_are_refused_by_name(tmp_path):
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1]), pa.array(["a"])])
    with pytest.raises(fl.FeedlineError, match="column 'odd'.*cannot be kept"):
        fl.write(pa.table({"odd": union}), tmp_path / "store")
    with pytest.raises(fl.FeedlineError, match="more than one column is named 'a'"):
        fl.write(pa.table([[1], [2]], names=["a", "a"]), tmp_path / "store")
    assert not list(tmp_path.iterdir())
