"""Pairing by base name, and vocabularies."""

import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import Row, case, rate, remove, run_program, seconds, sync

import feedline as fl

TITLE = "Pairing and vocabularies"
PAIRS = 216_775

# Each is timed from after its imports until its Snappy-compressed output is durable.
TIMED = """
import os, sys, time
hip, cuda, out = sys.argv[1:]
{}
start = time.perf_counter()
{}
os.fsync(os.open(out, os.O_RDONLY))
print(time.perf_counter() - start)
"""
DUCKDB = r'''
duckdb.sql("SET preserve_insertion_order = {keep}; SET enable_progress_bar = false")
duckdb.sql(rf"""COPY (
    SELECT h.filename hip_filename, h.content hip_content, c.filename cuda_filename, c.content cuda_content
    FROM read_parquet('{{hip}}', file_row_number = true) h JOIN '{{cuda}}' c
    ON regexp_replace(h.filename, '\.hip$', '') = regexp_replace(c.filename, '\.cuh?$', '') {order}
) TO '{{out}}' (COMPRESSION snappy, ROW_GROUP_SIZE 4096, DICTIONARY_SIZE_LIMIT 0)""")
'''
PROGRAMS = {
    "feedline": (
        "import feedline as fl, pyarrow.parquet; fl.pair, fl.export",
        'fl.export(fl.pair(hip, cuda, ("hip", "cuda"), suffixes=([".hip"], [".cu", ".cuh"])), out)',
    ),
    "pandas": (
        "import pandas as pd, pyarrow.parquet",
        r"""
def side(path, name, suffix):
    table = pd.read_parquet(path).add_prefix(f"{name}_")
    return table.assign(key=table[f"{name}_filename"].str.replace(suffix, "", regex=True))
pairs = side(hip, "hip", r"\.hip$").merge(side(cuda, "cuda", r"\.cuh?$"), on="key").drop(columns="key")
pairs.to_parquet(out, use_dictionary=False, write_statistics=False)
""",
    ),
    "Polars": (
        "import polars as pl",
        r"""
def side(path, name, suffix):
    key = pl.col("filename").str.replace(suffix, "")
    return pl.scan_parquet(path).select(pl.all().name.prefix(f"{name}_"), key=key)
pairs = side(hip, "hip", r"\.hip$").join(side(cuda, "cuda", r"\.cuh?$"), on="key", maintain_order="left")
pairs.drop("key").sink_parquet(out, compression="snappy", statistics=False, row_group_size=4096)
""",
    ),
    "DuckDB": ("import duckdb", DUCKDB.format(order="ORDER BY h.file_row_number", keep="true")),
    "DuckDB, in any order": ("import duckdb", DUCKDB.format(order="", keep="false")),
}


def make_sides(folder, count, group_rows):
    """Files of 3 kB on average, cut from Python's own library, in another order on each side."""
    random = np.random.default_rng(0)
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    corpus = b"".join(each.read_bytes() for each in library).decode("ascii", "ignore").encode()
    stems = [random.bytes(20).hex() for _ in range(count)]
    for name, suffix in (("hip", ".hip"), ("cuda", ".cu")):
        sizes = random.lognormal(7.7, 0.8, count).astype(int).tolist()
        starts = random.integers(len(corpus) - max(sizes), size=count).tolist()
        contents = pa.array(
            (corpus[at : at + size] for at, size in zip(starts, sizes)), pa.string(), size=count
        )
        names = [stems[index] + suffix for index in random.permutation(count)]
        pq.write_table(
            pa.table({"filename": names, "content": contents}), folder / f"{name}.parquet", group_rows
        )


def snappy_speed(paths):
    """Pairs a second at which two threads only expand both sides' contents, and compress them again."""
    sample = next(pq.ParquetFile(paths[0]).iter_batches(4096))["content"]
    text, codec = sample.buffers()[2], pa.Codec("snappy")
    pages = [text[start : min(start + (1 << 17), text.size)] for start in range(0, text.size, 1 << 17)]

    def side(_):
        for page in pages:
            codec.decompress(codec.compress(page), page.size)

    with ThreadPoolExecutor(2) as pool:
        return len(sample) / seconds(lambda: list(pool.map(side, range(2))))


def compare(folder, count, group_rows, workload):
    make_sides(folder, count, group_rows)
    paths = [folder / f"{name}.parquet" for name in ("hip", "cuda", "out")]
    rates, memory = {}, {}
    fl.write(fl.pair(*[{"filename": ["a"]}] * 2), folder / "compiled")
    for name in PROGRAMS:
        remove(paths[2])
        _, memory[name], output = run_program(TIMED.format(*PROGRAMS[name]), *paths)
        assert pq.read_metadata(paths[2]).num_rows == count
        rates[name] = count / float(output)
    own, own_memory, pandas = rates.pop("feedline"), memory.pop("feedline"), rates.pop("pandas")
    loose, limit = {"DuckDB": rates.pop("DuckDB, in any order")}, ("Snappy alone", snappy_speed(paths))
    cause = "Snappy takes about half of the time, and spooling the right side to disk a fifth or more"
    yield Row(f"{workload}, beside pandas", "pairs/s", own, {"pandas": pandas}, 2, limit, cause=cause)
    yield Row(f"{workload}, beside Polars and DuckDB", "pairs/s", own, rates, 1, limit, cause=cause)
    note = "feedline keeps the left order"
    yield Row(f"{workload}, beside a join in any order", "pairs/s", own, loose, None, limit, note, cause)
    cause = "A few blocks are held for each thread at any size, while the peers' memory grows with the input"
    yield Row(f"{workload}, private memory", "MB", own_memory, memory, target=2, cause=cause)


@case
def one_row_group(folder):
    yield from compare(folder, PAIRS, PAIRS, f"Pair {PAIRS:,} source files, Parquet as pandas saves it")


@case
def small_row_groups(folder):
    yield from compare(folder, 100_000, 2048, "Pair 100,000 source files, Parquet in small row groups")


@case
def few_pairs(folder):
    make_sides(folder, 200, 200)
    paths = dict(
        zip(("hip", "cuda", "out"), (str(folder / f"{name}.parquet") for name in ("hip", "cuda", "out")))
    )

    def taken(name):
        program = "\n".join([*PROGRAMS[name], "sync(out)"])
        return 1000 * seconds(lambda: exec(program, {"sync": sync, **paths}), 5, lambda: remove(paths["out"]))

    peers = {name: taken(name) for name in ("pandas", "Polars", "DuckDB")}
    cause = "Spooling the right side, accounting for every row and publishing the file have fixed costs"
    return Row("Pair 200 source files", "ms", taken("feedline"), peers, cause=cause)


@case
def vocabulary(folder):
    import pandas as pd
    import polars as pl

    random = np.random.default_rng(0)
    words = pa.array([random.bytes(6).hex() for _ in range(200_000)])
    table = pa.table({"item": words.take(random.zipf(1.1, 4_000_000) % len(words))})
    dataset, frame, series = (
        fl.write(table, folder / "store"),
        pl.from_arrow(table),
        table.to_pandas()["item"],
    )
    peers = {
        "Polars": lambda: frame["item"].value_counts(sort=True, parallel=True),
        "pandas": lambda: series.value_counts(),
    }
    yield Row(
        "Vocabulary of 200,000 strings, from 4 million rows",
        "rows/s",
        len(table) / seconds(lambda: fl.vocabulary(dataset, "item")),
        {name: len(table) / seconds(job) for name, job in peers.items()},
        note="feedline reads a store and orders ties; the others count in memory",
        cause="Fetching the column, counting it, and merging and sorting on one thread take about a third each",
    )

    known = fl.vocabulary(dataset, "item")
    loader = fl.Loader(dataset.map(known.encode), batch_size=1024, shuffle=True)
    index, rows = pd.Index(known.values[2:]), random.integers(len(table), size=(1000, 1024))
    yield Row(
        "Shuffled batches of 1,024 strings to ids",
        "rows/s",
        rate(lambda: loader, lambda batch: len(batch["item"])),
        {"pandas": rate(lambda: (index.get_indexer(series.take(each)) for each in rows))},
        target=2,
    )

    few = fl.write(table[:2000], folder / "few"), frame[:2000]["item"], series[:2000]
    yield Row(
        "Vocabulary from 2,000 rows",
        "ms",
        1000 * seconds(lambda: fl.vocabulary(few[0], "item")),
        {
            "Polars": 1000 * seconds(lambda: few[1].value_counts(sort=True)),
            "pandas": 1000 * seconds(few[2].value_counts),
        },
        note="feedline reads a store and orders ties; the others count in memory",
        cause="Planning the read and starting a thread take most of the time",
    )
