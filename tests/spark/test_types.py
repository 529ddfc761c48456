"""Values between Spark and feedline."""

import base64
import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from spark_support import column, configured, marks

import feedline as fl

pytestmark = marks
INSTANT = dt.datetime(2024, 3, 10, 9, 59, 59, 999_999, dt.UTC)


def test_nested_types_and_times_arrive_intact(spark, tmp_path):
    schema = (
        "`a.b` long, tiny byte, real float, money decimal(30,4), text string, raw binary, day date, "
        "instant timestamp, wall timestamp_ntz, span interval day to second, nothing void, "
        "grid array<array<int>>, counts map<string,array<long>>, people array<struct<name:string,age:int>>"
    )
    full = {
        "a.b": 2**63 - 1,
        "tiny": -128,
        "real": 0.5,
        "money": Decimal("12345678901234567890.1234"),
        "text": "naïve \0 🙂",
        "raw": b"\x00\xff",
        "day": dt.date(1969, 12, 31),
        "instant": INSTANT,
        "wall": dt.datetime(2024, 3, 10, 2, 30),
        "span": dt.timedelta(days=-3, microseconds=7),
        "nothing": None,
        "grid": [[1, None], [], None],
        "counts": {"k": [1, 2]},
        "people": [{"name": "x", "age": None}, None],
    }
    empty = dict.fromkeys(full)
    with configured(spark, {"spark.sql.session.timeZone": "America/Los_Angeles"}):
        stored = fl.write(fl.from_spark(spark.createDataFrame([full, empty], schema)), tmp_path / "store")
    expected = [{**full, "counts": [("k", [1, 2])]}, empty]
    assert stored.to_arrow().to_pylist() == expected
    assert stored.schema.field("instant").type == pa.timestamp("us", "UTC")
    assert fl.to_spark(stored, spark).toArrow().to_pylist() == expected


def test_ml_vectors_become_lists(spark, tmp_path):
    from pyspark.ml.linalg import Vectors, VectorUDT
    from pyspark.sql import types as sql

    vectors = [Vectors.dense(1, 2, 3), Vectors.sparse(4, {1: 5.0, 3: -1.0}), None, Vectors.sparse(2, {})]
    inner = sql.ArrayType(sql.StructType().add("v", VectorUDT()))
    schema = sql.StructType().add("v", VectorUDT()).add("inside", inner)
    frame = spark.createDataFrame([(each, [(each,), None]) for each in vectors], schema).coalesce(1)
    expected = [None if each is None else each.toArray().tolist() for each in vectors]
    assert fl.write(fl.from_spark(frame), tmp_path / "store").to_arrow().to_pylist() == [
        {"v": each, "inside": [{"v": each}, None]} for each in expected
    ]


def test_wide_sparse_vectors_are_expanded_a_few_at_a_time(spark):
    from pyspark.ml.linalg import Vectors

    frame = spark.createDataFrame([(Vectors.sparse(1 << 18, {n: 1.0}),) for n in range(40)], ["v"])
    seen = fl.from_spark(frame.coalesce(1)).map(
        lambda batch: {"hot": batch["v"].argmax(axis=1), "rows": np.full(len(batch.rows), len(batch.rows))}
    )
    table = seen.select(["hot", "rows"]).to_arrow()
    assert table["hot"].to_pylist() == list(range(40))
    assert max(table["rows"].to_pylist()) <= 8


def test_declared_tensors_labels_and_files(spark, tmp_path):
    for number in range(3):
        (tmp_path / f"clip {number}.wav").write_bytes(bytes([number]) * 10)
    grids = np.arange(18).reshape(3, 2, 3)
    paths = [str(tmp_path / "clip 0.wav"), (tmp_path / "clip 1.wav").as_uri(), None]
    rows = [
        (grid.tolist(), grid.ravel().tolist(), name, number, path)
        for grid, name, number, path in zip(grids, ["dog", "cat", "dog"], [1.0, 0.0, -1.0], paths)
    ]
    frame = spark.createDataFrame(rows, ["nested", "flat", "name", "number", "clip"])
    classes = ["cat", "dog"]
    columns = {"nested": "uint8[2,3]", "flat": "float32[2,3]", "name": classes, "number": classes}
    batch = fl.write(fl.from_spark(frame, {**columns, "clip": "file"}), tmp_path / "store")[:]
    np.testing.assert_array_equal(batch["nested"], grids.astype(np.uint8), strict=True)
    np.testing.assert_array_equal(batch["flat"], grids.astype(np.float32), strict=True)
    assert (batch["name"].tolist(), batch["number"].tolist()) == ([1, 0, 1], [1, 0, -1])
    assert batch["clip"] == [bytes(10), b"\1" * 10, None]


def test_declared_base64(spark, tmp_path):
    boxes = np.arange(8, dtype=np.float32).reshape(2, 4)
    text = base64.b64encode(boxes).decode()
    frame = spark.createDataFrame([(None, None), (2, text), (3, text), (0, "")], "count int, boxes string")
    source = fl.from_spark(frame.coalesce(1), {"boxes": fl.Base64("float32", ("count", 4))})
    stored = fl.write(source, tmp_path / "store", on_error="skip")
    assert column(stored, "boxes") == [None, boxes.tolist(), []]
    assert [(each["line"], each["reason"]) for each in stored.rejects] == [
        (3, "expected 48 bytes for float32 [3, 4], found 32 bytes")
    ]


def test_rows_that_break_a_declaration_are_named_or_skipped(spark, tmp_path):
    rows = [
        ([1, 2], "cat", __file__),
        ([1], "cat", __file__),
        ([1, 2], "emu", __file__),
        ([1, 2], "cat", "gone"),
    ]
    frame = spark.createDataFrame(rows, ["pair", "label", "file"]).coalesce(1)
    source = fl.from_spark(frame, {"pair": "int8[2]", "label": ["cat"], "file": "file"})
    with pytest.raises(fl.RecordError, match="partition 0 of the DataFrame, line 2, column 'pair'"):
        fl.write(source, tmp_path / "store")
    assert not (tmp_path / "store").exists()
    stored = fl.write(source, tmp_path / "store", on_error="skip")
    assert len(stored) == 1
    assert [(each["line"], each["column"]) for each in stored.rejects] == [
        (2, "pair"),
        (3, "label"),
        (4, "file"),
    ]


def test_text_that_is_not_utf8_is_a_bad_record(spark, tmp_path):
    broken = "cast(unhex(if(id = {}, 'ff41', 'c3a9')) as string)"
    frame = spark.range(9, numPartitions=1).selectExpr(
        "id", f"{broken.format(2)} as text", f"array('a', {broken.format(7)}) as words"
    )
    with pytest.raises(fl.RecordError, match=r"line 3, column 'text'.*not valid UTF-8"):
        fl.write(fl.from_spark(frame), tmp_path / "store")
    stored = fl.write(fl.from_spark(frame), tmp_path / "store", on_error="skip")
    assert column(stored) == [0, 1, 3, 4, 5, 6, 8] and column(stored, "words") == [["a", "é"]] * 7
    assert [(each["line"], each["column"]) for each in stored.rejects] == [(3, "text"), (8, "words")]


def test_what_cannot_work_is_refused_before_any_job(spark):
    frame = spark.range(3)
    for attempt, message in [
        (lambda: fl.from_spark([1]), "expected a Spark DataFrame"),
        (lambda: fl.from_spark(frame.select("id", "id")), "more than one column is named 'id'"),
        (lambda: fl.from_spark(frame.select()), "no columns"),
        (lambda: fl.from_spark(frame.selectExpr("interval 1 year as age")), "column 'age' is interval year"),
        (lambda: fl.from_spark(spark.readStream.format("rate").load()), "streaming"),
        (lambda: fl.from_spark(frame, {"ids": "int8"}), "no column 'ids'"),
        (lambda: fl.from_spark(frame, {"id": "file"}), "paths must be text"),
        (lambda: fl.from_spark(frame, {"id": ["a", "a"]}), "different names"),
        (lambda: fl.to_spark({"id": [1]}, "local"), "expected a SparkSession"),
        (lambda: fl.to_spark({"x": pa.array([1], pa.decimal256(50, 0))}, spark), "column 'x'"),
    ]:
        with pytest.raises(fl.FeedlineError, match=message):
            attempt()


def test_to_spark_widens_what_spark_lacks(spark, tmp_path):
    table = pa.table(
        {
            "byte": pa.array([255, None], pa.uint8()),
            "huge": pa.array([2**64 - 1, 0], pa.uint64()),
            "half": pa.array(np.array([0.1, 65504], np.float16)),
            "image": pa.FixedShapeTensorArray.from_numpy_ndarray(
                np.arange(8, dtype=np.uint8).reshape(2, 2, 2)
            ),
            "kind": pa.array(["a", "b"]).dictionary_encode(),
            "when": pa.array([INSTANT, None], pa.timestamp("ns", "Asia/Tokyo")),
        }
    )
    frame = fl.to_spark(fl.write(table, tmp_path / "store"), spark)
    assert frame.schema.simpleString() == (
        "struct<byte:smallint,huge:decimal(20,0),half:float,image:array<array<smallint>>,kind:string,when:timestamp>"
    )
    assert frame.toArrow().to_pydict() == {
        "byte": [255, None],
        "huge": [2**64 - 1, 0],
        "half": [float(np.float16(0.1)), 65504],
        "image": [[[0, 1], [2, 3]], [[4, 5], [6, 7]]],
        "kind": ["a", "b"],
        "when": [INSTANT, None],
    }


def test_to_spark_keeps_order_through_views_unions_and_steps(spark, tmp_path):
    stored = fl.write({"id": np.arange(3_000_000)}, tmp_path / "store")
    frame = fl.to_spark(stored.take(np.arange(3_000_000)[::-1]), spark)
    assert frame.rdd.getNumPartitions() > 1
    twice = frame.union(frame).where("id % 1000 = 0").coalesce(1).toArrow()["id"].to_pylist()
    assert twice == list(range(2_999_000, -1, -1000)) * 2
    assert fl.to_spark(stored.take([]), spark).count() == 0

    odd = fl.from_spark(spark.range(0, 6, 1, 3)).filter(lambda batch: batch["id"] % 2 == 1)
    assert column(fl.from_spark(fl.to_spark(odd, spark).coalesce(1))) == [1, 3, 5]
