import numpy as np
from harness import Row, case, rate, seconds
from suites._loaders import LIBRARIES, RANDOM, ROW_BY_ROW, feedline, length, memmap, rates

TITLE = "Shuffled batches"


def side_by_side(workload, columns, folder, batch_size, target):
    ours = rate(feedline(columns, folder, batch_size), length)
    by_hand = {"NumPy memmap": rate(memmap(columns, folder, batch_size), length)}
    workload = f"{workload}, batch {batch_size}"
    yield Row(workload, "rows/s", ours, rates(LIBRARIES, columns, folder, batch_size), target)
    yield Row(f"{workload}, beside code written by hand", "rows/s", ours, by_hand, 1)


@case
def narrow_rows(folder):
    columns = {"x": RANDOM.random((1_000_000, 20), np.float32), "label": RANDOM.integers(0, 10, 1_000_000)}
    return side_by_side("1M rows of 20 float32 and a label", columns, folder, 256, 10)


@case
def images(folder):
    columns = {
        "image": RANDOM.integers(0, 256, (50_000, 3, 32, 32), np.uint8),
        "label": RANDOM.integers(0, 10, 50_000),
    }
    return side_by_side("50k uint8 `[3,32,32]` and a label", columns, folder, 128, 8)


@case
def tokens(folder):
    columns = {"tokens": RANDOM.integers(0, 50_000, (100_000, 1024), np.int32)}
    return side_by_side("100k rows of 1,024 int32", columns, folder, 32, 6)


@case
def ragged_vectors(folder):
    columns = {
        "features": [RANDOM.random((count, 2048), np.float32) for count in RANDOM.integers(1, 13, 20_000)]
    }
    return side_by_side("20k rows of 1 to 12 vectors of 2,048 float32, padded", columns, folder, 64, 3)


@case
def row_by_row_libraries(folder):
    """Over whole epochs, because Mosaic's workers hang after one that was left early."""
    columns = {
        "image": RANDOM.integers(0, 256, (30_000, 3, 32, 32), np.uint8),
        "label": RANDOM.integers(0, 10, 30_000),
    }
    speeds = {}
    for name, make in {"feedline": feedline, **ROW_BY_ROW}.items():
        epoch = make(columns, folder, 128)
        speeds[name] = 30_000 / seconds(lambda epoch=epoch: sum(map(length, epoch())))
    workload = (
        "30k such images, batch 128, beside the libraries that work row by row (two workers; Grain in memory)"
    )
    return Row(workload, "rows/s", speeds.pop("feedline"), speeds, 8)
