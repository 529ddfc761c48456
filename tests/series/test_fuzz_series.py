import csv
import random
from datetime import datetime

import numpy as np
import pytest

import feedline as fl
from feedline.source.run import read_blocks

TSF = b"@attribute series_name string\n@attribute at date\n@data\n"
NOISE = [*(bytes([byte]) for byte in b',,::?"#@ .-e09\t\0\xff'), b"", b"", b"NA"]


def mutate(chance, line):
    for _ in range(chance.choice([0, 1, 1, 3])):
        at = chance.randrange(len(line) + 1)
        line = line[:at] + chance.choice(NOISE) + line[at + chance.choice([0, 1, 1, 9]) :]
    return line


def plain_tsf(line):
    name, moment, values = (field.strip(" ") for field in line.split(":"))
    moment = datetime.strptime(moment, "%Y-%m-%d %H-%M-%S" if " " in moment else "%Y-%m-%d")
    return [name, moment, [float(each.replace("?", "nan")) for each in values.split(",")]]


def plain_m4(line):
    _, *values = (field.strip() for field in next(csv.reader([line], skipinitialspace=True)))
    while values[-1] in ("", "NA"):
        values.pop()
    return [list(map(float, values))]


@pytest.mark.parametrize(
    "format, header, clean, plain",
    [
        ("tsf", TSF, b"T1:1999-12-31 23-59-58:12.5,?,-3e2,0,100", plain_tsf),
        ("m4", b'"V1","V2"\n', b'"W1","12.5","-3e2",0,"100",,', plain_m4),
    ],
    ids=["tsf", "m4"],
)
def test_every_line_is_read_rightly_or_rejected(tmp_path, format, header, clean, plain):
    chance = random.Random(0)
    lines = header.splitlines() + [mutate(chance, clean) for _ in range(4000)]
    (tmp_path / "a").write_bytes(b"\n".join(lines))
    errors, read = [], []
    for block in read_blocks(fl.read(tmp_path / "a", format=format).plan(exact=True), errors.append):
        for index, row in enumerate(block.data.to_pylist()):
            read.append(block.locate(index)[1])
            wanted = plain(lines[read[-1] - 1].decode())
            np.testing.assert_equal(list(row.values())[-len(wanted) :], wanted, lines[read[-1] - 1].decode())
    rejected = [error.line for error in errors]
    assert rejected == sorted(set(rejected) - set(read)) and min(len(read), len(rejected)) > 1000
    assert clean not in {lines[number - 1] for number in rejected}
    for number in set(range(header.count(b"\n") + 1, len(lines) + 1)) - {*read, *rejected}:
        assert lines[number - 1].strip(b" ,")[:1] in (b"", b"#")


def test_a_damaged_header_gives_an_error_of_ours(tmp_path):
    chance, refused = random.Random(1), 0
    for _ in range(300):
        (tmp_path / "a.tsf").write_bytes(mutate(chance, TSF + b"T1:1999-12-31:1"))
        try:
            assert len(fl.read(tmp_path / "a.tsf").to_arrow()) <= 1
        except fl.FeedlineError:
            refused += 1
    assert 50 < refused < 250
