"""Pairing by base name, and vocabularies."""

import sysconfig
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import Row, case, rate, remove, run_program, seconds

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
    yield Row(f"{workload}, beside pandas", "pairs/s", own, {"pandas": pandas}, target=2)
    loose, note = (
        {"DuckDB": rates.pop("DuckDB, in any order")},
        "feedline parks the right side on disk; the others hold it in memory",
    )
    yield Row(f"{workload}, beside Polars and DuckDB", "pairs/s", own, rates, target=1, note=note)
    note = "feedline keeps the left order, and parks the right side on disk"
    yield Row(f"{workload}, beside a join in any order", "pairs/s", own, loose, note=note)
    yield Row(f"{workload}, private memory", "MB", own_memory, memory, target=2)


@case
def one_row_group(folder):
    yield from compare(folder, PAIRS, PAIRS, f"Pair {PAIRS:,} source files, Parquet as pandas saves it")


@case
def small_row_groups(folder):
    yield from compare(folder, PAIRS, 2048, f"Pair {PAIRS:,} source files, Parquet in small row groups")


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
