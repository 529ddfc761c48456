import bz2
import csv
import gzip
import json
import pickle
import threading
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.source.files import CODECS
from feedline.source.partition import raise_error

CLEAN = {"name": ["Zoë", "Bob"], "price": [1234.5, -0.25], "day": [date(2024, 1, 31), date(2024, 2, 3)]}
PLAIN = "name,price,day\nZoë,1234.5,2024-01-31\nBob,-0.25,2024-02-03\n"
SAVED = {
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "bom": "\ufeff" + PLAIN,
    "no last newline": PLAIN[:-1],
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "thousands": PLAIN.replace("1234.5", '"1,234.5"'),
    "thousands points": PLAIN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "empty rows": "\n" + PLAIN.replace("\n", "\n \n,,\n"),
    "title": "Prices\n\n" + PLAIN,
    "padded title": "Prices,,\n" + PLAIN,
    "comments": "# saved today, by a tool\n" + PLAIN,
    "sep line": "sep=;\n" + PLAIN.replace(",", ";"),
    "spaced": PLAIN.replace(",", ", "),
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "all quoted": '"' + PLAIN[:-1].replace(",", '","').replace("\n", '"\n"') + '"\n',
    **{
        first: PLAIN.replace("2024-01-31", first).replace("2024-02-03", second)
        for first, second in [
            ("31/01/2024", "03/02/2024"),
            ("1/31/2024", "2/3/2024"),
            ("31.01.2024", "03.02.2024"),
            ("2024/01/31", "2024/02/03"),
            ("31 Jan 2024", "3 Feb 2024"),
            ('"January 31, 2024"', '"Feb 3, 2024"'),
        ]
    },
}


@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them(table, way):
    assert table(SAVED[way], "TABLE.CSV") == CLEAN


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["00420", '"0420"', "420"], ["00420", "0420", "420"]),
        (["192.168.100.200"], ["192.168.100.200"]),
        (["0x10", "1"], ["0x10", "1"]),
        (["NA", "1"], ["NA", "1"]),
        (["+49", "1"], ["+49", "1"]),
        ([str(2**53 + 1), "2.5"], [str(2**53 + 1), "2.5"]),
        ([str(2**64 - 1), "1"], [2**64 - 1, 1]),
        ([str(-(2**63)), "1"], [-(2**63), 1]),
        ([str(2**64 - 1), "-1"], [str(2**64 - 1), "-1"]),
        (["1e999", "1e-999"], ["1e999", "1e-999"]),
        (["-inf", " 1 ", "5e-324", ""], [float("-inf"), 1.0, 5e-324, None]),
        (["TRUE", "false", ""], [True, False, None]),
        (["a", "", '""'], ["a", None, ""]),
        (["2024-02-30", "2024-01-01"], ["2024-02-30", "2024-01-01"]),
        (["2024-01-01T03:00:00+02:00"], [datetime(2024, 1, 1, 1, tzinfo=UTC)]),
        (["1/31/2024 12:05 AM", "2/1/2024 1:00 PM"], [datetime(2024, 1, 31, 0, 5), datetime(2024, 2, 1, 13)]),
    ],
)
def test_inference_loses_nothing(table, cells, expected):
    found = table("x,n\n" + "".join(f"{cell},1\n" for cell in cells))["x"]
    assert [(type(value), value) for value in found] == [(type(value), value) for value in expected]


@pytest.mark.parametrize(
    ("content", "option", "options", "expected"),
    [
        ("x,n\n01/02/2024,1\n", "dates=", {"dates": "day-first"}, [date(2024, 2, 1)]),
        ("x;n\n1.234;1\n", "decimal=", {"decimal": ","}, [1234]),
        ('x,n\n"1,234",1\n', "decimal=", {"decimal": "."}, [1234]),
        ("x\tn\n8,20\t1\n", "string", {"columns": {"x": "string"}}, ["8,20"]),
        ("1.5,2\n3,4\n", "names=", {"names": ["x", "n"]}, [1.5, 3]),
        ("x,x\n1,2\n", "names=", {"names": ["x", "n"], "header": True}, [1]),
        ("x,n\n1,2\nTotal,2\n", "totals=", {"totals": "drop"}, [1]),
        ("x,n\nkg,\n1,a\n2,b\n", "units", {"names": ["x", "n"], "skip": 2}, [1, 2]),
        ('x,n\n"a" b,1\n', "quotes=", {"quotes": False}, ['"a" b']),
        ("x,n\nZoë,1\n".encode("cp1252"), "encoding=", {"encoding": "cp1252"}, ["Zoë"]),
        ("x,n\nZoë,1\n".encode("utf-16"), "encoding=", {"encoding": "utf-16"}, ["Zoë"]),
        ("x\nDoe, John\nRoe, Jane\n", "line 2", {"delimiter": "\t"}, ["Doe, John", "Roe, Jane"]),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(table, content, option, options, expected):
    with pytest.raises(fl.RecordError, match=option):
        table(content)
    assert table(content, **options)["x"] == expected


def test_declared_types(table):
    columns = {
        "id": "int16",
        "zip": "string",
        "w": "float32",
        "on": "bool",
        "at": "date",
        "sum": pa.decimal128(5, 2),
    }
    found = table(
        "ID ,Zip,w,on,at,sum\n007,00420,+.5,yes,31.01.2024,1.10\n1.0,1,NA,0,,2\n", columns=columns, nulls="NA"
    )
    assert list(found) == list(columns)
    assert list(zip(*found.values())) == [
        (7, "00420", 0.5, True, date(2024, 1, 31), Decimal("1.10")),
        (1, "1", None, False, None, Decimal(2)),
    ]


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        ("int8", "128"),
        ("uint8", "-1"),
        ("uint64", "-1"),
        ("int64", str(2**63)),
        ("int32", "2.5"),
        ("float32", "1e39"),
        ("bool", "2"),
        ("date", "2024-02-30"),
        ("date", "2024-01-01 10:00"),
        (pa.decimal128(5, 2), "1.234"),
    ],
)
def test_a_value_that_does_not_fit_its_type(table, kind, cell):
    with pytest.raises(fl.RecordError, match=f"expected .*found '{cell}'") as caught:
        table(f'n,x\n"a\nb",\nc,{cell}\n', columns={"x": kind})
    assert (caught.value.line, caught.value.column) == (4, "x")


def test_type_changes_in_the_last_of_a_million_rows(save, tmp_path):
    path = save("a,b\n" + "".join(f"{i},{i}\n" for i in range(999_999)) + "2.5,x7\n")
    stored = fl.write(fl.read(path), tmp_path / "store").to_arrow()
    assert stored["a"].to_pylist() == [*range(999_999), 2.5]
    assert stored["b"].to_pylist() == [*map(str, range(999_999)), "x7"]
    with pytest.raises(fl.RecordError) as caught:
        fl.write(fl.read(path, columns={"a": "int64", "b": "int64"}), tmp_path / "other")
    assert (caught.value.file, caught.value.line, caught.value.column) == (str(path), 1_000_001, "a")
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize("size", [64, 1 << 20])
@pytest.mark.parametrize("late", ['say "hi" now', '12"', '"'])
def test_stray_quotes_in_tsv_are_data(table, block_size, late, size):
    block_size(size)
    texts = ['"open' if line == 3 else late if line == 20 else "plain" for line in range(2, 52)]
    content = "n\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts))
    assert table(content, "t.tsv") == {"n": list(range(50)), "text": texts}


def test_spreadsheet_tsv_loses_its_quotes(table):
    content = 'n\ttext\n1\t"a ""b"""\n2\t"c\nd"\n'
    assert table(content, "t.tsv")["text"] == ['a "b"', "c\nd"]
    assert table('n\ttext\n1\t"a"\n', "t.tsv", quotes=False)["text"] == ['"a"']


def test_quoted_rows_that_look_like_records_are_never_cut(table, block_size):
    block_size(100)
    inner = "1,x\n" * 200
    assert table(f'n,text\n0,"{inner}"\n1,y\n2,"{inner}"\n')["text"] == [inner, "y", inner]


@pytest.mark.parametrize("size", [50, 1 << 20])
def test_skip_mode_lists_each_bad_line(save, tmp_path, block_size, size):
    block_size(size)
    lines = [f'{n},"text {n}"'.encode() for n in range(2, 60)]
    bad = {7: b'7,"cut', 20: b"20,a,b", 21: b"x,a", 40: b"40,\xff", 59: b'59,"open'}
    path = save(b"n,text\n" + b"\n".join(bad.get(n, line) for n, line in enumerate(lines, 2)))
    stored = fl.write(fl.read(path, columns={"n": "int32"}), tmp_path / "store", on_error="skip")
    assert [reject["line"] for reject in stored.rejects] == list(bad)
    assert stored.to_arrow().to_pylist() == [
        {"n": n, "text": f"text {n}"} for n in range(2, 60) if n not in bad
    ]


def test_partitions_pickle_and_locate_their_rows(save, block_size):
    block_size(200)
    path = save("Title\n\nline,text\n" + "".join(f'{4 + 3 * n},"a\nb"\n\n' for n in range(100)))
    partitions = pickle.loads(pickle.dumps(fl.read(path).plan(exact=True).partitions))
    blocks = [block for each in partitions for block in each.read(raise_error)]
    located = [block.locate(row)[1] for block in blocks for row in range(len(block.data))]
    assert located == list(range(4, 304, 3))
    assert len({each.fingerprint() for each in partitions}) == len(partitions) > 3


def test_files_are_joined_by_name_in_any_order(save):
    a, b = save("x,y\n1,a\n", "in/a.csv"), save("Y;X\nb;2,5\n", "in/b.csv")
    save(b"\0junk", "in/._a.csv")
    assert fl.read(a.parent).to_arrow().to_pydict() == {"x": [1, 2.5], "y": ["a", "b"]}
    assert fl.read([b, a]).schema == fl.read([a, b]).schema
    with pytest.raises(fl.FeedlineError, match="'y' is in .*a.csv but not in .*c.csv"):
        fl.read([a, save("x,z\n1,2\n", "in/c.csv")]).to_arrow()


@pytest.mark.parametrize("suffix", ["gz", "bz2", "zst"])
def test_compressed_text(table, suffix):
    pack = {
        "gz": gzip.compress,
        "bz2": bz2.compress,
        "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    }
    data = PLAIN.encode()
    packed = pack[suffix](data[:20]) + pack[suffix](data[20:])
    assert table(packed, f"t.csv.{suffix}") == CLEAN
    with pytest.raises(fl.FeedlineError, match="damaged"):
        table(packed[:-6], f"t.csv.{suffix}")


@pytest.mark.parametrize("size", [4, 1 << 20])
def test_lines(table, block_size, size):
    block_size(size)
    assert table('\ufeff\n"a"\r\n\n b\tc \né', "t.txt") == {"text": ["", '"a"', "", " b\tc ", "é"]}
    with pytest.raises(fl.RecordError, match="line 3.*encoding="):
        table(b"a\nb\n\xff\n", "t.txt")


def test_conformance_cases(shared):
    paths = sorted((shared / "formats/csv").glob("*.csv"))
    assert len(paths) == 7
    for path in paths:
        expected = json.loads(path.with_suffix(".json").read_bytes())
        assert fl.read(path, columns=dict.fromkeys(expected[0], "string")).to_arrow().to_pylist() == expected


@pytest.mark.parametrize("name", ["delta_binary_packed", "delta_encoding_required_column"])
def test_expected_tables_of_parquet_files(shared, name):
    found = fl.read(shared / f"formats/parquet/{name}_expect.csv").to_arrow()
    expected = pq.read_table(shared / f"formats/parquet/{name}.parquet")
    assert [list(map(str, each.to_pylist())) for each in found] == [
        list(map(str, each.to_pylist())) for each in expected
    ]


def test_real_series_with_empty_cells(shared):
    path = shared / "m4/Weekly-train.csv"
    with path.open(newline="") as file:
        _, *rows = csv.reader(file)
    expected = [(row[0], *(float(cell) if cell else None for cell in row[1:])) for row in rows]
    assert list(zip(*fl.read(path).to_arrow().to_pydict().values())) == expected


def test_a_declared_number_is_not_guessed_between_semicolons(table):
    with pytest.raises(fl.RecordError, match="line 3.*decimal="):
        table("x;n\n0.125;1\n1.234;1\n", columns={"x": "float32"})
    assert table("x;n\n0.125;1\n2,5;1\n", columns={"x": "float32"})["x"] == [0.125, 2.5]


@pytest.mark.parametrize(("name", "last"), [("t.csv", "2.5"), ("t.tsv", '"open')])
def test_a_store_made_after_a_wrong_guess_is_reused(save, tmp_path, block_size, name, last):
    block_size(100)
    first = '"quoted"' if name == "t.tsv" else "1"
    path = save("x\n" + f"{first}\n" * 200 + last, name)
    made, again = (fl.write(fl.read(path), tmp_path / "store").to_arrow()["x"].to_pylist() for _ in range(2))
    assert made == again == ([first] * 200 + [last] if name == "t.tsv" else [1] * 200 + [2.5])


def test_a_header_that_repeats_the_given_names(table):
    assert table("# note\nItem Id,N\n7,1\n", names=["n", "item_id"]) == {"n": [1], "item_id": [7]}


def test_a_header_repeated_by_joining_files(save, table, tmp_path):
    content = "x,n\n1,2\nx,n\n3,4\n"
    stored = fl.write(fl.read(save(content)), tmp_path / "store", on_error="skip")
    assert stored.to_arrow().to_pydict() == {"x": [1, 3], "n": [2, 4]}
    assert [(each["line"], "repeats the header" in each["reason"]) for each in stored.rejects] == [(3, True)]
    assert table(content, header=True)["x"] == ["1", "x", "3"]


def test_a_type_that_text_cannot_become(table):
    with pytest.raises(fl.FeedlineError, match="cannot be read as duration"):
        table("x\n1\n", columns={"x": "duration[s]"})


@pytest.mark.parametrize("suffix", ["gz", "zst"])
def test_compressed_text_of_many_windows(save, table, block_size, suffix):
    block_size(3000)
    numbers = [number * 7919 % 100_003 for number in range(20_000)]
    packed = pa.compress("\n".join(map(str, ["n", *numbers])).encode(), CODECS[f".{suffix}"], asbytes=True)
    before = threading.active_count()
    assert table(packed, f"t.csv.{suffix}") == {"n": numbers}
    with pytest.raises(fl.FeedlineError, match="damaged"):
        table(packed[:-500], f"t.csv.{suffix}")
    with pytest.raises(fl.RecordError, match="line 3"):
        table(packed, f"t.csv.{suffix}", columns={"n": "int8"})
    assert threading.active_count() == before


@pytest.mark.parametrize(
    "name, content",
    [
        ("t.csv", "n,xy,size,tag\n1,AACAPw==,5,a\n1,AAAAQA==,300,b\n"),
        (
            "t.jsonl",
            '{"n":1,"xy":"AACAPw==","size":5,"tag":"a"}\n{"n":1,"xy":"AAAAQA==","size":300,"tag":"b"}',
        ),
    ],
)
def test_only_selected_columns_are_converted_unless_bad_rows_are_skipped(save, tmp_path, name, content):
    source = fl.read(save(content, name), columns={"xy": fl.Base64("float32", ("n",)), "size": "uint8"})
    chosen = source.select(["tag", "xy"])
    assert list(chosen.to_arrow().to_pydict().items()) == [("tag", ["a", "b"]), ("xy", [[1.0], [2.0]])]
    assert fl.write(chosen, tmp_path / "out", on_error="skip")[:]["tag"] == ["a"]


@pytest.mark.parametrize("late", ["01/31/2024", "unknown"])
def test_a_selected_date_follows_another_column_only_if_all_its_rows_agree(save, late):
    content = "sure,unsure\n" + "31/01/2024,01/02/2024\n" * 50_000
    assert fl.read(save(content)).select(["unsure"]).to_arrow()[0][0].as_py() == date(2024, 2, 1)
    with pytest.raises(fl.RecordError, match="two ways"):
        fl.read(save(content + f"{late},01/02/2024\n")).select(["unsure"]).to_arrow()


@pytest.mark.parametrize(
    "cell, form, expected",
    [
        ("1/31/24", "%m/%d/%y", date(2024, 1, 31)),
        ("31-Jan-99", "%d-%b-%y", date(1999, 1, 31)),
        ("Jan-24", "%b-%y", date(2024, 1, 1)),
        ("24.01.31 09:30", "%y.%m.%d %H:%M", datetime(2024, 1, 31, 9, 30)),
        ("1/31/24 01:00 +0200", "%m/%d/%y %H:%M %z", datetime(2024, 1, 30, 23, tzinfo=UTC)),
    ],
)
def test_a_year_of_two_digits_needs_the_format(table, cell, form, expected):
    content = f"day,note\n{cell},room 12\n"
    assert table(content)["day"] == [cell]
    with pytest.raises(fl.RecordError, match="line 2.*two digits.*dates="):
        table(content, columns={"day": "date32"})
    assert table(content, dates=form) == {"day": [expected], "note": ["room 12"]}


def test_a_format_of_dates_is_strict(table):
    declared = {"columns": {"day": "date32"}, "dates": "%m/%d/%y"}
    assert table('{"day": "2/29/24"}', "t.jsonl", **declared) == {"day": [date(2024, 2, 29)]}
    with pytest.raises(fl.RecordError, match="line 3"):
        table("day\n2/29/24\n2/30/24\n", **declared)
    for form in ("dayfirst", "%d/%m", "%Q", 3):
        with pytest.raises(ValueError, match="dates must be"):
            table("day\n1\n", dates=form)


def test_a_layout_suggests_only_options_that_it_has(table):
    header = "image_id\timage_w\timage_h\tnum_boxes\tboxes\tfeatures\n"
    with pytest.raises(fl.RecordError, match="repeats the header; give on_error='skip' to drop it$"):
        table(2 * (header + "1\t2\t3\t0\t\t\n"), "t.tsv", format="bottom-up")
