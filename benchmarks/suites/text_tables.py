"""Text tables to a store, inference included. Every output is synced to disk."""

import base64
import gzip
import os

import numpy as np
import polars as pl
import pyarrow as pa
from harness import Row, case, disk_speed, remove, run_program, seconds, size_of, sync

import feedline as fl

TITLE = "Text tables to a store"
WORDS = np.array([f"{stem}{end}" for stem in ("red", "slow", "river", "café", "north") for end in range(200)])


def sentences(rng, rows, words):
    picks = pl.Series(WORDS).gather(rng.integers(0, len(WORDS), rows * words))
    return picks.reshape((rows, words)).arr.join(" ")


def mixed(rows):
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "id": np.arange(rows),
            "count": rng.integers(0, 10_000, rows),
            "price": rng.uniform(0, 500, rows).round(2),
            "score": rng.normal(size=rows),
            "weight": rng.random(rows).round(6),
            "kept": rng.random(rows) < 0.5,
            "label": sentences(rng, rows, 1),
            "title": sentences(rng, rows, 5),
        }
    )


def with_polars(scan, source, out):
    scan(source).sink_ipc(out, compression="uncompressed")
    sync(out)


def with_datasets(builder, source, out, **options):
    import datasets

    datasets.disable_progress_bars()
    datasets.load_dataset(builder, data_files=str(source), cache_dir=str(out), **options)
    sync(out)


def with_lance(kind, source, out, columns=None, multiline=False):
    """Lance has no parser, so it takes Arrow's, which reads the whole file on all threads."""
    import lance
    from pyarrow import csv, json

    if kind == "csv":
        options = csv.ParseOptions(newlines_in_values=multiline), csv.ConvertOptions(include_columns=columns)
        table = csv.read_csv(source, csv.ReadOptions(block_size=8 << 20), *options)
    else:
        table = json.read_json(source, json.ReadOptions(block_size=8 << 20))
    lance.write_dataset(table, out)
    sync(out)


def against_peers(folder, workload, frame, kind, cause, multiline=False):
    source, out = folder / f"table.{kind}", folder / "out"
    (frame.write_csv if kind == "csv" else frame.write_ndjson)(source)
    megabytes = source.stat().st_size / 1e6

    def speed(job, repeat=3):
        return megabytes / seconds(job, repeat, lambda: remove(out))

    ours = speed(lambda: fl.write(fl.read(source), out), 4)
    stored = size_of(out)
    limit = "the disk", megabytes * disk_speed(folder, stored) / stored
    scan = pl.scan_csv if kind == "csv" else pl.scan_ndjson
    name = f"{kind.upper()}, {workload}, {megabytes:.0f} MB"
    polars = {"Polars": speed(lambda: with_polars(scan, source, out))}
    yield Row(f"{name}, beside Polars", "MB/s", ours, polars, 1 / 1.5, limit, cause=cause)
    libraries = {
        "Hugging Face": speed(lambda: with_datasets("csv" if kind == "csv" else "json", source, out), 2),
        "Lance": speed(lambda: with_lance(kind, source, out, multiline=multiline), 2),
    }
    yield Row(name, "MB/s", ours, libraries, 2, limit, cause=cause)


@case
def mixed_csv(folder):
    cause = "Half of the time goes to parsing, mostly of numbers, and the rest to writing and checksums"
    yield from against_peers(folder, "8 mixed columns", mixed(1_000_000), "csv", cause)


@case
def mixed_jsonl(folder):
    cause = (
        "Finding the values takes a quarter of the time, reading the numbers a fifth, and writing a quarter"
    )
    yield from against_peers(folder, "8 mixed keys", mixed(600_000), "jsonl", cause)


@case
def wide(folder):
    frame = pl.from_numpy(np.random.default_rng(0).normal(size=(20_000, 500)).round(5))
    cause = "Parsing takes half of the time or more, and each column of each block has a fixed cost in Python"
    yield from against_peers(folder, "500 floats", frame, "csv", cause)
    yield from against_peers(folder, "500 floats", frame[:8_000], "jsonl", cause)

    source, out, chosen = folder / "table.csv", folder / "out", frame.columns[::100]

    def speed(job):
        return source.stat().st_size / 1e6 / seconds(job, 2, lambda: remove(out))

    peers = {
        "Hugging Face": speed(lambda: with_datasets("csv", source, out, usecols=chosen)),
        "Lance": speed(lambda: with_lance("csv", source, out, chosen)),
    }
    ours = speed(lambda: fl.write(fl.read(source).select(chosen), out))
    cause = "Every field must still be found, and the types of all columns are guessed first"
    yield Row("CSV, 5 columns selected from 500 floats", "MB/s", ours, peers, 2, cause=cause)


@case
def long_strings(folder):
    rng = np.random.default_rng(0)
    text = sentences(rng, 20_000, 300) + ',\n"' + sentences(rng, 20_000, 300)
    frame = pl.DataFrame({"id": np.arange(len(text)), "text": text})
    cause = (
        "Parsing is a quarter of the time; the rest is copying through the page cache, hashing and checksums"
    )
    for kind in ("csv", "jsonl"):
        yield from against_peers(folder, "documents of 5 KB", frame, kind, cause, multiline=True)


@case
def compressed(folder):
    source, out, text = folder / "table.csv.gz", folder / "out", mixed(400_000).write_csv().encode()
    source.write_bytes(gzip.compress(text, 1))

    def speed(job):
        return len(text) / 1e6 / seconds(job, 2, lambda: remove(out))

    def expand():
        with pa.input_stream(source) as stream:
            while stream.read_buffer(4 << 20):
                pass

    peers = {
        "Hugging Face": speed(lambda: with_datasets("csv", source, out)),
        "Lance": speed(lambda: with_lance("csv", source, out)),
    }
    ours, limit = speed(lambda: fl.write(fl.read(source), out)), ("gzip alone", speed(expand))
    name, cause = (
        f"CSV in one gzip file, {len(text) / 1e6:.0f} MB expanded",
        "Only one thread can expand a gzip file",
    )
    return Row(name, "MB/s", ours, peers, 2, limit, cause=cause)


@case
def tiny(folder):
    source, out = folder / "tiny.csv", folder / "out"
    mixed(100).write_csv(source)

    def taken(job):
        return 1000 * seconds(job, 5, lambda: remove(out))

    peers = {
        "Hugging Face": taken(lambda: with_datasets("csv", source, out)),
        "Lance": taken(lambda: with_lance("csv", source, out)),
    }
    ours, polars = (
        taken(lambda: fl.write(fl.read(source), out)),
        taken(lambda: with_polars(pl.scan_csv, source, out)),
    )
    cause = "Finding the dialect and the types takes 2 ms; the rest is syncing and publishing the store"
    return Row("CSV, 100 rows", "ms", ours, peers, 2, ("Polars, one file", polars), cause=cause)


LITDATA = """
import sys, time, litdata, pyarrow.csv
from pathlib import Path

def rows(path):
    yield from pyarrow.csv.read_csv(path).to_pylist()

start = time.perf_counter()
inputs = sorted(map(str, Path(sys.argv[1]).iterdir()))
litdata.optimize(rows, inputs, sys.argv[2], chunk_bytes="64MB", num_workers=2, start_method="fork")
print("\\n", time.perf_counter() - start)
"""


@case
def litdata_csv(folder):
    source, out = folder / "parts", folder / "out"
    source.mkdir()
    for number, part in enumerate(mixed(100_000).iter_slices(50_000)):
        part.write_csv(source / f"{number}.csv")
    megabytes = sum(path.stat().st_size for path in source.iterdir()) / 1e6
    ours = seconds(lambda: fl.write(fl.read(source), out), 3, lambda: remove(out))
    os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = str(
        folder / "cache"
    )
    theirs = float(run_program(LITDATA, source, folder / "litdata")[2].split()[-1])
    yield Row(
        f"CSV, two files, {megabytes:.0f} MB", "MB/s", megabytes / ours, {"LitData": megabytes / theirs}, 2
    )


def region_features(path, rows):
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for row, count in enumerate(rng.integers(1, 8, rows).tolist()):
            tensors = [base64.b64encode(rng.bytes(count * size)) for size in (16, 8192, 8)]
            file.write(b"\t".join([b"%d\t480\t640\t%d" % (row, count), *tensors, b"red shoes\t%d\n" % row]))
    return path.stat().st_size / 1e6


@case
def base64_tsv(folder):
    source, out = folder / "train.tsv", folder / "out"
    megabytes = region_features(source, 6_000)
    names = [
        "product_id",
        "image_h",
        "image_w",
        "num_boxes",
        "boxes",
        "features",
        "labels",
        "query",
        "query_id",
    ]

    def scan(path):
        frame = pl.scan_csv(path, separator="\t", has_header=False, new_columns=names, quote_char=None)
        return frame.with_columns(pl.col("boxes", "features", "labels").str.decode("base64"))

    def speed(job):
        return megabytes / seconds(job, 3, lambda: remove(out))

    ours = speed(lambda: fl.write(fl.read(source, "kdd2020"), out))
    stored = size_of(out)
    limit = "the disk", megabytes * disk_speed(folder, stored) / stored
    peers = {"Polars": speed(lambda: with_polars(scan, source, out))}
    cause = "Each byte is read twice, to hash it and to decode it, and is then checksummed and written"
    yield Row(f"Base64 TSV, {megabytes:.0f} MB", "MB/s", ours, peers, 1, limit, cause=cause)
    remove(out)
    program = "import sys, feedline as fl; fl.write(fl.read(sys.argv[1], 'kdd2020'), sys.argv[2])"
    yield Row("Base64 TSV, peak private memory", "MB", run_program(program, source, out)[1], target=1000)
