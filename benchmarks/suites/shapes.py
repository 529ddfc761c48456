"""Loading data of other shapes."""

import numpy as np
import pyarrow as pa
from harness import Row, case, rate
from suites._loaders import LIBRARIES, RANDOM, as_table, converter, feedline, length, rates, shuffled

import feedline as fl

TITLE = "Other shapes"


def compare(workload, columns, folder, batch_size, **row):
    ours = rate(feedline(columns, folder, batch_size), length)
    peers = rates(LIBRARIES, columns, folder, batch_size)
    return Row(f"{workload}, batch {batch_size:,}", "rows/s", ours, peers, 2, **row)


def features(rows, width=48):
    return {"x": RANDOM.random((rows, width), np.float32), "y": RANDOM.integers(0, 100, rows)}


def words(rows, longest):
    text = RANDOM.integers(97, 123, 2 * longest + 100_000, np.uint8).tobytes().decode()
    starts, sizes = RANDOM.integers(0, 100_000, rows), RANDOM.integers(longest // 4, longest, rows)
    return [text[start : start + size] for start, size in zip(starts.tolist(), sizes.tolist())]


def hugging_face(table, folder, form="arrow"):
    import datasets

    datasets.Dataset(table, fingerprint="benchmark").save_to_disk(folder / f"hf-{form}")
    return datasets.load_from_disk(folder / f"hf-{form}").with_format(form)


@case
def many_columns(folder):
    columns = {f"c{number}": RANDOM.random(60_000, np.float32) for number in range(500)}
    return compare("60k rows of 500 float32 columns", columns, folder, 256)


@case
def short_strings(folder):
    return compare("1M strings of 6 to 24 characters", {"text": words(1_000_000, 24)}, folder, 256)


@case
def long_strings(folder):
    return compare(
        "20k strings of 5 to 20 kB",
        {"text": words(20_000, 20_000)},
        folder,
        32,
        cause="Both make a Python string for each row",
    )


@case
def nulls(folder):
    table = pa.table(
        {name: pa.array(RANDOM.random(10**6), mask=RANDOM.random(10**6) < 0.2) for name in "abcdef"}
    )
    theirs, ours = (
        hugging_face(table, folder),
        fl.Loader(fl.write(table, folder / "store"), 256, shuffle=True),
    )

    def epoch():
        for rows in shuffled(len(table), 256):
            taken = theirs[rows.tolist()]
            yield {name: taken[name].to_numpy() for name in table.column_names}

    peers = {"Hugging Face": rate(epoch, length)}
    return Row("1M rows of 6 floats, a fifth null, batch 256", "rows/s", rate(lambda: ours, length), peers, 2)


@case
def nested_values(folder):
    spans = [[{"start": row + k, "tags": ["a", "bc"][:k]} for k in range(row % 4)] for row in range(200_000)]
    yield compare("200k lists of structs, as Python objects", {"spans": spans}, folder, 128)
    theirs = hugging_face(as_table({"spans": spans}), folder)
    peers = {"Hugging Face": rate(lambda: (theirs[rows.tolist()] for rows in shuffled(len(spans), 128)))}
    ours = fl.Loader(fl.open(folder / "feedline"), 128, shuffle=True, output="arrow")
    yield Row("200k lists of structs, as Arrow, batch 128", "rows/s", rate(lambda: ours), peers, 2)


@case
def batch_sizes(folder):
    columns = features(400_000)
    return [compare("400k rows of 48 float32 and a label", columns, folder, size) for size in (1, 8192)]


@case
def small_store(folder):
    return compare("2,000 rows of 48 float32 and a label", features(2000), folder, 64)


@case
def one_row_at_a_time(folder):
    rows, mixed = RANDOM.permutation(200_000).tolist(), {"text": words(200_000, 24), "y": np.arange(200_000)}
    mixed["tokens"] = [np.arange(row % 9) for row in rows]

    def lookups(dataset):
        return rate(lambda: map(dataset.__getitem__, rows), lambda row: 1, 0.15)

    for name, columns in (("48 float32 and a label", features(200_000)), ("text, tokens and a label", mixed)):
        theirs = [hugging_face(as_table(columns), folder / name, form) for form in ("numpy", None)]
        ours, peers = fl.write(columns, folder / name / "store"), {"Hugging Face": max(map(lookups, theirs))}
        cause = "The fixed cost of a fetch is paid for one row, and text and lists add to it"
        yield Row(f"`ds[i]` in a loop: {name}", "rows/s", lookups(ours), peers, 2, cause=cause)


@case
def many_shards(folder):
    import datasets

    columns = features(500_000)
    dataset = fl.write(columns, folder / "store", shard_size=10_000)
    loader, convert = fl.Loader(dataset, 256, shuffle=True), converter(columns)
    # One file of as many record batches, which spares Hugging Face the files.
    table = pa.Table.from_batches(as_table(columns).to_batches(50))
    theirs = datasets.Dataset(table, fingerprint="benchmark").with_format("arrow")
    peers = {
        "Hugging Face": rate(lambda: (convert(theirs[r.tolist()]) for r in shuffled(len(table), 256)), length)
    }
    shards = len(dataset.manifest.shards)
    return Row(
        f"500k rows in {shards:,} shards, batch 256", "rows/s", rate(lambda: loader, length, 1), peers, 2
    )


@case
def pytorch(folder):
    import torch
    from torch.utils.data import DataLoader

    columns = features(400_000)
    tensors = {name: torch.from_numpy(values) for name, values in columns.items()}

    def in_memory():
        for rows in torch.randperm(400_000).split(256):
            yield {name: values.index_select(0, rows) for name, values in tensors.items()}

    ours = rate(feedline(columns, folder, 256, output="torch"), length)
    limit = "tensors indexed in memory", rate(in_memory, length)
    yield Row("PyTorch output, batch 256", "rows/s", ours, rates(LIBRARIES, columns, folder, 256), 2, limit)

    theirs = DataLoader(hugging_face(as_table(columns), folder, "torch"), 256, shuffle=True)
    through = DataLoader(fl.open(folder / "feedline"), 256, shuffle=True, collate_fn=fl.collate)
    peers = {"Hugging Face": rate(lambda: theirs, length)}
    yield Row(
        "Rows through PyTorch's `DataLoader`, batch 256", "rows/s", rate(lambda: through, length), peers, 2
    )
