import base64
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import Row, case, run_program
from suites._tables import RANDOM, compare, documents, numbers, on_cores, speed, tokens, with_disk_limit

import feedline as fl

TITLE = "Exports"
FROM_MEMORY = "peers start from memory, and feedline from a store"
ENCODING = "Arrow's encoder and Snappy take most of the time"
HEADER = "product_id image_h image_w num_boxes boxes features class_labels query query_id".replace(" ", "\t")


def region_features(path, count):
    """Boxes per record as in the KDD Cup data, with invented features. Returns the size in MB."""
    with open(path, "w") as file:
        print(HEADER, file=file)
        for row, boxes in enumerate(np.minimum(RANDOM.geometric(1 / 3.2, count), 43)):
            features = np.maximum(RANDOM.standard_normal((boxes, 2048), np.float32), 0)
            arrays = RANDOM.random((boxes, 4), np.float32), features, RANDOM.integers(0, 33, boxes)
            encoded = [base64.b64encode(array).decode() for array in arrays]
            print(10**8 + row, 300, 200, boxes, *encoded, f"query {row}", row, sep="\t", file=file)
    return path.stat().st_size / 1e6


def plain_h5py(tsv, out, step=64):
    import h5py

    shapes = {"box_loc": ((128, 4), "f4"), "box_feat": ((128, 2048), "f4"), "class_labels": ((128,), "i4")}
    shapes |= {"querys": ((), h5py.string_dtype()), "others": ((5,), "i4")}
    records = [line.split(b"\t") for line in tsv.read_bytes().splitlines()[1:]]
    with h5py.File(out, "w", libver="latest") as file:
        datasets = [
            file.create_dataset(
                f"{name}/data",
                (len(records), *shape),
                dtype,
                maxshape=(None, *shape),
                chunks=(1, *shape),
                compression="lzf",
            )
            for name, (shape, dtype) in shapes.items()
        ]
        for start in range(0, len(records), step):
            part = records[start : start + step]
            padded = [np.zeros((len(part), *shape), dtype) for shape, dtype in shapes.values()]
            for row, fields in enumerate(part):
                for array, field, dtype in zip(padded, fields[4:7], ("<f4", "<f4", "<i8")):
                    array[row, : int(fields[3])] = np.frombuffer(base64.b64decode(field), dtype).reshape(
                        -1, *array.shape[2:]
                    )
                padded[3][row], padded[4][row] = fields[7], [*map(int, fields[:4]), int(fields[8])]
            for dataset, array in zip(datasets, padded):
                dataset[start : start + len(part)] = array


@case
def kdd2020(folder):
    out, small, large = folder / "out.h5", folder / "small.tsv", folder / "large.tsv"
    plain = speed(region_features(small, 500), lambda out: plain_h5py(small, out), out, 2)
    size, source = region_features(large, 10_000), partial(fl.read, large, format="kdd2020")
    details = {
        "note": "the peer is timed on 500 records",
        "cause": "the layout has five chunks a record, and HDF5 takes them one by one on a single thread",
    }
    ours = speed(size, lambda out: fl.export(source(), out, layout="kdd2020"), out)
    row = Row("Base64 TSV to padded LZF HDF5, 10k records", "MB/s", ours, {"h5py": plain}, 40, **details)
    yield with_disk_limit(row, size, out)
    store = fl.write(source(), folder / "store")
    ours = speed(size, lambda out: fl.export(store, out, layout="kdd2020"), out, 2)
    yield Row("The same, from a store", "MB/s", ours, {"h5py": plain}, limit=row.limit, **details)


def tables(scale):
    yield "rows of 18 numbers", numbers(int(2_000_000 * scale))
    yield "documents", documents(int(200_000 * scale))
    yield "lists of tokens", tokens(int(150_000 * scale))


def each_table(out, format, scale, peer, cause, polars=None, limit=None, **options):
    """A row beside Hugging Face for each table, and then one beside Polars. `peer` gives the speed."""
    others = []
    for label, table in tables(scale):
        store, size = fl.write(table, out.with_name("store"), mode="overwrite"), table.nbytes / 1e6
        peers = {"Hugging Face": peer(table, out)}
        ours = speed(size, partial(fl.export, store, **options), out)
        row = Row(f"{format}, {len(table):,} {label}", "MB/s", ours, peers, note=FROM_MEMORY, cause=cause)
        with_disk_limit(row, size, out)
        row.limit = min(row.limit, limit(table), key=lambda each: each[1]) if limit else row.limit
        yield row
        if polars:
            peers = {"Polars": speed(size, polars(table), out)}
            others.append(replace(row, workload=f"{row.workload}, beside Polars", peers=peers))
    yield from others


def as_hugging_face(table):
    import datasets

    return datasets.Dataset(table, fingerprint="benchmark")


def to_parquet(table, out):
    options = {"use_content_defined_chunking": False, "write_page_index": False}
    return speed(table.nbytes / 1e6, partial(as_hugging_face(table).to_parquet, **options), out, 2)


def bare_encoder(table):
    def encode(part):
        pq.write_table(part, pa.MockOutputStream(), use_dictionary=False, write_statistics=False)

    step = -(-len(table) // 16)
    parts = [table.slice(start, step) for start in range(0, len(table), step)]
    return "Arrow's encoder", table.nbytes / 1e6 / on_cores(encode, parts)


@case
def parquet(folder):
    import polars as pl

    def polars(table):
        return partial(pl.from_arrow(table).write_parquet, compression="snappy")

    return each_table(folder / "out.parquet", "Parquet", 0.6, to_parquet, ENCODING, polars, bare_encoder)


@case
def jsonl(folder):
    import polars as pl

    def to_json(table, out):
        part = table.slice(0, len(table) // 4)
        job = partial(as_hugging_face(part).to_json, force_ascii=False, batch_size=len(part) // 8)
        return max(speed(part.nbytes / 1e6, partial(job, num_proc=count), out, 1) for count in (None, 2))

    def polars(table):
        return pl.from_arrow(table).write_ndjson

    cause = "each value is verified, made text and copied into its line; an exact float32 takes 17 digits"
    for row in each_table(folder / "out.jsonl", "JSONL", 0.3, to_json, cause, polars):
        yield (
            replace(row, note=f"{row.note}; Hugging Face is timed on a quarter")
            if "Hugging Face" in row.peers
            else row
        )


@case
def hugging_face(folder):
    def on_disk(table, out):
        return speed(table.nbytes / 1e6, as_hugging_face(table).save_to_disk, out, 2)

    out, cause = folder / "out", "both mostly move bytes to the disk; feedline also verifies what it reads"
    yield from each_table(out, "Hugging Face folder", 0.6, on_disk, cause, layout="disk")
    yield from each_table(out, "Hub folder", 0.3, to_parquet, ENCODING, limit=bare_encoder, layout="hub")


@case
def arrays(folder):
    import h5py

    columns = {"x": RANDOM.random((50_000, 768), np.float32), "y": RANDOM.integers(0, 10, 50_000)}
    store, size = fl.write(columns, folder / "store"), columns["x"].nbytes / 1e6

    def plain(out):
        with h5py.File(out, "w") as file:
            file.update(columns)

    peers = {"h5": {"h5py": plain}, "npz": {"NumPy": lambda out: np.savez(out, **columns)}}
    causes = {
        "h5": "the rows are verified, and written in small chunks because their number is not known ahead",
        "npz": "the rows pass through a temporary file, as a zip file takes one whole column after another",
    }
    for name, cause in causes.items():
        workload, out, ours = (
            f"{name}, 50k vectors of 768 float32",
            folder / f"out.{name}",
            partial(fl.export, store),
        )
        row = compare(workload, "MB/s", size, out, ours, peers[name], note=FROM_MEMORY, cause=cause)
        yield with_disk_limit(row, size, out)


@case
def memory(folder):
    fl.write(tokens(100_000), folder / "store")
    program = "import sys, feedline as fl; fl.export(fl.concat([fl.open(sys.argv[1])] * 10), sys.argv[2])"
    for name in ("parquet", "h5", "npz"):
        peak = run_program(program, folder / "store", folder / f"out.{name}")[1]
        (folder / f"out.{name}").unlink()
        yield Row(f"Private memory, exporting 1 GB of tokens to {name}", "MB", peak, target=1000)
