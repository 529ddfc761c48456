import os
import pickle
import threading
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.errors import DestinationError, StaleInputError
from feedline.exporters import destination
from feedline.exporters.export import export_format
from feedline.source.base import Planned

KINDS = {"a.h5": {}, "a.npz": {}, "a.jsonl": {}, "a.parquet": {}, "shards": {"format": "parquet"}}
KINDS |= {"disk": {"layout": "disk"}, "hub": {"layout": "hub"}}
FOLDERS = ["shards", "disk", "hub"]


def export(numbers, path, **options):
    data = {"n": np.array(numbers)} if isinstance(numbers, list) else numbers
    return fl.export(data, path, **KINDS[path.name], **options)


def rows(path):
    return fl.read(path).to_arrow()["n"].to_pylist()


def test_the_format_that_a_name_stands_for():
    names = ["a.H5", "a.hdf5", "a.parquet", "a.jsonl.gz", "a.npz", "a.feed", "a"]
    assert list(map(export_format, names)) == ["hdf5", "hdf5", "parquet", "jsonl", "npz", None, None]


@pytest.mark.parametrize("name", KINDS)
def test_an_export_is_replaced_only_when_asked_and_may_be_its_own_input(tmp_path, name):
    path = tmp_path / name
    export([1, 2, 3], path, **({"shard_size": 8} if name in FOLDERS else {}))
    with pytest.raises(DestinationError, match="mode='overwrite'"):
        export([4], path)
    export(fl.read(path).filter(lambda batch: batch["n"] > 1), path, mode="overwrite")
    assert rows(path) == [2, 3] and os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("name", KINDS)
def test_a_failure_leaves_the_old_export(tmp_path, name):
    def fail_late(batch):
        if batch["n"][0]:
            raise KeyboardInterrupt
        return {}

    export([7], path := tmp_path / name)
    stored = fl.write({"n": np.arange(5000)}, tmp_path / "s")
    with pytest.raises(KeyboardInterrupt):
        export(stored.map(fail_late), path, mode="overwrite")
    assert rows(path) == [7] and sorted(os.listdir(tmp_path)) == sorted([name, "s"])


@pytest.mark.parametrize("name", FOLDERS)
@pytest.mark.parametrize("own", ["notes.txt", "README.md", "data/mine.parquet", ".git/config"])
def test_a_folder_with_anything_of_the_users_is_left_alone(tmp_path, name, own):
    export([1], path := tmp_path / name)
    (path / own).parent.mkdir(exist_ok=True)
    with open(path / own, "a") as file:
        file.write("mine")
    with pytest.raises(DestinationError, match=f"{own}.*left alone"):
        export([2], path, mode="overwrite")
    assert (path / own).read_text().endswith("mine")


def test_neither_a_store_nor_the_other_kind_of_thing_is_replaced(tmp_path):
    for name in ("a.parquet", "shards"):
        fl.write({"n": [1]}, tmp_path / name)
    (tmp_path / "hub").write_text("mine")
    for name in ("a.parquet", "shards", "hub"):
        with pytest.raises(DestinationError, match="left alone"):
            export([2], tmp_path / name, mode="overwrite")
    assert len(fl.open(tmp_path / "shards")) == 1 and len(os.listdir(tmp_path)) == 3


def test_an_empty_folder_and_a_link_are_places_too(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "shards").symlink_to("elsewhere")
    export([1], tmp_path / "shards")
    assert (tmp_path / "shards").is_symlink() and rows(tmp_path / "elsewhere") == [1]


@pytest.mark.parametrize("name", ["a.h5", "shards"])
def test_a_second_writer_is_refused(tmp_path, name):
    inside, release = threading.Event(), threading.Event()

    def wait(batch):
        inside.set()
        release.wait(30)
        return {}

    slow = fl.write({"n": [1]}, tmp_path / "s").as_source().map(wait)
    first = threading.Thread(target=export, args=(slow, tmp_path / name))
    first.start()
    inside.wait(30)
    try:
        with pytest.raises(DestinationError, match="another process is writing"):
            export([2], tmp_path / name, mode="overwrite")
    finally:
        release.set()
        first.join()
    assert rows(tmp_path / name) == [1]


def test_where_folders_cannot_be_swapped_a_failure_puts_the_old_one_back(tmp_path, monkeypatch):
    def rename(source, target, real=os.rename):
        if str(source).endswith("result"):
            raise KeyboardInterrupt
        real(source, target)

    export([1], path := tmp_path / "shards")
    monkeypatch.setattr(destination, "_exchange", lambda *_: False)
    export([2], path, mode="overwrite")
    monkeypatch.setattr(os, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        export([3], path, mode="overwrite")
    assert rows(path) == [2] and os.listdir(tmp_path) == ["shards"]


def test_an_input_that_changes_is_not_published(tmp_path):
    pq.write_table(pa.table({"n": [1]}), tmp_path / "in.parquet")
    source = fl.read(tmp_path / "in.parquet").map(
        lambda batch: os.utime(tmp_path / "in.parquet", (0, 0)) or {}
    )
    with pytest.raises(StaleInputError):
        export(source, tmp_path / "a.npz")
    assert os.listdir(tmp_path) == ["in.parquet"]


def test_a_damaged_store_is_not_exported(tmp_path):
    fl.write({"n": np.arange(100_000)}, tmp_path / "s")
    with open(next((tmp_path / "s/data").iterdir()), "r+b") as shard:
        shard.seek(400_000)
        shard.write(b"?")
    with pytest.raises(fl.CorruptStoreError):
        export(fl.open(tmp_path / "s"), tmp_path / "a.parquet")
    assert os.listdir(tmp_path) == ["s"]


class EveryTaskTwice:
    """Like a cluster with speculative attempts: jobs and results travel pickled, and one attempt wins."""

    def run(self, job, partitions):
        for number, partition in partitions.items():
            attempts = [pickle.loads(pickle.dumps((job, partition))) for _ in range(2)]
            results = [copy(number, own) for copy, own in attempts]
            yield number, pickle.loads(pickle.dumps(results[number % 2]))


@pytest.mark.parametrize("name", FOLDERS)
def test_repeated_attempts_leave_only_the_winners(tmp_path, name):
    (tmp_path / "in").mkdir()
    for part in range(3):
        pq.write_table(pa.table({"n": np.arange(100) + 100 * part}), tmp_path / f"in/{part}.parquet")
    plan = replace(fl.read(tmp_path / "in").plan(exact=True), engine=EveryTaskTwice())
    assert export(Planned(plan), tmp_path / name, shard_size=500).rows == 300
    assert rows(tmp_path / name) == list(range(300))
    assert len(list((tmp_path / name).rglob("*-of-*"))) == 6 and len(os.listdir(tmp_path)) == 2


@pytest.mark.large
@pytest.mark.parametrize("name", ["a.h5", "a.parquet", "disk"])
def test_a_column_of_five_gibibytes(tmp_path, name):
    def value(row):
        return row.to_bytes(4, "little") * (1 << 20)

    source = fl.write({"row": np.arange(1280)}, tmp_path / "s", shard_size=32).as_source()
    export(source.map(lambda row: {"n": value(int(row["row"]))}, rows=True), tmp_path / name)
    blocks = (block for part in fl.read(tmp_path / name).plan(True).partitions for block in part.read(None))
    found = (each for block in blocks for each in block.data["n"].to_pylist())
    assert all(each == value(row) for each, row in zip(found, range(1280), strict=True))
