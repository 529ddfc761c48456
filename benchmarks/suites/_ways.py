"""One job timed four ways: on a small and a large input, in a running process and in a new one."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from harness import Row, command, disk_speed, remove, run_program, seconds, size_of, sync
from table import WAYS

import feedline as fl

RANDOM = np.random.default_rng(0)
SMALL = 200
ALPHABETS = "abcdefghijklmnopqrstuvwxyz", "aeiouéèüñçstrln", "абвгдежзиклмнопрст", "日本語中文字山川人大小"
METHOD = (
    "Each cell has feedline's milliseconds, the best peer's, and their ratio. A small input has about "
    f"{SMALL} rows. A *command* is the `feedline` command beside the peer's script, each run once in a new process. "
    "The limit and the note are for the large input in Python. The other ratios are low for the same reasons "
    "throughout: a small job is mostly planning and syncing, and a command is mostly Python's start and imports."
)


@dataclass
class Job:
    name: str
    make: Callable
    """Given a folder and a count of rows, it makes the input there and returns its path."""
    large: int
    arguments: str
    """Of the command, where `{path}` is the input and `{out}` the output."""
    python: Callable
    """The same job, given `path` and `out`."""
    peers: dict[str, str] = field(default_factory=dict)
    """Scripts that do it, given `path` and `out`. Each leaves in `rows` how many it dealt with."""
    out: str = "out"
    count: Callable = lambda path, out: len(fl.open(out))
    limit: Callable = lambda path, out: ("the disk", size_of(out) / disk_speed(out.parent, size_of(out)))
    """A name, and seconds."""
    cause: str = ""


def four_ways(folder, *jobs):
    for job in jobs:
        rows = []
        for count in (SMALL, job.large):
            (place := folder / "job").mkdir()
            path = job.make(place, count)
            rows += two_ways(job, path, place / job.out, count)
            size = f", {size_of(path) / 1e6:.0f} MB" if path.exists() else ""
            remove(place)
        for way, row in zip(WAYS, rows):
            row.workload, row.way = f"{job.name}; {job.large:,} rows{size}", way
            yield row


def two_ways(job, path, out, count):
    def time(repeat, function, *arguments):
        def run():
            function(*arguments)
            sync(out)

        return 1000 * seconds(run, repeat, before=lambda: remove(out))

    def ours(*timing):
        figure = time(*timing)
        assert job.count(path, out) == count
        return figure

    repeat, limit = 4 if count == SMALL else 2, None
    inside = ours(repeat, job.python, path, out)
    if count != SMALL and job.limit:
        name, least = job.limit(path, out)
        limit = name, 1000 * least
    outside = ours(1, command, *job.arguments.format(path=path, out=out).split())
    start = f"path, out = {os.fspath(path)!r}, {os.fspath(out)!r}"
    scripts = {name: f"{start}\n{script}\nassert rows == {count}, rows" for name, script in job.peers.items()}
    peers = {name: time(repeat, exec, script, {}) for name, script in scripts.items()}
    yield Row("", "ms", inside, peers, limit=limit, cause=job.cause if count != SMALL else "")
    peers = {name: time(1, run_program, script) for name, script in scripts.items()}
    yield Row("", "ms", outside, peers)


def ragged(lengths, values):
    """Lists of these lengths. `values(count)` makes their items."""
    offsets = np.cumsum([0, *lengths])
    return pa.ListArray.from_arrays(offsets, values(offsets[-1]))


def words(count, marks=()):
    """In four alphabets. `marks` are frequent ones, such as quotes."""
    known = [*marks, *("".join(RANDOM.choice([*ALPHABETS[n % 4]], 2 + n % 7)) for n in range(2000))]
    return pa.array(known).take(RANDOM.zipf(1.1, count) % len(known))


def phrases(count, longest, marks=('"so"', "a, b", "\\")):
    return pc.binary_join(ragged(RANDOM.integers(1, longest, count), lambda size: words(size, marks)), " ")


def orders(count, nulls=0.15, nested=True):
    """A shop's table: small integers, booleans, dates, quoted text in many alphabets, and nested values."""

    def some(values):
        return pa.array(values, mask=RANDOM.random(count) < nulls)

    columns = {
        "id": np.arange(count),
        "stars": some(RANDOM.integers(1, 6, count, np.int8)),
        "gift": some(RANDOM.random(count) < 0.3),
        "price": some(RANDOM.integers(1, 100_000, count) / 100),
        "day": some(np.datetime64("2020-01-01") + RANDOM.integers(0, 2000, count)),
        "review": phrases(count, 20),
    }
    if nested:
        columns["tags"] = ragged(RANDOM.integers(0, 5, count), words)
        columns["shop"] = pa.StructArray.from_arrays(
            [words(count), some(RANDOM.integers(0, 900, count, np.int16))], ["city", "floor"]
        )
    return pa.table(columns)


def sensors(count):
    """Arrays of small types."""
    return {
        "wave": RANDOM.integers(-3000, 3000, (count, 2, 48), np.int16),
        "valid": RANDOM.random((count, 48)) < 0.9,
        "gain": RANDOM.random(count).astype(np.float16),
        "site": RANDOM.integers(0, 200, count, np.uint8),
    }


def regions(count):
    """As the layout `kdd2020` has them, with 10 to 36 boxes a row. A small input has one, to be small in bytes too."""
    boxes = RANDOM.integers(10, 37, count) if count > SMALL else np.ones(count, int)
    return {
        "product_id": np.arange(count),
        "image_h": np.full(count, 480),
        "image_w": np.full(count, 640),
        "num_boxes": boxes,
        "boxes": [RANDOM.random((each, 4), np.float32) for each in boxes],
        "features": [np.maximum(RANDOM.random((each, 2048), np.float32) - 0.5, 0) for each in boxes],
        "class_labels": [RANDOM.integers(0, 33, each) for each in boxes],
        "query": phrases(count, 6, ()).to_pylist(),
        "query_id": np.arange(count),
    }


def stored(columns):
    """For `Job.make`: a store of `columns(count)`."""

    def make(folder, count):
        fl.write(columns(count), folder / "in.feed")
        return folder / "in.feed"

    return make


def stored_by_all(folder, count, without=()):
    """A store of orders, with the same rows beside it as each peer keeps them."""
    import datasets
    import lance

    table, path = orders(count).drop_columns(without), folder / "in.feed"
    fl.write(table, path)
    datasets.Dataset(table, fingerprint="benchmark").save_to_disk(f"{path}.hf")
    lance.write_dataset(table, f"{path}.lance")
    return path


OPEN_HUGGING_FACE = "import datasets; data = datasets.load_from_disk(path + '.hf'); rows = len(data)\n"
OPEN_LANCE = "import lance; data = lance.dataset(path + '.lance'); rows = data.count_rows()\n"
