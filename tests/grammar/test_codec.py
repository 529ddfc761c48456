import pickle

import numba
import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.errors import DataError, TransformError, UsageError
from feedline.grammar import ANY, Codec, Constraints, child, choose, free, molecules, programs

SUMS = "S -> S '+' T | T\nT -> '(' S ')' | 'x' | '1'"


def steps(codec, string):
    x, masks = codec.encode([string])
    pairs = [(row.argmax(), np.flatnonzero(mask).tolist()) for row, mask in zip(x[0], masks[0])]
    return [pair for pair in pairs if pair != (codec.shape[1] - 1, [codec.shape[1] - 1])]


def test_steps_of_a_program():
    assert steps(programs(), " v3 = sin(v0); return:v3\r\n") == [
        *[(2, [1, 2]), (1, [1, 2]), (20, [20, 21]), (23, [22, 23]), (26, [26, 27, 28]), (33, [33, 34])],
        *[(48, list(range(46, 55))), (48, [45, 48])],
    ]


def test_exactly_max_steps_fit():
    assert len(steps(Codec(SUMS, 4), "x+1")) == 4
    with pytest.raises(fl.RecordError, match="needs 4 steps, and max_steps is 3"):
        Codec(SUMS, 3).encode(["x+1"])


@pytest.mark.parametrize(
    ("make", "text", "position", "cause"),
    [
        (programs, "v1=tan(v0);return:v1", 3, "no terminal"),
        (programs, "v1=-v0;", 7, "unexpected end"),
        (programs, "v1=-v2;return:v1", 4, "v2 is not allowed"),
        (programs, "v1=-v0", 0, "must be a return"),
        (molecules, "C C", 1, "no terminal"),
        (molecules, "C==C", 2, "unexpected '='"),
        (molecules, "CF(C)", 1, "valence"),
        (molecules, "C2CC2", 1, "lowest digit"),
        (molecules, "C[N+2]", 4, "lossy=True"),
        (molecules, "C\x1b[2J", 1, r"'\\x1b'"),
        (molecules, "C\ud800", 1, "no terminal"),
        (lambda: Codec("S -> 'é' S | 'ß'", 9), "ééü", 2, "'ü'"),
    ],
)
def test_a_bad_string_is_placed_and_explained(make, text, position, cause):
    codec = make()
    good = codec.sample(np.zeros((1, *codec.shape)), 0)
    with pytest.raises(fl.RecordError, match=cause) as caught:
        codec.encode([*good * 2000, text, text])
    assert (caught.value.row, caught.value.position) == (2000, position)


def test_lossy_charges_decode_as_one():
    codec = molecules(lossy=True)
    assert codec.decode(codec.encode(["[N+2]", "[N+3]"])[0]) == ["[N+1]"] * 2
    with pytest.raises(fl.RecordError, match="positive charge"):
        molecules().decode(codec.encode(["[N+2]"])[0])


def test_kinds_of_input():
    codec = Codec(SUMS, 6)
    expected = codec.encode(["x", "x+1"])[0]
    for strings in (iter(["x", "x+1"]), np.array(["x", "x+1"]), pa.chunked_array([["x"], ["x+1"]])):
        assert np.array_equal(codec.encode(strings)[0], expected)
    assert codec.encode([])[0].shape == (0, 6, 6)
    assert codec.decode(expected[:0]) == codec.sample(expected[:0]) == []
    for wrong in ("x", ["x", None], pa.array([1])):
        with pytest.raises(UsageError):
            codec.encode(wrong)
    with pytest.raises(fl.RecordError, match="row 1.*null"):
        codec.encode(pa.array(["x", None]))


@pytest.mark.parametrize(
    ("columns", "cause"),
    [([1, 5, 5], "end before"), ([1, 3, 3], "go on"), ([3, 5, 5], "not allowed"), ([1, 5, 3], "padding")],
)
def test_decode_refuses_what_no_string_encodes_to(columns, cause):
    with pytest.raises(fl.RecordError, match=f"row 1.*{cause}"):
        Codec(SUMS, 3).decode(np.eye(6)[[[1, 3, 5], columns]])


def test_decode_and_sample_refuse_other_arrays():
    codec = Codec(SUMS, 3)
    with pytest.raises(fl.RecordError, match="one-hot"):
        codec.decode(codec.encode(["x"])[1])
    with pytest.raises(UsageError, match=r"\[rows, 3, 6\]"):
        codec.decode(np.zeros((3, 6)))
    with pytest.raises(fl.RecordError, match="NaN"):
        codec.sample(np.full((1, 3, 6), np.nan))


def test_tokens_that_would_run_together_are_kept_apart():
    codec = Codec("S -> W S | W\nW -> 'a' | 'b' | 'ab' | 'a b'", 9)
    x = codec.encode(["a  b", "ab", "a b", "b a"])[0]
    assert codec.decode(x) == ["a\tb", "ab", "a b", "ba"]


def test_a_nonterminal_with_hundreds_of_rules():
    codec = Codec("S -> " + " | ".join(f"'w{n}'" for n in range(300)), 1)
    assert steps(codec, "w299") == [(299, list(range(300)))]
    assert len(set(codec.sample(np.zeros((5000, 1, 301)), 0))) == 300


@pytest.mark.parametrize("scale", [0, 3, 1e30])
@pytest.mark.parametrize(
    "make", [programs, molecules, lambda: molecules(max_steps=30), lambda: Codec(SUMS, 7)]
)
def test_samples_are_valid_and_follow_the_seed(make, scale):
    codec = make()
    logits = np.random.default_rng(0).normal(size=(300, *codec.shape)) * scale
    strings = codec.sample(logits, 1)
    assert codec.decode(codec.encode(strings)[0]) == strings == codec.sample(logits, 1)
    assert codec.sample(logits[:7], 1) == strings[:7]
    assert scale or strings != codec.sample(logits, 2)


def test_samples_follow_the_logits_under_the_masks():
    logits = np.tile(np.log([1, 2, 5, 1000]), (20_000, 1, 1))
    drawn = Codec("S -> 'a' | 'b' | 'c'", 1).sample(logits, 0)
    assert np.allclose([drawn.count(token) / 2500 for token in "abc"], [1, 2, 5], atol=0.1)
    codec, strings = molecules(), ["CC(=O)Nc1ccc(O)cc1", "C[C@@H](N)C(=O)[O-]"]
    assert codec.sample(np.where(codec.encode(strings)[0], 0, -np.inf), 0) == strings


def test_a_draw_that_never_ends_is_cut_back():
    assert Codec("S -> 'a' S | 'b'", 5).sample(np.tile([99.0, 0, 0], (1, 5, 1)), 0) == ["aaaab"]
    with pytest.raises(DataError, match="at most 1 steps"):
        Codec(SUMS, 1).sample(np.zeros((1, 1, 6)))


def test_samples_of_an_ambiguous_grammar_are_not_ambiguous():
    assert set(Codec("S -> S S | 'a'", 9).sample(np.zeros((30, 9, 3)), 0)) == {"a", "aa"}


@numba.njit
def rising(walk, node):
    least = 0
    while True:
        more = choose(walk, node, ANY if least < 2 else 0b01)
        least = 1 + choose(walk, child(walk, node, 0), ANY << least if not more else 0b011 & ANY << least)
        if not more:
            return
        node = child(walk, node, 1)


def test_own_constraints_encode_decode_sample_and_pickle():
    constraints = Constraints(rising, reasons={"D": "digits must rise"})
    codec = pickle.loads(pickle.dumps(Codec("L -> D | D L\nD -> '1' | '2' | '3'", 6, constraints)))
    assert steps(codec, "13") == [(1, [0, 1]), (2, [2, 3]), (0, [0, 1]), (4, [3, 4])]
    assert codec.decode(codec.encode(["123"])[0]) == ["123"]
    assert set(codec.sample(np.zeros((200, 6, 6)), 0)) == {"1", "2", "3", "12", "13", "23", "123"}
    with pytest.raises(fl.RecordError, match="position 1.*digits must rise"):
        codec.encode(["21"])


def test_constraints_that_lose_a_node_or_do_not_compile_are_refused():
    with pytest.raises(TransformError, match="every node"):
        Codec(SUMS, 9, lambda walk, root: choose(walk, root, ANY)).encode(["x"])
    with pytest.raises(UsageError, match="cannot compile"):
        Codec(SUMS, 9, lambda walk, root: free(walk, walk.unknown)).encode(["x"])


def test_a_new_grammar_compiles_nothing():
    def use(grammar, text):
        codec = Codec(grammar, 9)
        assert codec.decode(codec.encode([text])[0]) == [text]
        codec.sample(np.zeros((1, *codec.shape)))

    use(SUMS, "x")
    with numba.core.event.install_recorder("numba:compile") as recorder:
        use("A -> " + " | ".join(f"'k{n}' A" for n in range(280)) + " |", "k7")
    assert recorder.buffer == []
