import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loading import Numbered, flat, global_batches, ids, numbered_store, world

import feedline as fl

LAUNCHER = ("RANK", "WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
shapes = given(st.integers(0, 120), st.integers(1, 9), st.integers(1, 7), st.sampled_from([None, 300]))
quick = settings(max_examples=200, deadline=None, derandomize=True)


@quick
@shapes
def test_keep_gives_every_row_once_in_equal_steps(rows, batch_size, world_size, window):
    steps = -(-rows // (batch_size * world_size))
    options = {"order": fl.order.Shuffled(0, window)}
    if rows < steps * world_size:
        with pytest.raises(ValueError, match="too few rows.*'pad'.*'drop'"):
            world(Numbered(rows), batch_size, world_size, **options)
        return
    loaders = world(Numbered(rows), batch_size, world_size, **options)
    batches = global_batches(loaders)
    assert sorted(flat(batches)) == list(range(rows))
    assert {len(loader) for loader in loaders} == {steps} == {len(batches)}
    assert sum(loader.stats.rows for loader in loaders) == rows
    assert all(len(batch) <= batch_size for loader in loaders for batch in ids(loader))


@pytest.mark.filterwarnings("ignore:all .* rows are dropped")
@quick
@shapes
def test_drop_gives_full_batches_and_counts_the_rest(rows, batch_size, world_size, window):
    loaders = world(
        Numbered(rows), batch_size, world_size, order=fl.order.Shuffled(0, window), remainder="drop"
    )
    batches, width = global_batches(loaders), batch_size * world_size
    assert [len(batch) for batch in batches] == [width] * (rows // width)
    assert rows - len(set(flat(batches))) == loaders[0].stats.dropped == rows % width


@quick
@shapes
def test_pad_marks_its_filler(rows, batch_size, world_size, window):
    loaders = world(
        Numbered(rows), batch_size, world_size, order=fl.order.Shuffled(0, window), remainder="pad"
    )
    batches = flat(loaders)
    assert [len(batch["id"]) for batch in batches] == [batch_size] * world_size * len(loaders[0])
    assert sorted(flat(batch["id"][batch["valid"]] for batch in batches)) == list(range(rows))
    assert loaders[0].stats.padded == len(batches) * batch_size - rows


@pytest.mark.parametrize("sizes", [[1095], [5, 90, 1000]])
def test_few_or_uneven_shards(tmp_path, sizes):
    for part in np.split(np.arange(1095), np.cumsum(sizes)[:-1]):
        dataset = fl.write({"id": part}, tmp_path / "d", mode="append" if part[0] else "create")
    assert global_batches(world(dataset, 8, 4, shuffle=True)) == global_batches(
        world(Numbered(1095), 8, 4, shuffle=True)
    )


def test_a_short_last_step_borrows(tmp_path):
    batches = global_batches(world(numbered_store(tmp_path / "d", 97), 8, 4))
    assert [len(batch) for batch in batches] == [32, 32, 29, 4]
    assert flat(batches) == list(range(97))


def test_dropping_everything_is_not_silent():
    with pytest.warns(UserWarning, match="all 3 rows are dropped"):
        assert list(fl.Loader(Numbered(3), 4, remainder="drop")) == []


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"RANK": "1", "WORLD_SIZE": "2"}, [[2, 3]]),
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, [[2, 3]]),
        ({"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}, [[2, 3]]),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "2"}, [[0, 1], [2, 3]]),
        ({"RANK": "1"}, "RANK but not WORLD_SIZE"),
        ({"WORLD_SIZE": "2"}, "WORLD_SIZE but not RANK"),
        ({"RANK": "2", "WORLD_SIZE": "2"}, "rank 2 is outside"),
        ({"RANK": "one", "WORLD_SIZE": "2"}, "whole number"),
    ],
)
def test_the_launcher_is_asked_at_first_use(monkeypatch, environment, expected):
    loader = fl.Loader(Numbered(4), 2)
    for name in LAUNCHER:
        monkeypatch.delenv(name, raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    if isinstance(expected, str):
        with pytest.raises(fl.FeedlineError, match=expected):
            ids(loader)
    else:
        assert ids(loader) == expected
    assert ids(fl.Loader(Numbered(4), 4, world_size=1)) == [[0, 1, 2, 3]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 4, "world_size": 4}, "rank 4 is outside"),
        ({"rank": -1, "world_size": 4}, "rank -1 is outside"),
        ({"rank": 1}, "rank 1 is outside"),
        ({"world_size": 2}, "needs rank"),
        ({"rank": "all"}, "needs world_size"),
        ({"rank": "every", "world_size": 2}, "rank"),
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": None}, "batch_size"),
        ({"batch_size": 2.5}, "batch_size"),
        ({"seed": 0.5}, "seed"),
        ({"remainder": "wrap"}, "remainder"),
        ({"output": "tensor"}, "output"),
        ({"output": "arrow", "device": "cpu"}, "device"),
        ({"order": "random"}, "fl.order"),
        ({"order": fl.order.Shuffled(), "shuffle": True}, "not both"),
        ({"dataset": [1, 2]}, "fl.open"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(fl.FeedlineError, match=message):
        list(fl.Loader(**{"dataset": Numbered(40), "batch_size": 2} | options))
