"""Executors in processes of their own. It runs last, so that the local session starts only once."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from remote_support import every
from spark_support import CLUSTER, assert_only_listed_files, column, files_in, marks

import feedline as fl

pytestmark = marks
OWN_FOLDER = "/proc/self/cwd"
"""A path that means another folder to the driver than to each executor."""

RANK = """
import json, os, sys
from itertools import islice
from pathlib import Path
import feedline as fl

url, options, folder = sys.argv[1], json.loads(sys.argv[2]), Path(sys.argv[3])
loader = fl.Loader(fl.open(url, options, cache=folder / "cache"), 500, shuffle=True, seed=1)
state = folder / "state.json"
resumed = state.exists()
if resumed:
    loader.load_state_dict(json.loads(state.read_text()))
batches = list(loader if resumed else islice(loader, 7))
assert all((batch["pair"][:, 1] == -batch["id"]).all() for batch in batches)
report = {"ids": [batch["id"].tolist() for batch in batches], "state": loader.state_dict()}
(folder / f"{os.environ['RANK']}.json").write_text(json.dumps(report))
"""


@pytest.fixture
def spark(sessions):
    return sessions.get(CLUSTER, {"spark.task.maxFailures": "1"})


def test_7_an_unshared_folder_is_named_before_any_work(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = spark.range(0, 4, 1, 2).selectExpr("raise_error('the query ran') as id").repartition(2)
    with pytest.raises(fl.errors.StorageError, match=f"does not see the driver's {OWN_FOLDER}/store"):
        fl.write(fl.from_spark(frame), f"{OWN_FOLDER}/store")
    assert os.listdir(tmp_path) == []

    np.save(tmp_path / "in.npy", np.arange(3))
    with pytest.raises(FileNotFoundError, match="an executor cannot read"):
        fl.write(fl.read(f"{OWN_FOLDER}/in.npy"), tmp_path / "store", engine=spark)
    assert os.listdir(tmp_path) == ["in.npy"]


def test_7_every_task_checks_and_the_probe_goes(spark, tmp_path):
    def lose_the_probe(batch):
        for probe in tmp_path.rglob("*.probe"):
            probe.unlink()
        return batch["id"] >= 0

    source = fl.from_spark(spark.range(0, 6, 1, 3))
    with pytest.raises(fl.errors.StorageError, match="does not see"):
        fl.write(source.filter(lose_the_probe), tmp_path / "store")
    stored = fl.write(source, tmp_path / "store", working_dir=tmp_path / "scratch")
    assert column(stored) == list(range(6))
    assert_only_listed_files(tmp_path / "store")
    assert files_in(tmp_path / "scratch") == []


def test_rows_return_through_spark(spark, tmp_path):
    dataset = fl.stream(fl.from_spark(spark.range(0, 1_200_000, 1, 2)), cache=tmp_path)
    assert fl.Cache(tmp_path).nbytes == 0
    np.testing.assert_array_equal(dataset[:]["id"], np.arange(1_200_000))


def run_ranks(url, options, folder):
    (folder / "rank.py").write_text(RANK)
    ranks = [
        subprocess.Popen(
            [sys.executable, folder / "rank.py", url, json.dumps(options), folder],
            env={**os.environ, "RANK": str(rank), "WORLD_SIZE": "2"},
        )
        for rank in range(2)
    ]
    assert [rank.wait(120) for rank in ranks] == [0, 0]
    reports = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
    assert reports[0]["state"] == reports[1]["state"]
    (folder / "state.json").write_text(json.dumps(reports[0]["state"]))
    return [report["ids"] for report in reports]


@pytest.mark.parametrize("faulty", [False, True])
def test_dataframe_to_bucket_to_a_resumed_run_of_two_ranks(spark, s3, proxy, tmp_path, faulty):
    url, options = s3.new_url(), proxy.options if faulty else s3.options
    if faulty:
        proxy.delay, proxy.fault = 0.005, every(4, "503", "cut", "drop")
    frame = spark.range(0, 20_000, 1, 4).selectExpr("id", "array(id, -id) as pair")
    compression = "zstd" if faulty else None
    stored = fl.write(
        fl.from_spark(frame), url, storage_options=options, shard_size="400kB", compression=compression
    )
    assert sorted(s3.listing(url)) == sorted(["manifest.json", *stored.manifest.file_names()])
    assert [shard.rows for shard in stored.manifest.shards] == [10_000, 10_000]

    before = run_ranks(url, options, tmp_path)
    fl.Cache(tmp_path / "cache").clear()
    after = run_ranks(url, options, tmp_path)
    local = fl.write({"id": np.arange(20_000)}, tmp_path / "local")
    for rank in range(2):
        unbroken = fl.Loader(local, 500, shuffle=True, seed=1, rank=rank, world_size=2)
        assert before[rank] + after[rank] == [batch["id"].tolist() for batch in unbroken]
    assert {request.fault for request in proxy.seen} == ({None, "503", "cut", "drop"} if faulty else set())


def test_3_an_attempt_that_outlives_its_job_leaves_nothing(spark, s3, tmp_path):
    """As the loser of a speculative pair does. Spark itself speculates only on another host."""

    def straggle(batch):
        if batch["id"][0] == 0:
            while not (tmp_path / "started").exists():
                time.sleep(0.01)
            raise RuntimeError("the job fails")
        (tmp_path / "started").touch()
        time.sleep(1)
        return batch["id"] >= 0

    url, source = s3.new_url(), fl.from_spark(spark.range(0, 4, 1, 2)).filter(straggle)
    with pytest.raises(Exception, match="the job fails"):
        fl.write(source, url, storage_options=s3.options, working_dir=tmp_path / "scratch")
    time.sleep(1.5)
    assert s3.listing(url) == {}
    assert files_in(tmp_path / "scratch") == []


def test_a_stopped_session_is_named(sessions, spark, tmp_path):
    source, streamed = fl.from_spark(spark.range(5)), fl.stream(fl.from_spark(spark.range(5)))
    spark.stop()
    sessions.master = None
    for attempt in (
        lambda: fl.write(source, tmp_path / "store"),
        lambda: streamed[0],
        lambda: fl.write({"id": [1]}, tmp_path / "store", engine=spark),
    ):
        with pytest.raises(fl.errors.UsageError, match="has been stopped"):
            attempt()
