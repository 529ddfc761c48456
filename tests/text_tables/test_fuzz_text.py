"""Seeded random text, against Python's own parsers."""

import base64
import csv
import io
import json
import random
import struct

import pytest

import feedline as fl
from feedline.source.run import read_blocks


def rows_and_rejects(source):
    errors = []
    blocks = list(read_blocks(source.plan(exact=True), errors.append))
    return [row for block in blocks for row in block.data.to_pylist()], [error.line for error in errors]


def some_text(rng):
    return "".join(
        rng.choices(['"', ",", "\n", "\r\n", "\t", "\\", " ", "é", "😀", "a", "b" * 61], k=rng.randrange(8))
    )


@pytest.mark.parametrize("seed", range(40))
def test_splitting(table, block_size, seed):
    rng, out = random.Random(seed), io.StringIO()
    block_size(rng.choice([60, 300, 10**6]))
    rows = [[f"k{row}", some_text(rng), some_text(rng)] for row in range(40)]
    style = {"quoting": rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]), "delimiter": rng.choice(",;")}
    csv.writer(out, **style).writerows([["a", "b", "c"], *rows])
    found = table(out.getvalue()[: rng.choice([None, -2])], columns=dict.fromkeys("abc", "string"))
    assert [[cell or "" for cell in row] for row in zip(*found.values())] == rows


@pytest.mark.parametrize("seed", range(40))
def test_junk_reads_the_same_in_any_block_size(save, block_size, seed):
    rng = random.Random(seed)
    junk = b"".join(
        rng.choices([b'"', b",", b",", b"\n", b"\n", b"\r", b" ", b"1", b".", b"-", b"a", b"\xff"], k=600)
    )
    path, results = save(b"a,b\n" + junk), []
    for size in (10**6, 70):
        block_size(size)
        results.append(rows_and_rejects(fl.read(path, delimiter=",", header=True, skip=0, decimal=".")))
    assert results[0] == results[1]


def test_floats_are_the_nearest(table):
    rng = random.Random(0)
    values = [value for (value,) in struct.iter_unpack("d", rng.randbytes(8 * 20_000)) if abs(value) < 1e308]
    cells = [rng.choice(["{!r}", "{:.18e}", "{:.3E}", "{:.25e}"]).format(value) for value in values]
    cells += [
        f"{rng.uniform(-1, 1) * 10 ** rng.randrange(-4, 9):.{rng.randrange(1, 22)}f}" for _ in range(20_000)
    ]
    cells += [f"0.{'0' * zeros}{rng.randrange(10**digits)}" for zeros in range(34) for digits in range(1, 22)]
    cells += (
        [f"{2**53 + odd}.0" for odd in range(50)] + [f"{2**52 + n}.5" for n in range(50)] + ["-0", ".5", "5."]
    )
    assert [value.hex() for value in table("x\n" + "\n".join(cells))["x"]] == [
        float(cell).hex() for cell in cells
    ]


def test_a_cell_is_a_number_only_if_python_agrees(table):
    rng = random.Random(0)
    cells = [
        "".join(rng.choices("0011223456789.-+e", k=rng.choice([1, 2, 3, 4, 9, 19]))) for _ in range(3000)
    ]
    found = table(",".join(f"c{n}" for n in range(len(cells))) + "\n" + ",".join(cells))
    assert {type(value) for [value] in found.values()} == {int, float, str}
    for cell, [value] in zip(cells, found.values()):
        assert value == type(value)(cell)
        assert type(value) is not int or cell in (str(value), "-0")


def some_record(rng):
    def maybe(value):
        return None if rng.random() < 0.2 else value

    inner = [
        maybe({"é\n": maybe(rng.random() < 0.5), "k" * 9: maybe(rng.gauss(0, 1))})
        for _ in range(rng.randrange(3))
    ]
    return {
        "n": maybe(rng.randrange(-(10**12), 10**12)),
        "s": maybe(some_text(rng)),
        "l": maybe([maybe(inner)]),
    }


@pytest.mark.parametrize("seed", range(20))
def test_json_values(table, block_size, seed):
    rng = random.Random(seed)
    block_size(rng.choice([200, 10**6]))
    rows = [some_record(rng) for _ in range(40)]
    lines = [json.dumps(row, ensure_ascii=rng.random() < 0.5, sort_keys=rng.random() < 0.5) for row in rows]
    expected = {key: [row[key] for row in rows] for key in rows[0]}
    assert table("\n".join(lines), "t.jsonl") == table(f"[{','.join(lines)}]", "t.json") == expected


def test_damaged_json_is_refused_exactly_when_python_refuses_it(save):
    rng, lines, refused = random.Random(0), [], []
    for number in range(1, 5001):
        text = json.dumps(some_record(rng), ensure_ascii=False)
        place = rng.randrange(len(text))
        lines.append(
            '{"x": '
            + text[:place]
            + rng.choice(["", *'"\\,:[]{}0e.- '])
            + text[place + rng.randrange(2) :]
            + "}"
        )
        try:
            json.loads(lines[-1])
        except ValueError:
            refused.append(number)
    path = save("\n".join(lines), "t.jsonl")
    rows, rejected = rows_and_rejects(fl.read(path, columns={"x": "string"}))
    assert rejected == refused
    assert len(rows) + len(refused) == len(lines)


def test_base64_of_every_length(table):
    values = [random.Random(size).randbytes(size) for size in range(300)]
    content = "n,x\n" + "".join(f"{len(value)},{base64.b64encode(value).decode()}\n" for value in values)
    assert list(map(bytes, table(content, columns={"x": fl.Base64("uint8", ("n",))})["x"])) == values


def test_utf8_is_refused_exactly_when_python_refuses_it(save):
    rng = random.Random(0)
    edges = b"a\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5"
    tails = [bytes([rng.choice(edges), *rng.choices(edges[:7], k=rng.randrange(4))]) for _ in range(10_000)]
    lines = [
        b"a" * rng.choice([0, 1, *range(60, 66)]) + tail + b"z" * rng.choice([0, 0, 70]) for tail in tails
    ]
    refused = [
        number for number, line in enumerate(lines, 1) if line.decode(errors="ignore").encode() != line
    ]
    assert rows_and_rejects(fl.read(save(b"\n".join(lines), "t.txt")))[1] == refused
