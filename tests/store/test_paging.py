"""A store that does not fit in memory is read in another way, with the same results."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.store import paging

ROWS = 3000


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    return pa.table(
        {
            "id": np.arange(ROWS),
            "flag": pa.array(random.random(ROWS) < 0.5, mask=random.random(ROWS) < 0.1),
            "text": [None if row % 9 == 0 else "é" * (row % 300) for row in range(ROWS)],
            "lists": [[[row] * (row % 3)] * (row % 40) for row in range(ROWS)],
        }
    )


@pytest.fixture
def crowded(table, tmp_path, monkeypatch):
    """A store that is not in the page cache, in a container that has no room for it."""
    (tmp_path / "limit").write_text("1000\n")
    monkeypatch.setattr(paging, "_CONTAINER_LIMITS", [tmp_path / "limit"])
    dataset = fl.write(table, tmp_path / "store", shard_size=700_000)
    for shard in Path(dataset.path, "data").iterdir():
        with open(shard, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return dataset


def test_every_row_arrives(crowded, table):
    batches = list(fl.Loader(crowded, 100, shuffle=True, output="arrow"))
    assert pa.Table.from_batches(batches).sort_by("id").to_pydict() == table.to_pydict()


def test_damage_is_still_found(crowded):
    shard = min(Path(crowded.path, "data").iterdir())
    shard.write_bytes(b"\x7f" * shard.stat().st_size)
    with pytest.raises(fl.CorruptStoreError):
        crowded.select("lists")[[5, 6]]
