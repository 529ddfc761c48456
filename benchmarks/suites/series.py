from itertools import pairwise

import numpy as np
from harness import Row, case, copy_speed, rate, seconds
from numpy.lib.stride_tricks import sliding_window_view

import feedline as fl

TITLE = "Time series"
RANDOM = np.random.default_rng(0)
SHORT = "A window is so short that shuffling and finding it cost about as much as copying it"


def walks(lengths, *channels):
    return [1000 + RANDOM.normal(0, 5, (length, *channels)).cumsum(axis=0) for length in lengths]


def count(batch):
    return len(batch["x"])


def side_by_side(workload, series, folder, inputs, outputs, stride, batch_sizes, cause, per_item=False):
    """Shuffled, standardised float32 `x` and `y`. The peers hold the series in memory, scaled beforehand."""
    import torch

    stored = fl.write({"values": series}, folder / "series")
    view = fl.series.windows(stored, inputs, outputs, stride, "standard").select(["x", "y"])
    flat = np.concatenate([(each - each.mean(0)) / each.std(0) for each in series], dtype=np.float32)
    edges = np.cumsum([0, *map(len, series)])
    starts = np.concatenate([np.arange(a, b - inputs - outputs + 1, stride) for a, b in pairwise(edges)])
    assert len(starts) == len(view)
    xs = np.moveaxis(sliding_window_view(flat, inputs, axis=0), -1, 1)
    ys = np.moveaxis(sliding_window_view(flat[inputs:], outputs, axis=0), -1, 1)
    tensor = torch.from_numpy(flat)
    limit = "a memory copy", copy_speed() / (xs[0].nbytes + ys[0].nbytes)

    class PerItem(torch.utils.data.Dataset):
        def __len__(self):
            return len(starts)

        def __getitem__(self, row):
            start = int(starts[row])
            return {
                "x": tensor[start : start + inputs],
                "y": tensor[start + inputs : start + inputs + outputs],
            }

    for size in batch_sizes:

        def by_hand(size=size):
            order = RANDOM.permutation(starts)
            for first in range(0, len(order), size):
                picked = order[first : first + size]
                yield {"x": xs[picked], "y": ys[picked]}

        def whole_epochs(epoch):
            """Shuffling is paid for once an epoch, so part of one would be unfair."""
            return rate(lambda: [sum(map(count, epoch()))], int, 0.3, 2)

        loader, name = fl.Loader(view, size, shuffle=True), f"{workload}, batch {size:,}"
        ours = whole_epochs(loader.__iter__)
        yield Row(
            name,
            "windows/s",
            ours,
            {"NumPy sliding_window_view": whole_epochs(by_hand)},
            2,
            limit,
            cause=cause,
        )
        if per_item and size == batch_sizes[0]:
            order = RANDOM.permutation(len(starts)).tolist()
            loaders = [
                torch.utils.data.DataLoader(
                    PerItem(), size, sampler=order, num_workers=n, persistent_workers=n > 0
                )
                for n in (0, 2)
            ]
            theirs = max(rate(each.__iter__, count, repeat=2) for each in loaders)
            yield Row(f"{name}, beside per-item code", "windows/s", ours, {"PyTorch Dataset": theirs}, 100)


@case
def short_windows(folder):
    series = walks(RANDOM.integers(80, 2000, 359))
    return side_by_side(
        "Windows of 20 + 6 over 359 series, as in M4 Weekly",
        series,
        folder,
        20,
        6,
        3,
        [1024, 256, 32],
        SHORT,
        True,
    )


@case
def many_series(folder):
    series = walks(RANDOM.integers(60, 400, 48_000))
    return side_by_side("Windows of 36 + 18 over 48,000 series", series, folder, 36, 18, 1, [1024], SHORT)


@case
def channels(folder):
    series = walks([70_000] * 4, 7)
    return side_by_side(
        "Windows of 336 + 96 steps of 7 channels",
        series,
        folder,
        336,
        96,
        1,
        [32],
        "Both only copy 12 kB a window; NumPy's one batch stays in the cache, and feedline fetches many ahead",
    )


@case
def splits(folder):
    def taken(count):
        stored = fl.write({"values": walks(RANDOM.integers(120, 400, count))}, folder / str(count))
        return 1000 * seconds(lambda: fl.series.splits(stored, 36, 18, valid=0.2, test=6).train[:32])

    for count in (100, 20_000):
        yield Row(
            f"Splitting {count:,} series by time and standardising them, to a first batch", "ms", taken(count)
        )


@case
def long_table(folder):
    yield from_long(
        5000, 1000, "Hashing the ids and sorting the rows take two thirds of the time, on one thread"
    )
    yield from_long(20, 100, "Planning the read and many small array operations have fixed costs")


def from_long(series, steps, cause):
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    names, days = pa.array([f"item {number}" for number in range(series)]), np.arange(steps)
    table = pa.table(
        {
            "id": names.take(np.tile(np.arange(len(names)), len(days))),
            "day": np.datetime64("2020-01-01") + np.repeat(days, len(names)),
            "value": RANDOM.random(len(names) * len(days)),
        }
    )
    frames = pl.from_arrow(table), table.to_pandas(date_as_object=False)

    def with_polars():
        day = pl.col("day").sort()
        regular = (day.diff().drop_nulls() == pl.duration(days=1)).all()
        assert (
            frames[0]
            .group_by("id", maintain_order=True)
            .agg(pl.col("value").sort_by("day"), regular)["day"]
            .all()
        )

    def with_pandas():
        groups = frames[1].sort_values("day", kind="stable").groupby("id", sort=False)
        assert (groups["day"].diff().dropna() == pd.Timedelta(days=1)).all()
        return [each.to_numpy() for _, each in groups["value"]]

    ours = seconds(lambda: fl.series.from_long(table, "id", "day", "value"))
    peers = {"Polars": seconds(with_polars), "pandas": seconds(with_pandas, 1)}
    name = f"{len(table):,} observations to {series:,} series, checked for gaps and repeats"
    return Row(name, "ms", 1000 * ours, {peer: 1000 * taken for peer, taken in peers.items()}, 2, cause=cause)


@case
def m4_file(folder):
    import pandas as pd
    import polars as pl

    series, path = walks(RANDOM.integers(40, 1000, 10_000)), folder / "Monthly-train.csv"
    with open(path, "w") as file:
        print(",".join(f'"V{number}"' for number in range(1, 1002)), file=file)
        for number, each in enumerate(series):
            values = '","'.join(map(str, each.round(2).tolist()))
            print(f'"M{number}","{values}"' + "," * (1000 - len(each)), file=file)

    def ragged(grid):
        return [row[~np.isnan(row)] for row in grid]

    types = {"V1": pl.String} | {f"V{number}": pl.Float64 for number in range(2, 1002)}
    peers = {
        "Polars": seconds(lambda: ragged(pl.read_csv(path, schema=types).drop("V1").to_numpy(order="c"))),
        "pandas": seconds(lambda: ragged(pd.read_csv(path, index_col=0).to_numpy()), 1),
    }
    ours = seconds(lambda: fl.read(path, format="m4").to_arrow())
    cause = "Lines are split into values byte by byte, and the values then read as numbers"
    return Row("An M4 CSV file of 10,000 series and 5M values, into memory", "s", ours, peers, 2, cause=cause)
