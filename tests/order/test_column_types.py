"""The orders that read a column, whatever its Arrow type and in every epoch of a mix."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl

LENGTHS = np.random.default_rng(0).integers(1, 30, 200)


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, pa.list_view])
def test_by_length_takes_every_kind_of_list(tmp_path, kind):
    ids = pa.array([[1] * length for length in LENGTHS], kind(pa.int32()))
    batches = list(fl.Loader(fl.write({"ids": ids}, tmp_path / "s"), order=fl.order.ByLength("ids", 64)))
    assert max(batch["ids"].size for batch in batches) <= 64
    assert sorted(row for batch in batches for row in batch.rows) == list(range(200))


def test_balanced_passes_over_a_category_without_rows(tmp_path):
    dataset = fl.write({"label": pa.array(list("abbbbbcz")).dictionary_encode()}, tmp_path / "s")
    (batch,) = fl.Loader(dataset.take(range(1, 7)), 6, order=fl.order.Balanced("label"))
    assert Counter(batch["label"]) == {"b": 3, "c": 3}


@pytest.fixture
def mixed(tmp_path):
    columns = {"id": np.arange(200), "label": LENGTHS < 8, "ids": [np.ones(length) for length in LENGTHS]}
    dataset = fl.write(columns, tmp_path / "s")
    return fl.mix([dataset.take(range(180)), dataset.take(range(180, 200))], [3, 1], size=80)


def test_by_length_keeps_its_budget_in_every_epoch_of_a_mix(mixed):
    loader, resumed = (fl.Loader(mixed, order=fl.order.ByLength("ids", 64)) for _ in range(2))
    batches = [batch for _ in range(3) for batch in loader]
    assert max(batch["ids"].size for batch in batches) <= 64
    assert {row for batch in batches for row in batch["id"]} == set(range(200))
    steps, epoch = len(loader), iter(loader)
    next(epoch), next(epoch)
    resumed.load_state_dict(loader.state_dict())
    rest = [batch["id"].tolist() for batch in epoch]
    assert [batch["id"].tolist() for batch in resumed] == rest
    assert len(rest) == steps - 2


def test_balanced_stays_balanced_in_every_epoch_of_a_mix(mixed):
    loader = fl.Loader(mixed, 80, order=fl.order.Balanced("label"))
    assert [batch["label"].sum() for _ in range(4) for batch in loader] == [40] * 4
