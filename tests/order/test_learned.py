import io

import numpy as np
import pytest
import torch
from loading import Numbered, ids

import feedline as fl

KINDS = [fl.order.GraB, fl.order.PairBalance, fl.order.CDGraB]


def simulated(order, rows, world_size, batch_size):
    return fl.Loader(Numbered(rows), batch_size, order=order, rank="all", world_size=world_size)


def run_epoch(loader, vectors):
    """The order of the epoch, as `[ranks, share]`."""
    seen = []
    for batch in loader:
        loader.order.observe(vectors[batch.rows])
        seen.append(batch.rows)
    return np.concatenate(seen, axis=-1)


def by_the_papers(kind, orders, vectors, means):
    """The next orders, one vector at a time."""
    totals = np.zeros((len(orders), vectors.shape[1]))
    fronts, backs = [[] for _ in orders], [[] for _ in orders]
    for place in range(0, orders.shape[1], 1 if kind is fl.order.GraB else 2):
        for worker, order in enumerate(orders):
            total = totals[0 if kind is fl.order.CDGraB else worker]
            rows = order[place : place + (1 if kind is fl.order.GraB else 2)]
            z = vectors[rows[0]] - (means[worker] if kind is fl.order.GraB else vectors[rows[1]])
            sign = 1 if total @ z <= 0 else -1
            total += sign * z
            for row, own in zip(rows, (sign, -sign)):
                (fronts if own > 0 else backs)[worker].append(row)
    return np.array([front + back[::-1] for front, back in zip(fronts, backs)])


@pytest.mark.parametrize("convert", [np.array, torch.tensor, lambda x: torch.tensor(x).bfloat16()])
@pytest.mark.parametrize("batch_size", [1, 2, 4])
def test_worked_case(batch_size, convert):
    vectors = convert([(3, 0), (1, 1), (0, 2), (2, -1), (1, 2), (-1, 0), (0, 1), (4, 1)])
    loader = simulated(fl.order.CDGraB(0, shuffle=False), 8, 2, batch_size)
    assert run_epoch(loader, vectors).tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert (run_epoch(loader, vectors) % 4).tolist() == [[0, 2, 3, 1], [1, 3, 2, 0]]


@pytest.mark.parametrize("kind", KINDS)
def test_equals_the_papers_rules(kind):
    vectors = np.random.default_rng(0).normal(1, 1, (92, 7))
    loader = simulated(kind(4), 92, 3, 5)
    orders, means = run_epoch(loader, vectors), np.zeros((3, 7))
    assert np.array_equal(orders, fl.order.shares(92, 3, seed=4))
    for _ in range(3):
        expected, means = by_the_papers(kind, orders, vectors, means), vectors[orders].mean(axis=1)
        orders = run_epoch(loader, vectors)
        assert np.array_equal(orders, expected)


@pytest.mark.parametrize(
    ("world_size", "kind", "low", "high"),
    [
        (5, fl.order.PairBalance, 4, 7),
        (5, fl.order.GraB, 2.8, 5),
        (5, fl.order.CDGraB, 1.6, 3),
        (100, fl.order.PairBalance, 12, 23),
        (100, fl.order.GraB, 10, 19),
        (100, fl.order.CDGraB, 1.5, 2.6),
    ],
)
def test_herding_bounds(world_size, kind, low, high):
    vectors = np.random.default_rng(0).random((20_000, 16))
    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors -= vectors.mean(axis=0)
    loader = simulated(kind(0), 20_000, world_size, 100)
    bounds = [np.abs(vectors[run_epoch(loader, vectors)].sum(axis=0).cumsum(axis=0)).max() for _ in range(16)]
    assert 30 < bounds[0] < 75
    assert low < bounds[15] < high


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rank", "world_size"), [("all", 2), (0, 1)])
def test_resumes_from_every_step(kind, rank, world_size):
    vectors = np.random.default_rng(1).normal(size=(24, 3)).astype(np.float32)

    def make():
        return fl.Loader(Numbered(24), 3, order=kind(0), rank=rank, world_size=world_size)

    loader = make()
    unbroken = np.concatenate([run_epoch(loader, vectors) for _ in range(3)], axis=-1)
    state, seen = make().state_dict(), []
    for _ in range(3 * len(loader)):
        loader = make()
        loader.load_state_dict(state)
        batch = next(iter(loader))
        loader.order.observe(vectors[batch.rows])
        seen.append(batch.rows)
        torch.save(loader.state_dict(), file := io.BytesIO())
        state = torch.load(io.BytesIO(file.getvalue()))
    assert np.array_equal(np.concatenate(seen, axis=-1), unbroken)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_independent_ranks_equal_simulated_ones_and_keep_their_own_state(kind):
    vectors = np.random.default_rng(2).normal(size=(40, 3))
    together = simulated(kind(0), 40, 2, 4)
    alone = [fl.Loader(Numbered(40), 4, order=kind(0), rank=rank, world_size=2) for rank in range(2)]
    for _ in range(3):
        assert np.array_equal(run_epoch(together, vectors), [run_epoch(each, vectors) for each in alone])
    with pytest.raises(ValueError, match="rank 0, not of rank 1"):
        alone[1].load_state_dict(alone[0].state_dict())


def test_microbatches_are_balanced_whole():
    loader = fl.Loader(Numbered(24), 6, order=fl.order.PairBalance(shuffle=False, microbatch=3))
    for _ in loader:
        loader.order.observe(np.array([[1.0], [0.0]]))
    assert np.ravel(ids(loader))[::3].tolist() == [0, 9, 12, 21, 18, 15, 6, 3]


def test_a_peek_or_an_epoch_left_early_loses_no_row():
    vectors = np.random.default_rng(3).normal(size=(20, 2))
    loader = fl.Loader(Numbered(20), 3, order=fl.order.PairBalance(0))
    first = next(iter(loader)).rows
    for step, batch in enumerate(loader):
        assert step or np.array_equal(batch.rows, first)
        if step == 3:
            break
        loader.order.observe(vectors[batch.rows])
    assert sorted(run_epoch(loader, vectors)) == list(range(20))


def test_bad_gradients_are_refused():
    order = fl.order.GraB(0)
    loader = fl.Loader(Numbered(12), 4, order=order)
    with pytest.raises(ValueError, match="no batch is waiting"):
        order.observe(np.ones((4, 2)))
    epoch = iter(loader)
    next(epoch)
    order.observe(np.ones((4, 2)))
    next(epoch)
    for bad in (np.ones(2), np.ones((3, 2)), np.ones((4, 3)), np.ones((1, 4, 2))):
        with pytest.raises(ValueError, match=r"shape.*needs \[4, 2\]"):
            order.observe(bad)
    for bad in (None, np.full((4, 2), np.nan), [[1], [2, 3]]):
        with pytest.raises(fl.FeedlineError, match="gradients"):
            order.observe(bad)
    with pytest.raises(ValueError, match="gradients are missing"):
        loader.state_dict()
    list(epoch)
    with pytest.raises(ValueError, match="observed 1 of the 3 batches"):
        list(loader)


def test_coordination_needs_a_process_group():
    loader = fl.Loader(Numbered(8), 2, order=fl.order.CDGraB(0), rank=0, world_size=2)
    with pytest.raises(ValueError, match="init_process_group"):
        run_epoch(loader, np.ones((8, 2)))


def test_per_example_gradients_equal_one_backward_pass_each():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))
    model[0].bias.requires_grad_(False)
    x, y, loss = torch.randn(5, 3), torch.tensor([0, 1, 1, 0, 1]), torch.nn.functional.cross_entropy
    trained = [each for each in model.parameters() if each.requires_grad]
    expected = [torch.autograd.grad(loss(model(x[[i]]), y[[i]]), trained) for i in range(5)]
    found = fl.per_example_gradients(model, loss, x, y, set_grad=True)
    torch.testing.assert_close(
        found, torch.stack([torch.cat([g.ravel() for g in each]) for each in expected])
    )
    torch.testing.assert_close(
        [each.grad for each in trained], list(torch.autograd.grad(loss(model(x), y), trained))
    )
