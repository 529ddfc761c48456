"""The contents of pairs arrive intact, from every kind of side."""

import errno
import itertools
import pickle
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.pairing import partitions
from feedline.source.partition import raise_error
from feedline.store.writer import ShardWriter


def side(suffix, order):
    order = list(order)
    return pa.table(
        {
            "filename": [f"{n}{suffix}" for n in order],
            "content": [None if n % 11 == 5 else f"é\r\n\0{suffix}{n}" * (n % 7) for n in order],
            "tokens": pa.array([list(range(n % 4)) for n in order], pa.list_(pa.int16())),
            "box": pa.array([[n, n + 0.5] for n in order], pa.list_(pa.float32(), 2)),
            "kind": pa.array([["x", "y"][n % 2] for n in order]).dictionary_encode(),
            "more": [{"flag": n % 3 == 0, "raw": bytes([n % 256])} for n in order],
        }
    )


LEFT_ORDER, RIGHT_ORDER = np.random.default_rng(0).permutation(300).tolist(), range(400, 49, -1)
LEFT, RIGHT = side(".a", LEFT_ORDER), side(".b", RIGHT_ORDER)


def expected(keep):
    partners = dict(zip(RIGHT_ORDER, RIGHT.to_pylist()))
    return [
        {f"left_{name}": value for name, value in row.items()}
        | {f"right_{name}": partners.get(n, {}).get(name) for name in row}
        for n, row in zip(LEFT_ORDER, LEFT.to_pylist())
        if keep or n in partners
    ]


def as_kind(kind, table, path):
    if kind == "store":
        return fl.write(table, path, shard_size=4000)
    if kind == "shards":
        path.mkdir()
        for number in range(4):
            pq.write_table(table.slice(100 * number, 100), path / f"{number}.parquet", row_group_size=30)
        return path
    return table


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(partitions, "_BLOCK_BYTES", 5000)


@pytest.mark.parametrize(("left", "right"), [("table", "shards"), ("shards", "store"), ("store", "table")])
@pytest.mark.parametrize("unmatched", ["drop", "keep"])
def test_every_value_arrives(tmp_path, left, right, unmatched):
    pairs = fl.pair(
        as_kind(left, LEFT, tmp_path / "l"), as_kind(right, RIGHT, tmp_path / "r"), unmatched=unmatched
    )
    rows = expected(unmatched == "keep")
    assert pairs.to_arrow().to_pylist() == rows
    assert pairs.schema.types == LEFT.schema.types + RIGHT.schema.types
    assert fl.write(pairs, tmp_path / "out").to_arrow().to_pylist() == rows
    for name in ("right_content", "left_box"):
        assert pairs.select(name).to_arrow()[name].to_pylist() == [row[name] for row in rows]


@pytest.mark.parametrize(("right", "carried"), [("shards", 10**9), ("shards", 0), ("store", 0)])
def test_partitions_work_in_another_process(tmp_path, python, monkeypatch, right, carried):
    monkeypatch.setattr(partitions, "_CARRIED_BYTES", carried)
    plan = fl.pair(as_kind("shards", LEFT, tmp_path / "l"), as_kind(right, RIGHT, tmp_path / "r")).plan(
        exact=True
    )
    (tmp_path / "in").write_bytes(pickle.dumps(plan.partitions))
    program = """if True:
        import pickle, sys
        parts = pickle.load(open(sys.argv[1], "rb"))
        rows = [row for part in parts for block in part.read(None) for row in block.data.to_pylist()]
        print(repr((rows, [part.fingerprint() for part in parts])))
    """
    assert python(program, tmp_path / "in").strip() == repr(
        (expected(False), [p.fingerprint() for p in plan.partitions])
    )


def test_a_right_store_travels_as_positions(tmp_path):
    names = [f"{n}.x" for n in range(100)]
    right = fl.write({"filename": names, "content": [b"x" * 10_000] * 100}, tmp_path / "r")
    [part] = fl.pair({"filename": names}, right).plan(exact=True).partitions
    assert len(pickled := pickle.dumps(part)) < 20_000
    assert sum(len(block.data) for block in pickle.loads(pickled).read(raise_error)) == 100


def test_folders(shared):
    pages = fl.pair(shared / "pairs/tldr/en", shared / "pairs/tldr/es", names=("en", "es"))
    assert (pages.report.paired, pages.report.unmatched) == (17, {"en": 68, "es": 0})
    folders = {"image": shared / "pairs/bccd/JPEGImages", "xml": shared / "pairs/bccd/Annotations"}
    rows = fl.pair(*map(fl.read, folders.values(), ["files"] * 2), names=list(folders)).to_arrow().to_pylist()
    assert len(rows) == 40
    for row, (name, folder) in itertools.product(rows, folders.items()):
        assert row["image_filename"][:-3] == row["xml_filename"][:-3]
        assert row[f"{name}_content"] == (folder / row[f"{name}_filename"]).read_bytes()


def test_null_empty_and_identical_contents_are_reported():
    left = {"filename": [f"{n}.hip" for n in "abcdefg"], "content": ["1", None, "", "same", "x", "", None]}
    right = {"filename": [f"{n}.cu" for n in "abcdef"], "content": [b"2", b"3", b"4", b"same", None, b""]}
    report = fl.pair(left, right, unmatched="keep").report
    assert (report.null, report.empty, report.identical) == (
        {"left": 1, "right": 1},
        {"left": 2, "right": 1},
        1,
    )
    assert report.suspects[2] == {"row": 3, "problem": "identical", "left": "d.hip", "right": "d.cu"}
    assert "content null in left: 1\n  b.hip  b.cu" in str(report)


def test_a_finished_store_is_reused_only_for_the_same_pairs(tmp_path):
    left, path = {"filename": ["x/a.1", "b.1"]}, tmp_path / "out"
    right = {"filename": ["a.2", "b.2"], "content": ["A", "B"]}
    assert fl.write(fl.pair(left, right), path).identity == fl.write(fl.pair(left, right), path).identity
    for other in (fl.pair(left, right, key="name"), fl.pair(left, right | {"content": ["A", "C"]})):
        with pytest.raises(FileExistsError):
            fl.write(other, path)


def test_a_side_that_changes_between_reads_is_refused():
    calls = itertools.count()
    moving = fl.pair(LEFT, RIGHT).map(
        lambda batch: {"filename": np.roll(batch["left_filename"], next(calls)).tolist()}
    )
    with pytest.raises(fl.FeedlineError, match="other rows when it was read again"):
        fl.pair(LEFT, moving).to_arrow()


def test_bad_records_stop_it_or_are_listed(tmp_path):
    path = tmp_path / "right.csv"
    path.write_text("filename,n\na.2,1\nb.2,x\nc.2,3\n")
    left, right = {"filename": ["c.1", "b.1", "a.1"]}, fl.read(path, columns={"n": "int32"})
    with pytest.raises(fl.RecordError, match="right.csv, line 3, column 'n'"):
        fl.pair(left, right).to_arrow()
    pairs = fl.pair(left, right, on_error="skip")
    assert pairs.to_arrow()["right_n"].to_pylist() == [3, 1]
    assert [reject["line"] for reject in pairs.report.rejects] == [3]
    assert pairs.report.unmatched == {"left": 1, "right": 0}


def test_no_temporary_file_is_left_even_by_a_full_disk(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pairs = fl.pair(LEFT, RIGHT)
    assert len(pairs.to_arrow()) == 250 and not list(tmp_path.iterdir())
    monkeypatch.setattr(ShardWriter, "_finish_shard", full)
    with pytest.raises(OSError, match="TMPDIR"):
        fl.pair(LEFT, RIGHT).to_arrow()
    assert not list(tmp_path.iterdir())


def test_memory_follows_the_names(tmp_path, python):
    program = """if True:
        import sys, pyarrow as pa, feedline as fl
        fl.export(fl.pair(sys.argv[1], sys.argv[2]), sys.argv[3])
        print(pa.default_memory_pool().max_memory())
    """
    contents = pa.array(["x" * 50_000] * 100)
    for name, order in (("a", range(60)), ("b", range(59, -1, -1))):
        parts = [
            pa.table({"filename": [f"{g}-{n}.{name}" for n in range(100)], "content": contents})
            for g in order
        ]
        pq.write_table(pa.concat_tables(parts), tmp_path / f"{name}.parquet", 100, use_dictionary=False)
    paths = (tmp_path / f"{name}.parquet" for name in ("a", "b", "out"))
    assert int(python(program, *paths, env={"FEEDLINE_THREADS": "2"})) < 200e6  # Of 600 MB.
