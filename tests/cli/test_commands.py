import base64
import json
import os
import pty
import re
import subprocess
import sys

import numpy as np
import pytest

import feedline as fl


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("id,zip,text\n1,00420,plain\n2,0420,\x1b[2Jescape\n3,420,last\n")
    return path


def test_convert_info_show_verify(cli, table, tmp_path):
    store = tmp_path / "rows.feed"
    done = cli("convert", table, store, "--column", "id=int16")
    assert (done.returncode, done.stderr) == (0, "") and "3 rows" in done.stdout

    info = json.loads(cli("info", store, "--json").stdout)
    assert (info["rows"], info["columns"]) == (3, {"id": "int16", "zip": "string", "text": "string"})
    assert "3 rows" in cli("info", store).stdout
    assert json.loads(cli("show", store, "--json", "-n", 1).stdout) == [
        {"id": 1, "zip": "00420", "text": "plain"}
    ]
    shown = cli("show", store).stdout
    assert "escape" in shown and "\x1b" not in shown
    assert cli("verify", store).returncode == 0


def test_letters_that_the_terminal_lacks_are_spelt_out(python, tmp_path):
    fl.write({"name": ["Zoë"]}, tmp_path / "store")
    program = "from feedline.cli import main; raise SystemExit(main())"
    shown = python(program, "show", tmp_path / "store", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert r"'Zo\xeb'" in shown


def test_a_store_can_be_converted_again_appended_to_and_exported(cli, table, tmp_path):
    import pyarrow.parquet as pq

    store = tmp_path / "rows.feed"
    assert [cli("convert", table, store, *flag).returncode for flag in ([], [], ["--append"], [])] == [
        0,
        0,
        0,
        1,
    ]
    assert cli("convert", store, tmp_path / "out.parquet", "--select", "id").returncode == 0
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {"id": [1, 2, 3] * 2}


def test_base64_columns_and_skipped_records(cli, tmp_path):
    good = base64.b64encode(np.float32([[1, 2]]).tobytes()).decode()
    (tmp_path / "in.tsv").write_text(f"1\t{good}\n2\t{good}\n")
    arguments = [
        "convert",
        tmp_path / "in.tsv",
        tmp_path / "out",
        "--names",
        "n,v",
        "--column",
        "v=base64:float32[n,2]",
    ]

    failed = cli(*arguments)
    assert failed.returncode == 1 and "in.tsv, line 2, column 'v'" in failed.stderr
    assert not (tmp_path / "out").exists()
    assert "line 2" in cli(*arguments, "--skip-bad").stderr
    assert fl.open(tmp_path / "out")[:]["v"].tolist() == [[[1, 2]]]
    assert json.loads(cli("info", tmp_path / "out", "--json").stdout)["rejects"][0]["line"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("convert absent.csv out", "no file matches absent.csv"),
        ("convert rows.csv out --format cvs", "'cvs' is not a format"),
        ("convert rows.csv out --column id", "NAME=TYPE"),
        ("convert rows.csv out --column id=int33", "'int33' is not a type"),
        ("convert rows.csv out --column nope=int32", "nope"),
        ("convert rows.csv out --column text=int32", "line 2, column 'text'"),
        ("convert rows.csv out --option colour=red", "colour"),
        ("convert rows.csv out --shard-size big", "shard_size"),
        ("convert rows.csv out --max-boxes 3", "is for exports"),
        ("convert rows.csv out --option format=csv", "not an --option"),
        ("convert rows.csv out.csv", "does not export"),
        ("convert rows.csv .", "not a feedline store"),
        ("convert rows.csv rows.csv/out", "rows.csv"),
        ("info absent", "there is no store"),
        ("show rows.csv", "not a feedline store"),
        ("verify .", "not a feedline store"),
    ],
)
def test_a_mistake_gives_one_clear_line(cli, table, monkeypatch, arguments, message):
    monkeypatch.chdir(table.parent)
    done = cli(*arguments.split())
    assert done.returncode == 1
    assert message in done.stderr and done.stderr.count("\n") == 1
    assert os.listdir() == ["rows.csv"]


def test_verify_names_exactly_the_rows_that_cannot_be_read(cli, tmp_path):
    dataset = fl.write({"x": np.ones((4000, 100), np.float32)}, tmp_path / "store", shard_size="500kB")
    with sorted(tmp_path.glob("store/data/*"))[1].open("r+b") as shard:
        shard.seek(200_000)
        shard.write(b"!")
    unreadable = []
    for row in range(4000):
        try:
            dataset[row]
        except fl.CorruptStoreError:
            unreadable.append(row)

    done = cli("verify", tmp_path / "store")
    assert done.returncode == 1 and len(unreadable) > 100
    assert done.stderr.endswith(f"affected rows: {unreadable[0]} to {unreadable[-1]}\n")


def test_a_terminal_gets_a_progress_bar(table, tmp_path):
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    subprocess.run(
        [sys.executable, "-m", "feedline", "convert", table, tmp_path / "out"], stderr=theirs, check=True
    )
    assert re.search(r"converting: .*%.*<.*B/s", os.read(ours, 10_000).decode())


def test_demo(cli):
    done = cli("demo", "--rows", 300)
    assert done.returncode == 0
    assert re.search(r"features +float32\[64, \d, 256\]", done.stdout) and "rows/s" in done.stdout
