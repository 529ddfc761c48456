import datetime
import gzip
import pickle

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.errors import DataError


def values(table):
    """Comparable whatever the dictionaries, and with NaN equal to itself."""

    def comparable(column):
        if pa.types.is_temporal(column.type):  # Python's own types hold neither nanoseconds nor far years.
            column = column.combine_chunks().view(pa.int32() if column.type.bit_width == 32 else pa.int64())
        return repr(column.to_pylist())

    return dict(zip(table.column_names, map(comparable, table.columns)))


def check_through_a_store(path, expected, folder):
    dataset = fl.write(fl.read(path), folder / f"{path.name}.feed")
    assert dataset.schema.types == expected.schema.types, path.name
    assert values(dataset.to_arrow()) == values(expected), path.name
    if len(expected):
        numbered = fl.hstack(
            [dataset, fl.write({"row": np.arange(len(expected))}, folder / f"{path.name}.rows")]
        )
        found = pa.Table.from_batches(list(fl.Loader(numbered, batch_size=97, shuffle=True, output="arrow")))
        order = found["row"].to_pylist()
        assert sorted(order) == list(range(len(expected)))
        rows = pa.concat_tables([expected.slice(row, 1) for row in order[:200]])
        assert values(found.drop_columns("row").slice(0, 200)) == values(rows), path.name


def test_every_parquet_conformance_file(shared, tmp_path):
    paths = [path for path in (shared / "formats/parquet").glob("*.parquet") if "int96" not in path.name]
    assert len(paths) == 27
    for path in paths:
        check_through_a_store(path, pq.read_table(path), tmp_path)


@pytest.mark.parametrize(
    ("suffix", "opener"), [(".arrow_file", pa.ipc.open_file), (".stream", pa.ipc.open_stream)]
)
def test_every_arrow_conformance_file(shared, tmp_path, suffix, opener):
    paths = list((shared / "formats/arrow").glob(f"*{suffix}"))
    assert len(paths) == 15
    for path in paths:
        if "duplicate_fieldnames" in path.name:
            with pytest.raises(DataError, match="more than one column is named 'ints'"):
                fl.read(path)
        else:
            check_through_a_store(path, opener(path).read_all(), tmp_path)


def test_int96_past_nanoseconds_is_read_as_microseconds(shared, tmp_path):
    column = fl.write(
        fl.read(shared / "formats/parquet/int96_from_spark.parquet"), tmp_path / "s"
    ).to_arrow()[0]
    assert column.type == pa.timestamp("us")
    assert column.cast("int64").to_pylist() == [
        *(1704141296123456, 1704070800000000, 253402225200000000),
        *(1735599600000000, None, 9089380393200000000),
    ]


def test_int96_in_lists_does_not_wrap_and_is_refused_beside_nanoseconds(tmp_path):
    moments = [[datetime.datetime(9999, 12, 31), None], None, [datetime.datetime(1, 1, 1)]]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"at": moments}), tmp_path / "a.parquet", **options)
    assert fl.read(tmp_path).to_arrow()["at"].to_pylist() == moments
    pq.write_table(
        pa.table({"at": pa.array([[1]], pa.list_(pa.timestamp("ns")))}), tmp_path / "b.parquet", **options
    )
    with pytest.raises(DataError, match="a.parquet.*b.parquet"):
        fl.read(tmp_path)


def test_what_pandas_polars_and_duckdb_write(tmp_path):
    columns = {"n": [1, 2, 3], "text": ["a", None, "é"], "items": [[1.5], [], [2.0, 3.0]]}
    pd.DataFrame(columns).to_parquet(tmp_path / "pandas.parquet")
    pd.DataFrame(columns).to_feather(tmp_path / "pandas.feather")
    pl.DataFrame(columns).write_parquet(tmp_path / "polars.PARQUET")
    pl.DataFrame(columns).write_ipc(tmp_path / "polars.ipc", compression="zstd")
    pl.DataFrame(columns).write_ipc_stream(tmp_path / "polars.arrows")
    duckdb.from_arrow(pa.table(columns)).write_parquet(str(tmp_path / "duckdb.pq"))
    (tmp_path / "polars.arrows.gz").write_bytes(gzip.compress((tmp_path / "polars.arrows").read_bytes()))
    (tmp_path / "pandas.feather.gz").write_bytes(gzip.compress((tmp_path / "pandas.feather").read_bytes()))
    for path in tmp_path.iterdir():
        assert fl.read(path).to_arrow().to_pydict() == columns, path.name


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "stream"])
def test_large_files_are_cut_and_keep_order_and_line_numbers(tmp_path, suffix):
    numbers = np.arange(3_000_000)
    numbers[2_900_000] = 2**40
    table, path = pa.table({"n": numbers, "m": -numbers}), tmp_path / f"big.{suffix}"
    if suffix == "parquet":
        pq.write_table(table, path, row_group_size=200_000, use_dictionary=False)
    else:
        with (pa.ipc.new_file if suffix == "arrow" else pa.ipc.new_stream)(path, table.schema) as writer:
            writer.write_table(table, 200_000)
    partitions = fl.read(path).plan(exact=True).partitions
    assert len({pickle.loads(pickle.dumps(each)).fingerprint() for each in partitions}) == len(partitions) > 2
    assert fl.read(path).to_arrow().equals(table)
    assert fl.read(path).select("m").to_arrow().equals(table.select(["m"]))
    with pytest.raises(fl.RecordError) as caught:
        fl.read(path, columns={"n": "int32"}).to_arrow()
    assert (caught.value.file, caught.value.line, caught.value.column) == (str(path), 2_900_001, "n")


def test_schemas_are_joined_or_name_the_column_and_both_files(tmp_path):
    pq.write_table(pa.table({"x": pa.array([1], pa.int8())}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"y.z": ["new"], "x": [2**40]}), tmp_path / "b.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert fl.read(tmp_path).to_arrow().to_pydict() == {"x": [1, 2**40], "y.z": [None, "new"]}
    assert fl.read(tmp_path).select("y.z").to_arrow().to_pydict() == {"y.z": [None, "new"]}
    pq.write_table(pa.table({"x": ["text"]}), tmp_path / "c.parquet")
    with pytest.raises(DataError, match="'x'.*b.parquet.*c.parquet"):
        fl.read(tmp_path)


def test_partition_folders_become_columns(tmp_path):
    table = pa.table({"n": [1, 2, 3], "year": [2023, 2024, 2024], "zip": ["00420", "a b/c", None]})
    pq.write_to_dataset(table, tmp_path / "parts", ["year", "zip"])
    assert fl.read(tmp_path / "parts").to_arrow().sort_by("n").to_pydict() == table.to_pydict()


@pytest.mark.parametrize("name", ["bad.parquet", "bad.arrow", "bad.npy", "bad.npz", "bad.h5", "bad.tar"])
@pytest.mark.parametrize("content", [b"", b"id,name\n1,a\n" * 100], ids=["empty", "text"])
def test_a_file_of_another_kind_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=name):
        fl.read(tmp_path / name).to_arrow()


def test_text_that_is_not_utf8_is_refused(tmp_path):
    pq.write_table(pa.table({"text": pa.array([b"\xe9"]).view(pa.string())}), tmp_path / "a.parquet")
    with pytest.raises(DataError, match="a.parquet.*UTF8"):
        fl.read(tmp_path / "a.parquet").to_arrow()


def test_page_checksums_are_verified(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"x": np.arange(1000)}), path, compression="none", write_page_checksum=True)
    content = bytearray(path.read_bytes())
    content[500] ^= 1
    path.write_bytes(content)
    with pytest.raises(DataError, match="a.parquet"):
        fl.read(path).to_arrow()


def test_repeated_large_values_come_in_small_blocks_and_within_the_limit(tmp_path, monkeypatch):
    column = pa.DictionaryArray.from_arrays(np.zeros(3000, np.int32), ["x" * 100_000])
    pq.write_table(pa.table({"text": column}), tmp_path / "a.parquet", store_schema=False)
    [partition] = fl.read(tmp_path / "a.parquet").plan(exact=True).partitions
    monkeypatch.setattr(fl.limits, "expansion", 100)
    with pytest.raises(DataError, match="limits.expansion"):
        for block in partition.read(None):
            assert block.data.nbytes < 16 << 20


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
@pytest.mark.parametrize("bad", [None, 0, 700, 1999])
def test_every_row_of_a_long_text_column_is_checked(tmp_path, kind, bad):
    values = [b"caf\xc3" if row == bad else "é日".encode() * (row % 90) for row in range(2000)]
    table = pa.table(
        {"text": pa.array(values, pa.binary() if kind == pa.string() else pa.large_binary()).view(kind)}
    )
    with pa.ipc.new_file(tmp_path / "t.arrow", table.schema) as writer:
        writer.write(table)
    if bad is None:
        assert fl.read(tmp_path / "t.arrow").to_arrow()["text"].to_pylist() == [
            each.decode() for each in values
        ]
    else:
        with pytest.raises(fl.errors.DataError, match=f"UTF8 sequence at string index {bad}"):
            fl.read(tmp_path / "t.arrow").to_arrow()


def test_small_and_large_batches_keep_their_order_and_line_numbers(tmp_path):
    sizes = [3] * 40 + [0, 65_400] + [5] * 20
    ids = np.arange(sum(sizes))
    table = pa.table({"id": ids, "text": ids.astype(str)})
    with pa.ipc.new_stream(tmp_path / "t.arrow", table.schema) as writer:
        for start, size in zip(np.cumsum([0, *sizes]), sizes):
            writer.write_batch(table.to_batches()[0].slice(start, size))
    assert fl.read(tmp_path / "t.arrow").to_arrow().to_pydict() == table.to_pydict()
    stored = fl.write(
        fl.read(tmp_path / "t.arrow", columns={"id": "uint16"}), tmp_path / "s", on_error="skip"
    )
    assert [each["line"] for each in stored.rejects] == (ids[65_536:] + 1).tolist()
