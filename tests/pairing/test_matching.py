"""Which rows pair, and what the report says of the others."""

import posixpath
from collections import Counter

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl

SUFFIXES = ([".hip"], [".cu", ".cuh"])


def table(*names):
    return pa.table(
        {"filename": pa.array(names, pa.string()), "row": pa.array(range(len(names)), pa.int64())}
    )


def pair(hip, cuda, **options):
    return fl.pair(table(*hip), table(*cuda), ("hip", "cuda"), **{"suffixes": SUFFIXES, **options})


def names_of(pairs):
    rows = pairs.to_arrow()
    return list(zip(rows["hip_filename"].to_pylist(), rows["cuda_filename"].to_pylist()))


@pytest.fixture
def pytorch(shared):
    return [(shared / "pairs" / f"{side}_names.txt").read_text().split() for side in ("hip", "cuda")]


def test_reference_counts_by_path(pytorch):
    pairs = pair(*pytorch)
    assert (pairs.report.paired, pairs.report.unmatched) == (17, {"hip": 346, "cuda": 663})
    assert any(
        a.endswith("hip/detail/IndexUtils.hip") and b.endswith("hip/detail/IndexUtils.cuh")
        for a, b in names_of(pairs)
    )
    source = "aten/src/ATen/native/{}/AbsKernel.{}".format
    assert {
        "cause": "folder",
        "left": source("hip", "hip"),
        "right": source("cuda", "cu"),
    } in pairs.report.near_misses


@pytest.mark.parametrize(("duplicates", "count"), [("all", 358), ("first", 320), ("skip", 303)])
def test_reference_counts_by_name(pytorch, duplicates, count):
    pairs = pair(*pytorch, key="name", duplicates=duplicates)
    assert pairs.report.paired == len(pairs.to_arrow()) == count
    assert pairs.report.unmatched == {"hip": 40, "cuda": 328}


def test_repeated_keys_are_refused_with_examples_and_choices():
    with pytest.raises(fl.FeedlineError) as caught:
        pair(["a.hip", "b.hip"], ["a.cuh", "b.cu", "a.cu"])
    for part in ("1 key", "'a.hip'", "'a.cuh', 'a.cu'", "'first'", "'prefer'", "'skip'", "'all'"):
        assert part in str(caught.value)


def test_a_preferred_suffix_settles_a_header_but_not_a_tie():
    pairs = pair(["a.hip"], ["a.cuh", "a.cu"], duplicates="prefer")
    assert names_of(pairs) == [("a.hip", "a.cu")]
    assert pairs.report.rows("ambiguous") == [
        {"side": "cuda", "row": 0, "name": "a.cuh", "status": "ambiguous"}
    ]
    with pytest.raises(ValueError, match="even with the preferred suffix"):
        pair(["a.hip"], ["a.cu", "a.cu"], duplicates="prefer")


def test_null_and_foreign_names_never_pair():
    odd = [None, None, "", "README", "u.h"]
    pairs = pair([*odd, ".hip", "a.b.hip"], [*odd, ".cu", "a.b.cu"])
    assert names_of(pairs) == [("a.b.hip", "a.b.cu")]
    assert pairs.report.rejected == {"hip": 6, "cuda": 6}
    assert pair([None, ""], [None, ""], suffixes=None).report.paired == 0


def test_near_misses_have_their_causes():
    hip, cuda = (
        ["A.hip", "É.hip", "a2.cu.hip", "x/k.hip", "lone.hip"],
        ["k.cu", "a2.cu", "é.cu", "A.CU", "z.cu"],
    )
    report = pair(hip, cuda).report
    assert [tuple(each.values()) for each in report.near_misses] == [
        ("letter case", "A.hip", "A.CU"),
        ("letter case", "É.hip", "é.cu"),
        ("double suffix", "a2.cu.hip", "a2.cu"),
        ("folder", "x/k.hip", "k.cu"),
    ]
    assert "near misses, letter case: 2" in str(report) and "--key name" in str(report)


def test_the_longest_suffix_goes_and_a_bare_word_gets_its_dot():
    pairs = pair(
        ["a.tar.gz", "b.gz"],
        ["b_mask.png", "a.txt", "atxt"],
        suffixes=([".gz", ".tar.gz"], ["txt", "_mask.png"]),
    )
    assert names_of(pairs) == [("a.tar.gz", "a.txt"), ("b.gz", "b_mask.png")]


def test_a_key_function_sees_whole_names_and_may_reject():
    def key(name):
        return None if "old" in name else tuple(name.replace("hip", "cuda").split(".")[0].split("/"))

    pairs = pair(["n/hip/Abs.hip", "old.hip", None], ["old.cu", "n/cuda/Abs.cu"], key=key)
    assert names_of(pairs) == [("n/hip/Abs.hip", "n/cuda/Abs.cu")]
    assert pairs.report.rejected == {"hip": 2, "cuda": 1}


def test_each_side_may_have_its_own_column_of_names():
    pairs = fl.pair({"id": [7, 3], "x": [0.5, 1.5]}, {"path": ["3.png", "7.png"]}, on=("id", "path"))
    assert pairs.to_arrow().to_pydict() == {
        "left_id": [7, 3],
        "left_x": [0.5, 1.5],
        "right_path": ["7.png", "3.png"],
    }


def test_the_callers_tables_are_left_alone():
    left, right = pd.DataFrame({"filename": ["a.x"]}), pd.DataFrame({"filename": ["a.y"]})
    assert fl.pair(left, right).to_arrow().column_names == ["left_filename", "right_filename"]
    assert list(left) == list(right) == ["filename"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ("a", "a")}, "different"),
        ({"names": "ab"}, "one for the right"),
        ({"suffixes": [".cu"]}, "one for the right"),
        ({"suffixes": ([], [".cu"])}, "such as"),
        ({"key": "stem"}, "'path', 'name' or a function"),
        ({"duplicates": "last"}, "'first'"),
        ({"duplicates": "prefer"}, "suffixes"),
        ({"unmatched": "error"}, "'drop' or 'keep'"),
        ({"on_error": "ignore"}, "'raise' or 'skip'"),
        ({"on": "name"}, "in left, there is no column 'name'.*on="),
        ({"on": "b_x"}, "text or whole numbers"),
        ({"names": ("a", "a_b")}, "'a_b_x'"),
    ],
)
def test_mistakes_are_named(options, message):
    side = {"filename": ["a"], "x": [1], "b_x": [0.5]}
    with pytest.raises(fl.FeedlineError, match=message):
        fl.pair(side, side, **options)


def slow_key(name, suffixes, key):
    if not name:
        return None
    folder, slash, base = name.rpartition("/")
    if suffixes is None:
        stem = base[: base.rfind(".")] if base.rfind(".") > 0 else base
    else:
        stem = next((base.removesuffix(each) for each in suffixes if base.endswith(each)), "")
    return (folder + slash + stem if key == "path" else posixpath.basename(stem)) if stem else None


NAMES = st.lists(
    st.none()
    | st.lists(st.sampled_from(["a", "é", "/", ".", ".hip", ".cu", ".cuh"]), max_size=4).map("".join),
    max_size=12,
)


@settings(max_examples=250, derandomize=True, deadline=None, database=None)
@given(
    NAMES,
    NAMES,
    st.sampled_from([None, SUFFIXES]),
    st.sampled_from(["path", "name"]),
    st.sampled_from(["first", "skip", "all"]),
    st.sampled_from(["drop", "keep"]),
)
def test_it_equals_nested_loops(hip, cuda, suffixes, key, duplicates, unmatched):
    hip, cuda = [*hip, *(f"{name}.hip" for name in cuda[:3])], [*(f"{name}.cu" for name in cuda), *hip[:3]]
    left, right = (
        [slow_key(name, own, key) for name in side] for side, own in zip((hip, cuda), suffixes or [None] * 2)
    )
    expected = []
    for row, own in enumerate(left):
        partners = [index for index, other in enumerate(right) if own is not None and other == own]
        if own is not None and not partners and unmatched == "keep":
            partners = [None]
        elif duplicates == "first":
            partners = partners[: left.index(own) == row]
        elif duplicates == "skip" and (len(partners) > 1 or left.count(own) > 1):
            partners = []
        expected += [(row, partner) for partner in partners]

    pairs = pair(hip, cuda, suffixes=suffixes, key=key, duplicates=duplicates, unmatched=unmatched)
    rows, report = pairs.to_arrow(), pairs.report
    assert list(zip(rows["hip_row"].to_pylist(), rows["cuda_row"].to_pylist())) == expected
    assert report.paired == sum(partner is not None for _, partner in expected)
    for label, keys, others in (("hip", left, right), ("cuda", right, left)):
        counts = [
            each[label] for each in (report.matched, report.unmatched, report.ambiguous, report.rejected)
        ]
        listed = Counter(row["status"] for row in report.rows(side=label))
        assert counts == [listed[status] for status in ("paired", "unmatched", "ambiguous", "rejected")]
        assert sum(counts) == len(keys) and counts[3] == keys.count(None)
        assert counts[1] == sum(own is not None and own not in others for own in keys)
    assert str(report).startswith(f"{report.paired} pair")


@pytest.mark.parametrize(
    "suffixes, fix", [((1, 2), "a list such as"), (("*.hip", ".cu"), "plain ending such as '.hip'")]
)
def test_wrong_suffixes_are_refused_with_the_fix(suffixes, fix):
    with pytest.raises(ValueError, match=fix):
        fl.pair({"filename": ["a.hip"]}, {"filename": ["a.cu"]}, suffixes=suffixes)
