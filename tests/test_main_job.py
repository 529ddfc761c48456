"""Real data, from file to store to shuffled batches, value for value."""

import base64
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import feedline as fl


def shuffled_rows(source, path):
    loader = fl.Loader(fl.write(source, path, shard_size="200kB"), 32, shuffle=True)
    rows = {}
    for batch in loader:
        for index, position in enumerate(batch.rows.tolist()):
            cut = {name: slice(lengths[index]) for name, lengths in batch.lengths.items()}
            rows[position] = {
                name: v[index][cut[name]] if name in cut else v[index] for name, v in batch.items()
            }
    assert list(rows) != sorted(rows) == list(range(loader.stats.rows))
    return [rows[position] for position in sorted(rows)]


@pytest.fixture
def kdd(shared):
    path = shared / "kdd/train_rows_without_features.jsonl"
    return path, list(map(json.loads, path.read_text().splitlines()))


def test_kdd_records_as_jsonl(kdd, tmp_path):
    np.testing.assert_equal(shuffled_rows(fl.read(kdd[0]), tmp_path / "store"), kdd[1])


def test_kdd_records_as_tsv_with_invented_features(kdd, tmp_path):
    names = "product_id image_h image_w num_boxes boxes features class_labels query query_id"
    random, lines = np.random.default_rng(0), [names.split()]
    for record in kdd[1]:
        record["boxes"], record["class_labels"] = (
            np.float32(record["boxes"]),
            np.int64(record["class_labels"]),
        )
        record["features"] = random.random((record["num_boxes"], 2048), np.float32)
        values = map(record.get, lines[0])
        lines.append([base64.b64encode(v).decode() if isinstance(v, np.ndarray) else str(v) for v in values])
    (tmp_path / "train.tsv").write_text("".join("\t".join(line) + "\n" for line in lines))
    source = fl.read(tmp_path / "train.tsv", format="kdd2020")
    np.testing.assert_equal(shuffled_rows(source, tmp_path / "store"), kdd[1])


def test_cifar_records(shared, tmp_path):
    expected = np.loadtxt(shared / "cifar/cifar10_test_000-069.csv", np.uint8, delimiter=",")
    rows = shuffled_rows(
        fl.read(shared / "cifar/test_batch_000-069.bin", format="cifar10"), tmp_path / "store"
    )
    assert [[row["label"], *row["image"].transpose(1, 2, 0).ravel()] for row in rows] == expected.tolist()


def test_the_grammar_example_runs_again_on_other_programs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["", "programs.txt"])
    for program in ("v1=v0-1;return:v1", "v3=sin(v0);return:v3"):
        Path("programs.txt").write_text(program)
        runpy.run_path(Path(__file__).parents[1] / "examples/grammar_dumps.py")
        assert capsys.readouterr().out == f"(1, 80, 57) (1, 80, 57) {[program]}\n"


def test_the_partitioning_example(shared, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        sys, "argv", ["", shared / "cifar/test_batch_000-069.bin", shared / "m4/Weekly-train.csv"]
    )
    runpy.run_path(Path(__file__).parents[1] / "examples/partitioned.py")
    images, windows = capsys.readouterr().out.splitlines()
    assert images == "(4, 4, 3, 32, 32) 4 steps, 6 rows left over"
    assert windows.startswith("(4, 4, 20)")
