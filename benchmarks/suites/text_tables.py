"""Text tables to a store, inference included. Every output is synced to disk."""

import base64
import os

import numpy as np
import polars as pl
from harness import Row, case, remove, run_program, seconds, sync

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


def with_datasets(builder, source, out):
    import datasets

    datasets.disable_progress_bars()
    datasets.load_dataset(builder, data_files=str(source), cache_dir=str(out))
    sync(out)


def against_peers(folder, workload, frame, kind, libraries=True):
    source, out = folder / f"table.{kind}", folder / "out"
    (frame.write_csv if kind == "csv" else frame.write_ndjson)(source)
    megabytes = source.stat().st_size / 1e6

    def speed(job, repeat=4):
        return megabytes / seconds(job, repeat, lambda: remove(out))

    ours = speed(lambda: fl.write(fl.read(source), out))
    scan = pl.scan_csv if kind == "csv" else pl.scan_ndjson
    name = f"{kind.upper()}, {workload}, {megabytes:.0f} MB"
    yield Row(name, "MB/s", ours, {"Polars": speed(lambda: with_polars(scan, source, out))}, 1 / 1.5)
    if libraries:
        builder = "csv" if kind == "csv" else "json"
        yield Row(
            name, "MB/s", ours, {"Hugging Face": speed(lambda: with_datasets(builder, source, out), 2)}, 2
        )


@case
def mixed_csv(folder):
    yield from against_peers(folder, "8 mixed columns", mixed(1_000_000), "csv")


@case
def mixed_jsonl(folder):
    yield from against_peers(folder, "8 mixed keys", mixed(600_000), "jsonl")


@case
def wide(folder):
    frame = pl.from_numpy(np.random.default_rng(0).normal(size=(20_000, 500)).round(5))
    yield from against_peers(folder, "500 floats", frame, "csv", libraries=False)
    yield from against_peers(folder, "500 floats", frame[:8_000], "jsonl", libraries=False)


@case
def long_strings(folder):
    rng = np.random.default_rng(0)
    text = sentences(rng, 20_000, 300) + ',\n"' + sentences(rng, 20_000, 300)
    frame = pl.DataFrame({"id": np.arange(len(text)), "text": text})
    for kind in ("csv", "jsonl"):
        yield from against_peers(folder, "documents of 5 KB", frame, kind)


@case
def tiny(folder):
    source, out = folder / "tiny.csv", folder / "out"
    mixed(100).write_csv(source)

    def taken(job):
        return 1000 * seconds(job, 5, lambda: remove(out))

    peers = {"Hugging Face": taken(lambda: with_datasets("csv", source, out))}
    polars = "Polars, one file", taken(lambda: with_polars(pl.scan_csv, source, out))
    note = "Most of the time goes to staging, syncing and publishing the store, not to reading."
    yield Row("CSV, 100 rows", "ms", taken(lambda: fl.write(fl.read(source), out)), peers, 2, polars, note)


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
    for number, part in enumerate(mixed(300_000).iter_slices(150_000)):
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
    megabytes = region_features(source, 12_000)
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
    peers = {"Polars": speed(lambda: with_polars(scan, source, out))}
    yield Row(f"Base64 TSV, {megabytes:.0f} MB", "MB/s", ours, peers, 1)
    remove(out)
    program = "import sys, feedline as fl; fl.write(fl.read(sys.argv[1], 'kdd2020'), sys.argv[2])"
    yield Row("Base64 TSV, peak private memory", "MB", run_program(program, source, out)[1], target=1000)
