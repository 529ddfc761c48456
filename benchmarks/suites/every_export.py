from functools import partial

from harness import case
from suites._ways import (
    METHOD,
    OPEN_HUGGING_FACE,
    OPEN_LANCE,
    RANDOM,
    Job,
    four_ways,
    phrases,
    ragged,
    regions,
    sensors,
    stored,
    stored_by_all,
)

import feedline as fl

TITLE = "Every export, from a store"
GRID = f"{METHOD} Each peer starts from its own format, and Lance's rows are written by PyArrow."
ENCODING = "Arrow's encoder does the work for both"


def export(name, out, peers=None, make=stored_by_all, large=400_000, cause="", **options):
    def python(path, out):
        fl.export(fl.open(path), out, **options)

    def count(path, out):
        return len(fl.read(out).to_arrow())

    flags = [f"--{key.replace('format', 'to').replace('_', '-')} {value}" for key, value in options.items()]
    arguments = " ".join(["convert {path} {out}", *flags])
    return Job(name, make, large, arguments, python, peers or {}, out, count, cause=cause)


def hugging_face(script):
    return {"Hugging Face": OPEN_HUGGING_FACE + script}


@case
def parquet(folder):
    one = hugging_face("data.to_parquet(out)")
    one["Lance"] = f"{OPEN_LANCE}import pyarrow.parquet as pq; pq.write_table(data.to_table(), out)"
    many = hugging_face("for part in range(count := 1 + rows // 50_000):\n")
    many["Hugging Face"] += "    data.shard(count, part).to_parquet(f'{out}/{part}.parquet')"
    many["Lance"] = f"{OPEN_LANCE}import pyarrow.dataset as ds; ds.write_dataset(data.to_table(), out, "
    many["Lance"] += "format='parquet', max_rows_per_file=50_000, max_rows_per_group=50_000)"
    return four_ways(
        folder,
        export("`parquet`, one file of nested orders", "out.parquet", one, cause=ENCODING),
        export(
            "`parquet`, shards of 10 MB", "out", many, cause=ENCODING, format="parquet", shard_size="10MB"
        ),
    )


@case
def hugging_face_folders(folder):
    disk, hub = (
        hugging_face("data.save_to_disk(out)"),
        hugging_face("data.to_parquet(out + '/train.parquet')"),
    )
    return four_ways(
        folder,
        export(
            "`huggingface` for disk, nested orders",
            "out",
            disk,
            cause="Both mostly move bytes to the disk",
            layout="disk",
        ),
        export("`huggingface` for the Hub, nested orders", "out", hub, cause=ENCODING, layout="hub"),
    )


@case
def jsonl(folder):
    lines = hugging_face("data.to_json(out, force_ascii=False, num_proc=2 if rows > 1000 else None)")
    undated = partial(stored_by_all, without=["day"])  # JSON has no dates.
    return four_ways(folder, export("`jsonl`, nested orders", "out.jsonl", lines, undated, 250_000))


@case
def arrays(folder):
    def columns(count):
        peaks = ragged(RANDOM.integers(0, 12, count), lambda size: RANDOM.integers(0, 96, size, "int16"))
        return {**sensors(count), "note": phrases(count, 4), "peaks": peaks}

    return four_ways(
        folder,
        export("`hdf5`, small types, text and lists", "out.h5", None, stored(columns), 170_000),
        export("`npz`, the same", "out.npz", None, stored(columns), 170_000),
        export("`hdf5` as `kdd2020`, 10 to 36 boxes", "out.h5", None, stored(regions), 400, layout="kdd2020"),
    )
