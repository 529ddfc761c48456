"""What opens after a crash is the whole old result or the whole new one, and a rerun equals a clean run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import feedline as fl

WRITES = ["create", "overwrite", "append"]
EXPORTS = [f"overwrite:{kind}" for kind in ("h5", "parquet", "jsonl", "npz", "shards", "huggingface")]


def crash(folder, job, fault, count):
    command = [sys.executable, Path(__file__).with_name("crashing.py"), folder, job, fault, str(count)]
    # With one thread the steps come in a fixed order, so that each is hit.
    threads = {} if fault == "random" else {"FEEDLINE_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | threads)
    assert done.returncode == 0, done.stderr
    print(f"\n{job}: {int(done.stdout)} runs broken by {fault}")
    return int(done.stdout)


@pytest.mark.parametrize("job", WRITES + EXPORTS)
def test_a_kill_at_every_step(tmp_path, job):
    assert crash(tmp_path, job, "kill", 1) >= 3


@pytest.mark.parametrize("fault", ["full", "interrupt"])
@pytest.mark.parametrize("job", ["append", "overwrite:shards"])
def test_a_full_disk_or_ctrl_c_at_some_steps(tmp_path, job, fault):
    assert crash(tmp_path, job, fault, 3) >= 2


def test_kills_at_random_moments(tmp_path):
    assert crash(tmp_path, "overwrite", "random", 10) == 10


@pytest.mark.large
@pytest.mark.parametrize("job", WRITES + EXPORTS + ["create:h5", "create:shards"])
@pytest.mark.parametrize(("fault", "count"), [("kill", 1), ("full", 1), ("interrupt", 1), ("random", 200)])
def test_every_fault_in_every_job(tmp_path, job, fault, count):
    assert crash(tmp_path, job, fault, count) >= 3


def test_an_append_that_makes_the_store_syncs_the_note_that_stops_a_repeat(tmp_path, monkeypatch):
    synced, was_synced, replace = set(), {}, os.replace

    def watched(source, target):
        was_synced[os.path.basename(target)] = os.stat(source).st_ino in synced
        replace(source, target)

    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", watched)
    fl.write({"x": [1]}, tmp_path / "store", mode="append")
    assert was_synced[".publishing"]
