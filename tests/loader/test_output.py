import numpy as np
import pyarrow as pa
import pytest
import torch

import feedline as fl

DENSE = {
    "id": np.arange(24, dtype=np.int32),
    "token": np.arange(2**16 - 24, 2**16, dtype=np.uint16),
    "half": np.linspace(0, 1, 24, dtype=np.float16),
    "image": np.arange(24 * 6, dtype=np.uint8).reshape(24, 2, 3),
}
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, cuda])]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    other = {
        "name": [f"n{i}" for i in range(24)],
        "tokens": [np.arange(i % 5, dtype=np.int32) for i in range(24)],
    }
    return fl.write(DENSE | other | {"wide": np.full(24, 1e300)}, tmp_path_factory.mktemp("output") / "d")


def test_torch(dataset):
    for batch in fl.Loader(dataset, 5, shuffle=True, output="torch"):
        for name, values in DENSE.items():
            torch.testing.assert_close(batch[name], torch.from_numpy(values[batch.rows]), rtol=0, atol=0)
        assert batch["wide"].tolist() == [1e300] * len(batch.rows)
        assert batch["name"] == [f"n{row}" for row in batch.rows]
        assert torch.equal(batch.mask("tokens").sum(1), torch.from_numpy(batch.rows % 5))


def test_arrow_is_unpadded_and_can_mark_filler(dataset):
    assert pa.Table.from_batches(fl.Loader(dataset, 5, output="arrow")).equals(dataset.to_arrow())
    *_, last = fl.Loader(dataset, 5, output="arrow", remainder="pad")
    assert last["valid"].to_pylist() == [True] * 4 + [False]


def test_pad_does_not_overwrite_a_column(dataset):
    with pytest.raises(ValueError, match="'valid'"):
        list(fl.Loader(dataset.rename({"id": "valid"}), 5, remainder="pad"))


def test_simulated_ranks_add_a_leading_axis(dataset):
    loader = fl.Loader(dataset, 5, rank="all", world_size=2, output="torch")
    first, _ = loader
    assert first["image"].shape == (2, 5, 2, 3)
    assert first["name"][1][0] == "n5"
    assert first.rows.shape == first.seeds.shape == first.lengths["tokens"].shape == (2, 5)
    assert first.mask("tokens").shape == first["tokens"].shape == (2, 5, 4)
    assert loader.stats.dropped == 4


def test_batches_stay_intact_when_kept_or_changed(dataset):
    loader = fl.Loader(dataset, 2)
    for batch in loader:
        assert np.array_equal(batch["image"], DENSE["image"][batch.rows])
        batch["image"][:] = 0
    assert np.array_equal(np.concatenate([batch["image"] for batch in list(loader)]), DENSE["image"])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize(("rank", "order"), [(1, fl.order.Partitioned(0)), ("all", fl.order.Shuffled(0))])
def test_batches_on_a_device_equal_those_on_the_host(dataset, device, resident, rank, order):
    options = {"order": order, "rank": rank, "world_size": 2, "remainder": "pad"}
    host = fl.Loader(dataset.select(list(DENSE)), 5, **options)
    moved = fl.Loader(dataset.select(list(DENSE)), 5, device=device, resident=resident, **options)
    for _ in range(2):
        for found, expected in zip(moved, host, strict=True):
            assert list(found) == list(expected)
            assert np.array_equal(found.seeds, expected.seeds)
            for name, values in expected.items():
                assert found[name].device.type == device
                assert np.array_equal(found[name].cpu(), values)


@pytest.mark.gpu
@cuda
def test_copies_do_not_overtake_a_slow_step(tmp_path):
    values = np.arange(4096, dtype=np.float32)[:, None].repeat(8192, axis=1)
    sums = []
    for batch in fl.Loader(fl.write({"x": values}, tmp_path / "d"), 64, device="cuda"):
        torch.cuda._sleep(5_000_000)
        sums.append(batch["x"].double().mean(dim=1))
    assert torch.cat(sums).tolist() == list(range(4096))


def test_resident_rows_refuse_what_they_cannot_keep(dataset):
    noisy = dataset.select(["id"]).map(lambda batch: {"noise": batch.seeds})
    for view, message in ((noisy, "freeze"), (dataset.select(["tokens"]), "fixed shape")):
        with pytest.raises(ValueError, match=message):
            list(fl.Loader(view, 4, device="cpu", resident=True))


def test_a_missing_device_is_named(dataset):
    with pytest.raises(fl.FeedlineError, match="device='abacus'"):
        list(fl.Loader(dataset, 4, device="abacus"))
