import numpy as np
import pytest

import feedline as fl


@pytest.fixture(scope="module")
def sequences(tmp_path_factory):
    lengths = np.random.default_rng(0).integers(1, 901, 5000)
    rows = [np.full(length, row, np.int32) for row, length in enumerate(lengths)]
    return fl.write({"input_ids": rows}, tmp_path_factory.mktemp("budget") / "tokens")


def test_token_budget_across_ranks(sequences):
    order = fl.order.ByLength("input_ids", 4096)
    ranks = [list(fl.Loader(sequences, order=order, rank=rank, world_size=3)) for rank in range(3)]
    batches = [batch for rank in ranks for batch in rank]
    assert len(set(map(len, ranks))) == 1
    assert max(batch["input_ids"].size for batch in batches) <= 4096
    assert sorted(row for batch in batches for row in batch["input_ids"][:, 0]) == list(range(5000))

    def filled(batches):
        return np.concatenate([batch.mask("input_ids").ravel() for batch in batches]).mean()

    assert filled(batches) > 0.95 and filled(fl.Loader(sequences, 8, shuffle=True)) < 0.65


def test_an_example_over_the_budget_is_named(sequences):
    first = next(row.position for row in sequences if len(row["input_ids"]) > 800)
    with pytest.raises(fl.RecordError, match=f"row {first}, .*max_tokens"):
        list(fl.Loader(sequences, order=fl.order.ByLength("input_ids", 800)))
