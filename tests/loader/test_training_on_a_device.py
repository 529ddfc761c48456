"""What a training loop does with its batches. Each test also runs on the CPU, where it can."""

import numpy as np
import pytest
import torch

import feedline as fl

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, cuda])]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    columns = {
        "x": np.random.default_rng(0).integers(-9, 9, (96, 3)).astype(np.float64),
        "tokens": [np.arange(1, 1 + row % 7) for row in range(96)],
        "name": [f"n{row}" for row in range(96)],
    }
    return fl.write(columns, tmp_path_factory.mktemp("devices") / "d")


@pytest.mark.parametrize("device", DEVICES)
def test_masks_and_lengths_follow_their_column(dataset, device):
    for batch in fl.Loader(dataset, 5, shuffle=True, device=device):
        mask, lengths = batch.mask("tokens"), batch.lengths["tokens"]
        assert mask.device.type == lengths.device.type == device
        assert torch.equal(mask, batch["tokens"] > 0)
        assert lengths.tolist() == (batch.rows % 7).tolist()
        assert batch["name"] == [f"n{row}" for row in batch.rows]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("learned", [fl.order.GraB, fl.order.PairBalance, fl.order.CDGraB])
def test_an_order_learns_the_same_from_tensors_as_from_arrays(dataset, device, learned):
    def epochs(**options):
        order, seen = learned(0), []
        loader = fl.Loader(dataset.select(["x"]), 4, order=order, **options)
        for _ in range(3):
            for batch in loader:
                order.observe(batch["x"])
                seen += batch.rows.tolist()
        return seen

    assert epochs(device=device) == epochs()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("resident", [False, True])
def test_batches_can_be_changed_in_place_under_autograd(dataset, device, resident):
    weight = torch.ones(3, dtype=torch.float64, device=device, requires_grad=True)
    loss = 0
    for batch in fl.Loader(dataset.select(["x"]), 4, device=device, resident=resident):
        batch["x"] += 1
        loss = loss + (batch["x"] * weight).sum()
    loss.backward()
    assert weight.grad.tolist() == (dataset[:]["x"] + 1).sum(0).tolist()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{}, {"rank": "all", "world_size": 2, "remainder": "pad"}])
def test_odd_arrays_reach_the_device_as_they_are(dataset, device, options):
    def odd(batch):
        x = batch["x"]
        return {"flag": x > 0, "turned": x[:, ::-1], "none": x[:, :0], "byte": x[:, 0].astype(np.int8)}

    view = dataset.map(odd)
    moved = list(fl.Loader(view, 1, device=device, **options))
    for found, expected in zip(moved, fl.Loader(view, 1, **options), strict=True):
        for name in expected.keys() - {"name"}:
            np.testing.assert_array_equal(found[name].cpu().numpy(), expected[name], strict=True)


@pytest.mark.gpu
@cuda
@pytest.mark.parametrize("resident", [False, True])
def test_the_loop_runs_ahead_of_the_device(dataset, resident):
    loader = fl.Loader(dataset.select(["x"]) if resident else dataset, 8, device="cuda", resident=resident)

    def epoch():
        for batch in loader:
            if not resident:
                assert batch.mask("tokens").is_cuda and batch.lengths["tokens"].is_cuda

    epoch()
    torch.cuda.synchronize()
    torch.cuda._sleep(4_000_000_000)
    epoch()
    assert not torch.cuda.current_stream().query(), "something waited for the device"
    torch.cuda.synchronize()


@pytest.mark.gpu
@cuda
def test_device_memory_does_not_grow_with_the_epochs(tmp_path):
    loader = fl.Loader(fl.write({"x": np.ones((4096, 4096), np.float32)}, tmp_path / "d"), 64, device="cuda")
    before = torch.cuda.memory_reserved()
    for _ in range(30):
        assert sum(batch["x"].sum().item() for batch in loader) == 4096 * 4096
    assert torch.cuda.memory_reserved() - before < 4 * 4096 * 4096 * 4
