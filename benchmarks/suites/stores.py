"""Writing, opening and checking stores, and starting up."""

import base64
import subprocess
import sys
from functools import partial

import numpy as np
import pyarrow as pa
from harness import (
    Row,
    case,
    command,
    disk_speed,
    evict,
    files_under,
    first_batch,
    remove,
    run_program,
    seconds,
    sync,
)
from suites._loaders import LIBRARIES, RANDOM, as_table, length

import feedline as fl

TITLE = "Stores, start-up and scale"

SYNCS = "Publishing a store safely takes seven syncs, whatever its size; the peers sync no folder"
FIRST_BATCH = "import sys, feedline as fl; next(iter(fl.Loader(fl.open(sys.argv[1]), 64, shuffle=True)))"
CONVERT = "import sys, feedline as fl; fl.write(fl.read(sys.argv[1], format='kdd2020'), sys.argv[2])"


def examples(rows):
    return {"x": RANDOM.random((rows, 200), np.float32), "y": RANDOM.integers(0, 9, rows)}


def drain(batches):
    return sum(map(length, batches))


@case
def from_memory(folder):
    import datasets
    import lance

    causes = {
        2000: SYNCS,
        500_000: "It runs at the speed of the disk",
    }
    for rows, cause in causes.items():
        columns, out = examples(rows), folder / "out"
        table = as_table(columns)

        def speed(job, rows=rows, out=out):
            return rows / seconds(lambda: (job(), sync(out)), before=lambda: remove(out))

        peers = {
            "Hugging Face": speed(lambda: datasets.Dataset(table, fingerprint="benchmark").save_to_disk(out)),  # noqa: B023
            "Lance": speed(lambda: lance.write_dataset(table, out)),  # noqa: B023
        }
        limit = "the disk", disk_speed(folder, table.nbytes) / table.nbytes * rows
        ours = speed(lambda: fl.write(columns, out))  # noqa: B023
        yield Row(
            f"{rows:,} rows of 800 bytes from memory to a durable store",
            "rows/s",
            ours,
            peers,
            2,
            limit,
            cause=cause,
        )


@case
def from_python(folder):
    import pandas as pd
    import polars as pl
    from datasets import Dataset

    def rows(count):
        for row in range(count):
            yield {"id": row, "score": row / 7, "user": f"user {row % 999}", "tags": [row % 5, row % 7]}

    def speed(job):
        return count / seconds(lambda: (job(), sync(out)), before=lambda: remove(out))

    out = folder / "out"
    for count in (200, 100_000):
        listed, generate = list(rows(count)), partial(rows, count)
        wide = pa.table({f"c{number}": RANDOM.random(count, np.float32) for number in range(500)})
        inputs = {
            "A list of dicts": (listed, Dataset.from_list),
            "A pandas DataFrame": (pd.DataFrame(listed), Dataset.from_pandas),
            "A Polars DataFrame": (pl.DataFrame(listed), Dataset.from_polars),
            "An Arrow table of 500 columns": (wide, partial(Dataset, fingerprint="benchmark")),
        }
        jobs = {
            name: (partial(fl.write, data, out), lambda data=data, make=make: make(data).save_to_disk(out))
            for name, (data, make) in inputs.items()
        }
        jobs["A generator of dicts"] = (
            lambda generate=generate: fl.write(generate(), out),
            partial(Dataset.from_generator, generate, cache_dir=str(out)),
        )
        for name, (ours, theirs) in jobs.items():
            cause = "Both turn Python objects into Arrow one by one" if count > 999 else SYNCS
            peers = {"Hugging Face": speed(theirs)}
            yield Row(f"{name} to a store, {count:,} rows", "rows/s", speed(ours), peers, 2, cause=cause)


@case
def start_up(folder):
    import datasets

    columns = examples(20_000)
    dataset = fl.write(columns, folder / "store", shard_size=16_200)
    datasets.Dataset(as_table(columns), fingerprint="benchmark").save_to_disk(folder / "hf", num_shards=1000)
    ours = 1000 * seconds(lambda: fl.open(folder / "store"), 20)
    theirs = {"Hugging Face": 1000 * seconds(lambda: datasets.load_from_disk(folder / "hf"))}
    yield Row(f"Opening {len(dataset.manifest.shards):,} shards", "ms", ours, target=10)
    yield Row("The same, beside a peer", "ms", ours, theirs, 2)
    yield Row("`feedline --help`", "s", seconds(lambda: command("--help"), 5), target=0.2)

    fl.write(columns, folder / "small")
    yield Row(
        "New process to first batch, kernels cached",
        "s",
        min(run_program(FIRST_BATCH, folder / "small")[0] for _ in range(3)),
        target=1,
    )
    for name in ("info", "show", "verify"):
        yield Row(
            f"`feedline {name}` on 16 MB", "s", seconds(lambda name=name: command(name, folder / "small"))
        )


@case
def first_run(folder):
    """An empty kernel cache, as after an install."""
    fl.write({"x": np.ones((99, 4)), "tokens": [[1] * row for row in range(99)]}, folder / "store")
    (folder / "rows.csv").write_text("x,y\n" + "0.5,1\n" * 99)
    yield first_batch("a store", "fl.open(sys.argv[1])", folder / "store")
    yield first_batch(
        "a CSV file", "fl.write(fl.read(sys.argv[1]), sys.argv[2])", folder / "rows.csv", folder / "csv"
    )


def region_file(path, size):
    """A thousand different records, repeated."""
    lines = []
    for number, boxes in enumerate(RANDOM.integers(1, 9, 1000)):
        tensors = (
            RANDOM.random((boxes, 4), np.float32),
            RANDOM.random((boxes, 2048), np.float32),
            np.arange(boxes),
        )
        lines.append(
            b"%d\t99\t99\t%d\t%s\t%s\t%s\tquery\t1\n" % (number, boxes, *map(base64.b64encode, tensors))
        )
    text = b"".join(lines)
    with open(path, "wb") as file:
        for _ in range(round(size / len(text))):
            file.write(text)
    sync(path)


@case
def ten_gigabytes(folder):
    runs = []
    for size in (1e9, 1e10):
        region_file(folder / "in.tsv", size)
        runs.append(run_program(CONVERT, folder / "in.tsv", folder / "store"))
        remove(folder / "store")
    yield Row("Converting 10 GB of base64 TSV: peak private memory", "MB", runs[1][1], target=1000)
    yield Row("The same: memory at 10 GB over memory at 1 GB", "times", runs[1][1] / runs[0][1])
    yield Row("The same: time at 10 GB over time at 1 GB", "times", runs[1][0] / runs[0][0], target=11)


@case
def ten_times_the_rows(folder):
    program = FIRST_BATCH.replace("next(iter(", "sum(1 for _ in (")
    runs = []
    for rows in (250_000, 2_500_000):
        dataset = fl.write(examples(rows), folder / str(rows))
        took = seconds(lambda dataset=dataset: drain(fl.Loader(dataset, 64, shuffle=True)))
        runs.append((took, run_program(program, dataset.path)[1]))
    cause = "A row takes the same instructions; the rate falls past 0.6 GB, likely from address translation"
    workload = "A shuffled epoch: time at 2 GB over time at 0.2 GB"
    yield Row(workload, "times", runs[1][0] / runs[0][0], target=11, cause=cause)
    yield Row("The same: private memory", "times", runs[1][1] / runs[0][1])


def read_through(path):
    buffer = bytearray(4 << 20)
    for each in files_under(path):
        with open(each, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


@case
def cold_cache(folder):
    columns, rows = examples(1_000_000), 1_000_000
    drain(fl.Loader(fl.write(columns, folder / "store"), 256, shuffle=True))

    def epoch(verify):
        return lambda: drain(fl.Loader(fl.open(folder / "store", verify=verify), 256, shuffle=True))

    cold = {True: [], False: []}
    for _ in range(5):  # In turns, because the disk's speed drifts.
        for verify, times in cold.items():
            times.append(seconds(epoch(verify), 1, lambda: evict(folder)))
    peers = {}
    for name, make in LIBRARIES.items():
        make(columns, folder, 256)
        peers[name] = rows / seconds(
            lambda make=make: drain(make(columns, folder, 256)()), 1, lambda: evict(folder)
        )
    limit = (
        "a sequential read",
        rows / seconds(lambda: read_through(folder / "store"), 3, lambda: evict(folder)),
    )
    yield Row(
        "First shuffled epoch of 0.8 GB from a cold disk", "rows/s", rows / min(cold[True]), peers, 2, limit
    )
    yield Row(
        "The same: time with checksums over time without",
        "times",
        min(cold[True]) / min(cold[False]),
        target=1.15,
        cause="This disk reads gigabytes a second, so hashing competes with reading for the cores",
    )
    loaders = [
        fl.Loader(fl.open(folder / "store", verify=verify), 256, shuffle=True) for verify in (True, False)
    ]
    warm = np.min(
        [[seconds(lambda loader=loader: drain(loader), 1) for loader in loaders] for _ in range(8)], axis=0
    )
    yield Row("Later epochs: time with checksums over time without", "times", warm[0] / warm[1])


HOLD = """
import mmap, sys
available = int(open("/proc/meminfo").read().partition("MemAvailable:")[2].split()[0]) * 1024
held = mmap.mmap(-1, available - int(sys.argv[1]), mmap.MAP_PRIVATE)
held.madvise(mmap.MADV_HUGEPAGE)
for at in range(0, len(held), 4096):
    held[at] = 1
print(flush=True)
sys.stdin.read()
"""


@case
def larger_than_the_page_cache(folder):
    """Another process holds all the memory but 3 GB."""
    import datasets
    from harness import rate
    from suites._loaders import converter, shuffled

    columns = {"x": RANDOM.random((50_000, 2000), np.float32)}
    part, convert = fl.write(columns, folder / "part"), converter(columns)
    rows = len(fl.write(fl.concat([part] * 15), folder / "store"))
    theirs = datasets.Dataset(as_table(columns), fingerprint="benchmark")
    datasets.concatenate_datasets([theirs] * 15).save_to_disk(folder / "hf")
    evict(folder)
    with subprocess.Popen([sys.executable, "-c", HOLD, "3000000000"], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        limit = "a sequential read", rows / seconds(lambda: read_through(folder / "store"), 1)
        theirs = datasets.load_from_disk(folder / "hf").with_format("arrow")
        peers = {
            "Hugging Face": rate(
                lambda: (convert(theirs[r.tolist()]) for r in shuffled(rows, 64)), length, 4, 1
            )
        }
        theirs = None  # Its mapped pages could not be evicted.
        for label, order in (("default order", None), ("`window='1GB'`", "1GB")):
            evict(folder)
            loader = fl.Loader(fl.open(folder / "store"), 64, order=fl.order.Shuffled(0, order))
            ours = rate(lambda loader=loader: loader, length, 4, 1)
            yield Row(
                f"6 GB of 8 kB rows with 3 GB of free memory, {label}",
                "rows/s",
                ours,
                peers,
                2,
                limit,
                cause="A global shuffle reads 64 KiB from the disk for each row that is not in memory",
            )
