import copy
import pickle

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl


def padded(rows, length=None, value=0, side="right"):
    length = max(map(len, rows), default=0) if length is None else length
    fills = [[value] * (length - len(row)) for row in rows]
    return [list(row) + fill if side == "right" else fill + list(row) for row, fill in zip(rows, fills)]


def test_one_row_is_an_unpadded_dict(dataset, columns):
    for index in (0, 13, np.uint8(199), -1):
        row = dataset[index]
        assert list(row) == list(columns)
        for name, values in columns.items():
            np.testing.assert_array_equal(row[name], values[index])
    assert dataset[13]["tokens"].dtype == np.int32
    assert [row["name"] for row in dataset] == columns["name"]


@pytest.mark.parametrize(
    "index",
    [
        [5, 199, 5, 0],
        slice(3, 90, 7),
        slice(None, None, -1),
        np.array([-1, -200]),
        np.arange(200) % 3 == 0,
        [],
    ],
)
def test_several_rows_are_a_batch(dataset, columns, index):
    rows = np.arange(200)[index]
    batch = dataset[index]
    tokens = [columns["tokens"][row] for row in rows]

    assert isinstance(batch, fl.Batch)
    assert batch.rows.tolist() == batch["id"].tolist() == rows.tolist()
    np.testing.assert_array_equal(batch["x"], columns["x"][rows], strict=True)
    assert batch["name"] == [f"row {row}" for row in rows]
    assert batch["tokens"].tolist() == padded(tokens)
    assert batch.lengths["tokens"].tolist() == list(map(len, tokens))
    np.testing.assert_array_equal(batch.mask("tokens"), batch["tokens"] > 0)


@pytest.mark.parametrize("index", [200, -201, [0, 200], [-201], np.array([2**64 - 1], np.uint64)])
def test_rows_outside_are_index_errors(dataset, index):
    with pytest.raises(IndexError, match="outside a dataset of 200 rows"):
        dataset[index]


@pytest.mark.parametrize("index", ["id", 1.5, [0.5], [[1]], [True, False]])
def test_other_indices_are_type_errors(dataset, index):
    with pytest.raises(TypeError, match="rows are picked by"):
        dataset[index]


@pytest.mark.parametrize(
    "options", [{"length": 9}, {"value": -100}, {"side": "left", "value": 7, "length": 6}]
)
def test_pad_holds_in_views_and_in_stores(dataset, columns, options, tmp_path):
    view = dataset.pad("tokens", **options)
    for each in (
        view,
        fl.write(view, tmp_path / "store"),
        fl.concat([view.take([]), view]),
        view.map(lambda b: {}),
    ):
        batch = each[:20]
        assert batch["tokens"].tolist() == padded(columns["tokens"][:20], **options)
        assert (
            batch["tokens"][batch.mask("tokens")].tolist() == np.concatenate(columns["tokens"][:20]).tolist()
        )


def test_pad_never_cuts(dataset):
    with pytest.raises(fl.RecordError, match="row 6, column 'tokens': expected at most 5 items.*found 6"):
        dataset.pad("tokens", 5)[[1, 6]]
    with pytest.raises(ValueError, match="cannot be padded with 0.5"):
        dataset.pad("tokens", value=0.5)
    with pytest.raises(ValueError, match="only ragged columns"):
        dataset.pad("name")


def test_nulls_among_numbers(tmp_path):
    table = pa.table({"f": [1.5, None], "i": [None, 2], "v": [[1, None], None], "b": [True, None]})
    dataset = fl.write(table, tmp_path / "store")

    np.testing.assert_array_equal(dataset.select("f")[:]["f"], [1.5, np.nan])
    for name in "ivb":
        with pytest.raises(fl.FeedlineError, match=f"column '{name}'.*fill_null"):
            dataset.select(name)[:]
    batch = dataset.fill_null({"i": -1, "v": 9, "b": False})[:]
    assert [batch[name].tolist() for name in "ivb"] == [[-1, 2], [[1, 9], [0, 0]], [True, False]]
    assert batch.lengths["v"].tolist() == [2, 0]
    assert list(dataset) == table.to_pylist()


def test_a_batch_owns_its_memory(dataset, columns):
    for view in (dataset, dataset.cast({"x": "float64"})):
        batch = view[:4]
        batch["x"][:] = batch["tokens"][:] = -1
        np.testing.assert_array_equal(view[:4]["x"], columns["x"][:4])


def test_a_batch_survives_copies_and_says_what_a_rebuild_lost(dataset):
    batch = dataset[[3, 4]]
    for same in (pickle.loads(pickle.dumps(batch)), copy.copy(batch), batch.copy()):
        assert same.rows.tolist() == [3, 4]
        assert same.seeds.tolist() == batch.seeds.tolist()
        assert same.mask("tokens").sum() == 7
    rebuilt = fl.Batch(dict(batch))
    assert rebuilt["name"] == batch["name"]
    for attribute in ("rows", "seeds", "lengths"):
        with pytest.raises(AttributeError, match="rebuilt"):
            getattr(rebuilt, attribute)


def test_seeds_are_fresh_outside_a_loader(dataset):
    assert len({*dataset[:50].seeds, *dataset[:50].seeds}) == 100


def test_to_gives_tensors_and_masks_follow(dataset):
    import torch

    batch = dataset[[1, 3]].to("cpu")
    assert batch["x"].dtype == torch.float32
    assert torch.equal(batch.mask("tokens"), torch.tensor([[True, False, False], [True, True, True]]))


def test_collate_pads_like_a_batch(dataset):
    view = dataset.pad("tokens", value=-1, side="left")
    for rows in ([2, 6, 0], [3, 10]):
        batch, expected = fl.collate([view[row] for row in rows]), view[rows]
        assert batch.rows.tolist() == rows
        assert batch["name"] == expected["name"]
        for name in ("id", "x", "tokens"):
            np.testing.assert_array_equal(batch[name].numpy(), expected[name], strict=True)
        assert batch.mask("tokens").tolist() == expected.mask("tokens").tolist()
