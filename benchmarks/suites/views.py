"""Each view and each plain order, on a small and on a large dataset, beside Hugging Face."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from harness import Row, case, rate, seconds
from suites._loaders import RANDOM, as_table, converter, length, shuffled

import feedline as fl

TITLE = "Views and orders"
BATCH = 256
SIZES = (3000, 600_000)


def readings(rows):
    return {"x": RANDOM.random((rows, 12)), "y": RANDOM.integers(0, 100, rows, np.int16)}


def both(table, folder):
    import datasets

    datasets.Dataset(table, fingerprint="benchmark").save_to_disk(folder / "hf")
    return fl.write(table, folder / "store"), datasets.load_from_disk(folder / "hf").with_format("arrow")


def compare(workload, ours, theirs, finish, batches=shuffled, **row):
    """`ours` is a Dataset to shuffle, or a function that starts an epoch. `finish` makes the peer's batch."""
    loader = fl.Loader(ours, BATCH, shuffle=True) if isinstance(ours, fl.Dataset) else None
    peer = rate(lambda: (finish(theirs[rows.tolist()]) for rows in batches(len(theirs), BATCH)), length, 0.1)
    speed = rate((lambda: loader) if loader else ours, length, 0.1)
    return Row(workload, "rows/s", speed, {"Hugging Face": peer}, 2, **row)


def at_each_size(folder, rows_of):
    for size in SIZES:
        for row in rows_of(size, folder / str(size)):
            row.workload += f", {size:,} rows"
            yield row


def _other_rows(size, folder):
    import datasets

    columns = readings(size)
    (ours, theirs), convert = both(as_table(columns), folder), converter(columns)
    picks = RANDOM.permutation(size * 9 // 10)[: size * 3 // 4]
    stacked = ours.split(0.9, 0.1)[0].shuffle(1).take(picks).rename({"y": "z"}).select(["x", "z"])
    their_stack = theirs.train_test_split(0.1)["train"].shuffle(1).select(picks)
    yield compare("`split`, `shuffle`, `take`, `rename` and `select`, stacked", stacked, their_stack, convert)
    yield compare("`hstack` of two views", fl.hstack([ours.select("x"), ours.select("y")]), theirs, convert)
    interleaved = datasets.interleave_datasets([theirs] * 3, [0.5, 0.3, 0.2], seed=0)
    yield compare("`mix` of three stores", fl.mix([ours] * 3, [5, 3, 2]), interleaved, convert)
    parts = [fl.write(ours.take(rows), folder / f"part-{rows[0]}") for rows in np.split(np.arange(size), 200)]
    yield compare(
        "`concat` of 200 stores", fl.concat(parts), theirs, convert, note="The peer has them as one"
    )
    views = fl.concat([part.shuffle() for part in parts])
    cause = "Each view finds its rows in a call of its own for each fetch"
    yield compare(
        "`concat` of 200 views", views, theirs, convert, note="The peer has them as one", cause=cause
    )
    yield compare("`fl.stream` of a table", fl.stream(as_table(columns), folder / "cache"), theirs, convert)

    def their_filter():
        theirs.filter(lambda data: pc.less(data["y"], 50), batched=True, load_from_cache_file=False)

    speeds = [
        size / seconds(job) for job in (lambda: ours.filter(lambda batch: batch["y"] < 50), their_filter)
    ]
    yield Row("Making a `filter`", "rows/s", speeds[0], {"Hugging Face": speeds[1]}, 2)


def _other_values(size, folder):
    columns = readings(size)
    (ours, theirs), convert = both(as_table(columns), folder / "dense"), converter(columns)

    def centre(batch):
        return {"x": batch["x"] - 0.5}

    def row_by_row(data):
        return {"x": np.stack([row - 0.5 for row in convert(data)["x"]])}

    def narrow(data):
        return {name: values.astype(np.float32) for name, values in convert(data).items()}

    yield compare("`map` with a NumPy function", ours.map(centre), theirs, lambda data: centre(convert(data)))
    cause, some = "Both call Python for each row", list(ours.take(range(3000)))
    limit = "the function alone", len(some) / seconds(lambda: list(map(centre, some)))
    yield compare(
        "`map` with `rows=True`", ours.map(centre, rows=True), theirs, row_by_row, limit=limit, cause=cause
    )
    yield compare("`cast`", ours.cast(dict.fromkeys(columns, "float32")), theirs, narrow)

    ours, theirs = both(pa.table({"y": pa.array(columns["y"], mask=columns["y"] < 20)}), folder / "nulls")
    yield compare(
        "`fill_null`",
        ours.fill_null({"y": -1}),
        theirs,
        lambda data: {"y": data["y"].fill_null(-1).to_numpy()},
    )

    lengths = RANDOM.integers(0, 30, size)
    tokens = pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), np.ones(lengths.sum(), np.int16))
    ours, theirs = both(pa.table({"tokens": tokens}), folder / "ragged")

    def pad_left(data):
        column, out = data["tokens"].combine_chunks(), np.full((len(data), 32), -1, np.int16)
        out[np.arange(32)[::-1] < np.diff(column.offsets.to_numpy())[:, None]] = column.flatten().to_numpy()
        return {"tokens": out}

    yield compare("`pad` on the left, to 32", ours.pad("tokens", 32, -1, "left"), theirs, pad_left)


def _orders(size, folder):
    columns = readings(size)
    (ours, theirs), convert = both(as_table(columns), folder), converter(columns)

    def epochs(order):
        loader = fl.Loader(ours, BATCH, order=order)

        def observed():
            for batch in loader:
                loader.order.observe(batch["x"])
                yield batch

        return observed if loader.order.learns else lambda: loader

    class Slice(tuple):
        def tolist(self):
            return slice(*self)

    def in_order(count, step):
        return (Slice((start, start + step)) for start in range(0, count, step))

    yield compare(
        "No shuffle",
        epochs(None),
        theirs,
        convert,
        in_order,
        cause="The peer hands out read-only slices, while a Batch owns its memory",
    )
    for order in (fl.order.Partitioned(), fl.order.GraB(), fl.order.PairBalance(), fl.order.CDGraB()):
        note = "The peer only shuffles" if order.learns else ""
        yield compare(f"`{type(order).__name__}`", epochs(order), theirs, convert, note=note)


@case
def other_rows(folder):
    return at_each_size(folder, _other_rows)


@case
def other_values(folder):
    return at_each_size(folder, _other_values)


@case
def orders(folder):
    return at_each_size(folder, _orders)
