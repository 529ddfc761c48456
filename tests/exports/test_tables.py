import datetime
import decimal
import gzip
import json
import os

import datasets
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.errors import DataError, UnsupportedTypeError, UsageError

JSON_LIKE = {
    "id": [2**63 - 1, None, -1],
    'odd "name"': ['\0\x1f"\\\n\t é 🙂 \u2028', "", None],
    "real": [1.0, 1e300, -0.0],
    "small": [5e-324, None, 1e21],
    "flag": [True, None, False],
    "items": [[0.1, None], None, []],
    "record": [{"a": ["x"], "b": 1}, None, {"a": None, "b": None}],
}
RICH = JSON_LIKE | {
    "bytes": [b"\0\xff", None, b""],
    "at": [datetime.datetime(2024, 1, 1, 1, 1, 1, 1), None, datetime.datetime(1900, 1, 1)],
    "day": [datetime.date(2024, 2, 29), None, None],
    "price": [decimal.Decimal("1.10"), None, decimal.Decimal("-3.00")],
}
TENSORS = {
    "image": np.arange(36, dtype=np.uint8).reshape(3, 2, 6),
    "boxes": [np.ones((n, 4), np.float32) for n in range(3)],
}
AS_LISTS = {name: [row.tolist() for row in rows] for name, rows in TENSORS.items()}


def test_parquet_is_read_back_equal(tmp_path):
    path = tmp_path / "a.parquet"
    fl.export(fl.write(RICH | TENSORS, tmp_path / "s"), path)
    expected = RICH | AS_LISTS
    assert pq.read_table(path, page_checksum_verification=True).to_pydict() == expected
    assert pl.read_parquet(path).to_dict(as_series=False) == expected
    assert pa.table(duckdb.read_parquet(str(path))).to_pydict() == expected
    assert pa.table(pd.read_parquet(path, dtype_backend="pyarrow")).to_pydict() == expected
    assert datasets.Dataset.from_parquet(str(path), cache_dir=tmp_path / "cache").to_dict() == expected


@pytest.mark.parametrize("compression", ["zstd", "none"])
def test_a_parquet_file_of_many_row_groups(tmp_path, compression):
    count, path = 1_000_000, tmp_path / "a.parquet"
    names = pa.DictionaryArray.from_arrays(np.arange(count, dtype=np.int32) % 3, ["a", "b", "c"])
    table = pa.table({"n": np.arange(count), "x": np.random.default_rng(0).random(count), "name": names})
    table = table.append_column("text", names.cast("string"))
    fl.export(table, path, compression=compression)
    assert pq.read_metadata(path).num_row_groups > 2 and pq.read_table(path).equals(table)
    assert pl.scan_parquet(path).filter(pl.col("n") == count - 2).collect()["text"].to_list() == ["c"]
    assert duckdb.sql(f"select sum(n) from '{path}' where n >= {count - 2}").fetchall() == [(2 * count - 3,)]


def test_every_conformance_file_survives_parquet(shared, tmp_path):
    for path in [
        *(shared / "formats/parquet").glob("*.parquet"),
        *(shared / "formats/arrow").glob("*.stream"),
    ]:
        if "duplicate" not in path.name:
            table = fl.read(path).to_arrow()
            back = pq.read_table(fl.export(table, tmp_path / f"{path.name}.parquet").path)
            for before, after in zip(table.columns, back.columns, strict=True):
                if pa.types.is_temporal(before.type):
                    assert after.cast(before.type).equals(before), path.name
                else:
                    assert repr(after.to_pylist()) == repr(before.to_pylist()), path.name


def test_parquet_refuses_what_it_would_change(tmp_path):
    with pytest.raises(UnsupportedTypeError, match="column 'x'"):
        fl.export({"x": pa.array([(1, 2, 3)], pa.month_day_nano_interval())}, tmp_path / "a.parquet")
    with pytest.raises(DataError, match="column 'x'"):
        fl.export({"x": pa.array([2**62], pa.timestamp("s"))}, tmp_path / "a.parquet")
    assert not os.listdir(tmp_path)


def test_parquet_shards_are_even_and_in_order(tmp_path):
    table = pa.table({"n": np.arange(100_000)})
    fl.export(
        pa.Table.from_batches(table.to_batches(7000)), tmp_path / "out", format="parquet", shard_size="300KB"
    )
    paths = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in paths] == [f"part-0000{n}-of-00003.parquet" for n in range(3)]
    assert [pq.read_metadata(path).num_rows for path in paths] == [37_500, 37_500, 25_000]
    assert pl.read_parquet(tmp_path / "out").to_arrow().equals(table) and fl.read(
        tmp_path / "out"
    ).to_arrow().equals(table)


@pytest.mark.parametrize("name", ["a.jsonl", "a.NDJSON.gz"])
def test_jsonl_is_read_back_equal(tmp_path, name):
    narrow = {"single": np.float32([0.1, 16777216, 3e38])}
    fl.export(JSON_LIKE | TENSORS | narrow, path := tmp_path / name)
    content = gzip.decompress(path.read_bytes()) if name.endswith("gz") else path.read_bytes()
    expected = JSON_LIKE | AS_LISTS | {"single": narrow["single"].tolist()}
    rows = [dict(zip(expected, values)) for values in zip(*expected.values())]
    assert repr(list(map(json.loads, content.splitlines()))) == repr(rows)
    assert pl.read_ndjson(content).to_dicts() == rows
    assert fl.read(path).to_arrow().to_pylist() == rows


def test_pandas_and_hugging_face_read_jsonl(tmp_path):
    columns = {"id": [1, 2], "text": ["é\n", ""], "real": [0.1, 2.0], "items": [[1, 2], []]}
    path = fl.export(columns, tmp_path / "a.jsonl").path
    assert pd.read_json(path, lines=True, precise_float=True).to_dict("list") == columns
    assert datasets.Dataset.from_json(path, cache_dir=tmp_path / "cache").to_dict() == columns


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_null_tensors_and_maps(tmp_path, name):
    pairs = pa.array([None, [[1, None]], [[3, 4]]], pa.list_(pa.list_(pa.int32(), 2), 1))
    table = pa.table(
        {"pair": pairs, "map": pa.array([[], None, [("a", 1)]], pa.map_(pa.string(), pa.int8()))}
    )
    back = fl.read(fl.export(table, tmp_path / name).path).to_arrow()
    assert back["pair"].to_pylist() == pairs.to_pylist()
    assert [each and len(each) for each in back["map"].to_pylist()] == [[], None, 1]


def test_any_float_survives_jsonl(tmp_path):
    values = np.random.default_rng(0).integers(0, 2**64, 200_000, np.uint64).view(np.float64)
    values = np.concatenate([values[np.isfinite(values)], 10.0 ** np.arange(-30, 30), np.arange(-5.0, 5)])
    random = np.random.default_rng(1)
    usual = random.random(50_000, np.float32) * 10.0 ** random.integers(-6, 18, 50_000)
    values = np.concatenate([values, usual, usual.round(2), 2.0 ** np.arange(-1074, 1024), [5e-324, 1e23]])
    fl.export({"x": values}, tmp_path / "a.jsonl")
    back = [json.loads(line)["x"] for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert set(map(type, back)) == {float} and np.array_equal(back, values)
    shortest = json.dumps([{"x": each} for each in back], separators=(",", ":"))
    assert (tmp_path / "a.jsonl").stat().st_size <= len(shortest)


def test_jsonl_is_what_the_json_module_writes(tmp_path):
    edges = [10**power + step for power in range(20) for step in (-1, 0)] + [2**63, 2**64 - 1]
    rows = [
        {
            "unsigned": edge,
            "signed": -min(edge, 2**63),
            'a "key",': None if row % 9 == 0 else "x" * row + chr(row) + "é\\" + "y" * (row % 17) + ",",
            "items": [None, [], [{"": row % 2 == 0, "none": None}, None]][row % 3],
        }
        for row, edge in enumerate(edges)
    ]
    table = pa.Table.from_pylist([row | {"unsigned": 0} for row in rows])
    fl.export(table.set_column(0, "unsigned", pa.array(edges, pa.uint64())), tmp_path / "a.jsonl")
    lines = [json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in rows]
    assert (tmp_path / "a.jsonl").read_bytes() == "".join(lines).encode()


def test_jsonl_refuses_what_it_would_change(tmp_path):
    for name in ("bytes", "at", "price"):
        with pytest.raises(UnsupportedTypeError, match=f"column '{name}'"):
            fl.export({name: RICH[name]}, tmp_path / "a.jsonl")
    with pytest.raises(fl.RecordError, match="row 1, column 'x'.*NaN"):
        fl.export({"x": [{"y": [1.0]}, {"y": [2.0, np.nan]}]}, tmp_path / "a.jsonl")
    assert not os.listdir(tmp_path)


def load(path, layout, **options):
    if layout == "disk":
        return datasets.load_from_disk(path)
    return datasets.load_dataset(str(path), cache_dir=path.with_name("cache"), **options)


@pytest.mark.parametrize("layout", ["disk", "hub"])
def test_hugging_face_reads_one_dataset(tmp_path, layout):
    others = {"half": np.float16([1, 2, 3]), "kind": pa.array(["a", "b", "a"]).dictionary_encode()}
    others["zoned"] = pa.array([1, 2, 3], pa.timestamp("ms", "UTC"))
    fl.export(RICH | TENSORS | others, tmp_path / "out", format="huggingface", layout=layout)
    expected = RICH | AS_LISTS | pa.table(others).to_pydict()
    assert load(tmp_path / "out", layout, split="train").to_dict() == expected
    assert fl.read(tmp_path / "out").to_arrow().to_pydict() == expected


@pytest.mark.parametrize(
    ("layout", "shard"),
    [("disk", "train/data-00002-of-00003.arrow"), ("hub", "data/train-00002-of-00003.parquet")],
)
def test_hugging_face_reads_splits_and_shards(tmp_path, layout, shard):
    dataset = fl.write({"n": np.arange(1000)}, tmp_path / "s")
    splits = {"train": dataset.take(range(900)), "no": dataset.take(range(900, 1000))}
    assert fl.export(splits, tmp_path / "out", layout=layout, shard_size=2400).rows == 1000
    assert (tmp_path / "out" / shard).exists()
    back = load(tmp_path / "out", layout)
    assert {name: back[name].to_dict()["n"] for name in back} == {
        "train": [*range(900)],
        "no": [*range(900, 1000)],
    }
    assert fl.read(tmp_path / "out", split="no").to_arrow()["n"].to_pylist() == [*range(900, 1000)]


def test_hugging_face_gets_the_class_names(shared, tmp_path):
    fl.export(fl.read(shared / "cifar/jpeg/test"), tmp_path / "out", format="huggingface", split="test")
    back = datasets.load_from_disk(tmp_path / "out")["test"]
    assert back.features["label"].int2str(back[15]["label"]) == "automobile"


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.jsonl.gz", "shards", "disk"])
def test_no_rows(tmp_path, name):
    options = {"shards": {"format": "parquet"}, "disk": {"layout": "disk"}}.get(name, {})
    assert fl.export({"n": np.arange(0)}, tmp_path / name, **options).rows == 0
    if "jsonl" in name:
        assert pa.input_stream(tmp_path / name).read() == b""
    else:
        assert fl.read(tmp_path / name).to_arrow().to_pydict() == {"n": []}
    if name == "disk":
        assert datasets.load_from_disk(tmp_path / name).to_dict() == {"n": []}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out", {}, "give format="),
        ("out", {"format": "xml"}, "not a format to export"),
        ("a.jsonl", {"layout": "hub"}, "no option 'layout'"),
        ("a.h5", {"layout": "hub"}, "not a layout"),
        ("a.parquet", {"shard_size": "1MB"}, "name a folder"),
        ("a.parquet", {"mode": "append"}, "'create' or 'overwrite'"),
        ("out", {"layout": "hub", "split": "../up"}, "cannot name a split"),
    ],
)
def test_mistakes_in_the_call(tmp_path, name, options, message):
    with pytest.raises(UsageError, match=message):
        fl.export({"n": [1]}, tmp_path / "new" / name, **options)
    assert not os.listdir(tmp_path)
