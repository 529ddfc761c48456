"""The methods that Source and Dataset share."""

import datetime
import os

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl


def values(rows):
    return rows.to_arrow().to_pydict()


def test_select_and_rename(either):
    changed = either.rename({"id": "name", "name": "id"}).select(["id", "name"])
    assert isinstance(changed, fl.Dataset) == isinstance(either, fl.Dataset)
    assert values(changed) == {"id": [f"row {row}" for row in range(200)], "name": list(range(200))}
    assert either.schema.names[0] == "id"


def test_mistakes_are_named_at_once(either):
    with pytest.raises(KeyError, match="no column 'nope'; the columns are 'id'"):
        either.select(["nope"])
    with pytest.raises(ValueError, match="two columns one name"):
        either.rename({"id": "x"})
    with pytest.raises(ValueError, match="nulls cannot become 'a'"):
        either.fill_null({"id": "a"})


def test_cast(either):
    cast = either.cast({"id": "uint8", "x": "float16", "tokens": "int64"}).to_arrow()
    assert cast.schema.types[:3] == [
        pa.uint8(),
        pa.list_(pa.list_(pa.float16(), 3), 2),
        pa.large_list(pa.int64()),
    ]
    assert cast["id"].to_pylist() == list(range(200))
    with pytest.raises(fl.RecordError, match="row 128, column 'id': expected int8, found 128"):
        either.cast({"id": "int8"}).to_arrow()


def test_cast_refuses_overflow_to_infinity(tmp_path):
    source = fl.write({"x": [1.0, np.inf, 1e300]}, tmp_path / "a").cast({"x": "float32"})
    kept = fl.write(source, tmp_path / "b", on_error="skip")
    assert values(kept) == {"x": [1.0, np.inf]}
    assert [reject["line"] for reject in kept.rejects] == [3]


def test_map_adds_and_replaces(either, columns):
    def change(batch):
        return {
            "tokens": batch["tokens"] * 2,
            "sum": batch["x"].sum((1, 2)),
            "words": [n.split() for n in batch["name"]],
        }

    result = values(either.map(change))
    assert result["tokens"] == [(row * 2).tolist() for row in columns["tokens"]]
    assert result["sum"] == columns["x"].sum((1, 2)).tolist()
    assert result["words"][5] == ["row", "5"]


def test_map_may_return_the_batch_itself(either, columns):
    def change(batch):
        batch["x"] += 1
        batch["labels"] = batch["tokens"]
        return batch

    result = values(either.map(change))
    assert result["x"] == (columns["x"] + 1).tolist()
    assert result["labels"] == result["tokens"] == [row.tolist() for row in columns["tokens"]]
    assert values(either.map(lambda batch: {**batch})) == values(either)


def test_map_by_row_sees_no_padding(either, columns):
    result = values(
        either.map(lambda row: {"twice": np.tile(row["tokens"], 2), "n": len(row["tokens"])}, rows=True)
    )
    assert result["twice"] == [row.tolist() * 2 for row in columns["tokens"]]
    assert result["n"] == list(map(len, columns["tokens"]))


def test_map_converts_only_what_it_reads(tmp_path):
    day = datetime.datetime(2020, 1, 2)
    table = pa.table({"a": [1, 2], "holes": [None, 5], "when": pa.array([day, None], pa.timestamp("s"))})
    source = fl.write(table, tmp_path / "store").as_source()
    mapped = source.map(lambda batch: {"b": batch["a"] + 1, "when": batch["when"]}).to_arrow()
    assert mapped.equals(table.append_column("b", [[2, 3]]))


def test_map_can_keep_rows_lengths_and_seeds(dataset):
    view = dataset.map(lambda b: {"at": b.rows, "n": b.lengths["tokens"], "seed": b.seeds}).take([9, 4])
    batch = view[:]
    assert (batch["at"].tolist(), batch["n"].tolist()) == ([9, 4], [2, 4])
    assert batch["seed"].tolist() == batch.seeds.tolist()


def test_map_on_a_dataset_runs_only_when_fetched(dataset):
    calls = []
    view = dataset.map(
        lambda batch: calls.append(len(batch.rows)) or {"object": [object()] * len(batch.rows)}
    )
    assert not calls
    assert len(view[:3]["object"]) == 3
    assert calls == [3]


def test_a_buffer_that_the_function_reuses_is_copied(dataset):
    buffer = np.empty(10)

    def fill(batch):
        buffer[:] = batch["id"]
        return {"copy": buffer}

    view = dataset.map(fill)
    first, second = view[:10], view[10:20]
    assert first["copy"].tolist() + second["copy"].tolist() == list(range(20))


@pytest.mark.parametrize("as_source", [False, True])
def test_types_that_change_late_are_widened(tmp_path, as_source):
    rows = fl.write({"i": np.arange(5000)}, tmp_path / "a")
    rows = rows.as_source() if as_source else rows
    late = rows.map(
        lambda r: {"note": "x" if r["i"] == 4999 else None, "n": 0.5 if r["i"] > 4000 else 1}, rows=True
    )
    written = values(fl.write(late, tmp_path / "b"))
    assert written["note"] == [None] * 4999 + ["x"]
    assert written["n"] == [1] * 4001 + [0.5] * 999


def test_padding_never_becomes_data(tmp_path):
    source = fl.write({"t": [[1] * (1 + row // 1024) for row in range(3000)]}, tmp_path / "a").as_source()
    with pytest.raises(fl.FeedlineError, match="column 'new'.*list of arrays"):
        fl.write(source.map(lambda batch: {"new": batch["t"] + 1}), tmp_path / "b")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: None, "must return a dict"),
        (lambda batch: {"a": 1}, "a value for each row"),
        (lambda batch: {"a": batch["id"][1:]}, "rows of 'a'"),
        (lambda batch: next(iter([])), "StopIteration"),
    ],
)
def test_a_function_that_misbehaves_is_named(either, function, message):
    with pytest.raises(fl.FeedlineError, match=message):
        either.map(function).to_arrow()


def test_an_error_in_a_function_names_its_rows(dataset):
    with pytest.raises(ZeroDivisionError) as caught:
        dataset.map(lambda row: {"y": 1 // (int(row["id"]) - 17)}, rows=True)[10:20]
    assert "rows [17]" in caught.value.__notes__[0]


def test_filter(either):
    assert values(either.filter(lambda batch: batch["id"] % 50 == 1).select("id")) == {
        "id": [1, 51, 101, 151]
    }
    assert values(either.filter(lambda row: row["name"] == "row 7", rows=True))["id"] == [7]
    assert values(either.filter(lambda batch: batch["id"] < 0))["id"] == []
    with pytest.raises(fl.FeedlineError, match="must return a boolean"):
        either.filter(lambda batch: batch["id"]).to_arrow()


def test_map_over_processes(tmp_path):
    source = fl.write({"i": np.arange(5000)}, tmp_path / "a").as_source()

    def work(row):
        if row["i"] == 4321:
            raise fl.RecordError("unlucky", column="i")
        return {"square": int(row["i"]) ** 2, "pid": os.getpid()}

    written = fl.write(source.map(work, rows=True, processes=2), tmp_path / "b", on_error="skip")
    assert values(written)["square"] == [i * i for i in range(5000) if i != 4321]
    assert os.getpid() not in values(written)["pid"]
    assert written.rejects == [{"file": None, "line": 4322, "column": "i", "reason": "unlucky"}]
