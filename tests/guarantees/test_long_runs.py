"""Nothing grows with the epochs or the shards, and nothing needs to be writable."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import feedline as fl

WATCH = """
import gc, json, os, sys
import numpy as np, feedline as fl
from feedline.store import mapped

mapped.MOST_MAPPED = int(sys.argv[3]) or mapped.MOST_MAPPED
dataset, seen = fl.open(sys.argv[1]), []
loader = fl.Loader(dataset, 64, shuffle=True)
for epoch in range(int(sys.argv[2])):
    next(iter(loader))
    rows = np.concatenate([batch["id"] for batch in loader])
    assert np.array_equal(np.sort(rows), np.arange(len(dataset)))
    gc.collect()
    status = open("/proc/self/status").read()
    seen.append({
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "maps": sum(".arrow" in line for line in open("/proc/self/maps")),
        "private MB": int(status.partition("RssAnon:")[2].split()[0]) // 1024,
    })
print(json.dumps(seen))
"""


def many_shards(path, count):
    """Copies of a few real shards would hide mix-ups, so each is written."""
    rows = 4 * count
    dataset = fl.write({"id": np.arange(rows), "x": np.ones((rows, 62), np.float32)}, path, shard_size=1024)
    assert len(dataset.manifest.shards) >= count


@pytest.mark.parametrize(
    ("shards", "epochs", "most_maps"),
    [(200, 40, 0), (200, 8, 40), pytest.param(100_000, 4, 0, marks=pytest.mark.large)],
)
def test_resources_level_off(tmp_path, python, shards, epochs, most_maps):
    many_shards(tmp_path / "store", shards)
    seen = json.loads(python(WATCH, tmp_path / "store", epochs, most_maps))
    warm, last = seen[1], seen[-1]
    print(f"\n{shards:,} shards: after epoch 2 {warm}, after epoch {epochs} {last}")
    assert last["threads"] <= warm["threads"] + 2
    assert last["descriptors"] == warm["descriptors"] < 20
    assert max(each["maps"] for each in seen) <= (most_maps or 24_000)
    assert last["private MB"] <= warm["private MB"] * 1.1 + 16


def test_the_interpreter_exits_promptly_in_mid_epoch(tmp_path, python):
    fl.write({"id": np.arange(100_000)}, tmp_path / "store")
    program = """
import sys, time, feedline as fl
batches = iter(fl.Loader(fl.open(sys.argv[1]).map(lambda batch: time.sleep(0.05) or {}), 10))
for _ in range(5):
    next(batches)
print(time.time())
"""
    last_statement = float(python(program, tmp_path / "store"))
    assert time.time() - last_statement < 10  # The epoch would take 250 s.


def test_a_read_only_install_and_a_read_only_store(tmp_path):
    """Root ignores permissions, so the program also refuses itself every write."""
    shutil.copytree(
        Path(fl.__file__).parent, tmp_path / "site/feedline", ignore=shutil.ignore_patterns("__pycache__")
    )
    fl.write({"id": np.arange(50)}, tmp_path / "store")
    before = sorted(tmp_path.rglob("*"))
    program = """
import os, sys
def refuse(event, arguments):
    if event in ("os.mkdir", "os.rename") or event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        raise PermissionError(30, "Read-only file system")
sys.addaudithook(refuse)
import numpy as np, feedline as fl
assert "site" in fl.__file__
dataset = fl.write({"id": np.arange(50)}, "store")
print(sum(batch["id"].sum() for batch in fl.Loader(dataset, 8, shuffle=True)))
"""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA")}
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=environment | {"PYTHONPATH": "site"},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "1225\n", done.stderr
    assert sorted(tmp_path.rglob("*")) == before
