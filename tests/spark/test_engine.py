"""Other Sources on Spark's executors, and DataFrames wherever a Source is taken."""

import base64
import json
import os
import runpy
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from spark_support import assert_only_listed_files, column, marks

import feedline as fl

pytestmark = marks


def on_spark(source, spark, tmp_path, **options):
    """The store that the executors write, which must be the very one that threads write."""
    stored = fl.write(source, tmp_path / "spark", engine=spark, **options)
    assert stored.identity == fl.write(source, tmp_path / "threads", **options).identity
    assert_only_listed_files(tmp_path / "spark")
    return stored


def test_base64_tensors_and_their_rejects(spark, tmp_path):
    boxes = [np.random.default_rng(n).random((n % 3 + 1, 4), np.float32) for n in range(30)]
    lines = [f"{len(each)}\t{base64.b64encode(each).decode()}\n" for each in boxes]
    lines[25] = "2\tAAAA\n"
    for number in range(3):
        (tmp_path / f"{number}.tsv").write_text("count\tboxes\n" + "".join(lines[10 * number :][:10]))
    source = fl.read(tmp_path / "*.tsv", columns={"boxes": fl.Base64("float32", ("count", 4))})
    with pytest.raises(fl.RecordError) as caught:
        fl.write(source, tmp_path / "spark", engine=spark)
    assert (Path(caught.value.file).name, caught.value.line, caught.value.column) == ("2.tsv", 7, "boxes")

    stored = on_spark(source, spark, tmp_path, on_error="skip", shard_size=500)
    assert column(stored, "boxes") == [each.tolist() for each in boxes[:25] + boxes[26:]]
    assert [reject["line"] for reject in stored.rejects] == [7]
    again = fl.write(source, tmp_path / "threads", engine=spark, on_error="skip", shard_size=500)
    assert again.identity == stored.identity


def test_a_type_that_changes_late(spark, tmp_path):
    (tmp_path / "a.csv").write_text("id\n" + "1\n" * 1_000_000)
    (tmp_path / "b.csv").write_text("id\nx7\n")
    assert column(on_spark(fl.read(tmp_path / "*.csv"), spark, tmp_path))[-2:] == ["1", "x7"]


def test_tokenising(spark, tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({"?": 0, "to": 1, "be": 2, "</s>": 3}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenize, texts = fl.text.tokenize("text", tokenizer, eos=True), ["to be", "or not to be"]
    pq.write_table(pa.table({"text": texts}), tmp_path / "in.parquet")
    expected = [[1, 2, 3], [0, 0, 1, 2, 3]]
    assert (
        column(on_spark(fl.read(tmp_path / "in.parquet").map(tokenize), spark, tmp_path), "input_ids")
        == expected
    )
    frame = spark.read.parquet(str(tmp_path / "in.parquet"))
    assert column(fl.from_spark(frame).map(tokenize), "input_ids") == expected


def test_grammar_encoding(spark, tmp_path):
    codec, texts = fl.grammar.molecules(), ["CCO", "c1ccccc1", "CC(=O)N"]
    pq.write_table(pa.table({"text": texts}), tmp_path / "in.parquet")
    stored = on_spark(fl.read(tmp_path / "in.parquet").map(codec.compact("text")), spark, tmp_path)
    assert codec.decode(stored.map(codec.expand)[:]["x"]) == texts


def test_pairing(spark, tmp_path):
    left = {"filename": ["a.hip", "b.hip", "c.hip"], "content": ["A", "B", "C"]}
    right = {"filename": ["c.cu", "a.cu"], "content": ["3", "1"]}
    for name, side in {"left": left, "right": right}.items():
        pq.write_table(pa.table(side), tmp_path / f"{name}.parquet")
    files = [tmp_path / "left.parquet", tmp_path / "right.parquet"]
    stored = on_spark(fl.pair(*map(fl.read, files)), spark, tmp_path)
    assert (column(stored, "left_content"), column(stored, "right_content")) == (["A", "C"], ["1", "3"])
    frames = [fl.from_spark(spark.read.parquet(str(file))) for file in files]
    assert (
        fl.write(fl.pair(*frames), tmp_path / "frames").to_arrow().to_pylist()
        == stored.to_arrow().to_pylist()
    )


def test_a_dataset_and_a_function_with_a_broadcast_variable(spark, tmp_path):
    dataset = fl.write({"id": np.arange(2_500_000)}, tmp_path / "input").shuffle(3)
    offset, driver = spark.sparkContext.broadcast(7), os.getpid()

    def shift(batch):
        assert os.getpid() != driver
        return {"id": batch["id"] + offset.value}

    stored = fl.write(dataset.as_source().map(shift), tmp_path / "store", engine=spark)[:]
    np.testing.assert_array_equal(stored["id"], dataset[:]["id"] + 7)
    assert column(fl.from_spark(spark.range(0, 2, 1, 1)).map(shift)) == [7, 8]


def test_only_a_session_is_an_engine(tmp_path):
    with pytest.raises(fl.FeedlineError, match="expected a SparkSession"):
        fl.write({"id": [1]}, tmp_path / "store", engine="spark")


def test_sharded_exports_run_on_the_executors(spark, tmp_path):
    import datasets

    frame = spark.range(0, 3000, 1, 2).selectExpr(
        "id", "if(id % 2 = 0, 'cat', 'dog') label", "array(id, 1) pair"
    )
    source = fl.from_spark(frame, {"label": ["cat", "dog"]})
    expected = [{"id": n, "label": n % 2, "pair": [n, 1]} for n in range(3000)]
    fl.export(source, tmp_path / "parquet", format="parquet", shard_size="40kB")
    assert len(os.listdir(tmp_path / "parquet")) == 4
    assert pq.read_table(tmp_path / "parquet").to_pylist() == expected

    fl.export(source, tmp_path / "disk", format="huggingface", shard_size="40kB")
    fl.export(source, tmp_path / "hub", format="huggingface", layout="hub")
    hub = datasets.load_dataset(str(tmp_path / "hub"), split="train", cache_dir=str(tmp_path / "cache"))
    for loaded in (datasets.load_from_disk(tmp_path / "disk"), hub):
        assert loaded.to_list() == expected
        assert loaded.features["label"].names == ["cat", "dog"]


def test_single_files_are_written_by_the_driver(spark, tmp_path):
    source = fl.from_spark(spark.range(125, 130, 1, 2), {"id": "int8"})
    exported = fl.export(source, tmp_path / "out.jsonl", on_error="skip")
    assert [json.loads(line)["id"] for line in (tmp_path / "out.jsonl").open()] == [125, 126, 127]
    assert [(each["file"], each["line"]) for each in exported.rejects] == [
        ("partition 1 of the DataFrame", 2),
        ("partition 1 of the DataFrame", 3),
    ]
    fl.export(source, tmp_path / "out.h5", on_error="skip")
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["id"][:].tolist() == [125, 126, 127]


def test_series_from_a_dataframe(spark):
    frame = spark.range(0, 6, 1, 2).selectExpr("id % 2 as name", "id div 2 as step", "id * 1.0d as value")
    series = fl.series.from_long(fl.from_spark(frame), "name", "step", "value")
    assert column(series, "values") == [[0, 2, 4], [1, 3, 5]]


def test_the_example(spark, tmp_path, monkeypatch, capsys):
    table = {"features": [[n, 0.5, 1.0] for n in range(200)], "label": [None, 1] * 100}
    pq.write_table(pa.table(table), tmp_path / "in.parquet")
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "in.parquet"), str(tmp_path / "store")])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/spark_to_shards.py"))
    assert capsys.readouterr().out == "100 rows; a batch of features is (64, 3)\n"
    assert fl.open(tmp_path / "store")[:]["features"][:, 0].tolist() == list(range(1, 200, 2))
