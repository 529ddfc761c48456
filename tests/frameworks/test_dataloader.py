import pytest
import torch
from loading import flat, ids
from PIL import Image
from torch.utils.data import DataLoader

import feedline as fl

pytestmark = [pytest.mark.filterwarnings(f"ignore:.*{text}") for text in ("worker processes", "fork")]


def make(dataset):
    return fl.Loader(dataset, 5, shuffle=True, rank=1, world_size=2, output="torch")


@pytest.mark.parametrize(
    ("context", "workers", "persistent"),
    [(None, 0, False), ("fork", 4, False), ("fork", 3, True), ("spawn", 2, True), ("forkserver", 2, False)],
)
def test_workers_give_the_loaders_own_epochs(dataset, context, workers, persistent):
    plain = make(dataset)
    options = {"num_workers": workers, "multiprocessing_context": context, "persistent_workers": persistent}
    wrapped = DataLoader(make(dataset), batch_size=None, **options)
    assert len(wrapped) == len(plain)
    for _ in range(2 if context == "forkserver" else 3):
        torch.manual_seed(0)  # So the workers' seeds cannot tell the epochs apart.
        for found, expected in zip(wrapped, plain, strict=True):
            assert torch.equal(found["x"], expected["x"])
            assert found.seeds.tolist() == expected.seeds.tolist()


@pytest.mark.parametrize("context", [None, "spawn"])
def test_workers_that_are_not_forked_start_in_a_new_program(dataset, python, context):
    program = f"""
import sys, torch, feedline as fl
loader = fl.Loader(fl.open(sys.argv[1]), 5, shuffle=True)
wrapped = torch.utils.data.DataLoader(loader, None, num_workers=1, multiprocessing_context={context!r})
print([batch["id"].tolist() for batch in wrapped])
"""
    assert python(program, dataset.path).strip() == str(ids(fl.Loader(dataset, 5, shuffle=True)))


def test_workers_keep_to_the_limits_of_their_parent(tmp_path, monkeypatch):
    Image.new("RGB", (20, 20)).save(tmp_path / "a.png")
    stored = fl.write({"image": [(tmp_path / "a.png").read_bytes()]}, tmp_path / "s")
    monkeypatch.setattr(fl.limits, "image_pixels", 100)
    loader = fl.Loader(stored.map(fl.image.decode("image", 8)), 1)
    with pytest.raises(Exception, match="image_pixels"):
        list(DataLoader(loader, batch_size=None, num_workers=1))


def test_a_worker_runs_a_function_that_asks_for_processes(dataset):
    view = dataset.map(lambda row: {"id": 2 * row["id"]}, rows=True, processes=2)
    wrapped = DataLoader(fl.Loader(view, 50), None, num_workers=1, multiprocessing_context="fork")
    assert flat(ids(wrapped)) == list(range(0, 194, 2))


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_follow_a_loaded_state_and_set_epoch(dataset, persistent):
    plain, loader = make(dataset), make(dataset)
    epochs = [ids(plain) for _ in range(3)]
    plain.set_epoch(1, step=3)
    wrapped = DataLoader(loader, batch_size=None, num_workers=2, persistent_workers=persistent)
    loader.load_state_dict(plain.state_dict())
    assert [ids(wrapped), ids(wrapped)] == [epochs[1][3:], epochs[2]]
    loader.set_epoch(0)
    assert ids(wrapped) == epochs[0]
    with pytest.raises(fl.FeedlineError, match="Loader itself"):
        loader.state_dict()
    assert ids(DataLoader(loader, batch_size=None, num_workers=3)) == epochs[1]
    assert ids(loader) == epochs[2]


def test_a_learned_order_is_refused_in_workers(dataset):
    with pytest.raises(Exception, match="learned order"):
        list(DataLoader(fl.Loader(dataset, 4, order=fl.order.GraB()), batch_size=None, num_workers=1))


def test_a_dataset_works_with_pytorchs_own_sampler(dataset):
    dataset[0]
    batches = DataLoader(dataset, 8, shuffle=True, collate_fn=fl.collate, num_workers=2)
    assert sorted(flat(ids(batches))) == list(range(97))
