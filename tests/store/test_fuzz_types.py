import random

import pytest
from random_tables import random_table

import feedline as fl


@pytest.mark.parametrize("seed", range(60))
def test_any_table_comes_back_in_any_order(tmp_path, seed):
    r = random.Random(seed)
    table = random_table(r, r.choice([0, 1, 7, 150]), 6)
    dataset = fl.write(table, tmp_path / "store", shard_size=r.choice([3000, 10**8]))
    rows = table.to_pylist()

    assert dataset.schema == table.schema
    assert dataset.to_arrow().to_pylist() == rows
    picks = r.choices(range(len(rows)), k=len(rows))
    picked = dataset.take(picks).to_arrow()
    picked.validate(full=True)
    assert picked.schema == table.schema
    assert picked.to_pylist() == [rows[pick] for pick in picks]
    assert fl.concat([dataset, dataset]).take(picks + [-1] * bool(rows)).to_arrow().to_pylist() == [
        *picked.to_pylist(),
        *rows[-1:],
    ]
