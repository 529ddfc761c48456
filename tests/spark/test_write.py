"""A DataFrame to a store. Numbers are those of the faults in Hugging Face's Spark builder."""

import glob
import os
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from spark_support import assert_only_listed_files, column, configured, files_in, marks

import feedline as fl

pytestmark = marks


def logged(frame, log):
    """The same rows, with a line in `log` each time that Spark computes a partition."""

    def note(batches):
        from pyspark import TaskContext

        with open(log, "a") as file:
            file.write(f"{TaskContext.get().partitionId()}\n")
        yield from batches

    return frame.mapInArrow(note, frame.schema)


def failing_once(frame):
    """The first attempt at partition 1 dies after most of its rows."""

    def flaky(batches):
        from pyspark import TaskContext

        task = TaskContext.get()
        for number, batch in enumerate(batches):
            if number == 4 and (task.partitionId(), task.attemptNumber()) == (1, 0):
                time.sleep(0.3)
                raise RuntimeError("the first attempt fails")
            yield batch

    return frame.mapInArrow(flaky, frame.schema)


def test_1_working_dir_stages_shards_and_touches_nothing_else(spark, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    (scratch / "another-task.arrow").write_text("unfinished")
    source = fl.from_spark(spark.range(0, 400_000, 1, 2)).map(
        lambda batch: {"staged": np.full(len(batch.rows), bool(glob.glob(f"{scratch}/*/*.part")))}
    )
    stored = fl.write(source, tmp_path / "store", working_dir=scratch)
    assert column(stored) == list(range(400_000))
    assert any(column(stored, "staged"))
    assert os.listdir(scratch) == ["another-task.arrow"]
    assert_only_listed_files(tmp_path / "store")


def test_2_a_rewritten_input_is_never_served_stale(spark, tmp_path):
    def write(**options):
        source = fl.from_spark(spark.read.parquet(str(tmp_path / "in.parquet")))
        return column(fl.write(source, tmp_path / "store", **options))

    pq.write_table(pa.table({"id": [1, 2, 3]}), tmp_path / "in.parquet")
    assert write() == [1, 2, 3]
    pq.write_table(pa.table({"id": [4, 5, 6, 7]}), tmp_path / "in.parquet")
    with pytest.raises(FileExistsError, match="version="):
        write()
    assert write(mode="overwrite") == [4, 5, 6, 7]
    assert write(mode="append") == [4, 5, 6, 7] * 2


def test_2_a_version_reuses_a_store_without_running_the_query(spark, tmp_path):
    frame = logged(spark.range(0, 10, 1, 2), tmp_path / "log").repartition(1)
    first = fl.write(fl.from_spark(frame, version=1), tmp_path / "store")
    (tmp_path / "log").unlink()
    assert fl.write(fl.from_spark(frame, version=1), tmp_path / "store").identity == first.identity
    assert not (tmp_path / "log").exists()
    for source, options in [
        (fl.from_spark(frame, version=2), {}),
        (fl.from_spark(frame, {"id": "int8"}, version=1), {}),
        (fl.from_spark(frame, version=1), {"shard_size": "1MB"}),
    ]:
        with pytest.raises(FileExistsError):
            fl.write(source, tmp_path / "store", **options)


@pytest.mark.parametrize("staged", [False, True])
def test_3_a_task_that_fails_once_leaves_nothing(spark, tmp_path, staged):
    frame, scratch = failing_once(spark.range(0, 120_000, 1, 2)), tmp_path / "scratch"
    stored = fl.write(
        fl.from_spark(frame), tmp_path / "store", shard_size="100kB", working_dir=scratch if staged else None
    )
    assert column(stored) == list(range(120_000))
    assert_only_listed_files(tmp_path / "store")
    assert files_in(scratch) == []


def test_3_a_worker_that_dies_leaves_nothing(spark, tmp_path):
    def die_once(batch):
        from pyspark import TaskContext

        if batch["id"][0] > 40_000 and not TaskContext.get().attemptNumber():
            (tmp_path / "died").touch()
            os._exit(1)
        return {"noise": np.random.default_rng().random(len(batch.rows))}

    source, scratch = fl.from_spark(spark.range(0, 50_000, 1, 1)).map(die_once), tmp_path / "scratch"
    stored = fl.write(source, tmp_path / "store", shard_size="100kB", working_dir=scratch)
    assert (tmp_path / "died").exists()
    assert column(stored) == list(range(50_000))
    assert_only_listed_files(tmp_path / "store")
    assert files_in(scratch) == []


def test_4_an_empty_dataframe_gives_an_empty_store(spark, tmp_path):
    for name, frame in {
        "none": spark.range(9).where("false"),
        "hollow": spark.range(9).where("id > 9"),
    }.items():
        stored = fl.write(fl.from_spark(frame), tmp_path / name)
        assert (len(stored), stored.schema.names) == (0, ["id"])
        assert len(fl.stream(fl.from_spark(frame), cache=tmp_path / "cache")) == 0


def test_5_order_is_kept_whichever_task_ends_first(spark, tmp_path):
    def slow_start(batch):
        time.sleep(0.3 * (batch["id"][0] == 29_999))
        return batch["id"] >= 0

    with configured(spark, {"spark.sql.adaptive.coalescePartitions.enabled": "false"}):
        source = fl.from_spark(spark.range(30_000).orderBy("id", ascending=False)).filter(slow_start)
        stored = fl.write(source, tmp_path / "store", shard_size="20kB")
    expected = list(range(29_999, -1, -1))
    assert column(stored) == expected
    shards = sorted((tmp_path / "store/data").iterdir())
    assert [
        row for shard in shards for row in pa.ipc.open_file(shard).read_all()["id"].to_pylist()
    ] == expected


@pytest.mark.parametrize("partitions", [1, 20])
def test_6_shards_are_near_the_size_and_the_query_runs_once(spark, tmp_path, partitions):
    # The head of the data is no guide to the rest.
    frame = spark.range(0, 10_000, 1, partitions).selectExpr(
        "id", "repeat('x', if(id < 200, 1, 400)) as text"
    )
    stored = fl.write(fl.from_spark(logged(frame, tmp_path / "log")), tmp_path / "store", shard_size="1MB")
    assert column(stored) == list(range(10_000))
    sizes = [shard.bytes for shard in stored.manifest.shards]
    assert max(sizes) < 1.1e6 and min(sizes[:-1]) > 0.7e6
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(partitions))
    assert_only_listed_files(tmp_path / "store")


def test_6_a_shuffle_runs_once_however_often_its_partitions_are_read(spark, tmp_path):
    source = fl.from_spark(logged(spark.range(0, 100, 1, 2), tmp_path / "log").repartition(3, "id"))
    source = source.select("id")
    assert "id: int64" in repr(source) and not (tmp_path / "log").exists()
    stored = fl.write(source.map(lambda batch: {"twice": 2 * batch["id"]}), tmp_path / "store")
    assert sorted(column(stored, "twice")) == list(range(0, 200, 2))
    assert len(stored.manifest.shards) == 1
    assert sorted((tmp_path / "log").read_text().split()) == ["0", "1"]


def test_8_publishing_is_no_spark_job_and_can_be_repeated(spark, tmp_path, monkeypatch):
    def note(batch):
        with open(tmp_path / "log", "a") as file:
            file.write("ran\n")
        return batch["id"] >= 0

    def write():
        source = fl.from_spark(spark.range(0, 40_000, 1, 2), version=1).filter(note, version=1)
        return fl.write(source, tmp_path / "store", shard_size="100kB")

    replace, moved = os.replace, []

    def interrupted(source, target):
        if "/data/" in str(target):
            if moved:
                raise KeyboardInterrupt
            moved.append(target)
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", interrupted)
        write()
    with pytest.raises(FileNotFoundError, match="not finished"):
        fl.open(tmp_path / "store")
    (tmp_path / "log").unlink()
    assert column(write()) == list(range(40_000))
    assert not (tmp_path / "log").exists()
    assert_only_listed_files(tmp_path / "store")


def test_partitions_of_two_shuffles_are_never_mixed(spark, tmp_path):
    """A sort draws its boundaries anew each time, so a half-finished run is of no use to the next."""

    def stop(batch):
        if batch["id"].max() == 199_999 and not (tmp_path / "go").exists():
            raise RuntimeError("not yet")
        return batch["id"] >= 0

    def write():
        source = fl.from_spark(spark.range(200_000).orderBy("id"), version=1)
        return fl.write(source.filter(stop, version=1), tmp_path / "store")

    with configured(spark, {"spark.sql.adaptive.coalescePartitions.enabled": "false"}):
        with pytest.raises(Exception, match="not yet"):
            write()
        (tmp_path / "go").touch()
        assert column(write()) == list(range(200_000))


def test_steps_run_on_executors_and_may_widen_their_types(spark, tmp_path):
    def annotate(row):
        return {"process": os.getpid(), "value": row["id"] + 0.5 if row["id"] > 3 else row["id"]}

    source = fl.from_spark(spark.range(0, 6, 1, 2)).map(annotate, rows=True).rename({"id": "key"})
    stored = fl.write(source.filter(lambda batch: batch["key"] != 1), tmp_path / "store")
    assert column(stored, "value") == [0, 2, 3, 4.5, 5.5]
    assert os.getpid() not in column(stored, "process")


def test_a_bad_record_stops_a_long_run_early(spark, tmp_path):
    frame = logged(spark.range(0, 500, 1, 500).selectExpr("id + 127 as id"), tmp_path / "log")
    with pytest.raises(fl.RecordError, match="partition 1 of the DataFrame, line 1, column 'id'"):
        fl.write(fl.from_spark(frame, {"id": "int8"}), tmp_path / "store")
    assert len((tmp_path / "log").read_text().split()) <= 24
    assert not (tmp_path / "store").exists()


def test_a_function_that_cannot_travel_is_named(spark, tmp_path):
    with pytest.raises(fl.FeedlineError, match="must pickle"):
        fl.write(fl.from_spark(spark.range(3)).filter(lambda batch: spark.version), tmp_path / "store")
