import copy
import random

import numpy as np
import pytest
from loading import Numbered, flat

import feedline as fl

JUNK = [
    None,
    True,
    -1,
    0,
    1,
    2,
    3,
    7,
    40,
    41,
    2**62,
    2**63,
    10**30,
    0.5,
    float("nan"),
    "",
    "7",
    "AAAA",
    "é",
    b"x",
]
JUNK += [[], [1], {}, {1: 2}, np.arange(3)]
ORDERS = {
    "global": lambda: fl.order.Shuffled(0),
    "window": lambda: fl.order.Shuffled(0, 200),
    "weighted": lambda: fl.order.Weighted(range(40)),
    "partitioned": lambda: fl.order.Partitioned(0, microbatch=2),
    "grab": lambda: fl.order.GraB(0),
    "coordinated": lambda: fl.order.CDGraB(0),
}


def damage(state, rng):
    if not isinstance(state, dict) or not state or rng.random() < 0.02:
        if isinstance(state, str) and state and rng.random() < 0.6:
            at = rng.randrange(len(state))
            return state[:at] + rng.choice(["", "A", "/", "f"]) + state[at + 1 :]
        return copy.deepcopy(rng.choice(JUNK))
    key = rng.choice([*state, *(["memory", "position"] * 3 if "version" in state else [])])
    if rng.random() < 0.1:
        return {name: value for name, value in state.items() if name != key}
    return state | {key: damage(state.get(key), rng)}


def run(loader, steps=None):
    rows = []
    for batch in loader:
        rows.append(batch.rows.ravel().tolist())
        if loader.order.learns:
            loader.order.observe(np.sin(batch.rows[..., None] * [1.0, 2.0]))
        if len(rows) == steps:
            break
    return flat(rows)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", ORDERS)
def test_a_damaged_state_is_refused_or_gives_sound_epochs(kind):
    def make():
        return fl.Loader(Numbered(40), 2, order=ORDERS[kind](), rank="all", world_size=2)

    loader, rng, refused = make(), random.Random(0), 0
    first = run(loader)
    run(loader, 3)
    state = loader.state_dict()
    for _ in range(500):
        loader = make()
        try:
            loader.load_state_dict(damage(state, rng))
        except fl.FeedlineError:
            refused += 1
            assert run(loader) == first
            continue
        run(loader)
        rows = run(loader)
        assert len(rows) == 40
        assert set(rows) <= set(range(40)) if kind == "weighted" else sorted(rows) == list(range(40))
    assert 250 < refused < 500
