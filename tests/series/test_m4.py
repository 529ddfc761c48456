import csv
import gzip
import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import feedline as fl

EXAMPLES = Path(__file__).parents[2] / "examples"
CLEAN = '"V1","V2","V3","V4"\n"W1","1.5","-2","3e2"\n"W2","0.25",,\n'
WANTED = {"id": ["W1", "W2"], "values": [[1.5, -2, 300], [0.25]]}


def read(path, **options):
    return fl.read(path, format="m4", **options).to_arrow().to_pydict()


@pytest.fixture(scope="module")
def weekly(shared, tmp_path_factory):
    return fl.write(
        fl.read(shared / "m4/Weekly-train.csv", format="m4"), tmp_path_factory.mktemp("m4") / "train"
    )


def test_weekly_equals_the_csv_module(shared, weekly):
    with open(shared / "m4/Weekly-train.csv", newline="") as file:
        rows = list(csv.reader(file))[1:]
    values = [[float(field) for field in row[1:] if field] for row in rows]
    assert weekly.to_arrow().to_pydict() == {"id": [row[0] for row in rows], "values": values}
    assert (len(values), sum(map(len, values))) == (359, 366_912)


def test_reference_values(shared, weekly):
    windows = fl.series.windows(weekly, 20, 6, stride=3, scale="standard")
    assert len(windows) == 119_432
    assert (windows[0]["mean"], windows[0]["std"]) == pytest.approx((8784.66143, 10834.96399), abs=1e-5)
    test = fl.write(fl.read(shared / "m4/Weekly-test.csv", format="m4"), f"{weekly.path}-test").shuffle()
    batch = fl.series.splits(weekly, 20, 6, stride=3, test=test).test[:]
    last, actual = (fl.series.unscale(values, batch) for values in (batch["x"][:, -1:], batch["y"]))
    assert actual.shape == (359, 13)
    assert round(np.mean(200 * abs(last - actual) / (abs(last) + abs(actual))), 3) == 9.161


@pytest.fixture
def example(capsys, monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # More only slow a network this small.
    yield run
    torch.set_num_threads(threads)


def test_the_published_split_and_its_leak(shared, example):
    lines = example("m4_published_split.py", shared / "m4/Weekly-train.csv").splitlines()
    assert lines[0] == "119,316 of 119,432 windows"
    assert lines[1].endswith("(74, 9) (123, 1437) (207, 840)")
    assert "107,384 training and 11,932 validation" in lines[2]
    assert "99.8% lie in a training window and 89.8% are training targets" in lines[3]
    assert " 0.0% lie in a training window and 0.0% are" in lines[5]


def test_the_forecasting_example(shared, example):
    lines = example(
        "m4_forecast.py", shared / "m4/Weekly-train.csv", shared / "m4/Weekly-test.csv", "--epochs", 2
    )
    naive, first, second, _, trained = lines.splitlines()
    assert naive.endswith("9.161") and float(trained.split()[-1]) < 12
    assert float(second.split()[4].strip(",")) < float(first.split()[4].strip(","))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace('"', "").strip(),
        CLEAN.replace(",,", ',"",NA'),
        CLEAN.replace(",,", "") + ",,,\n\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " ; ").replace(".", ","),
        CLEAN.partition("\n")[2],
    ],
)
def test_files_as_they_are_saved(tmp_path, content):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(content.encode()))
    assert read(tmp_path / "a.csv.gz") == WANTED


def test_bad_lines_are_named_or_skipped(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(CLEAN + '"W3","1",,"3"\n"W4","1","x"\n"W5",,,\n,"1"\n"W6","4"\n"W7","1","2.')
    with pytest.raises(
        fl.RecordError, match="a.csv, line 4, column 'values': value 2 is missing.*gaps='keep'"
    ):
        read(path)
    dataset = fl.write(fl.read(path, format="m4", gaps="keep"), tmp_path / "s", on_error="skip")
    assert dataset[:]["id"] == ["W1", "W2", "W3", "W6"]
    np.testing.assert_array_equal(dataset[2]["values"], [1, np.nan, 3])
    assert [(each["line"], each["column"]) for each in dataset.rejects] == [
        (5, "values"),
        (6, "values"),
        (7, "id"),
        (9, "values"),
    ]
    assert dataset.rejects[0]["reason"] == "expected a number as value 2, found 'x'"


def test_other_files_are_refused(shared, tmp_path):
    with pytest.raises(fl.RecordError, match="line 1: expected the header"):
        read(shared / "m4/M4-info-Weekly.csv")
    with pytest.raises(fl.FeedlineError, match="training and test"):
        read(shared / "m4")
    (tmp_path / "summed.csv").write_text(CLEAN + "Total,1.75,-2,300\n")
    with pytest.raises(fl.RecordError, match="line 4.*totals"):
        read(tmp_path / "summed.csv")
    np.save(tmp_path / "plain.npy", np.ones((3, 4)))
    with pytest.raises(fl.FeedlineError, match="must hold a dict"):
        read(tmp_path / "plain.npy")


def test_the_pickled_conversion(tmp_path):
    path, weekly = tmp_path / "train.npy", [np.array(each) for each in WANTED["values"]]
    np.save(path, {"Hourly": np.ones((1, 2)), "Weekly": weekly})
    assert read(path, frequency="weekly") == WANTED and read(path)["id"] == ["H1", "W1", "W2"]
    with pytest.raises(fl.FeedlineError, match="'Hourly', 'Weekly'"):
        read(path, frequency="Daily")
    for bad, reason in (np.array([1, np.nan, 2]), "value 2 is missing"), (np.array(["1"]), "numbers"):
        np.save(path, {"Weekly": [*weekly, bad]})
        with pytest.raises(fl.RecordError, match=f"line 3.*{reason}"):
            read(path)


def test_a_pickle_cannot_run_code(tmp_path):
    class Mischief:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.save(tmp_path / "train.npy", {"Weekly": [Mischief()]})
    with pytest.raises(fl.FeedlineError, match="mkdir"):
        read(tmp_path / "train.npy")
    assert not (tmp_path / "ran").exists()
