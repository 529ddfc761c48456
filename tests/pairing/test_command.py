"""`feedline pair`, and the example."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

import feedline as fl

OPTIONS = ["--names", "hip", "cuda", "--suffixes", ".hip", ".cu,.cuh"]
COLUMNS = ["hip_filename", "hip_content", "cuda_filename", "cuda_content"]
EXAMPLE = Path(__file__).parents[2] / "examples" / "pair_cuda_hip.py"


@pytest.fixture
def inputs(tmp_path):
    sides = {
        "hip": ["b.hip", "a.hip", "K.hip", "\x1b[2J.hip"],
        "cuda": ["a.cuh", "k.cu", "b.cu", "\x1b[2J.cu", "README"],
    }
    for label, names in sides.items():
        frame = pd.DataFrame({"filename": names, "content": [f"// {name}" for name in names], "stars": 1})
        frame.to_parquet(tmp_path / f"{label}_files.parquet")
    return [tmp_path / f"{label}_files.parquet" for label in sides]


def test_one_command_gives_the_four_columns(cli, inputs, tmp_path):
    out, report = tmp_path / "cuda_hip_paired.parquet", tmp_path / "rows.jsonl"
    done = cli("pair", *inputs, out, *OPTIONS, "--columns", "content", "--report", report)
    assert done.returncode == 0, done.stderr
    frame = pd.read_parquet(out)
    assert list(frame) == COLUMNS
    assert frame.values[:2].tolist() == [
        ["b.hip", "// b.hip", "b.cu", "// b.cu"],
        ["a.hip", "// a.hip", "a.cuh", "// a.cuh"],
    ]
    assert "3 pairs" in done.stdout and "letter case: 1\n  K.hip  k.cu" in done.stdout
    assert "\x1b" not in done.stdout
    statuses = [json.loads(line)["status"] for line in report.read_text().splitlines()]
    assert len(statuses) == 9 and statuses[-1] == "rejected"


def test_an_earlier_result_is_kept_unless_asked(cli, inputs, tmp_path):
    out = tmp_path / "out.parquet"
    assert cli("pair", *inputs, out, *OPTIONS).returncode == 0
    before = out.read_bytes()
    assert cli("pair", *inputs, out).returncode == 1 and out.read_bytes() == before
    assert cli("pair", *inputs, out, "--overwrite", "--unmatched", "keep").returncode == 0
    assert pq.read_table(out)["right_stars"].to_pylist() == [1, 1, None, 1]


def test_no_pairs_is_an_error_that_shows_the_near_misses(cli, tmp_path):
    for name in ("hip/x/k.hip", "cuda/y/k.cu"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(name)
    arguments = "pair", tmp_path / "hip", tmp_path / "cuda", tmp_path / "out.feed"
    done = cli(*arguments)
    assert done.returncode == 1 and "--key name" in done.stdout and not (tmp_path / "out.feed").exists()
    assert cli(*arguments, "--key", "name").returncode == 0
    assert fl.open(tmp_path / "out.feed")[0]["right_content"] == b"cuda/y/k.cu"


def test_text_names_a_paired_file_that_is_not_text(cli, tmp_path):
    for name, content in {
        "l/a.x": b"1",
        "l/b.x": b"\xff",
        "l/stray.bin": b"\xff",
        "r/a.y": b"2",
        "r/b.y": b"3",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    arguments = "pair", tmp_path / "l", tmp_path / "r", tmp_path / "out.feed", "--text"
    done = cli(*arguments)
    assert done.returncode == 1 and "b.x" in done.stderr and "'left_content'" in done.stderr
    assert cli(*arguments, "--skip-bad").returncode == 0
    assert fl.open(tmp_path / "out.feed")[:]["left_content"] == ["1"]


def test_the_example_runs_with_files_and_without(inputs, tmp_path):
    for arguments, count in (([*inputs, "out.parquet"], 3), ([], 2)):
        done = subprocess.run(
            [sys.executable, EXAMPLE, *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.stdout.startswith(f"{count} pairs"), done.stderr
    assert pq.read_schema(tmp_path / "out.parquet").names == COLUMNS


def test_the_index_of_a_filtered_frame_is_not_carried(inputs):
    for path in inputs:
        pd.read_parquet(path).iloc[[2, 0, 1], :2].to_parquet(path)
        assert "__index_level_0__" in pq.read_schema(path).names
    table = fl.pair(*inputs, names=("hip", "cuda")).to_arrow()
    assert table.column_names == COLUMNS
    assert table["cuda_content"].to_pylist() == ["// b.cu", "// a.cuh"]
