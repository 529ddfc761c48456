"""Input far past a default limit is refused within a cap on memory and processor time."""

import gzip

import pytest

PROGRAM = """
import resource, sys, feedline as fl
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
try:
    fl.write(fl.read(sys.argv[1], **eval(sys.argv[2])), sys.argv[1] + ".feed")
except fl.FeedlineError as error:
    print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0], error)
"""
TENSOR = "{'columns': {'v': fl.Base64('float32', ('n', 2048))}}"


@pytest.mark.parametrize(
    ("name", "make", "options", "message"),
    [
        (
            "line.csv.gz",
            lambda: gzip.compress(b"a\n") + gzip.compress(b"x" * 2**24) * 2000,
            "{}",
            "line_bytes",
        ),
        ("deep.jsonl", lambda: b'{"a":' + b"[" * 10**7 + b"]" * 10**7 + b"}\n", "{}", "nesting"),
        ("wide.csv", lambda: b",".join(b"c%d" % n for n in range(10**6)) + b"\n", "{}", "columns"),
        ("tensor.tsv", lambda: b"n\tv\n999999999999\tAAAA\n", TENSOR, "line 2"),
    ],
    ids=["a line of 32 GB", "nesting", "columns", "a tensor of 8 PB"],
)
def test_refusal_is_quick_and_small(tmp_path, python, name, make, options, message):
    (tmp_path / name).write_bytes(make())
    kilobytes, _, error = python(PROGRAM, tmp_path / name, options).partition(" ")
    assert message in error
    assert int(kilobytes) < 2_000_000
    assert [path.name for path in tmp_path.iterdir()] == [name]
