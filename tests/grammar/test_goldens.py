"""Arrays and verdicts recorded from SD-VAE and Grammar-VAE."""

import json
import random

import numpy as np
import pytest

import feedline as fl
from feedline.grammar import Codec, molecules, programs

BUILT_IN = {
    "programs": (programs, "prog_leftskew.grammar"),
    "smiles": (lambda grammar=None: molecules(grammar, lossy=True), "mol_zinc.grammar"),
}


@pytest.fixture
def data(shared):
    return shared / "grammar"


def assert_golden(arrays, path):
    with np.load(path) as golden:
        for array, name in zip(arrays, ("x", "masks"), strict=True):
            assert array.dtype == np.int8
            assert np.array_equal(array, golden[name])


@pytest.mark.parametrize("own_file", [False, True])
@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_languages_match_and_decode(data, name, own_file):
    make, file = BUILT_IN[name]
    codec, strings = make(data / file if own_file else None), (data / f"{name}.txt").read_text().split()
    arrays = codec.encode(strings)
    assert_golden(arrays, data / f"{name}.npz")
    assert codec.decode(arrays[0]) == strings


@pytest.mark.parametrize(
    ("grammar", "steps", "parser", "text", "rows", "golden"),
    [
        ("gvae_equation", 15, "LALR(1)", "equations", 2000, "equations"),
        ("gvae_zinc", 277, "LALR(2)", "smiles", 500, "smiles_gvae"),
    ],
)
def test_syntax_only_masks_match_and_decode(data, grammar, steps, parser, text, rows, golden):
    codec = Codec(data / f"{grammar}.grammar", steps)
    strings = (data / f"{text}.txt").read_text().splitlines()[:rows]
    arrays = codec.encode(strings)
    assert codec.parser == parser
    assert_golden(arrays, data / f"{golden}.npz")
    assert codec.decode(arrays[0]) == [string.replace(" ", "") for string in strings]


def verdict(codec, text):
    try:
        codec.encode([text])
    except fl.RecordError as error:
        if "syntax error" in error.reason or "no terminal" in error.reason:
            return "parse"
        return "too_long" if "too long" in error.reason else "semantic"
    return "ok"


@pytest.mark.parametrize("name", BUILT_IN)
def test_edge_cases_get_the_recorded_verdict(data, name):
    codec = BUILT_IN[name][0]()
    cases = [json.loads(line) for line in (data / f"{name}_edge.jsonl").read_text().splitlines()]
    assert [case for case in cases if verdict(codec, case["text"]) != case["outcome"]] == []
    good = [case["text"] for case in cases if case["outcome"] == "ok"]
    arrays = codec.encode(good)
    assert_golden(arrays, data / f"{name}_edge.npz")
    assert np.array_equal(codec.encode(codec.decode(arrays[0]))[0], arrays[0])


def test_by_default_only_molecules_that_lose_nothing_pass(data):
    cases = [json.loads(line) for line in (data / "smiles_edge.jsonl").read_text().splitlines()]
    good, codec = [case["text"] for case in cases if case["outcome"] == "ok"], molecules()
    kept = [text for text in good if verdict(codec, text) == "ok"]
    assert kept == [text for text in good if not any(f"+{digit}]" in text for digit in range(9))] != good
    assert codec.decode(codec.encode(kept)[0]) == kept


@pytest.mark.parametrize("name", BUILT_IN)
def test_another_order_of_rules_permutes_the_columns(data, name, tmp_path):
    make = BUILT_IN[name][0]
    usual, strings = make(), (data / f"{name}.txt").read_text().split()[::10]
    rules = [label for label in usual.columns if "->" in label]
    (tmp_path / "g").write_text("\n".join(shuffled := random.Random(0).sample(rules, len(rules))))
    other = make(tmp_path / "g")
    assert list(other.columns[: len(rules)]) == shuffled
    order, arrays = [usual.columns.index(label) for label in other.columns], other.encode(strings)
    for array, expected in zip(arrays, usual.encode(strings)):
        assert np.array_equal(array, expected[..., order])
    assert other.decode(arrays[0]) == strings
