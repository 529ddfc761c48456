import gzip

import pytest

import feedline as fl
from feedline.readers import textfile


@pytest.mark.parametrize(
    ("limit", "value", "name", "content", "options"),
    [
        ("line_bytes", 100, "t.csv", "a,b\n1,2\n3," + "x" * 200 + "\n", {}),
        ("line_bytes", 100, "t.csv", 'a,b\n1,"' + "2,3\n" * 200, {}),
        ("line_bytes", 100, "t.csv", "a" * 200, {}),
        ("line_bytes", 100, "t.txt", "a\n" + "x" * 200, {}),
        ("line_bytes", 100, "t.jsonl", '{"a": "' + "x" * 200 + '"}\n', {}),
        ("line_bytes", 100, "t.json", '[{"a": "' + "x" * 200 + '"}]', {}),
        ("nesting", 48, "t.jsonl", '{"a": ' + "[" * 100_000, {}),
        ("columns", 2, "t.csv", "a,b,c\n1,2,3\n", {}),
        ("columns", 2, "t.jsonl", '{"a": 1}\n{"b": 1}\n{"c": 1}\n', {}),
        ("tensor_bytes", 2, "t.csv", "a,b\n1,AAAA\n", {"columns": {"b": fl.Base64("uint8")}}),
        ("expansion", 10, "t.txt.gz", gzip.compress(b"a\n" * 500_000), {}),
    ],
    ids=range(11),
)
def test_input_past_a_limit_is_refused(table, monkeypatch, limit, value, name, content, options):
    monkeypatch.setattr(fl.limits, limit, value)
    monkeypatch.setattr(textfile, "_FREE_EXPANSION", 1000)
    with pytest.raises(fl.FeedlineError, match=f"fl.limits.{limit}"):
        table(content, name, **options)
