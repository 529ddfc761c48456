"""What a release wrote, every later one opens. The files in `released/` are never regenerated."""

import json
from pathlib import Path

import numpy as np
import pytest

import feedline as fl

RELEASED = Path(__file__).with_name("released")
ROWS = [
    {
        "id": row,
        "image": [[row, row + 1], [row + 2, row + 3]],
        "tokens": list(range(row % 4)),
        "text": None if row % 5 == 0 else f"né {row}",
        "level": ["low", "high"][row % 2],
        "spans": [{"start": row, "keep": row % 3 == 0}],
    }
    for row in range(24)
]


@pytest.mark.parametrize("name", ["v1", "v1-zstd"])
def test_a_released_store_opens_whole(name, tmp_path, cli):
    dataset = fl.open(RELEASED / name, cache=fl.Cache(tmp_path))
    assert dataset.to_arrow().to_pylist() == ROWS
    assert dataset[[1, 3]]["tokens"].tolist() == [[-1, -1, 0], [0, 1, 2]]
    assert dataset[[0]]["image"].dtype == np.uint8
    assert dataset.rejects == [{"file": None, "line": 25, "column": "id", "reason": "one too many"}]


@pytest.mark.parametrize("order", ["Shuffled", "Windowed", "Weighted", "Partitioned"])
def test_a_released_loader_state_resumes(order):
    saved = json.loads((RELEASED / "v1-states.json").read_text())[order]
    loader = make_loader(fl.open(RELEASED / "v1"), order)
    loader.load_state_dict(saved["state"])
    assert [[batch["id"].tolist() for batch in loader] for _ in range(2)] == saved["then"]


def make_loader(dataset, order):
    orders = {
        "Shuffled": lambda: fl.order.Shuffled(7),
        "Windowed": lambda: fl.order.Shuffled(7, window=2000),
        "Weighted": lambda: fl.order.Weighted(np.arange(24), 7),
        "Partitioned": lambda: fl.order.Partitioned(7),
    }
    return fl.Loader(dataset, 3, order=orders[order](), rank=1, world_size=2)


def test_views_are_pinned():
    dataset = fl.open(RELEASED / "v1")
    views = {
        "shuffle": dataset.shuffle(1),
        "split": dataset.split(0.75, 0.25, seed=1)[1],
        "split by": dataset.split(0.5, 0.5, seed=1, by="text")[1],
        "mix": fl.mix([dataset.take(range(4)), dataset.take(range(4, 24))], [1, 2], seed=1),
    }
    found = {name: view[:]["id"].tolist() for name, view in views.items()}
    found["seeds"] = next(iter(fl.Loader(dataset, 4, seed=1))).seeds.tolist()
    assert found == json.loads((RELEASED / "v1-views.json").read_text())
