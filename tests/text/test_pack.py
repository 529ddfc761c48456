import json
import pickle

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl


def documents(count=500, longest=300, seed=0):
    """Every token is different, and none is 0."""
    lengths = np.random.default_rng(seed).integers(1, longest + 1, count)
    return np.split(np.arange(1, lengths.sum() + 1, dtype=np.int32), np.cumsum(lengths)[:-1])


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    ids = documents()
    columns = {
        "input_ids": ids,
        "labels": [each.astype(np.int64) for each in ids],
        "trained": [each % 3 == 0 for each in ids],
        "pairs": [np.stack([each, -each], axis=1).astype(np.float32) for each in ids],
    }
    return fl.write(columns, tmp_path_factory.mktemp("pack") / "tokens", shard_size="100kB")


def segments(batch):
    found = []
    for tokens, positions, numbers in zip(batch["input_ids"], batch["position_ids"], batch["segment_ids"]):
        real = np.count_nonzero(numbers)
        assert numbers[0] == 1 and set(np.diff(numbers[:real])) <= {0, 1} and not positions[real:].any()
        for number in range(1, numbers.max() + 1):
            assert positions[numbers == number].tolist() == list(range(np.sum(numbers == number)))
            found.append(tokens[numbers == number].tolist())
    return found


@pytest.mark.parametrize("length", [1, 7, 512, 100_000])
def test_split_packs_are_the_documents_end_to_end(stored, length):
    tokens, packed = np.concatenate(documents()), fl.text.pack(stored, "input_ids", length)
    flat = packed[:]["input_ids"].reshape(-1)
    assert len(packed) == -(-len(tokens) // length) and list(packed[0]) == [
        "input_ids",
        "position_ids",
        "segment_ids",
    ]
    np.testing.assert_array_equal(flat, np.pad(tokens, (0, packed.report.padding)))
    starts = (
        np.isin(flat, [each[0] for each in documents()]) | (np.arange(len(flat)) % length == 0) | (flat == 0)
    )
    np.testing.assert_array_equal(packed[:]["position_ids"].reshape(-1) == 0, starts)


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize("seed", [None, 1])
def test_columns_stay_aligned_and_labels_stay_within_a_document(stored, split, seed):
    batch = fl.text.pack(stored, ["input_ids", "labels", "trained", "pairs"], 512, split, seed)[:]
    ids, real = batch["input_ids"], batch["segment_ids"] > 0
    assert sorted(token for each in segments(batch) for token in each) == np.concatenate(documents()).tolist()
    np.testing.assert_array_equal(batch["trained"], (ids % 3 == 0) & real)
    np.testing.assert_array_equal(batch["pairs"], np.stack([ids, -ids], axis=2))
    owner = np.repeat(np.arange(501), [1, *map(len, documents())])[ids]
    follows = np.pad((owner[:, 1:] == owner[:, :-1]) & real[:, 1:], [(0, 0), (1, 0)])
    np.testing.assert_array_equal(batch["labels"], np.where(follows, ids, -100))
    made = fl.text.pack(stored.select("input_ids"), ["input_ids", "labels"], 512, split, seed)[:]["labels"]
    assert made.dtype == np.int64 and np.array_equal(made, batch["labels"])


@pytest.mark.parametrize("seed", range(6))
def test_whole_packs_equal_best_fit_decreasing(tmp_path, seed):
    ids, length = documents(200, [5, 40, 64][seed % 3], seed), 64
    loads = []
    for size in sorted(map(len, ids), reverse=True):
        fitting = [load for load in loads if load + size <= length]
        loads[loads.index(max(fitting)) if fitting else loads.append(0) or -1] += size
    batch = fl.text.pack(fl.write({"input_ids": ids}, tmp_path / "s"), "input_ids", length, False, seed)[:]
    assert sorted(segments(batch)) == [each.tolist() for each in ids]
    assert sorted(np.count_nonzero(batch["segment_ids"], axis=1)) == sorted(loads)


@pytest.mark.parametrize("split", [True, False])
def test_seeds_give_other_packings(stored, split):
    def rows(seed):
        return {
            frozenset(row)
            for row in fl.text.pack(stored, "input_ids", 512, split, seed)[:]["input_ids"].tolist()
        }

    assert rows(1) == rows(1) != rows(2)


RESUME = """
import json, sys
import feedline as fl
loader = fl.Loader(fl.text.pack(fl.open(sys.argv[1]), "input_ids", 512, seed=5), 8, shuffle=True)
loader.load_state_dict(json.loads(sys.argv[2]))
print(json.dumps([batch["input_ids"].tolist() for batch in loader]))
"""


def test_resume_with_packing(stored, python):
    packed = fl.text.pack(stored, "input_ids", 512, seed=5)
    loader, batches = fl.Loader(packed, 8, shuffle=True), []
    for batch in loader:
        batches.append(batch)
        if len(batches) == 7:
            state = loader.state_dict()
    rest = json.loads(python(RESUME, stored.path, json.dumps(state)))
    assert rest == [batch["input_ids"].tolist() for batch in batches[7:]]
    rebuilt = [np.zeros_like(each) for each in documents()]
    for batch in batches:
        _, owners, starts, counts = packed.segments(batch.rows)
        for tokens, owner, start, count in zip(segments(batch), owners, starts, counts, strict=True):
            rebuilt[owner][start : start + count] += tokens
    assert all(map(np.array_equal, rebuilt, documents()))
    with pytest.raises(fl.FeedlineError):
        fl.Loader(fl.text.pack(stored, "input_ids", 512, seed=6), 8, shuffle=True).load_state_dict(state)


VIEWS = {
    "shuffled": lambda ds: ds.shuffle(1).split(0.7, 0.3)[0],
    "joined": lambda ds: fl.concat([ds.take(range(9)), ds.shuffle(2)]),
    "mixed": lambda ds: fl.mix([ds.take(range(9)), ds], [1, 3], size=200),
    "cast": lambda ds: ds.cast({"input_ids": "int64"}),
    "mapped": lambda ds: ds.map(lambda row: {name: row[name][:50] for name in row}, rows=True),
    "streamed": lambda ds: fl.stream(ds.as_source()),
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_dataset_packs(stored, view):
    dataset = VIEWS[view](stored.select(["input_ids", "trained"]))
    packed = fl.text.pack(dataset, ["input_ids", "trained"], 128)
    loader = fl.Loader(packed if view == "mapped" else pickle.loads(pickle.dumps(packed)), 32)
    for _ in range(2):
        batches = list(loader)
        for name in ("input_ids", "trained"):
            found = np.concatenate([batch[name][batch["segment_ids"] > 0] for batch in batches])
            np.testing.assert_array_equal(found, np.concatenate([row[name] for row in dataset]))


def test_padding_empty_documents_and_unsigned_labels(tmp_path):
    ids = pa.array([[], [1, 2], [], [3], []], pa.list_(pa.uint16()))
    dataset = fl.write({"input_ids": ids, "labels": ids}, tmp_path / "s").pad("input_ids", value=9)
    for split in (True, False):
        packed = fl.text.pack(dataset, ["input_ids", "labels"], 4, split)
        assert packed.to_arrow().to_pylist() == [
            {
                "input_ids": [1, 2, 3, 9],
                "labels": [-100, 2, -100, -100],
                "position_ids": [0, 1, 0, 0],
                "segment_ids": [1, 1, 2, 0],
            }
        ]
        assert (packed.report.documents, packed.report.empty, packed.report.tokens) == (5, 3, 3)
        assert fl.text.pack(dataset.take([0]), "input_ids", 4, split)[:]["input_ids"].shape == (0, 4)


def test_bad_input(stored, tmp_path):
    first = next(number for number, each in enumerate(documents()) if len(each) > 290)
    with pytest.raises(
        fl.RecordError, match=f"row {first}, column 'input_ids'.*split=True, raise length to 300"
    ):
        fl.text.pack(stored, "input_ids", 290, split=False, seed=1)
    odd = fl.write(
        {"a": [[1], [2, 3]], "b": [[1], [2]], "c": [[1], None], "d": [[1], [2, None]]}, tmp_path / "s"
    )
    for columns, reason in (
        (["a", "b"], "has 1 items, but 'a' has 2"),
        ("c", "is null"),
        ("d", "item 1 is null"),
    ):
        with pytest.raises(fl.RecordError, match=f"row 1.*{reason}"):
            fl.text.pack(odd, columns, 4)
    for arguments in (
        ([], 4),
        (["a", "a"], 4),
        ("absent", 4),
        ("labels", 4),
        ("a", 0),
        ("a", 2.5),
        ("a", 4, True, "x"),
    ):
        with pytest.raises(fl.FeedlineError):
            fl.text.pack(odd, *arguments)
    with pytest.raises(fl.FeedlineError, match="fl.write"):
        fl.text.pack(odd.as_source(), "a", 4)


def test_lengths_that_change_are_refused(stored):
    cropped = stored.map(lambda batch: {"n": [np.ones(seed % 50 + 1) for seed in batch.seeds]})
    with pytest.raises(fl.RecordError, match="length changes"):
        fl.text.pack(cropped, "n", 64)[:]


def test_damage_is_noticed_where_it_is_read(tmp_path):
    fl.write({"input_ids": [np.arange(200_000, dtype=np.int32)]}, tmp_path / "s")
    [shard] = (tmp_path / "s/data").iterdir()
    content = bytearray(shard.read_bytes())
    content[400_000] ^= 1
    shard.chmod(0o644)
    shard.write_bytes(content)
    packed = fl.text.pack(fl.open(tmp_path / "s"), "input_ids", 1000)
    assert packed[0]["input_ids"].tolist() == list(range(1000))
    with pytest.raises(fl.CorruptStoreError, match=shard.name):
        packed[99]


@pytest.mark.parametrize("split", [True, False])
def test_a_row_may_hold_far_more_documents_than_the_average(tmp_path, split):
    stored = fl.write({"ids": [[number] for number in range(64)] + [[7] * 64] * 100}, tmp_path / "store")
    row = fl.text.pack(stored, "ids", 64, split)[0]
    assert row["ids"].tolist() == list(range(64)) and row["segment_ids"].tolist() == list(range(1, 65))
