import pytest

import feedline as fl
from feedline.grammar import Codec, programs


def test_a_file_as_people_save_it(tmp_path):
    text = "# sums\r\n\r\nS->A '->' S' # more\r\n  | '#' | '\\'|'|'\r\nA -> 'a b' |\r\nS' -> '''\r\nA -> lost\r\n"
    (tmp_path / "g").write_text(text, encoding="utf-8-sig", newline="")
    codec, strings = Codec(tmp_path / "g", 5), ["a b->'", "->'", "#", "\\", "|"]
    assert codec.columns == (
        *("S -> A '->' S'", "S -> '#'", "S -> '\\'", "S -> '|'", "A -> 'a b'", "A ->", "S' -> '''"),
        *("A -> lost", "padding"),
    )
    x, masks = codec.encode(strings)
    assert codec.decode(x) == strings
    assert not masks[..., 7].any()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"T 'b'", "then ->"),
        (b"'T' -> 'b'", "then ->"),
        (b"T -> 'b", "single quotes"),
        (b"T -> 'b | 'c'", "single quotes"),
        (b"T -> ''", "single quotes"),
        (b'T -> "b"', "single quotes"),
        (b"T -> a -> b", "only one"),
        (b"S -> 'a'", "line 1 already"),
        (b"T -> '\xe9'", "UTF-8"),
        pytest.param(b"T -> " + b"a " * 70_000, "in all", id="many symbols"),
        pytest.param(b"#" * (1 << 21), "bytes", id="many bytes"),
    ],
)
def test_a_broken_file_names_its_line(tmp_path, line, cause):
    (tmp_path / "g").write_bytes(b"S -> 'a'\n\n" + line)
    with pytest.raises(fl.RecordError, match=cause) as caught:
        Codec(tmp_path / "g", 5)
    assert (caught.value.file, caught.value.line) == (str(tmp_path / "g"), 3)


def test_a_missing_file_and_an_empty_language(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        Codec(tmp_path / "absent", 5)
    with pytest.raises(fl.RecordError, match="line 1.*derives no string.*Tpyo"):
        Codec("S -> Tpyo\nTypo -> 'a'", 5)


def test_a_built_in_language_takes_more_functions_but_no_other_structure():
    rules = "\n".join(label for label in programs().columns if "->" in label)
    codec = programs(rules + "\nunary_func -> 'tan'")
    assert codec.decode(codec.encode(["v1=tan(v0);return:v1"])[0]) == ["v1=tan(v0);return:v1"]
    with pytest.raises(fl.RecordError, match="line 46.*do not know"):
        programs(rules + "\nexpr -> operand")
    with pytest.raises(fl.RecordError, match="rhs -> expr.*missing"):
        programs(rules.replace("rhs -> expr", ""))
