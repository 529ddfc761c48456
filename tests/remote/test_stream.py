import pickle
import random
import threading
import time
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from random_tables import random_table
from remote_rows import varied

import feedline as fl
from feedline.dataset import streamed
from feedline.source.base import Planned
from feedline.source.partition import Block, Partition, Plan, numbered


class Table(Partition):
    """A partition whose table can be swapped, and which counts how often it is read."""

    size = 1 << 30

    def __init__(self, table, batch_rows=1000):
        self.table, self.batch_rows, self.reads = table, batch_rows, 0

    def read(self, reject, columns=None):
        self.reads += 1
        for batch in self.table.to_batches(self.batch_rows):
            yield Block(batch, numbered(None, 1))


def numbers(*sizes):
    edges = np.cumsum([0, *sizes])
    return [Table(pa.table({"id": np.arange(a, b)})) for a, b in pairwise(edges)]


def source_of(parts, engine=None):
    return Planned(Plan(parts[0].table.schema, parts, None, engine=engine))


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def test_values_arrive_intact_however_the_partition_is_cut_the_second_time(tmp_path):
    table = varied(500)
    parts = [Table(table[:200], 64), Table(table[200:200]), Table(table[200:], 300)]
    dataset = fl.stream(source_of(parts), tmp_path)
    parts[0].batch_rows, parts[2].batch_rows = 7, 13
    assert dataset.to_arrow().equals(table)
    assert fl.stream(source_of(parts), tmp_path).identity == dataset.identity


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table[:-1],
        lambda table: table[:0],
        lambda table: pa.concat_tables([table, table[:1]]),
        lambda table: table.take([1, 0, *range(2, len(table))]),
        *(
            lambda table, i=i: table.set_column(i, table.field(i), table[i].take([*range(1, len(table)), 0]))
            for i in range(6)
        ),
    ],
)
def test_a_partition_that_comes_back_different_is_an_error(tmp_path, change):
    parts = [Table(varied(50)), Table(varied(100))]
    dataset = fl.stream(source_of(parts), tmp_path)
    parts[1].table = change(parts[1].table)
    assert dataset[3]["id"] == 3
    with pytest.raises(fl.errors.StaleInputError, match="partition 1 .* came back different"):
        dataset[60]


def test_ranks_take_equal_steps_and_resume_exactly(tmp_path):
    def loader(rank):
        dataset = fl.stream(source_of(numbers(5, 0, 90, 1000)), tmp_path)
        return fl.Loader(dataset, 16, shuffle=True, rank=rank, world_size=3)

    whole = [ids(loader(rank)) for rank in range(3)]
    assert len(set(map(len, whole))) == 1
    assert sorted(row for rank in whole for batch in rank for row in batch) == list(range(1095))
    first = loader(1)
    head = ids(batch for _, batch in zip(range(7), first))
    second = loader(1)
    second.load_state_dict(first.state_dict())
    assert head + ids(second) == whole[1]


def test_the_state_of_other_rows_is_refused(tmp_path):
    parts = numbers(50, 50)
    state = fl.Loader(fl.stream(source_of(parts), tmp_path), 8).state_dict()
    with pytest.raises(fl.FeedlineError):
        fl.Loader(fl.stream(source_of(parts[::-1]), tmp_path), 8).load_state_dict(state)


def test_partitions_are_fetched_only_when_needed_and_only_once(tmp_path):
    parts = numbers(100, 100, 100)
    dataset = fl.stream(source_of(parts), tmp_path)
    assert dataset[[150, 160]]["id"].tolist() == [150, 160]
    assert [part.reads for part in parts] == [1, 2, 1]
    for _ in range(2):
        assert len(ids(fl.Loader(dataset, 10, shuffle=True))) == 30
    assert [part.reads for part in parts] == [2, 2, 2]


def test_an_engine_does_all_the_reading(tmp_path):
    class Elsewhere:
        is_local = False

        def run(self, job, partitions):
            for number, partition in partitions.items():
                job, partition = pickle.loads(pickle.dumps((job, partition)))
                yield number, pickle.loads(pickle.dumps(job(number, partition)))

    parts = numbers(10, 20)
    assert fl.stream(source_of(parts, Elsewhere()), tmp_path)[:]["id"].tolist() == list(range(30))
    assert [part.reads for part in parts] == [0, 0]


def test_a_large_partition_is_fetched_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(streamed, "_SPAN_BYTES", 20_000)
    parts, cache = numbers(10_000), fl.Cache(tmp_path)
    dataset = fl.stream(source_of(parts), cache)
    parts[0].batch_rows = 700
    assert dataset[5000]["id"] == 5000
    assert cache.nbytes < 30_000
    assert dataset[:]["id"].tolist() == list(range(10_000))


@pytest.mark.parametrize("limit", [100, 30_000])
def test_a_cache_smaller_than_the_rows_keeps_its_limit(tmp_path, limit):
    cache = fl.Cache(tmp_path, limit)
    dataset, seen = fl.stream(source_of(numbers(*[1000] * 12)), cache), []
    for batch in fl.Loader(dataset, 3000, shuffle=True):
        seen += batch["id"].tolist()
        assert cache.nbytes <= limit
    assert sorted(seen) == list(range(12_000))


def test_reading_ahead_does_not_evict_what_is_still_needed(tmp_path):
    parts = numbers(*[1000] * 60)
    dataset = fl.stream(source_of(parts), fl.Cache(tmp_path, 100_000))
    dataset.read_ahead(np.arange(60_000))
    for start in range(0, 60_000, 500):
        assert dataset[start]["id"] == start
    assert {part.reads for part in parts} == {2}


def test_threads_end_when_there_is_nothing_to_fetch(tmp_path):
    assert len(ids(fl.Loader(fl.stream(source_of(numbers(*[100] * 20)), tmp_path), 50))) == 40
    deadline = time.monotonic() + 20
    while any(thread.name == "feedline-prefetch" for thread in threading.enumerate()):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_empty_input_pickling_and_categories(tmp_path):
    assert len(fl.stream(varied(10)[:0], tmp_path)) == 0
    kinds = pa.DictionaryArray.from_arrays(pa.array([1, 0, 1]), pa.array(["z", "a"]))
    dataset = pickle.loads(pickle.dumps(fl.stream(pa.table({"kind": kinds}), tmp_path)))
    assert dataset.to_arrow()["kind"].chunk(0).equals(kinds)


@pytest.mark.parametrize("seed", range(25))
def test_any_table_streams_and_survives_compression(tmp_path, seed):
    table = random_table(random.Random(seed), 60, 4)
    expected = fl.write(table, tmp_path / "plain").to_arrow().to_pylist()
    parts = [Table(table[:25], 9), Table(table[25:], 40)]
    dataset = fl.stream(source_of(parts))
    parts[0].batch_rows, parts[1].batch_rows = 25, 3
    packed = fl.write(table, tmp_path / "packed", compression="zstd")
    assert repr(dataset.to_arrow().to_pylist()) == repr(packed.to_arrow().to_pylist()) == repr(expected)
