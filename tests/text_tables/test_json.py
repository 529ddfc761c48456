import gzip
import json
import os
import random

import pyarrow as pa
import pytest

import feedline as fl

ROWS = [{"n": 1, "text": 'é "😀"\n', "box": {"xy": [[1.5], []]}}, {"n": None, "text": "", "box": None}]


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("size", [20, 1 << 20])
@pytest.mark.parametrize(
    ("content", "name", "options"),
    [
        (jsonl(ROWS), "t.jsonl", {}),
        ("\ufeff" + jsonl(ROWS).replace("\n", "\r\n \n"), "t.NDJSON", {}),
        (jsonl(ROWS).encode("utf-16"), "t.jsonl", {"encoding": "utf-16"}),
        (jsonl(ROWS), "t.json", {}),
        (json.dumps(ROWS), "t.json", {}),
        (json.dumps(ROWS, indent=2, ensure_ascii=False) + "\n", "t.json", {}),
        ("".join(json.dumps(row, indent=1) for row in ROWS), "t.json", {}),
        (
            gzip.compress(json.dumps({"v": 1, "data": ROWS, "z": []}).encode(), mtime=0),
            "t.json.gz",
            {"field": "data"},
        ),
    ],
    ids=range(8),
)
def test_ways_to_save_records(table, block_size, content, name, options, size):
    block_size(size)
    assert table(content, name, **options) == {key: [row[key] for row in ROWS] for key in ROWS[0]}


def test_fields_that_are_empty_until_the_last_line(save, tmp_path, block_size):
    rows = [{"a": None, "b": []}] * 199_999 + [{"a": "late", "b": [{"k": 1}], "c": 2.5}]
    files = [save(jsonl(rows[:100_000]), "1.jsonl"), save(jsonl(rows[100_000:]), "2.jsonl")]
    stored = fl.write(fl.read(files), tmp_path / "store").to_arrow()
    assert stored.to_pylist() == [{"c": None, **row} for row in rows]
    block_size(100_000)
    assert fl.read(files[::-1]).to_arrow().schema == stored.schema


def test_numbers_are_never_rounded(table):
    rows = [
        {"a": 2**53 + 1, "b": 2**64 - 1, "c": "007", "d": 1},
        {"a": 2.5, "b": 1, "c": "2024-01-01", "d": float("inf")},
    ]
    expected = {
        "a": [str(2**53 + 1), "2.5"],
        "b": [2**64 - 1, 1],
        "c": ["007", "2024-01-01"],
        "d": [1, float("inf")],
    }
    assert table(jsonl(rows), "t.jsonl") == expected


def test_kinds_that_cannot_be_joined_name_both_files(save):
    files = [save('{"x": {"y": 1}}\n', "a.jsonl"), save('{}\n{"x": {"y": ["s"]}}\n', "b.jsonl")]
    with pytest.raises(fl.RecordError, match=r"b.jsonl, line 2, column 'x.y'.*a.jsonl, line 1"):
        fl.read(files).to_arrow()
    assert fl.read(files, columns={"x": "string"}).to_arrow()["x"].to_pylist() == [
        '{"y": 1}',
        None,
        '{"y": ["s"]}',
    ]


def test_skip_mode_lists_each_bad_line(save, tmp_path):
    good = '{"n": 1, "v": [[1, 2]], "s": "a"}'
    bad = ['{"n": 1, "v": [[1', '{"n": 300}', '{"v": [[1, 2], [3]]}', '{"v": [[1, "x"]]}', '{"v": 1}', "[1]"]
    bad += [
        '{"n": 1, "n": 2}',
        '{"n": 01}',
        '{"s": "\\ud800"}',
        '{"s": "\\x"}',
        '{"n": 1} {"n": 2}',
        '{"new": tru}',
    ]
    path = save("".join(f"{good}\n{line}\n" for line in bad), "t.jsonl")
    stored = fl.write(
        fl.read(path, columns={"n": "int8", "v": "float32[*,2]"}), tmp_path / "store", on_error="skip"
    )
    assert stored.to_arrow().to_pylist() == [json.loads(good)] * len(bad)
    assert [reject["line"] for reject in stored.rejects] == list(range(2, 2 * len(bad) + 1, 2))
    assert [reject["column"] for reject in stored.rejects[1:5]] == ["n", "v", "v", "v"]


def test_declared_nested_types_with_nulls(save):
    rows = [{"v": [1, 2], "s": {"a": 1}}, {"v": None, "s": None}]
    columns = {"v": pa.list_(pa.uint8(), 2), "s": pa.struct({"a": pa.int8()})}
    assert fl.read(save(jsonl(rows), "t.jsonl"), columns=columns).to_arrow() == pa.Table.from_pylist(
        rows, pa.schema(columns)
    )


@pytest.mark.parametrize(
    "content", ['[{"a": 1},\n{"a": 2}', '[{"a": 1},\n{"a"', '[{"a": 1}]\n]', '[{"a": 1},\n2]']
)
def test_a_damaged_array_is_refused(table, content):
    with pytest.raises(fl.RecordError, match="line 2"):
        table(content, "t.json")


def test_a_replaced_file_is_not_passed_off_as_current(save, tmp_path):
    path = save(gzip.compress(b'{"a": 1}\n', mtime=0), "t.jsonl.gz")
    fl.write(fl.read(path), tmp_path / "store")
    before = path.stat()
    save(gzip.compress(b'{"a": 2}\n', mtime=0), "t.jsonl.gz")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(FileExistsError):
        fl.write(fl.read(path), tmp_path / "store")


def test_real_records(shared):
    path = shared / "kdd/train_rows_without_features.jsonl"
    assert fl.read(path).to_arrow().to_pylist() == list(map(json.loads, path.read_bytes().splitlines()))


def test_sparse_keys_are_read_in_smaller_blocks(table, monkeypatch):
    monkeypatch.setattr("feedline.readers.jsontext.records._MOST_CELLS", 1000)
    rows = [{f"k{row % 50}": row} for row in range(300)]
    expected = {f"k{key}": [row.get(f"k{key}") for row in rows] for key in range(50)}
    assert table(jsonl(rows), "t.jsonl") == table(json.dumps(rows), "t.json") == expected


def test_keys_that_differ_in_case_stay_apart(table):
    assert table('{"a": 1, "A": "x"}', "t.jsonl", columns={"a": "int8"}) == {"a": [1], "A": ["x"]}


def test_keys_that_change_their_order_or_spelling(table):
    keys = ["a", "ab", "é", "k" * 62, "k" * 63, "k" * 70 + "x", "k" * 70 + "y"]
    rng, records = random.Random(0), []
    for number in range(300):
        order = rng.sample(keys, len(keys)) if number % 5 == 4 else keys
        inner = {key: rng.randrange(99) for key in order}
        records.append({key: inner if key == "ab" else rng.randrange(99) for key in order})
    text = "\n".join(json.dumps(record, ensure_ascii=rng.random() < 0.5) for record in records)
    assert table(text, "t.jsonl") == {key: [record[key] for record in records] for key in keys}
