"""Values that come from Python objects arrive as they were."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

import feedline as fl


def test_a_generator_may_refill_its_row(tmp_path):
    def rows():
        row = {"array": np.zeros(2), "list": []}
        for number in range(3):
            row["array"][:], row["list"][:], row["number"] = number, [number], number
            yield row

    expected = [{"array": [n, n], "list": [n], "number": n} for n in range(3)]
    assert fl.write(rows(), tmp_path / "s").to_arrow().to_pylist() == expected


def test_collate_keeps_nanoseconds(tmp_path):
    dataset = fl.write({"time": np.array([1, 2], "M8[ns]")}, tmp_path / "s")
    assert [time.value for time in fl.collate([dataset[0], dataset[1]])["time"]] == [1, 2]


def test_times_with_and_without_a_zone_are_refused(tmp_path):
    aware = datetime(2020, 1, 1, tzinfo=UTC)
    with pytest.raises(fl.FeedlineError, match="with and without a time zone"):
        fl.write({"time": [aware.replace(tzinfo=None), aware]}, tmp_path / "s")


def test_a_structured_array_keeps_its_fields(tmp_path):
    points = np.array([(2**60 + 1, 0.5)], [("id", "i8"), ("x", "f4")])
    assert fl.write({"point": points}, tmp_path / "s")[0]["point"] == {"id": 2**60 + 1, "x": 0.5}


@pytest.mark.parametrize(
    ("data", "message"), [(pd.DataFrame({"odd": [1, "x"]}), "column odd"), (pd.Series([1]), "to_frame")]
)
def test_pandas_data_that_cannot_be_kept_is_refused_by_name(tmp_path, data, message):
    with pytest.raises(fl.FeedlineError, match=message):
        fl.write(data, tmp_path / "s")


def test_categories_may_outgrow_the_indices_that_pandas_chose(tmp_path):
    names = [f"c{number}" for number in range(200)]
    first, second = (pd.DataFrame({"kind": pd.Categorical(part)}) for part in (names[:100], names[100:]))
    parts = [fl.write(first, tmp_path / "first"), fl.write(second, tmp_path / "second")]
    assert fl.concat(parts).to_arrow()["kind"].to_pylist() == names
    assert fl.concat([parts[0]] * 2).schema == parts[0].schema
    assert fl.write(second, tmp_path / "first", "append").to_arrow()["kind"].to_pylist() == names


def test_a_batch_of_empty_lists_is_padded_like_any_other(dataset):
    view = dataset.map(lambda row: {"hits": [7] * int(row["id"] > 20)}, rows=True)
    assert view[:2]["hits"].shape == view[:2].mask("hits").shape == (2, 0)
    assert view.pad("hits", 2, -1)[20:22]["hits"].tolist() == [[-1, -1], [7, -1]]
    assert {batch["hits"].dtype.name for batch in fl.Loader(view, 4)} == {"int64"}


def test_ragged_rows_of_vectors_without_values(tmp_path):
    batch = fl.write({"x": [np.ones((1, 0)), np.ones((3, 0))]}, tmp_path / "s")[:]
    assert (batch["x"].shape, batch.lengths["x"].tolist()) == ((2, 3, 0), [1, 3])
