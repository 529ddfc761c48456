import json
import pickle
import tracemalloc
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loading import Numbered, common_state, flat, global_batches, ids, numbered_store, world

import feedline as fl


def shuffled(rows=50, batch_size=8):
    return fl.Loader(Numbered(rows), batch_size, shuffle=True)


@pytest.fixture
def epochs():
    loader = shuffled()
    return [ids(loader) for _ in range(3)]


def test_each_for_is_a_new_epoch(epochs):
    assert len({tuple(flat(epoch)) for epoch in epochs}) == 3
    loader = shuffled()
    assert [ids(loader, 2), ids(loader)] == [epochs[0][:2], epochs[1]]
    loader.set_epoch(0)
    assert ids(loader) == epochs[0]
    loader.set_epoch(2, step=3)
    assert ids(loader) == epochs[2][3:]


def test_a_peek_changes_nothing(epochs):
    loader = shuffled()
    for epoch in epochs:
        iter(loader)
        assert ids(loader, 1) == ids(loader, 1) == epoch[:1]
        assert ids(loader) == epoch


def test_a_peek_inside_a_loop_changes_nothing(epochs):
    loader = shuffled()
    for step, _ in enumerate(loader):
        next(iter(loader))
        assert step == 6 or loader.state_dict()["position"] == 8 * (step + 1)
    assert ids(loader) == epochs[1]


def test_an_epoch_of_one_step_still_advances():
    loader = shuffled(50, 50)
    assert ids(loader) != ids(loader)


def test_a_state_after_the_last_batch_resumes_at_the_next_epoch(epochs):
    loader, resumed = shuffled(), shuffled()
    ids(loader, len(loader))
    resumed.load_state_dict(loader.state_dict())
    assert ids(resumed) == epochs[1]


def test_a_loaded_position_survives_a_peek_and_set_epoch(epochs):
    loader, resumed = shuffled(), shuffled()
    ids(loader), ids(loader, 3)
    resumed.load_state_dict(loader.state_dict())
    assert resumed.state_dict() == loader.state_dict()
    next(iter(resumed))
    resumed.set_epoch(1)
    assert (len(resumed), resumed.epoch) == (7, 1)
    assert [ids(resumed), ids(resumed)] == [epochs[1][3:], epochs[2]]


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    st.integers(24, 200),
    st.lists(st.tuples(st.sampled_from([1, 2, 3, 4, 6]), st.integers(1, 9)), min_size=1, max_size=6),
    st.sampled_from(["global", "window", "weighted"]),
    st.sampled_from(["keep", "drop"]),
    st.booleans(),
)
def test_any_chain_of_resumes_equals_an_unbroken_run(rows, legs, kind, remainder, same_world):
    order = (
        fl.order.Weighted(range(rows))
        if kind == "weighted"
        else fl.order.Shuffled(1, 400 * (kind == "window") or None)
    )
    dataset, options = Numbered(rows), {"order": order, "remainder": remainder}
    sizes = [legs[0][0] if same_world else size for size, _ in legs]
    unbroken = world(dataset, 12 // sizes[0], sizes[0], **options)
    state, found = None, [[] for _ in range(len(legs) + 1)]
    for size, (_, steps) in zip(sizes, legs):
        if state and rows - state["position"] < size and remainder == "keep":
            size = 1  # No cut could give each rank a row.
        loaders = world(dataset, 12 // size, size, state, **options)
        found[state["epoch"] if state else 0] += global_batches(loaders, steps)
        state = common_state(loaders)
    for epoch, batches in enumerate(found):
        expected = global_batches(unbroken)
        settled = len(expected) if same_world or remainder == "drop" else len(expected) - 2
        assert batches[:settled] == expected[: min(settled, len(batches))]
        if epoch < state["epoch"]:
            assert sorted(flat(batches)) == sorted(flat(expected))


@pytest.mark.parametrize("world_size", [3, 6])
def test_resume_on_other_hardware_reads_nothing_again(world_size):
    unbroken = global_batches(world(Numbered(960), 6, 4, shuffle=True))
    first, dataset = world(Numbered(960), 6, 4, shuffle=True), Numbered(960)
    global_batches(first, 7)
    assert (
        global_batches(world(dataset, 24 // world_size, world_size, common_state(first), shuffle=True))
        == unbroken[7:]
    )
    assert sorted(np.concatenate(dataset.fetched)) == sorted(flat(unbroken[7:]))


def test_resume_in_a_new_process_with_a_random_transform(tmp_path, python):
    program = """
import itertools, json, sys, time, feedline as fl
def noise(batch):
    time.sleep(0.002)
    return {"noise": batch.seeds % 1000}
loader = fl.Loader(fl.open(sys.argv[1]).map(noise), 16, shuffle=True, seed=5)
state, steps = json.loads(sys.argv[2])
if state:
    loader.load_state_dict(state)
batches = [[batch["id"].tolist(), batch["noise"].tolist()] for batch in itertools.islice(loader, steps)]
print(json.dumps([batches, loader.state_dict()]))
"""
    numbered_store(tmp_path / "d", 1000)

    def run(state, steps):
        return json.loads(python(program, tmp_path / "d", json.dumps([state, steps])))

    head, state = run(None, 7)
    assert head + run(state, None)[0] == run(None, None)[0]


VIEWS = {
    "concat": lambda a, b: fl.concat([a, b]),
    "hstack": lambda a, b: fl.hstack([a, a.shuffle(1).rename({"id": "other"})]),
    "mix": lambda a, b: fl.mix([a, b], [1, 3], size=70),
    "split": lambda a, b: a.split(0.8, 0.2)[0],
    "stacked": lambda a, b: fl.concat([b, a]).shuffle(2).take(range(5, 90)).map(lambda x: {"id": -x["id"]}),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_resume_in_a_later_epoch_on_another_world(tmp_path, view):
    numbered_store(tmp_path / "a", 90, shard_size=200), fl.write({"id": np.arange(100, 130)}, tmp_path / "b")

    def loaders(world_size, state=None):
        dataset = view(fl.open(tmp_path / "a"), fl.open(tmp_path / "b"))
        return world(dataset, 6 // world_size, world_size, state, shuffle=True, remainder="drop")

    unbroken, first = loaders(2), loaders(2)
    assert global_batches(unbroken) == global_batches(first)
    head = global_batches(first, 4)
    assert head + global_batches(loaders(3, common_state(first))) == global_batches(unbroken)


def test_seeds_follow_seed_epoch_and_row_alone():
    def seeds(loader):
        return dict(flat(zip(batch.rows.tolist(), batch.seeds.tolist()) for batch in loader))

    loader = fl.Loader(Numbered(40), 7, shuffle=True, seed=1)
    first = seeds(loader)
    assert first == seeds(flat(world(Numbered(40), 2, 4, seed=1)))
    assert first == seeds(fl.Loader(Numbered(40), 5, order=fl.order.Shuffled(1)))
    others = [*seeds(loader).values(), *seeds(fl.Loader(Numbered(40), 7, seed=2)).values()]
    assert len({*first.values(), *others}) == 120


@pytest.mark.parametrize("row_bytes", [1, 1000])
def test_a_billion_rows_resume_without_memory_or_reading(row_bytes):
    dataset = Numbered(10**9, row_bytes)
    loader = fl.Loader(dataset, 64, shuffle=True)
    next(iter(loader))
    state = loader.state_dict() | {"position": 10**9 - 100}
    assert len(json.dumps(state)) < 400
    tracemalloc.start()
    loader.load_state_dict(state)
    sizes = list(map(len, ids(loader)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sizes == [64, 36]
    assert peak < 200_000
    assert sum(map(len, dataset.fetched)) == 64 + 100


def test_states_of_other_data_or_orders_are_refused(tmp_path):
    dataset = numbered_store(tmp_path / "a", 20)
    state = fl.Loader(dataset, 4, shuffle=True).state_dict()
    others = [
        (fl.Loader(fl.write({"id": np.arange(1, 21)}, tmp_path / "b"), 4, shuffle=True), "another dataset"),
        (fl.Loader(dataset.shuffle(0), 4, shuffle=True), "another dataset"),
        (fl.Loader(dataset, 4), "another order.*Shuffled.*Sequential"),
        (fl.Loader(dataset, 4, shuffle=True, seed=1), "seed is 0"),
        (fl.Loader(dataset, 4, order=fl.order.Shuffled(0, "1MB")), "window"),
    ]
    for loader, message in others:
        with pytest.raises(fl.FeedlineError, match=message):
            loader.load_state_dict(state)
    with pytest.raises(fl.FeedlineError, match="version 2"):
        fl.Loader(dataset, 4, shuffle=True).load_state_dict(state | {"version": 2})


def test_a_state_of_version_1_still_loads():
    state = {
        "version": 1,
        "dataset": "numbered 100",
        "rows": 100,
        "epoch": 1,
        "position": 2,
        "order": {"kind": "Shuffled", "seed": 7, "window": None},
        "memory": {"lanes": 1, "run": 1, "first_window": 1, "window": 1},
    }
    loader = fl.Loader(Numbered(100), 2, shuffle=True, seed=7)
    loader.load_state_dict(state)
    assert ids(loader, 1) == [[79, 52]]


def test_a_pickled_loader_goes_on_with_the_next_epoch(epochs):
    loader = shuffled()
    held = iter(loader)
    list(islice(held, 3))
    assert ids(pickle.loads(pickle.dumps(loader))) == epochs[1]
