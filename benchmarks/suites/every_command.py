import contextlib
import io
import re

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from harness import case, files_under, seconds
from suites._ways import (
    METHOD,
    OPEN_HUGGING_FACE,
    OPEN_LANCE,
    RANDOM,
    Job,
    four_ways,
    orders,
    stored,
    stored_by_all,
)

import feedline as fl
from feedline.cli import main

TITLE = "Every command"
GRID = f"{METHOD} In Python, the command's `main` is called."
ENCODING = "Both wait for Arrow's Parquet encoder"
FIXED = "Little is read, so parsing the arguments and opening the store are most of the time"


def job(name, arguments, make, large=400_000, peers=None, **details):
    printed = io.StringIO()

    def python(path, out):
        with contextlib.redirect_stdout(printed):
            assert not main(arguments.format(path=path, out=out).split())

    def count(path, out):
        """The rows that the command wrote, or else those that it reported."""
        if out.is_dir() or out.suffix == ".parquet":
            return len(fl.read(out).to_arrow())
        said = out.read_text() if out.exists() else printed.getvalue()
        return int(re.findall(r"(?:>|: |ok, |Made )([\d,]+) (?:rows|records)[^/]", said)[-1].replace(",", ""))

    return Job(name, make, large, arguments, python, peers or {}, count=count, **details)


def both(hugging_face, lance):
    return {"Hugging Face": OPEN_HUGGING_FACE + hugging_face, "Lance": OPEN_LANCE + lance}


@case
def convert(folder):
    def table(folder, count):
        pa.csv.write_csv(orders(count, nested=False), folder / "in.csv")
        return folder / "in.csv"

    peer = "import datasets; data = datasets.Dataset.from_csv(path, cache_dir=out + '.cache')\n"
    peer += "data.to_parquet(out); rows = len(data); import shutil; shutil.rmtree(out + '.cache')"
    arguments, peers = "convert {path} {out}", {"Hugging Face": peer}
    return four_ways(
        folder,
        job("`convert`, CSV to Parquet", arguments, table, peers=peers, out="out.parquet", cause=ENCODING),
        job("`convert --compression zstd`, a store", f"{arguments} --compression zstd", stored(orders)),
    )


@case
def pair_and_encode(folder):
    def sides(folder, count):
        (folder / "in").mkdir()
        for suffix in ("en", "fr"):
            names = [f"größe {number % 100}/{number}.{suffix}" for number in RANDOM.permutation(count)]
            pq.write_table(orders(count).append_column("filename", [names]), folder / f"in/{suffix}.parquet")
        return folder / "in"

    def molecules(folder, count):
        units = "C(=O)N", "[C@@H](C)", "c1ccc(Cl)cc1", "OCC"
        chains = ["C" + "".join(RANDOM.choice(units, size)) for size in RANDOM.integers(1, 5, 200)]
        table = orders(count, nested=False).append_column("smiles", [RANDOM.choice(chains, count)])
        pa.csv.write_csv(table, folder / "in.csv")
        return folder / "in.csv"

    encode = "encode {path} {out} --grammar molecules --column smiles"
    return four_ways(
        folder,
        job(
            "`pair`, two tables of nested orders",
            "pair {path}/en.parquet {path}/fr.parquet {out}",
            sides,
            200_000,
        ),
        job("`encode`, short molecules in a CSV table", encode, molecules, 300_000),
    )


@case
def info_and_show(folder):
    info, show = both("str(data)", "str(data.schema)"), both("str(data[:5])", "str(data.head(5).to_pylist())")
    return four_ways(
        folder,
        job("`info`, nested orders", "info {path}", stored_by_all, peers=info, limit=None, cause=FIXED),
        job("`show`", "show {path}", stored_by_all, peers=show, limit=None, cause=FIXED),
    )


def reading(path, out):
    buffer = bytearray(1 << 20)

    def read():
        for each in files_under(path):
            with open(each, "rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    return "reading the files", seconds(read)


@case
def page_verify_bench_and_demo(folder):
    first = "import numpy; picked = numpy.random.default_rng().choice(rows, min(rows, 256), replace=False); "
    batch = both(f"{first}data.with_format('arrow')[picked]", f"{first}data.take(picked)")
    store, bench = stored(orders), "bench {path} --seconds 0 --output arrow"
    return four_ways(
        folder,
        job("`show --html`", "show {path} --html {out}", store, limit=reading),
        job("`verify`", "verify {path}", store, limit=reading),
        job(
            "`bench --seconds 0`, beside one shuffled batch",
            bench,
            stored_by_all,
            peers=batch,
            limit=None,
            cause="The command starts three epochs, and reads ahead in each",
        ),
        job("`demo`, which serves batches for 1 s", "demo --rows {path.name}", named, 10_000, limit=None),
    )


def named(folder, count):
    """The demo makes its own input, so its path only carries the count."""
    return folder / str(count)
