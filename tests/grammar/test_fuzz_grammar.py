"""Random grammars against Lark and a count of trees; random damage to files and strings; huge input."""

import random
from collections import Counter, defaultdict
from itertools import product

import lark
import numpy as np
import pytest

import feedline as fl
from feedline.grammar import Codec, molecules, programs

LONGEST = 4
STRINGS = ["".join(letters) for size in range(LONGEST + 1) for letters in product("ab", repeat=size)]


def random_rules(rng):
    heads = "stu"[: rng.randint(1, 3)]
    rules = [
        (head, "".join(rng.choices(heads + "aabb", k=rng.choice([0, 1, 1, 2, 2, 2, 3, 3]))))
        for head in heads
        for _ in range(rng.randint(1, 3))
    ]
    return list(dict.fromkeys(rules))


def spell(rules):
    return "\n".join(
        f"{head} -> " + " ".join(f"'{s}'" if s in "ab" else s for s in body) for head, body in rules
    )


def count_trees(rules):
    """The number of trees of each short string, where 2 stands for any more than 1."""
    counts, before = {symbol: Counter({symbol: 1} if symbol in "ab" else {}) for symbol in "abstu"}, None
    while counts != before:
        before, grown = counts, defaultdict(Counter)
        for head, body in rules:
            ways = Counter({"": 1})
            for symbol in body:
                pairs, ways = product(ways.items(), counts[symbol].items()), Counter()
                for (left, m), (right, n) in pairs:
                    if len(left + right) <= LONGEST:
                        ways[left + right] += m * n
            grown[head] += ways
        counts = counts | {head: {s: min(n, 2) for s, n in ways.items()} for head, ways in grown.items()}
    return counts["s"]


def lark_parser(rules):
    lines = defaultdict(list)
    for number, (head, body) in enumerate(rules):
        lines[head].append(" ".join(f'"{s}"' if s in "ab" else s for s in body) + f" -> r{number}")
    return lark.Lark("\n".join(f"{head}: " + "\n | ".join(own) for head, own in lines.items()), start="s")


def test_random_grammars_agree_with_lark_and_with_counting():
    rng, parsers = random.Random(0), Counter()
    for _ in range(400):
        rules = random_rules(rng)
        counts = count_trees(rules)
        if not counts:
            continue
        codec, reference = Codec(spell(rules), 200), lark_parser(rules)
        parsers[codec.parser] += 1
        for string in STRINGS:
            if counts.get(string) != 1:
                with pytest.raises(
                    fl.RecordError, match="ambiguous" if string in counts else "syntax|terminal"
                ):
                    codec.encode([string])
                continue
            x = codec.encode([string])[0]
            expected = [int(node.data[1:]) for node in reference.parse(string).iter_subtrees_topdown()]
            assert x[0].argmax(1).tolist() == expected + [len(rules)] * (200 - len(expected)), spell(rules)
            assert codec.decode(x) == [string]
    assert min(parsers[name] for name in ("LALR(1)", "LALR(2)", "Earley")) >= 3


def damaged(rng, text, alphabet):
    letters = list(text)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(letters) + 1)
        letters[at : at + rng.randint(0, 2)] = rng.choices(alphabet, k=rng.randint(0, 2))
    return "".join(letters)


@pytest.mark.parametrize("make", [programs, molecules])
def test_damaged_strings_and_steps_are_refused_or_come_back(make):
    codec, rng, outcomes = make(), random.Random(1), Counter()
    seeds = codec.sample(np.zeros((200, *codec.shape)), 0)
    alphabet = sorted({*"".join(seeds), *" \0é%"})
    for string in (damaged(rng, seed, alphabet) for seed in seeds * 10):
        try:
            x = codec.encode([string])[0]
        except fl.RecordError as error:
            assert error.position is None or 0 <= error.position <= len(string)
            outcomes["refused"] += 1
            continue
        assert codec.decode(x) == [string.replace(" ", "")]
        step = rng.randrange(min(20, codec.shape[0]))
        x[0, step] = np.roll(x[0, step], rng.choice([-1, 1, 7]))
        try:
            strings = codec.decode(x)
        except fl.RecordError:
            continue
        assert np.array_equal(codec.encode(strings)[0], x)
        outcomes["decoded"] += 1
    assert len(outcomes) == 2


def test_damaged_grammar_files_are_refused_or_work(tmp_path):
    rng, outcomes = random.Random(2), Counter()
    text = "S -> S '+' T | T  # sums\nT -> '(' S ')' | 'x'\n  | '1' U\nU -> '0' U |\n"
    for _ in range(400):
        (tmp_path / "g").write_text(damaged(rng, text, [*"'\"|#->STU \n\r\t\0é\ufeff", "->"]))
        try:
            codec = Codec(tmp_path / "g", 12)
        except fl.RecordError as error:
            assert error.line >= 1
            outcomes["refused"] += 1
            continue
        strings = codec.sample(np.zeros((2, *codec.shape)), 0)
        assert codec.decode(codec.encode(strings)[0]) == strings
        outcomes["worked"] += 1
    assert len(outcomes) == 2


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("make", "start", "middle", "end", "count"),
    [
        (molecules, "C", "", "", 20_000_000),
        (molecules, "C(", "C", ")", 1_000_000),
        (molecules, "C(", "C", ")", 20_000),
        (molecules, "C(", "C", ")", 900),
        (lambda: molecules(max_steps=32_768), "C", "", "", 16_000),
        (programs, "v1=-v0;", "return:v0", "", 1_000_000),
        (lambda: Codec("S -> '(' S ')' | 'x'", 50), "(", "x", ")", 30_000),
        (lambda: Codec("S -> S S | 'a'", 50), "a", "", "", 5_000),
        (lambda: Codec("S -> 'a' S 'a' | 'b' S 'b' |", 50), "a", "", "", 60_000),
    ],
)
def test_huge_or_deep_input_is_refused(make, start, middle, end, count):
    with pytest.raises(fl.RecordError, match="too long|parser_work") as caught:
        make().encode([start * count + middle + end * count])
    assert len(str(caught.value)) < 300


def test_a_grammar_whose_smallest_tree_is_huge_gives_an_error():
    codec = Codec("\n".join(f"N{n} -> N{n + 1} N{n + 1}" for n in range(60)) + "\nN60 ->", 50)
    with pytest.raises(fl.RecordError, match="too long"):
        codec.encode([""])
