from datetime import datetime

import numpy as np
import pytest

import feedline as fl
from feedline.source import partition

HEADER = """# Pages 111\u2013153
@relation Sales
@attribute series_name string
@attribute shelf numeric
@attribute start_timestamp date
@horizon 2
@data
"""
GOOD = "T1:7:1972-01-31 09-30-05:1,?,2.5\n"


def test_m1_yearly(shared, tmp_path):
    path = shared / "m4/m1_yearly_dataset.tsf"
    rows = [line.split(":") for line in path.read_text("utf-8").partition("@data\n")[2].splitlines()]
    dataset = fl.write(fl.read(path), tmp_path / "s")
    assert dataset.to_arrow().to_pydict() == {
        "id": [row[0] for row in rows],
        "start_timestamp": [datetime.strptime(row[1], "%Y-%m-%d %H-%M-%S") for row in rows],
        "values": [list(map(float, row[2].split(","))) for row in rows],
    }
    test = fl.series.splits(dataset, 3, 1, test=int(dataset.schema.metadata[b"horizon"]), scale=None).test
    assert len(test) == 181 and test[0]["y"].tolist() == dataset[0]["values"][-6:].tolist()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("saved, given", [("utf-8-sig", "utf-8"), ("cp1252", "utf-8"), ("utf-16", "utf-16")])
def test_files_as_they_are_saved(tmp_path, newline, saved, given):
    (tmp_path / "a.tsf").write_text(HEADER + "\n# A note\n" + GOOD, saved, newline=newline)
    dataset = fl.stream(fl.read(tmp_path / "a.tsf", encoding=given))
    [row] = dataset
    assert (row["id"], row["shelf"], row["start_timestamp"]) == ("T1", 7, datetime(1972, 1, 31, 9, 30, 5))
    np.testing.assert_array_equal(row["values"], [1, np.nan, 2.5])
    with pytest.raises(fl.RecordError, match="'T1' has a gap"):
        fl.series.windows(dataset, 1, 1)


@pytest.mark.parametrize(
    "old, new, column",
    [
        ("T1", "", "id"),
        (":7", ":7.5", "shelf"),
        ("01-31", "02-31", "start_timestamp"),
        (":7", "", "values"),
        ("05:", "05:8:", "values"),
        ("?", "", "values"),
        ("2.5", "", "values"),
        ("2.5", "1e999", "values"),
        ("1,?,2.5", "", "values"),
    ],
)
def test_a_bad_line_is_named_or_skipped(tmp_path, monkeypatch, old, new, column):
    monkeypatch.setattr(partition, "PARTITION_BYTES", 300)
    path = tmp_path / "a.tsf"
    path.write_text(HEADER + GOOD * 30 + GOOD.replace(old, new) + GOOD, "utf-8")
    with pytest.raises(fl.RecordError, match=f"a.tsf, line 38, column '{column}'"):
        fl.read(path).to_arrow()
    dataset = fl.write(fl.read(path), tmp_path / "s", on_error="skip")
    assert len(dataset) == 31 and [reject["line"] for reject in dataset.rejects] == [38]


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("@data", "", "no @data"),
        ("numeric", "real", "line 4"),
        ("shelf", "id", "line 4.*'id'"),
        ("@hor", "hor", "line 6"),
    ],
)
def test_a_bad_header(tmp_path, old, new, message):
    (tmp_path / "a.tsf").write_text(HEADER.replace(old, new) + GOOD, "utf-8")
    with pytest.raises(fl.FeedlineError, match=message):
        fl.read(tmp_path / "a.tsf")


def test_several_files(tmp_path):
    (tmp_path / "a.tsf").write_text(HEADER + GOOD, "utf-8")
    (tmp_path / "b.tsf").write_text(HEADER.replace("horizon 2", "horizon 3") + GOOD, "utf-8")
    table = fl.read(tmp_path).to_arrow()
    assert len(table) == 2 and table.schema.metadata == {b"relation": b"Sales"}
    (tmp_path / "c.tsf").write_text(HEADER.replace("shelf", "aisle"), "utf-8")
    with pytest.raises(fl.FeedlineError, match="c.tsf has .*aisle"):
        fl.read(tmp_path)
