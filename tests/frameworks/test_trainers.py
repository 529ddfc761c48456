from collections import Counter

from loading import flat, ids, world


def test_lightning_accelerate_and_the_trainer_shard_once_and_resume(dataset, torchrun):
    each_rank = torchrun("trainers.py", 2)
    for found, loader in zip(each_rank, world(dataset, 8, 2, shuffle=True)):
        unbroken = flat(ids(loader) for _ in range(3))
        assert "a second time" in found.pop("sharded twice")
        assert len(found) == 13
        for name in found.keys() - {"stock trainer"}:
            assert found[name] == unbroken[int(name.partition(" from ")[2] or 0) :], name
    # Given a Dataset, the Trainer does the sharding itself, and repeats rows to fill its last step.
    first_epoch = Counter(flat(flat(found["stock trainer"][:7] for found in each_rank)))
    assert set(first_epoch) == set(range(97))
    assert first_epoch.total() <= 7 * 16
