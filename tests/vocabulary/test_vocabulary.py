import pickle
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl

CITIES = ["Oslo", "Lima", None, "Oslo", "", "Åre", "Lima", "Oslo"]


def encode(vocabulary, values, tmp_path):
    dataset = fl.write({vocabulary.column: values}, tmp_path / "other", mode="overwrite")
    return dataset.map(vocabulary.encode).to_arrow()[vocabulary.column].to_pylist()


def test_ids_go_by_count_and_then_by_value(tmp_path):
    dataset = fl.write({"city": CITIES, "n": range(8)}, tmp_path / "store")
    cities = fl.vocabulary(dataset, "city")
    assert cities.values == [None, None, "Oslo", "Lima", "", "Åre"] and len(cities) == 6
    assert cities.counts == {"Oslo": 3, "Lima": 2, "": 1, "Åre": 1}
    batch = next(iter(fl.Loader(dataset.map(cities.encode), batch_size=8)))
    assert batch["city"].dtype == np.int64 and batch["city"].tolist() == [2, 3, 0, 2, 4, 5, 3, 2]
    assert cities.decode(batch["city"]) == CITIES and cities.decode(3) == "Lima"
    assert fl.vocabulary(dataset.shuffle(1), "city").values == cities.values


def test_rare_new_and_null_values(tmp_path):
    cities = fl.vocabulary({"city": CITIES}, "city", min_count=2)
    assert encode(cities, ["Lima", "Åre", "Rome", None], tmp_path) == [
        3,
        cities.unknown_id,
        1,
        cities.null_id,
    ]
    assert encode(cities, [None, None], tmp_path) == [0, 0]
    assert encode(fl.vocabulary({"city": [None]}, "city"), [5, None], tmp_path) == [1, 0]


def test_lists_keep_their_shape_and_pad_with_the_null_id(tmp_path):
    dataset = fl.write({"tags": [["b", "a"], [], ["a", None, "c"]]}, tmp_path / "store")
    tags = fl.vocabulary(dataset, "tags")
    assert dataset.map(tags.encode)[:]["tags"].tolist() == [[3, 2, 0], [0, 0, 0], [2, 0, 4]]
    assert encode(tags, pa.array([["a"], None, ["z", "c"]])[1:], tmp_path) == [None, [1, 4]]
    assert encode(tags, pa.array([["a", "b"]], pa.list_(pa.string(), 2)), tmp_path) == [[2, 3]]


@pytest.mark.parametrize(
    ("values", "others", "ids"),
    [
        (np.array([7, -1, 7], np.int8), [2**40 + 7, 7, -1, None], [1, 2, 3, 0]),
        ([2**63 - 1, 2**63 - 2], [2**63 - 2], [2]),
        (
            np.array([2**64 - 1, 2**64 - 1, 3], np.uint64),
            np.array([3, 2**64 - 1, 2**63], np.uint64),
            [3, 2, 1],
        ),
        ([0.0, -0.0, 1.5, float("nan")], np.array([-0.0, 1.5, np.nan, 2], np.float32), [2, 3, 0, 1]),
        ([1, 2], [2.0, float("nan")], [3, 0]),
        ([True, None, True], [False, True], [1, 2]),
        (pa.array(["y", "x", "y"]).dictionary_encode(), pa.array(["x", None]).dictionary_encode(), [3, 0]),
    ],
)
def test_other_types_also_after_saving(tmp_path, values, others, ids):
    made = fl.vocabulary({"v": values}, "v")
    made.save(tmp_path / "v.json")
    for each in (made, fl.Vocabulary.load(tmp_path / "v.json"), pickle.loads(pickle.dumps(made))):
        assert encode(each, others, tmp_path) == ids and each.counts == made.counts


def test_many_strings_of_every_length_equal_a_dict(tmp_path):
    draw = random.Random(0)
    words = ["".join(draw.choices("ab\0é", k=draw.randrange(20))) for _ in range(30_000)]
    dataset = fl.write({"word": words}, tmp_path / "store", shard_size="50kB")
    made = fl.vocabulary(dataset.take(slice(20_000)), "word")
    assert made.counts == Counter(words[:20_000])
    ids = {word: number for number, word in enumerate(made.values)}
    encoded = pickle.loads(pickle.dumps(dataset.map(made.encode)))
    assert encoded[:]["word"].tolist() == [ids.get(word, 1) for word in words]


def test_a_store_is_reused_only_with_the_same_vocabulary(tmp_path):
    dataset = fl.write({"city": CITIES}, tmp_path / "store")
    for _ in range(2):
        fl.write(dataset.map(fl.vocabulary(dataset, "city").encode), tmp_path / "ids")
    with pytest.raises(FileExistsError):
        fl.write(dataset.map(fl.vocabulary(dataset, "city", min_count=2).encode), tmp_path / "ids")


def test_mistakes_are_named(tmp_path):
    cities = fl.vocabulary({"city": CITIES}, "city")
    (tmp_path / "bad.json").write_text(
        '{"column": "c", "kind": "text", "values": ["a", "a"], "counts": [1, 1]}'
    )
    for call, message in [
        (lambda: fl.vocabulary({"city": CITIES}, "town"), "no column 'town'"),
        (lambda: fl.vocabulary({"city": CITIES}, "city", min_count=0), "at least 1"),
        (lambda: fl.vocabulary({"s": [{"a": 1}]}, "s"), "takes text, numbers"),
        (lambda: encode(cities, [420], tmp_path), "int64, but the vocabulary was made from string"),
        (lambda: cities.decode([-1]), "from 0 to 5"),
        (lambda: fl.Vocabulary.load(tmp_path / "bad.json"), "bad.json is not a saved vocabulary"),
    ]:
        with pytest.raises(fl.FeedlineError, match=message):
            call()


def test_a_new_folder_a_missing_file_and_a_list_of_columns(tmp_path):
    path = tmp_path / "new" / "cities.json"
    with pytest.raises(fl.FeedlineError, match="no saved vocabulary"):
        fl.Vocabulary.load(path)
    fl.vocabulary({"city": ["Oslo"]}, "city").save(path)
    assert fl.Vocabulary.load(path).counts == {"Oslo": 1}
    with pytest.raises(fl.FeedlineError, match="there is no column"):
        fl.vocabulary({"city": ["Oslo"]}, ["city"])


@pytest.mark.parametrize("given", [["a"], "a", np.array(["a"]), {"other": ["a"]}])
def test_encode_says_that_it_takes_a_batch(given):
    known = fl.vocabulary({"city": ["a", "b", "b"]}, "city")
    with pytest.raises(ValueError, match=r"encode\(\{'city': values\}\)"):
        known.encode(given)
    assert known.encode({"city": ["a", "b", "c"]})["city"].tolist() == [3, 2, 1]
