"""DataFrames to stores and to streams, in one warm `local[2]` session."""

import os
import sys
import warnings
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import Row, case, remove, seconds, sync

import feedline as fl

TITLE = "Spark"
FILES = 4
CAUSE = "Spark's own conversion of rows to Arrow takes most of the time"


@contextmanager
def session(folder):
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable, PYTHONWARNINGS="ignore")
    warnings.filterwarnings("ignore", "PySpark does not yet")
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.local.dir": str(folder),
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
    }
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as spark:
        yield spark


def examples(spark, folder, rows, width):
    """Parquet files of an id, a label, a caption and an embedding."""
    random, count = np.random.default_rng(0), rows // FILES
    (folder / "input").mkdir()
    for number in range(FILES):
        ids = np.arange(number * count, (number + 1) * count)
        values = random.random(count * width, np.float32)
        table = {
            "id": ids,
            "label": random.integers(0, 1000, count, np.int32),
            "caption": np.char.add("a caption for example ", ids.astype(str)),
            "embedding": pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * width, values),
        }
        pq.write_table(pa.table(table), folder / f"input/{number}.parquet", use_dictionary=False)
    return spark.read.parquet(str(folder / "input"))


def bare_write(frame, path):
    """The least that any writer on Spark must do."""

    def write(batches):
        from pyspark import TaskContext

        if (first := next(batches, None)) is not None:
            with pa.OSFile(f"{path}/{TaskContext.get().partitionId()}.arrow", "wb") as file:
                with pa.ipc.new_file(file, first.schema) as writer:
                    writer.write_batch(first)
                    for batch in batches:
                        writer.write_batch(batch)
                os.fsync(file.fileno())
        yield pa.record_batch({"done": [1]})

    os.mkdir(path)
    frame.mapInArrow(write, "done long").collect()


def compare_writes(frame, folder, rows, workload, repeat):
    import datasets

    out = folder / "out"

    def hugging_face():
        assert len(datasets.Dataset.from_spark(frame, cache_dir=str(out))) == rows
        sync(out)

    jobs = [lambda: fl.write(fl.from_spark(frame), out), lambda: bare_write(frame, str(out)), hugging_face]
    # Taking turns gives each the same share of the JVM's warming up.
    rounds = [[seconds(job, 1, lambda: remove(out)) for job in jobs] for _ in range(repeat)]
    ours, bare, theirs = rows / np.min(rounds, axis=0)
    return Row(workload, "rows/s", ours, {"Hugging Face": theirs}, 3, ("bare mapInArrow", bare), cause=CAUSE)


@case
def write_small(folder):
    with session(folder) as spark:
        frame = examples(spark, folder, 200_000, 128)
        return compare_writes(frame, folder, 200_000, "DataFrame to a store, 110 MB", 4)


@case
def write_large(folder):
    with session(folder) as spark:
        frame = examples(spark, folder, 1_000_000, 128)
        return compare_writes(frame, folder, 1_000_000, "DataFrame to a store, 560 MB", 2)


@case
def write_query(folder):
    with session(folder) as spark:
        frame = examples(spark, folder, 100_000, 128).dropDuplicates(["caption"]).orderBy("label")
        return compare_writes(
            frame, folder, 100_000, "Deduplicated and sorted DataFrame to a store, 55 MB", 3
        )


def compare_streams(spark, folder, rows, width):
    import datasets

    frame, cache = examples(spark, folder, rows, width), fl.Cache(folder / "cache")
    workload = f"First epoch of a streamed DataFrame, {width} floats a row"

    def epoch(batches):
        assert sum(len(batch["id"]) for batch in batches) == rows

    def drain(batches):
        yield pa.record_batch({"rows": [sum(map(len, batches))]})

    ours = seconds(
        lambda: epoch(fl.Loader(fl.stream(fl.from_spark(frame), cache=cache), 256)), 4, cache.clear
    )
    bare = seconds(frame.mapInArrow(drain, "rows long").collect, 2)
    theirs = seconds(lambda: epoch(datasets.IterableDataset.from_spark(frame).iter(256)), 1)
    limit = "mapInArrow that drops its input", rows / bare
    return Row(workload, "rows/s", rows / ours, {"Hugging Face": rows / theirs}, 10, limit, cause=CAUSE)


@case
def stream_embeddings(folder):
    with session(folder) as spark:
        return compare_streams(spark, folder, 400_000, 128)


@case
def stream_table(folder):
    with session(folder) as spark:
        return compare_streams(spark, folder, 1_000_000, 8)
