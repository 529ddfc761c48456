import numpy as np
from loading import ids, world

import feedline as fl


def test_killed_at_four_ranks_and_resumed_at_three(dataset, torchrun):
    torchrun("regression.py", 4, 13, survives=False)
    resumed = torchrun("regression.py", 3)
    weight, loader = np.zeros((3, 1)), fl.Loader(dataset.take(range(94)), 12, shuffle=True)
    for _ in range(3):
        for batch in loader:
            weight -= 0.005 * 2 * batch["x"].T @ (batch["x"] @ weight - batch["y"])
    assert np.abs(weight.ravel() - [1, -2, 3]).max() > 0.01  # Not converged, so the order matters.
    for found in resumed:
        assert found["steps"] == 24 - 10
        np.testing.assert_allclose(found["weight"], weight.ravel(), rtol=1e-5)


def test_evaluation_workers_and_learned_orders_on_four_ranks(dataset, torchrun):
    each_rank = torchrun("process_group.py", 4)
    for found, loader in zip(each_rank, world(dataset, 4, 4, shuffle=True)):
        assert np.sum(found["sums"], axis=0).tolist() == [97, sum(range(97))]
        assert found["workers"] == [ids(loader), ids(loader)]
    for name in ("CDGraB", "GraB"):
        loader = fl.Loader(dataset, 3, order=getattr(fl.order, name)(0), rank="all", world_size=4)
        steps = [loader.order.observe(batch["x"]) or batch["id"] for _ in range(3) for batch in loader]
        for found, expected in zip(each_rank, np.hstack(steps).tolist()):
            assert found[name] == [expected] * len(found[name])
