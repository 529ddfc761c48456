"""Modes, reuse, staleness, and leaving the user's files alone."""

import gzip
import os
import pickle
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl


def ids(dataset):
    return dataset[:]["id"].tolist()


def snapshot(folder):
    return {path: (path.stat().st_ino, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def parts(tmp_path):
    (tmp_path / "parts").mkdir()
    for part in range(6):
        pq.write_table(pa.table({"id": np.arange(100) + 100 * part}), tmp_path / "parts" / f"{part}.parquet")
    return tmp_path / "parts"


def test_create_returns_the_same_store_and_refuses_any_other(tmp_path, parts):
    store = tmp_path / "store"
    fl.write(fl.read(parts), store)
    before = snapshot(store)

    assert ids(fl.write(fl.read(parts), store)) == list(range(600))
    others = [
        fl.read(parts).cast({"id": "int32"}),
        fl.read(parts / "0.parquet"),
        fl.read(parts).map(lambda b: {}),
    ]
    for other in others:
        with pytest.raises(FileExistsError, match="overwrite"):
            fl.write(other, store)
    assert snapshot(store) == before


def test_tables_in_memory_are_compared_by_content(tmp_path):
    fl.write({"id": [1, 2]}, tmp_path / "store")
    assert ids(fl.write({"id": [1, 2]}, tmp_path / "store")) == [1, 2]
    with pytest.raises(FileExistsError):
        fl.write({"id": [1, 3]}, tmp_path / "store")


def test_a_function_counts_only_with_its_version(tmp_path, parts):
    def write(name, version):
        return fl.write(fl.read(parts).map(lambda b: {"id": b["id"] + 1}, version=version), tmp_path / name)

    assert ids(write("a", 1)) == ids(write("a", 1)) == ids(write("b", None))
    for name, version in (("a", 2), ("a", None), ("b", None)):
        with pytest.raises(FileExistsError):
            write(name, version)


def test_a_replaced_input_is_noticed_at_the_same_size_and_time(tmp_path):
    path = tmp_path / "rows.jsonl.gz"
    path.write_bytes(gzip.compress(b'{"id": 1}\n', mtime=0))
    before = path.stat()
    fl.write(fl.read(path), tmp_path / "store")
    path.write_bytes(gzip.compress(b'{"id": 2}\n', mtime=0))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size

    with pytest.raises(FileExistsError):
        fl.write(fl.read(path), tmp_path / "store")
    assert ids(fl.write(fl.read(path), tmp_path / "store", mode="overwrite")) == [2]


def test_an_input_that_changes_during_the_conversion_is_noticed(tmp_path, parts):
    first, before = parts / "0.parquet", (parts / "0.parquet").stat()

    def meddle(batch):
        if batch["id"][0] == 500:
            with first.open("r+b") as file:
                file.write(b"PAR1")
            os.utime(first, ns=(before.st_atime_ns, before.st_mtime_ns))
        return {}

    with pytest.raises(fl.FeedlineError, match="0.parquet changed"):
        fl.write(fl.read(parts).map(meddle), tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_a_rerun_converts_only_what_is_missing_or_changed(tmp_path, parts):
    seen, broken = [], True

    def watch(batch):
        seen.append(int(batch["id"][0]))
        if broken and batch["id"][0] == 400:
            raise KeyboardInterrupt
        return {}

    with pytest.raises(KeyboardInterrupt):
        fl.write(fl.read(parts).map(watch, version=1), tmp_path / "store", shard_size=700)
    with pytest.raises(FileNotFoundError, match="not finished"):
        fl.open(tmp_path / "store")
    pq.write_table(pa.table({"id": np.arange(100) + 9000}), parts / "2.parquet")
    seen.clear()
    broken = False
    dataset = fl.write(fl.read(parts).map(watch, version=1), tmp_path / "store", shard_size=700)

    assert ids(dataset) == [*range(200), *range(9000, 9100), *range(300, 600)]
    assert {9000, 400} <= set(seen) and not {100, 300} & set(seen)


def test_append(tmp_path):
    store = tmp_path / "store"
    fl.write({"id": np.array([1], "int32"), "name": ["a"]}, store, mode="append")
    early = fl.open(store)
    fl.write({"name": [None], "id": [2]}, store, mode="append")
    dataset = fl.write({"name": [None], "id": [2]}, store, mode="append")

    assert dataset.to_arrow().to_pydict() == {"id": [1, 2, 2], "name": ["a", None, None]}
    assert dataset.schema.field("id").type == pa.int32()
    assert ids(early) == [1]
    before = snapshot(store)
    for rows in (
        {"id": [3]},
        {"id": [0.5], "name": ["b"]},
        {"id": [2**40], "name": ["b"]},
        {"id": [3], "name": [4]},
    ):
        with pytest.raises(fl.FeedlineError, match="column '(id|name)'"):
            fl.write(rows, store, mode="append")
    assert snapshot(store) == before


def test_a_second_writer_is_refused(tmp_path, parts):
    inside, finish = threading.Event(), threading.Event()
    slow = fl.read(parts).map(lambda batch: inside.set() or (finish.wait(60) and {}))
    writer = threading.Thread(target=fl.write, args=(slow, tmp_path / "store"))
    writer.start()
    inside.wait(60)
    try:
        with pytest.raises(FileExistsError, match="another process is writing"):
            fl.write({"id": [1]}, tmp_path / "store", mode="overwrite")
    finally:
        finish.set()
        writer.join()
    assert ids(fl.open(tmp_path / "store")) == list(range(600))


def test_a_reader_gets_its_old_rows_or_an_error_after_an_overwrite(tmp_path):
    old = fl.write({"id": np.arange(1000)}, tmp_path / "store", shard_size=800)
    assert old[0]["id"] == 0
    saved = pickle.dumps(old)
    fl.write({"id": -np.arange(1000) - 1}, tmp_path / "store", mode="overwrite", shard_size=800)

    assert old[1]["id"] == 1
    with pytest.raises(fl.CorruptStoreError, match="replaced"):
        old[999]
    with pytest.raises(fl.FeedlineError, match="has changed"):
        pickle.loads(saved)


def test_a_store_can_replace_its_own_input(tmp_path):
    dataset = fl.write({"id": np.arange(1000)}, tmp_path / "store", shard_size=800)
    doubled = fl.write(
        dataset.map(lambda batch: {"id": batch["id"] * 2}), tmp_path / "store", mode="overwrite"
    )
    assert ids(doubled) == list(range(0, 2000, 2))


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "data/mine.arrow", ""])
def test_overwrite_replaces_nothing_but_a_store(tmp_path, name):
    mine = tmp_path / "folder" / name
    mine.parent.mkdir(parents=True, exist_ok=True)
    mine.write_text('{"mine": true}')
    before = snapshot(tmp_path)
    with pytest.raises(FileExistsError, match="not a feedline store"):
        fl.write({"id": [1]}, tmp_path / "folder", mode="overwrite")
    assert snapshot(tmp_path) == before


def test_files_that_a_user_keeps_in_a_store_survive(tmp_path):
    fl.write({"id": [1]}, tmp_path / "store")
    for name in ("README.md", "data/mine.arrow"):
        (tmp_path / "store" / name).write_text("mine")
    assert ids(fl.write({"id": [2]}, tmp_path / "store", mode="overwrite")) == [2]
    assert {(tmp_path / "store" / name).read_text() for name in ("README.md", "data/mine.arrow")} == {"mine"}


def test_a_damaged_store_can_be_overwritten(tmp_path):
    for content in (b"", b"garbage"):
        fl.write({"id": [1]}, tmp_path / "store", mode="overwrite")
        (tmp_path / "store" / "manifest.json").write_bytes(content)
        assert ids(fl.write({"id": [2]}, tmp_path / "store", mode="overwrite")) == [2]


def test_a_real_write_error_is_clear_and_keeps_the_old_store(tmp_path, python):
    fl.write({"id": [1]}, tmp_path / "store")
    program = """
import resource, sys, numpy as np, feedline as fl
resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))
try:
    fl.write({"id": np.arange(900_000)}, sys.argv[1], mode="overwrite")
except fl.FeedlineError as error:
    print(error)
"""
    before = snapshot(tmp_path)
    assert "cannot write" in python(program, tmp_path / "store")
    assert snapshot(tmp_path) == before


@pytest.mark.large
@pytest.mark.parametrize("kind", ["text", "list"])
def test_a_column_past_four_gigabytes(tmp_path, kind):
    def value(row):
        return f"{row:08}" * (1 << 19) if kind == "text" else np.full((1 << 20) + row % 2, row, np.int32)

    rows = 1280
    pieces = fl.write(({"value": value(row)} for row in range(rows)), tmp_path / "store", shard_size="1TB")
    assert pieces.nbytes > 5 * 2**30 and len(pieces.manifest.shards) == 1

    ends = pieces.take([0, rows - 1])
    assert all(np.array_equal(row["value"], value(at)) for row, at in zip(ends, (0, rows - 1)))
    fl.export(pieces, tmp_path / "out.parquet")
    with pq.ParquetFile(tmp_path / "out.parquet") as file:
        last = file.read_row_group(file.num_row_groups - 1)["value"][-1].as_py()
        assert file.metadata.num_rows == rows and np.array_equal(last, value(rows - 1))
