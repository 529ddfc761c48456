import base64

import numpy as np
import pyarrow.parquet as pq
from harness import Row, case, run_program
from suites._tables import RANDOM, compare, documents, numbers, speed, tokens

import feedline as fl

TITLE = "Exports"
FROM_MEMORY = "peers start from memory, and feedline from a store"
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
    size, note = (
        region_features(large, 10_000),
        "HDF5 takes five chunks a record on one thread; h5py is timed on 500 records",
    )
    ours = speed(size, lambda out: fl.export(fl.read(large, format="kdd2020"), out, layout="kdd2020"), out)
    yield Row("Base64 TSV to padded LZF HDF5, 10k records", "MB/s", ours, {"h5py": plain}, 40, note=note)
    store = fl.write(fl.read(large, format="kdd2020"), folder / "store")
    ours = speed(size, lambda out: fl.export(store, out, layout="kdd2020"), out)
    yield Row("The same, from a store", "MB/s", ours, {"h5py": plain}, note=note)


def tables(scale):
    yield "rows of 18 numbers", numbers(int(2_000_000 * scale))
    yield "documents", documents(int(200_000 * scale))
    yield "lists of tokens", tokens(int(150_000 * scale))


def each_table(folder, format, name, scale, peers, **options):
    for label, table in tables(scale):
        store = fl.write(table, folder / "store", mode="overwrite")
        workload, size = f"{format}, {len(table):,} {label}", table.nbytes / 1e6
        ours = lambda out, store=store: fl.export(store, out, **options)  # noqa: E731
        yield compare(workload, "MB/s", size, folder / name, ours, peers(table), note=FROM_MEMORY)


@case
def parquet(folder):
    import polars as pl

    def peers(table):
        frame = pl.from_arrow(table)
        return {
            "Polars": lambda out: frame.write_parquet(out, compression="snappy"),
            "PyArrow": lambda out: pq.write_table(table, out, use_dictionary=False),
        }

    yield from each_table(folder, "Parquet", "out.parquet", 1, peers)


@case
def jsonl(folder):
    import polars as pl

    yield from each_table(
        folder, "JSONL", "out.jsonl", 0.4, lambda table: {"Polars": pl.from_arrow(table).write_ndjson}
    )


@case
def hugging_face(folder):
    import datasets

    def on_disk(table):
        return {"Hugging Face": datasets.Dataset(table, fingerprint="benchmark").save_to_disk}

    def hub(table):
        return {
            "Hugging Face": lambda out: datasets.Dataset(table, fingerprint="benchmark").to_parquet(out / "a")
        }

    yield from each_table(folder, "Hugging Face folder", "out", 0.6, on_disk, layout="disk")
    yield from each_table(folder, "Hub folder", "out", 0.3, hub, layout="hub")


@case
def arrays(folder):
    import h5py

    columns = {"x": RANDOM.random((50_000, 768), np.float32), "y": RANDOM.integers(0, 10, 50_000)}
    store, size = fl.write(columns, folder / "store"), columns["x"].nbytes / 1e6

    def plain(out):
        with h5py.File(out, "w") as file:
            file.update(columns)

    for name, peer in (("h5", {"h5py": plain}), ("npz", {"NumPy": lambda out: np.savez(out, **columns)})):
        workload = f"{name}, 50k vectors of 768 float32"
        yield compare(
            workload,
            "MB/s",
            size,
            folder / f"out.{name}",
            lambda out: fl.export(store, out),
            peer,
            note=FROM_MEMORY,
        )


@case
def memory(folder):
    fl.write(tokens(100_000), folder / "store")
    program = "import sys, feedline as fl; fl.export(fl.concat([fl.open(sys.argv[1])] * 10), sys.argv[2])"
    for name in ("parquet", "h5", "npz"):
        peak = run_program(program, folder / "store", folder / f"out.{name}")[1]
        (folder / f"out.{name}").unlink()
        yield Row(f"Private memory, exporting 1 GB of tokens to {name}", "MB", peak, target=1000)
