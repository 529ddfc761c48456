"""Made-up tables, and the timing of one conversion by several libraries."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from harness import Row, disk_speed, remove, seconds, size_of, sync

RANDOM = np.random.default_rng(0)


def numbers(count):
    columns = {f"x{index}": RANDOM.random(count, np.float32) for index in range(16)}
    return pa.table({"id": np.arange(count), **columns, "label": RANDOM.integers(0, 10, count)})


def documents(count, words=150):
    vocabulary = pa.array(
        ["".join(map(chr, RANDOM.integers(97, 123, size))) for size in RANDOM.integers(2, 10, 20_000)]
    )
    offsets = np.cumsum([0, *RANDOM.integers(1, 2 * words, count)])
    picked = vocabulary.take(RANDOM.zipf(1.2, offsets[-1]) % len(vocabulary))
    return pa.table(
        {"id": np.arange(count), "text": pc.binary_join(pa.ListArray.from_arrays(offsets, picked), " ")}
    )


def tokens(count):
    offsets = np.cumsum([0, *RANDOM.integers(1, 512, count)])
    return pa.table(
        {"ids": pa.ListArray.from_arrays(offsets, RANDOM.integers(0, 50_000, offsets[-1], np.int32))}
    )


def speed(amount, job, out, repeat=3):
    """`amount` a second for `job(out)`, whose output is made durable as feedline's is."""

    def run():
        job(out)
        sync(out)

    return amount / seconds(run, repeat, before=lambda: remove(out))


def compare(workload, unit, amount, out, ours, peers, **details):
    def of_peer(job):
        best = speed(amount, job, out, 2)
        is_quick = amount / best < 0.4  # One stall then decides the figure, so it gets a third run too.
        return max(best, speed(amount, job, out, 1)) if is_quick else best

    speeds = {name: of_peer(job) for name, job in peers.items()}
    return Row(workload, unit, speed(amount, ours, out), speeds, **details)


def with_disk_limit(row, amount, out):
    """The row, with the speed at which the disk takes as many bytes as feedline has just put in `out`."""
    size = size_of(out)
    remove(out)
    row.limit = "the disk", amount * disk_speed(out.parent, size) / size
    return row


def on_cores(job, items):
    """For a limit: the seconds that `job` takes over all of `items`, on a thread for each core."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return seconds(lambda: list(pool.map(job, items)), 2)
