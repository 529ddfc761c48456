from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import Row, case, rate, seconds
from suites._loaders import LIBRARIES, RANDOM, ROW_BY_ROW, feedline, length, memmap, rates

TITLE = "Shuffled batches"


def memory_copy(batch):
    """Rows a second, if two threads only copied whole batches out of a gigabyte of memory."""
    size = sum(values.nbytes for values in batch.values())
    piece = max(size, 4 << 20)
    source = np.ones(((1 << 30) // piece, piece), np.uint8)

    def copy(half):
        out = np.empty(piece, np.uint8)
        for row in half:
            out[:] = row

    with ThreadPoolExecutor(2) as pool:
        took = seconds(lambda: list(pool.map(copy, np.array_split(source, 2))))
    return "a memory copy", source.nbytes / took / size * length(batch)


def pictures(rows):
    return {
        "image": RANDOM.integers(0, 256, (rows, 3, 32, 32), np.uint8),
        "label": RANDOM.integers(0, 10, rows),
    }


def side_by_side(workload, columns, folder, batch_size, target, cause="Both only copy rows"):
    epoch = feedline(columns, folder, batch_size)
    ours, limit = rate(epoch, length), memory_copy(next(iter(epoch())))
    by_hand = {"NumPy memmap": rate(memmap(columns, folder, batch_size), length)}
    workload = f"{workload}, batch {batch_size}"
    yield Row(
        workload, "rows/s", ours, rates(LIBRARIES, columns, folder, batch_size), target, limit, cause=cause
    )
    yield Row(f"{workload}, beside code written by hand", "rows/s", ours, by_hand, 1, limit, cause=cause)


@case
def narrow_rows(folder):
    columns = {"x": RANDOM.random((1_000_000, 20), np.float32), "label": RANDOM.integers(0, 10, 1_000_000)}
    return side_by_side("1M rows of 20 float32 and a label", columns, folder, 256, 10)


@case
def images(folder):
    return side_by_side("50k uint8 `[3,32,32]` and a label", pictures(50_000), folder, 128, 8)


@case
def tokens(folder):
    columns = {"tokens": RANDOM.integers(0, 50_000, (100_000, 1024), np.int32)}
    return side_by_side("100k rows of 1,024 int32", columns, folder, 32, 6)


@case
def ragged_vectors(folder):
    columns = {
        "features": [RANDOM.random((count, 2048), np.float32) for count in RANDOM.integers(1, 13, 20_000)]
    }
    cause = "A batch is 6 MB, half of it padding, so all are bound by the speed of memory"
    return side_by_side("20k rows of 1 to 12 vectors of 2,048 float32, padded", columns, folder, 64, 3, cause)


@case
def row_by_row_libraries(folder):
    """Over whole epochs, because Mosaic's workers hang after one that was left early."""
    columns, speeds = pictures(30_000), {}
    for name, make in {"feedline": feedline, **ROW_BY_ROW}.items():
        epoch = make(columns, folder, 128)
        speeds[name] = 30_000 / seconds(lambda epoch=epoch: sum(map(length, epoch())))
    workload = (
        "30k such images, batch 128, beside the libraries that work row by row (two workers; Grain in memory)"
    )
    return Row(workload, "rows/s", speeds.pop("feedline"), speeds, 8)
