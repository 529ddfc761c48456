import pickle
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl


def ids(rows):
    return rows[:]["id"].tolist()


def test_views_stack_and_pickle(dataset):
    shuffled = dataset.shuffle(3)
    order = ids(shuffled)
    assert sorted(order) == list(range(200)) != order != ids(dataset.shuffle(4))
    view = shuffled.take(range(0, 200, 2)).take([4, 1, -1]).select(["id", "tokens"]).pad("tokens", 8)
    assert ids(view) == ids(pickle.loads(pickle.dumps(view))) == [order[8], order[2], order[198]]
    assert view[:].rows.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("sizes", "counts"), [((0.9, 0.1), [180, 20]), ((1 / 3,) * 3, [67, 66, 67]), ((195, 5), [195, 5])]
)
def test_split_has_every_row_once(dataset, sizes, counts):
    parts = [ids(part) for part in dataset.split(*sizes, seed=1)]
    assert list(map(len, parts)) == counts
    assert sorted(row for part in parts for row in part) == list(range(200))
    assert parts != [ids(part) for part in dataset.split(*sizes, seed=2)]


@pytest.mark.parametrize("seed", range(5))
def test_split_keeps_groups_together(dataset, seed):
    parts = dataset.split(0.8, 0.19, 0.01, seed=seed, by="group")
    groups = [set(part[:]["group"].tolist()) for part in parts]
    assert sum(map(len, groups)) == len(set.union(*groups)) == 23
    assert all(groups) and sum(map(len, parts)) == 200 and abs(len(parts[0]) - 160) <= 5
    assert (
        set(dataset.shuffle(1).split(0.8, 0.19, 0.01, seed=seed, by="group")[0][:]["group"].tolist())
        == groups[0]
    )


def test_split_refuses_sizes_that_lose_rows(dataset):
    with pytest.raises(ValueError, match="add up to 1"):
        dataset.split(0.8, 0.1)


def test_concat(dataset, columns, tmp_path):
    other = fl.write(dataset.take([7, 8]).cast({"id": "int8", "x": "float64"}), tmp_path / "other")
    both = fl.concat([other.select(other.schema.names[::-1]), dataset.take([]), dataset])
    batch = both[[201, 0, 2, 1, 15]]
    assert len(both) == 202
    assert batch["id"].tolist() == [199, 7, 0, 8, 13]
    assert batch["name"] == ["row 199", "row 7", "row 0", "row 8", "row 13"]
    assert batch.lengths["tokens"].tolist() == [3, 0, 0, 1, 6]
    np.testing.assert_array_equal(batch["x"], columns["x"][batch["id"]])
    assert both[[0]]["id"].dtype == np.int64 and both[[5]]["x"].dtype == np.float64


def test_concat_of_whole_stores(tmp_path):
    """Only some have nulls, one is empty, and one comes twice."""
    schema = pa.schema({"id": pa.int64(), "text": pa.large_string(), "tokens": pa.large_list(pa.int32())})
    tables = [
        pa.table(
            {
                "id": range(100 * part, 100 * part + rows),
                "text": [None if part == 2 and row % 3 else f"{part} {row}" for row in range(rows)],
                "tokens": [[part] * (row % 4) for row in range(rows)],
            },
            schema,
        )
        for part, rows in enumerate([30, 0, 70, 1])
    ]
    stores = [fl.write(table, tmp_path / str(part), shard_size=900) for part, table in enumerate(tables)]
    whole, expected = fl.concat([*stores, stores[0]]), pa.concat_tables([*tables, tables[0]])
    order = np.random.default_rng(0).permutation(len(expected))
    assert whole.take(order).to_arrow().to_pydict() == expected.take(order).to_pydict()
    assert pickle.loads(pickle.dumps(whole)).to_arrow().to_pydict() == expected.to_pydict()
    views = fl.concat([stores[2].take([69, 0, 1]).take([2, 0]), stores[3], stores[0].shuffle(4)])
    assert views[:]["id"].tolist() == [201, 269, 300, *stores[0].shuffle(4)[:]["id"]]
    assert views.to_arrow()["text"].to_pylist()[:3] == [None, "2 69", "3 0"]
    assert whole.pad("tokens", 5, -1)[[31, 3]]["tokens"].tolist() == [[2, -1, -1, -1, -1], [0, 0, 0, -1, -1]]


def test_concat_names_what_does_not_fit(dataset):
    with pytest.raises(ValueError, match="has the column 'group'"):
        fl.concat([dataset, dataset.select(["id", "x", "tokens", "name"])])
    with pytest.raises(ValueError, match="column 'id' is int64 in dataset 0 but string in dataset 1"):
        fl.concat([dataset.select("id"), dataset.select("name").rename({"name": "id"})])


def test_hstack(dataset):
    both = fl.hstack([dataset.select("id"), dataset.take(slice(None, None, -1)).select(["name", "tokens"])])
    assert both[1]["id"] == 1 and both[1]["name"] == "row 198"
    assert list(both.select("tokens")[:3]) == ["tokens"]
    with pytest.raises(ValueError, match="one length"):
        fl.hstack([dataset.select("id"), dataset.take([1]).select("x")])
    with pytest.raises(ValueError, match="more than one column is named 'id'"):
        fl.hstack([dataset, dataset.select("id")])


def test_mix_is_exact_even_and_fresh(dataset):
    parts = [dataset.take(range(10)), dataset.take(range(10, 50)), dataset.take(range(50, 200))]
    mixed = fl.mix(parts, [2, 1, 1], seed=5, size=120)
    loader = fl.Loader(mixed, batch_size=16)
    epochs = [[row for batch in loader for row in batch["id"].tolist()] for _ in range(5)]

    assert epochs[0] == ids(mixed) != ids(fl.mix(parts, [2, 1, 1], seed=6, size=120))
    owners = np.searchsorted([10, 50], epochs[0], side="right")
    for start in range(0, 120, 12):
        assert Counter(owners[start : start + 12].tolist()) == {0: 6, 1: 3, 2: 3}
    drawn = [row for epoch in epochs for row in epoch]
    passes = np.reshape([row for row in drawn if row < 10], (30, 10))
    assert (np.sort(passes) == np.arange(10)).all() and len(np.unique(passes, axis=0)) == 30
    assert sorted(row for row in drawn if row >= 50) == list(range(50, 200))


def test_filter_and_split_of_a_mix_stay_true_in_later_epochs(dataset):
    mixed = fl.mix([dataset.take(range(150)), dataset.take(range(150, 200))], [1, 1], size=60)

    def seen(view):
        loader = fl.Loader(view, 16)
        return {row for _ in range(4) for batch in loader for row in batch["id"].tolist()}

    assert seen(mixed.filter(lambda batch: batch["id"] % 2 == 0)) == {n for n in ids(mixed) if n % 2 == 0}
    train, test = mixed.split(0.5, 0.5)
    assert not seen(train) & seen(test)
    assert len(seen(mixed.shuffle(0))) > 60


def test_split_by_half_floats(dataset):
    halves, whole = (
        each.split(0.5, 0.5, by="group") for each in (dataset.cast({"group": "float16"}), dataset)
    )
    assert list(map(ids, halves)) == list(map(ids, whole))


def test_a_column_that_is_left_out_takes_its_padding_along(dataset):
    view = dataset.pad("tokens", 6).select("id").map(lambda row: {"tokens": np.ones(9)}, rows=True)
    assert view[:2]["tokens"].shape == (2, 9)


def test_a_map_of_no_rows_has_its_new_columns(dataset):
    empty = dataset.take([]).map(lambda batch: {"twice": 2 * batch["id"]})
    assert empty.select("twice").to_arrow().to_pydict() == {"twice": []}
    assert (
        dataset.take([]).map(lambda batch: {"top": batch["id"] / batch["id"].max()}).schema == dataset.schema
    )


def test_seeds_outside_a_loader_are_fresh_whatever_the_program_seeds(dataset):
    seen = set()
    for _ in range(3):
        random.seed(0)
        seen.add(int(dataset[:1].seeds[0]))
    assert len(seen) == 3
