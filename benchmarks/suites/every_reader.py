import base64
import bz2
import gzip
import io
import tarfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from harness import case, files_under, seconds
from suites._ways import METHOD, RANDOM, Job, four_ways, orders, phrases, ragged, regions, sensors

import feedline as fl

TITLE = "Every reader, to a store"
GRID = f"{METHOD} Lance is given its rows by PyArrow's readers."
LISTING = "import os; paths = sorted(f'{at}/{name}' for at, _, names in os.walk(path) for name in names)\n"
PARSING = "Parsing takes most of the time, and feedline also hashes its input and checksums its output"
DECODING = "Both use Arrow's decoder, and feedline also plans and validates each file"
COPYING = "Both copy, and feedline also validates its input and checksums its output"
FILES = "Both make system calls for each file, and feedline also checks that none has changed"
ONE_TASK = "Files this small are one task, so one thread expands them all"


def reader(name, make, large, peers=None, format=None, **details):
    def python(path, out):
        fl.write(fl.read(path, format=format), out)

    arguments = "convert {path} {out}" + (f" --format {format}" if format else "")
    return Job(name, make, large, arguments, python, peers or {}, **details)


def hugging_face(call, first=""):
    return {"Hugging Face": f"{first}import datasets; rows = len(datasets.{call})"}


def lance(data, first=""):
    return {
        "Lance": f"{first}import lance, pyarrow as pa; rows = lance.write_dataset({data}, out).count_rows()"
    }


def file(name, write):
    """For `Job.make`, from `write(path, count)`."""

    def make(folder, count):
        write(folder / name, count)
        return folder / name

    return make


def delimited(name, mark):
    def write(path, count):
        pa.csv.write_csv(orders(count, nested=False), path, pa.csv.WriteOptions(delimiter=mark))

    rows = f"csv.open_csv(path, parse_options=csv.ParseOptions(delimiter={mark!r}))"
    peers = hugging_face(f"Dataset.from_csv(path, cache_dir=out, sep={mark!r})")
    peers |= lance(rows, "from pyarrow import csv; ")
    return reader(f"`{name}`, orders", file(f"in.{name}", write), 400_000, peers, cause=PARSING)


@case
def csv_and_tsv(folder):
    return four_ways(folder, delimited("csv", ","), delimited("tsv", "\t"))


@case
def jsonl_and_json(folder):
    import polars as pl

    lines = file("in.jsonl", lambda path, count: pl.from_arrow(orders(count)).write_ndjson(path))
    array = file("in.json", lambda path, count: pl.from_arrow(orders(count)).write_json(path))
    peers = hugging_face("Dataset.from_json(path, cache_dir=out)")
    arrow = lance("json.read_json(path)", "from pyarrow import json; ")
    return four_ways(
        folder,
        reader("`jsonl`, nested orders", lines, 200_000, peers | arrow, cause=PARSING),
        reader("`json`, nested orders", array, 150_000, peers),
    )


def lines(count):
    return "".join(f"{line}\n" for line in phrases(count, 20).to_pylist()).encode()


def codec_alone(path, out):
    def expand(path):
        with pa.input_stream(path) as stream:
            while stream.read_buffer(1 << 20):
                pass

    with ThreadPoolExecutor(2) as pool:
        return "the codec", seconds(lambda: list(pool.map(expand, files_under(path))), 1)


def packed_text(suffix, compress, files=1, **details):
    def write(path, count):
        path.mkdir()
        packed = compress(lines(count // files))
        for number in range(files):
            (path / f"{number}.txt{suffix}").write_bytes(packed)

    processes = "2 if os.path.getsize(paths[0]) > 1e5 and paths[1:] else None"
    peers = hugging_face(f"Dataset.from_text(paths, cache_dir=out, num_proc={processes})", LISTING)
    name = f"`text`, {files} × `.txt{suffix}`"
    return reader(name, file("in", write), 400_000, peers, **details)


@case
def text(folder):
    zstd = packed_text(".zst", partial(pa.compress, codec="zstd"), limit=codec_alone)
    return four_ways(folder, packed_text("", bytes), zstd)


@case
def gzip_and_bzip2(folder):
    return four_ways(
        folder,
        packed_text(".gz", partial(gzip.compress, compresslevel=3), limit=codec_alone),
        packed_text(".bz2", bz2.compress, 8, limit=codec_alone, cause=ONE_TASK),
    )


@case
def parquet_and_arrow(folder):
    def parts(path, count):
        path.mkdir()
        for number, part in enumerate(orders(count).to_batches(2000)):
            pq.write_table(pa.table(part), path / f"{number:03}.parquet", compression="zstd")

    def arrow(path, count):
        table = orders(count)
        with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            writer.write_table(table, 20_000)

    def peers(format):
        scan = lance(f"ds.dataset(path, format={format!r})", "import pyarrow.dataset as ds; ")
        call = f"load_dataset({format!r}, data_files=paths or path, cache_dir=out, split='train')"
        return scan | hugging_face(call, LISTING)

    return four_ways(
        folder,
        reader(
            "`parquet`, nested orders, 2,000 a file",
            file("in", parts),
            400_000,
            peers("parquet"),
            cause=DECODING,
        ),
        reader(
            "`arrow` with LZ4, nested orders", file("in.arrow", arrow), 400_000, peers("arrow"), cause=COPYING
        ),
    )


@case
def arrays(folder):
    import h5py

    def structured(path, count):
        columns = sensors(count)
        kinds = [(name, values.dtype, values.shape[1:]) for name, values in columns.items()]
        np.save(path, np.rec.fromarrays(columns.values(), dtype=kinds))

    def chunked(path, count):
        with h5py.File(path, "w") as target:
            for name, values in sensors(count).items():
                target.create_dataset(name, data=values, chunks=True)
            target["note"] = phrases(count, 4).to_pylist()

    zipped = file("in.npz", lambda path, count: np.savez_compressed(path, **sensors(count)))
    peers = hugging_face("load_dataset('hdf5', data_files=path, cache_dir=out, split='train')")
    return four_ways(
        folder,
        reader("`npy`, structured, small types", file("in.npy", structured), 250_000),
        reader("`npz`, compressed, small types", zipped, 170_000),
        reader(
            "`hdf5`, chunked, small types and text",
            file("in.h5", chunked),
            170_000,
            peers,
            cause="Both wait for h5py, which reads on one thread",
        ),
    )


@case
def tar_and_saved(folder):
    import datasets

    def tar(path, count):
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
            for number, caption in enumerate(phrases(count, 20).to_pylist()):
                fields = {"txt": caption.encode(), "cls": b"%d" % (number % 7), "bin": RANDOM.bytes(1500)}
                for suffix, content in fields.items():
                    member = tarfile.TarInfo(f"{number:06}.{suffix}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))

    def saved(path, count):
        datasets.Dataset(orders(count), fingerprint="benchmark").save_to_disk(path)

    samples = """import pyarrow as pa, webdataset
samples = webdataset.WebDataset(path, shardshuffle=False).to_tuple("__key__", "txt", "cls", "bin")
table = pa.table(list(zip(*samples)), ["key", "txt", "cls", "bin"])
with pa.ipc.new_file(out, table.schema) as writer:
    writer.write(table)
rows = len(table)"""
    again = "import datasets; data = datasets.load_from_disk(path); data.save_to_disk(out); rows = len(data)"
    return four_ways(
        folder,
        reader("`webdataset`, captioned", file("in.tar", tar), 10_000, {"WebDataset": samples}),
        reader(
            "`huggingface`, nested orders", file("in", saved), 400_000, {"Hugging Face": again}, cause=COPYING
        ),
    )


@case
def folders(folder):
    import PIL.Image

    def tree(suffix, contents):
        def write(path, count):
            for label in range(100):
                (path / f"größe {label}").mkdir(parents=True)
            for number in range(count):
                (path / f"größe {number % 100}/{number}{suffix}").write_bytes(
                    contents[number % len(contents)]
                )

        return file("in", write)

    def png(side):
        PIL.Image.fromarray(RANDOM.integers(0, 256, (side, 2 * side), np.uint8)).save(
            out := io.BytesIO(), "PNG"
        )
        return out.getvalue()

    def peers(label=""):
        columns = f"{{'filename': paths, 'content': [open(each, 'rb').read() for each in paths], {label}}}"
        save = f"import datasets; datasets.Dataset.from_dict({columns}).save_to_disk(out); rows = len(paths)"
        return lance(f"pa.table({columns})", LISTING) | {"Hugging Face": LISTING + save}

    notes = tree(".md", [each.encode() for each in phrases(500, 500).to_pylist()])
    labelled = peers("'label': [int(each.split('/')[-2].split()[1]) for each in paths]")
    return four_ways(
        folder,
        reader("`files`, notes in 100 folders", notes, 20_000, peers(), "files", cause=FILES),
        reader(
            "`images`, PNGs of 100 classes",
            tree(".png", list(map(png, range(8, 56)))),
            20_000,
            labelled,
            cause=FILES,
        ),
    )


def region_reader(format, names, header=False):
    def cell(value):
        return base64.b64encode(value).decode() if isinstance(value, np.ndarray) else value

    def write(path, count):
        columns = regions(count)
        columns["scores"] = [boxes[:, 0].copy() for boxes in columns["boxes"]]
        rows = [names.split()] * header + list(zip(*map(columns.get, names.split())))
        path.write_text("".join("\t".join(str(cell(value)) for value in row) + "\n" for row in rows))

    return reader(f"`{format}`, 10 to 36 boxes", file("in.tsv", write), 320, format=format)


@case
def region_features(folder):
    ids, tensors = "product_id image_h image_w", "num_boxes boxes features"
    return four_ways(
        folder,
        region_reader("kdd2020", f"{ids} {tensors} class_labels query query_id", header=True),
        region_reader("bottom-up", f"{ids} {tensors}"),
        region_reader("lxmert", f"{ids} class_labels scores class_labels scores {tensors}"),
    )


@case
def cifar10_and_series(folder):
    def cifar10(path, count):
        RANDOM.integers(0, 10, (count, 3073), np.uint8).tofile(path)

    def series(count):
        """Short ones of small counts, as sales are."""
        lengths = RANDOM.integers(20, 200, count)
        sales = ragged(lengths, lambda size: pa.array(RANDOM.integers(0, 300, size)).cast(pa.string()))
        return enumerate(zip(lengths, pc.binary_join(sales, ",").to_pylist()))

    def m4(path, count):
        rows = (f"D{number},{values}{',' * (200 - length)}\n" for number, (length, values) in series(count))
        path.write_text(",".join(f"V{number}" for number in range(1, 202)) + "\n" + "".join(rows))

    def tsf(path, count):
        rows = (f"T{number}:2020-01-01 00-00-00:{values},?,0\n" for number, (_, values) in series(count))
        path.write_text("@attribute series_name string\n@attribute start date\n@data\n" + "".join(rows))

    return four_ways(
        folder,
        reader("`cifar10`, one binary file", file("data_batch_1.bin", cifar10), 20_000),
        reader("`m4`, short series of counts", file("in.csv", m4), 90_000, format="m4"),
        reader("`tsf`, the same with dates and gaps", file("in.tsf", tsf), 100_000),
    )
