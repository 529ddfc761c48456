"""Training from a DataFrame. Numbers are those of the faults in Hugging Face's Spark builder."""

import json
import pickle
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from spark_support import LOCAL, column, configured, marks

import feedline as fl

pytestmark = marks
IDS = [*range(20), *range(60, 77)]


@pytest.fixture(scope="module")
def gappy(sessions, tmp_path_factory):
    """Eight partitions, of which the third to the sixth are empty. Its cache is warm."""
    frame = sessions.get(LOCAL).range(0, 80, 1, 8).where("id < 20 or id between 60 and 76")
    dataset = fl.stream(fl.from_spark(frame), cache=tmp_path_factory.mktemp("cache"))
    assert column(dataset) == IDS
    return dataset


def ids(batches):
    return [row for batch in batches for row in batch["id"].tolist()]


def shares(dataset, ranks, batch_size=2, **options):
    return [
        ids(fl.Loader(dataset, batch_size, rank=rank, world_size=ranks, **options)) for rank in range(ranks)
    ]


def test_9_sharding_composes_with_shuffling_and_with_itself(gappy):
    shuffled = gappy.shuffle(1)
    order = column(shuffled)
    assert order != IDS
    halves = [shuffled.take(range(start, len(IDS), 2)) for start in (0, 1)]
    for start, half in enumerate(halves):
        workers = shares(half, 2, 3)
        assert sorted(workers[0] + workers[1]) == sorted(order[start::2])


def test_10_shuffling_keeps_to_a_share(gappy):
    share = gappy.take(range(15))
    assert sorted(ids(fl.Loader(share, 4, shuffle=True))) == IDS[:15]
    first, second = shares(gappy, 2, 4, shuffle=True)
    assert sorted(first + second) == IDS


def test_11_more_consumers_than_partitions(spark, tmp_path):
    dataset = fl.stream(fl.from_spark(spark.range(0, 12, 1, 2)), cache=tmp_path)
    ranks = shares(dataset, 3)
    assert list(map(len, ranks)) == [4, 4, 4]
    assert sorted(row for rank in ranks for row in rank) == list(range(12))
    assert ids(fl.Loader(dataset.take([]), 2)) == []


@pytest.mark.parametrize("shuffle", [False, True])
def test_12_and_13_resuming_again_and_again_across_empty_partitions(gappy, shuffle):
    unbroken = ids(fl.Loader(gappy, 2, shuffle=shuffle))
    seen, state = [], None
    while len(seen) < len(IDS):
        loader = fl.Loader(gappy, 2, shuffle=shuffle)
        if state:
            loader.load_state_dict(json.loads(state))
        seen += ids(islice(loader, 3))
        state = json.dumps(loader.state_dict())
    assert seen == unbroken
    assert sorted(seen) == IDS


def test_14_and_15_any_column_name_and_structs_as_dicts(spark, tmp_path):
    frame = spark.range(0, 2, 1, 2).selectExpr(
        "id + 7 as part_id", "id as slot", "named_struct('a', id, 'b', named_struct('c', 'x')) as c0"
    )
    row = fl.stream(fl.from_spark(frame), cache=tmp_path)[1]
    assert row == {"part_id": 8, "slot": 1, "c0": {"a": 1, "b": {"c": "x"}}}
    assert type(row["c0"]) is type(row["c0"]["b"]) is dict


def test_16_a_fetch_runs_one_partition_and_a_state_names_its_rows(spark, gappy, tmp_path):
    dataset, tracker = (
        fl.stream(fl.from_spark(spark.range(0, 12, 1, 12)), cache=tmp_path),
        spark.sparkContext.statusTracker(),
    )
    before = set(tracker.getJobIdsForGroup())
    assert dataset[7] == {"id": 7}
    [job] = set(tracker.getJobIdsForGroup()) - before
    [stage] = tracker.getJobInfo(job).stageIds
    assert tracker.getStageInfo(stage).numTasks == 1

    with pytest.raises(fl.FeedlineError, match="dataset"):
        fl.Loader(dataset, 2).load_state_dict(fl.Loader(gappy.take(range(12)), 2).state_dict())


def test_a_partition_that_comes_back_different_is_an_error(spark, tmp_path):
    path = tmp_path / "in.parquet"
    pq.write_table(pa.table({"id": [1, 2, 3]}), path)
    frame = spark.range(0, 1, 1, 1).mapInArrow(lambda _: iter(pq.read_table(path).to_batches()), "id long")
    dataset = fl.stream(fl.from_spark(frame), cache=tmp_path / "cache")
    pq.write_table(pa.table({"id": [1, 2, 4]}), path)
    with pytest.raises(fl.errors.StaleInputError, match="partition 0"):
        dataset[0]


def test_a_sorted_dataframe_comes_back_the_same(spark, tmp_path):
    with configured(spark, {"spark.sql.adaptive.coalescePartitions.enabled": "false"}):
        frame = spark.range(100_000).orderBy("id", ascending=False)
        dataset = fl.stream(fl.from_spark(frame), cache=tmp_path)
    assert ids(fl.Loader(dataset, 10_000)) == list(range(99_999, -1, -1))


def test_a_copy_without_the_session_reads_the_cache_or_says_why_not(spark, tmp_path):
    dataset = fl.stream(fl.from_spark(spark.range(0, 4, 1, 2)), cache=tmp_path)
    assert dataset[0] == {"id": 0}
    copy = pickle.loads(pickle.dumps(dataset))
    assert copy[1] == {"id": 1}
    with pytest.raises(fl.FeedlineError, match="process that holds its SparkSession"):
        copy[3]


def test_counting_fills_the_cache_if_the_rows_fit(spark, tmp_path):
    frame, tracker = spark.range(0, 600_000, 1, 2), spark.sparkContext.statusTracker()
    for limit, fetches in [("1GB", 0), ("4MB", 2)]:
        dataset = fl.stream(fl.from_spark(frame), cache=fl.Cache(tmp_path / limit, limit))
        before = set(tracker.getJobIdsForGroup())
        assert (dataset[0], dataset[-1]) == ({"id": 0}, {"id": 599_999})
        assert len(set(tracker.getJobIdsForGroup()) - before) == fetches
