"""Rows with nulls are Python values, and must find their way back to their column's type."""

import numpy as np
import pyarrow as pa
import pytest
import torch

import feedline as fl

TABLE = pa.table(
    {
        "score": pa.array([None, None, 0.1, 2.0], pa.float32()),
        "vector": pa.array([None, [0.1, None], [np.nan, None], [3.0, 4.0]], pa.list_(pa.float32(), 2)),
        "steps": pa.array([[0.1, None], [], [1.0], [2.0, 3.0]], pa.large_list(pa.float32())),
    }
)


@pytest.fixture(scope="module")
def holes(tmp_path_factory):
    return fl.write(TABLE, tmp_path_factory.mktemp("holes") / "store")


@pytest.mark.parametrize("rows", [[0], [0, 1], [1, 3], [3, 0], [0, 1, 2, 3]])
def test_collate_gives_what_indexing_gives(holes, rows):
    for given in ([holes[row] for row in rows], holes.__getitems__(rows)):
        batch = fl.collate(given)
        for name, expected in holes[rows].items():
            torch.testing.assert_close(
                batch[name], torch.from_numpy(expected), rtol=0, atol=0, equal_nan=True
            )


def test_a_function_of_rows_keeps_the_types(holes):
    for rows in (holes, holes.as_source()):
        found = rows.map(dict, rows=True).to_arrow()
        assert found.schema.types == TABLE.schema.types
        assert repr(found.to_pydict()) == repr(TABLE.to_pydict())


def test_a_function_of_rows_can_still_widen_a_column(holes):
    found = holes.map(lambda row: {"vector": [0.1, None]}, rows=True).to_arrow()
    assert found["vector"].to_pylist() == [[0.1, None]] * 4


@pytest.mark.parametrize("widen", [float, np.float64])
def test_nulls_do_not_undo_a_change_of_type(holes, widen):
    def widened(row):
        return {"score": None if row["score"] is None else widen(row["score"])}

    assert holes.map(widened, rows=True).to_arrow()["score"].type == pa.float64()


@pytest.mark.parametrize("change", [str, bool, np.float32])
def test_a_run_of_nulls_does_not_decide_the_type(tmp_path, change):
    values = [None] * 1500 + [1, 2] + [None] * 1500
    changed = fl.write({"x": values}, tmp_path / "store").map(
        lambda row: {"x": None if row["x"] is None else change(row["x"])}, rows=True
    )
    expected = pa.array([None if value is None else change(value) for value in values])
    for rows in (changed, fl.write(changed, tmp_path / "changed")):
        assert rows.to_arrow()["x"].combine_chunks().equals(expected)


def test_a_functions_own_lists_have_one_type_with_or_without_nulls(tmp_path):
    dataset = fl.write(pa.table({"x": pa.array([[1], None], pa.list_(pa.int8()))}), tmp_path / "store")
    ended = dataset.map(lambda row: {"x": [2] if row["x"] is None else [*row["x"].tolist(), 2]}, rows=True)
    assert ended[:1]["x"].dtype == ended[:]["x"].dtype == np.int64
