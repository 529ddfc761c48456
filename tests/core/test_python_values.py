"""Values that come from Python objects arrive as they were."""

from datetime import UTC, datetime

import numpy as np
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
