import io
import os
import pickle
import sys
from collections import deque
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import Row, case
from suites._tables import RANDOM, compare, documents, numbers, on_cores, speed, tokens, with_disk_limit

import feedline as fl

TITLE = "Binary files and folders to a store"
COPYING = "all mostly copy bytes; feedline also hashes its input, to resume, and checksums its output"
DECODING = "Arrow's decoder takes up to half of feedline's time, and hashing, checksums and writing the rest"
LANCE = {"data_storage_version": "2.0"}
"""Later versions compress text and lists, and take up to three times as long to write them."""


def ours(path, **options):
    return lambda out: fl.write(fl.read(path, **options), out)


def beside_the_disk(workload, unit, amount, out, job, peers, cause=COPYING, **details):
    return with_disk_limit(
        compare(workload, unit, amount, out, job, peers, cause=cause, **details), amount, out
    )


def to_lance(batches):
    import lance

    def job(out):
        parts = iter(batches())
        first = next(parts)
        lance.write_dataset(
            pa.RecordBatchReader.from_batches(first.schema, chain([first], parts)), out, **LANCE
        )

    return job


@contextmanager
def silent():
    saved = os.dup(1), os.dup(2)
    with open(os.devnull, "w") as nowhere:
        for descriptor in (1, 2):
            os.dup2(nowhere.fileno(), descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        for descriptor, copy in enumerate(saved, 1):
            os.dup2(copy, descriptor)


def litdata(function, inputs):
    import litdata

    def job(out):
        os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = (
            f"{out}-cache"
        )
        with silent():
            litdata.optimize(
                function,
                inputs,
                str(out),
                chunk_bytes="64MB",
                num_workers=2,
                start_method="fork",
                verbose=False,
            )

    return job


def parquet_rows(path):
    for batch in pq.ParquetFile(path).iter_batches():
        yield from batch.to_pylist()


def image_row(path):
    return {"image": Path(path).read_bytes(), "label": int(Path(path).parent.name)}


def to_arrow_file(tables):
    """What a careful person does with a library that only reads: its arrays go to an Arrow file."""

    def job(out):
        parts = iter(tables())
        first = next(parts)
        with pa.ipc.new_file(out, first.schema) as writer:
            writer.write(first)
            for part in parts:
                writer.write(part)

    return job


def flat(**arrays):
    def column(array):
        return array if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(array.ravel(), array[0].size)

    return pa.record_batch({name: column(array) for name, array in arrays.items()})


def parquet_case(folder, name, table, with_litdata=False, lance_options=LANCE):
    import datasets
    import lance
    import polars as pl
    import pyarrow.dataset

    (folder / "in").mkdir()
    paths, step = [str(folder / f"in/{part}.parquet") for part in range(4)], len(table) // 4
    for part, path in enumerate(paths):
        pq.write_table(table.slice(part * step, step), path, row_group_size=step // 4)
    out, size = folder / "out", table.nbytes / 1e6
    peers = {
        "Hugging Face": lambda out: datasets.Dataset.from_parquet(paths, cache_dir=out),
        "Lance": lambda out: lance.write_dataset(pyarrow.dataset.dataset(paths), out, **lance_options),
    }
    row = compare(f"Parquet, {name}", "MB/s", size, out, ours(folder / "in"), peers, target=2, cause=DECODING)
    with_disk_limit(row, size, out)

    def decode(path):
        deque(pq.ParquetFile(path, pre_buffer=False).iter_batches(step // 16, use_threads=False), 0)

    row.limit = min(row.limit, ("Arrow's decoder", size / on_cores(decode, paths)), key=lambda each: each[1])
    if with_litdata:
        row.peers["LitData"] = speed(size / 2, litdata(parquet_rows, paths[:2]), out, 1)
        row.note = "LitData is timed on half"
    yield row
    polars = speed(size, lambda out: pl.scan_parquet(paths).sink_ipc(out, compression="uncompressed"), out)
    cause = "Polars has a decoder of its own, and makes neither hashes nor checksums"
    name = f"Parquet, {name}, beside Polars"
    yield Row(name, "MB/s", row.feedline, {"Polars": polars}, 1 / 1.5, row.limit, cause=cause)


@case
def parquet_numbers(folder):
    yield from parquet_case(folder, "2M rows of 18 numbers", numbers(2_000_000), lance_options={})


@case
def parquet_text(folder):
    yield from parquet_case(folder, "200k documents", documents(200_000), with_litdata=True)


@case
def parquet_tokens(folder):
    yield from parquet_case(folder, "150k lists of tokens", tokens(150_000))


def image_tree(root, count, side):
    import PIL.Image

    encoded = []
    for _ in range(16):
        picture = PIL.Image.fromarray(RANDOM.integers(0, 256, (side // 4, side // 4, 3), np.uint8))
        picture.resize((side, side)).save(file := io.BytesIO(), "JPEG")
        encoded.append(file.getvalue())
    for label in range(10):
        (root / str(label)).mkdir(parents=True)
    for number in range(count):
        (root / f"{number % 10}/{number:06}.jpg").write_bytes(encoded[number % 16])


def hugging_face_images(root):
    """Listing the files oneself is several times faster than its `imagefolder`."""
    import datasets

    def job(out):
        paths = [f"{parent}/{name}" for parent, _, names in os.walk(root) for name in names]
        labels = [int(path.rsplit("/", 2)[1]) for path in paths]
        dataset = datasets.Dataset.from_dict({"image": paths, "label": labels})
        dataset.cast_column("image", datasets.Image()).save_to_disk(out)

    return job


def images_case(folder, name, count, side):
    root, out = folder / "in", folder / "out"
    image_tree(root, count, side)
    paths = list(map(str, root.glob("*/*")))[:40_000]
    speeds = {
        "Hugging Face": speed(count, hugging_face_images(root), out, 1),
        "LitData": speed(len(paths), litdata(image_row, paths), out, 1),
    }
    note = "LitData is timed on 40k files" * (len(paths) < count)
    cause = "each file is listed, read to hash it, read to store it, and checked for changes"
    return with_disk_limit(
        Row(name, "files/s", speed(count, ours(root), out), speeds, 2, note=note, cause=cause), count, out
    )


@case
def photos(folder):
    return images_case(folder, "Image folders, 5k JPEGs of 400 × 400", 5_000, 400)


@case
def tiny_files(folder):
    return images_case(folder, "Image folders, 100k JPEGs of 32 × 32", 100_000, 32)


@case
def arrays(folder):
    import h5py

    x, y = RANDOM.random((50_000, 768), np.float32), RANDOM.integers(0, 10, 50_000)
    np.save(folder / "a.npy", x)
    np.savez(folder / "a.npz", x=x, y=y)
    with h5py.File(folder / "a.h5", "w") as file:
        file["x"], file["y"] = x, y

    def slices(**arrays):
        for start in range(0, len(x), 2048):
            yield flat(**{name: array[start : start + 2048] for name, array in arrays.items()})

    peers = {
        "npy": ("NumPy", lambda: slices(x=np.load(folder / "a.npy", mmap_mode="r"))),
        "npz": ("NumPy", lambda: slices(**np.load(folder / "a.npz"))),
        "h5": ("h5py", lambda: slices(**h5py.File(folder / "a.h5"))),
    }
    for suffix, (name, tables) in peers.items():
        both = {f"{name} and PyArrow": to_arrow_file(tables), f"{name} and Lance": to_lance(tables)}
        workload, job = f"{suffix}, 50k vectors of 768 float32", ours(folder / f"a.{suffix}")
        yield beside_the_disk(workload, "MB/s", x.nbytes / 1e6, folder / "out", job, both)


@case
def padded_hdf5(folder):
    import h5py

    rows = [RANDOM.random((count, 2048), np.float32) for count in RANDOM.integers(1, 7, 1500)]
    fl.export(fl.write({"x": rows}, folder / "store").pad("x", 128), folder / "a.h5")

    def unpadded():
        with h5py.File(folder / "a.h5") as file:
            data = file["x"]
            yield from (flat(x=data[row, :count]) for row, count in enumerate(file["x_lengths"][:]))

    name, peers = "HDF5, region features padded to 128, LZF", {"h5py and PyArrow": to_arrow_file(unpadded)}
    return compare(name, "rows/s", len(rows), folder / "out", ours(folder / "a.h5"), peers)


@case
def arrow_and_hugging_face(folder):
    import datasets
    import polars as pl

    table, out = documents(200_000), folder / "out"
    with pa.ipc.new_file(folder / "a.arrow", table.schema) as writer:
        writer.write_table(table, 5000)
    datasets.Dataset(table, fingerprint="benchmark").save_to_disk(folder / "saved")
    size = table.nbytes / 1e6
    cause = "all mostly copy bytes; feedline also hashes its input, checks the text, and checksums its output"

    def mapped(path, open):
        return open(pa.memory_map(str(path))).read_all().to_batches()

    peers = {
        "Polars": lambda out: pl.scan_ipc(folder / "a.arrow").sink_ipc(out, compression="uncompressed"),
        "Lance": to_lance(partial(mapped, folder / "a.arrow", pa.ipc.open_file)),
    }
    job = ours(folder / "a.arrow")
    yield beside_the_disk("Arrow file, 200k documents", "MB/s", size, out, job, peers, cause, target=1 / 1.5)
    peers = {
        "Hugging Face": lambda out: datasets.load_from_disk(folder / "saved").save_to_disk(out),
        "Lance": to_lance(partial(mapped, *(folder / "saved").glob("*.arrow"), pa.ipc.open_stream)),
    }
    job = ours(folder / "saved")
    yield beside_the_disk("Hugging Face folder, 200k documents", "MB/s", size, out, job, peers, cause)


@case
def tar_shards(folder):
    import datasets
    import webdataset

    paths, count = [str(folder / f"{shard}.tar") for shard in range(4)], 10_000
    for shard, path in enumerate(paths):
        with webdataset.TarWriter(path) as writer:
            for number in range(shard, count, 4):
                writer.write({"__key__": f"{number:06}", "bin": RANDOM.bytes(10_000), "cls": number % 10})

    def batches():
        for rows in webdataset.WebDataset(paths, shardshuffle=False).listed(1000):
            yield pa.record_batch({key: [row[key] for row in rows] for key in ("__key__", "bin", "cls")})

    peers = {
        "WebDataset and PyArrow": to_arrow_file(batches),
        "Hugging Face": lambda out: datasets.load_dataset("webdataset", data_files=paths, cache_dir=out),
    }
    return compare("WebDataset, 10k samples of 10 KB", "rows/s", count, folder / "out", ours(paths), peers)


@case
def cifar10(folder):
    records = RANDOM.integers(0, 10, (10_000, 3073), np.uint8)
    for name in ("binary", "Python"):
        (folder / name).mkdir()
    for number in range(1, 6):
        records.tofile(folder / f"binary/data_batch_{number}.bin")
        batch = {"data": records[:, 1:].copy(), "labels": records[:, 0].tolist()}
        (folder / f"Python/data_batch_{number}").write_bytes(pickle.dumps(batch))

    def load(path):
        if path.suffix:
            whole = np.fromfile(path, np.uint8).reshape(-1, 3073)
            return flat(image=whole[:, 1:], label=whole[:, 0].astype(np.int64))
        batch = pickle.loads(path.read_bytes())
        return flat(image=batch["data"], label=np.array(batch["labels"]))

    for name in ("binary", "Python"):
        batches, job = partial(map, load, sorted((folder / name).iterdir())), ours(folder / name)
        peers = {"NumPy and PyArrow": to_arrow_file(batches), "NumPy and Lance": to_lance(batches)}
        cause = COPYING if name == "binary" else f"{COPYING}, and unpickles without running the file's code"
        yield beside_the_disk(
            f"CIFAR-10, {name} release", "rows/s", 50_000, folder / "out", job, peers, cause
        )
