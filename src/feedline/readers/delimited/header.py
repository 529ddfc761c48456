"""The top of a delimited file: its delimiter, any title, and its column names."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from feedline.errors import DataError, RecordError
from feedline.kernels.fields import WRONG_COUNT
from feedline.readers.cells.declared import name_key
from feedline.readers.delimited.options import Options
from feedline.readers.delimited.records import Dialect, Misshapen, split
from feedline.readers.textfile import NOT_UTF8, TextFile, Window
from feedline.settings import limits

_DELIMITERS = ",;\t|"
_SAMPLE_RECORDS, _TITLE_RECORDS = 40, 12
_MISSING = frozenset(["", "?", "-", "na", "n/a", "nan", "null", "none", "inf"])
_is_number = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?").fullmatch


@dataclass(frozen=True)
class Header:
    names: list[str]
    """An unnamed column has an empty name."""
    dialect: Dialect
    start: int
    """The offset of the first record."""


class _Top:
    """The first records, as one delimiter would split them."""

    def __init__(self, path: str, text: bytes, final: bool, dialect: Dialect) -> None:
        self.path, self.text = path, text
        self.records = split(Window.of(text, dialect.newline, final), dialect, _SAMPLE_RECORDS).misshapen
        if dialect.wary and self.records and self.records[0].kind != WRONG_COUNT:
            dialect = replace(dialect, quotes=False, wary=False)
            self.records = split(Window.of(text, dialect.newline, final), dialect, _SAMPLE_RECORDS).misshapen
        self.dialect = dialect

    def line(self, record: Misshapen) -> bytes:
        return self.text[record.start : record.stop]

    def fields(self, record: Misshapen) -> list[str]:
        if record.fields > limits.columns:
            raise DataError(
                f"{self.path} has {record.fields:,} columns, more than fl.limits.columns = {limits.columns:,}"
            )
        dialect = replace(self.dialect, width=record.fields, spaced=self.dialect.delimiter != " ")
        cells = split(Window.of(self.line(record), dialect.newline), dialect).cells
        cells.spans = cells.spans.reshape(-1, 1, 2)
        [text] = cells.texts([0], nulls=False)
        return [field.decode(errors="replace").strip() for field in text.view(pa.large_binary()).to_pylist()]

    @cached_property
    def title(self) -> int:
        """How many records lie above the header. It takes evidence, since a wrong guess would lose rows."""
        records = self.records
        width = Counter(record.fields for record in reversed(records)).most_common(1)[0][0]
        if width < 2 or (records[0].fields == width and all(self.fields(records[0])[1:2])):
            return 0
        above: list[list[str]] = []
        for record in records[:_TITLE_RECORDS]:
            fields = self.fields(record)
            if record.fields == width and sum(map(bool, fields)) > 1:
                break
            above.append(fields)
        else:
            return 0
        if not above or not _could_be_names(fields):
            return 0
        index = len(above)
        comments = all(title and title[0].startswith(("#", "sep=")) for title in above)
        set_apart = record.line > records[index - 1].last_line + 1
        single = all(title and title[0] and not any(title[1:]) for title in above)
        padded = width > 2 and all(len(title) == width for title in above)
        below = (pair for row in records[index + 1 :][:3] for pair in zip(fields, self.fields(row)))
        numbers = any(_is_number(value) and not _is_number(name) for name, value in below)
        return index if comments or set_apart or (single and (padded or numbers)) else 0

    def score(self, options: Options) -> tuple[bool, float]:
        if not self.records:
            return False, 0
        rows = self.records[self.title if options.skip is None and not options.names else 0 :]
        width = len(options.names) if options.names else rows[0].fields
        share = sum(row.fields == width and row.kind == WRONG_COUNT for row in rows) / len(self.records)
        return width > 1 and share > 0, share


def _keys(names: list[str]) -> list[str]:
    return sorted(map(name_key, names))


def _could_be_names(fields: list[str]) -> bool:
    named = [field for field in fields if field]
    return all(fields[1:-1]) and len(set(named)) == len(named) and not all(map(_is_number, named))


def _is_data(fields: list[str]) -> bool:
    """Only numbers, and not rising whole ones, which could be years or positions."""
    if not all(map(_is_number, fields)):
        return False
    whole = [int(field) for field in fields if field.isdecimal() and len(field) < 10]
    return len(whole) < len(fields) or whole != sorted(set(whole))


def _best_split(text: TextFile, head: bytes, final: bool, options: Options, usual: str) -> _Top:
    tops: list[_Top] = []
    for mark in options.delimiter or usual + _DELIMITERS.replace(usual, ""):
        if not tops or mark.encode() in head:
            wary = options.quotes is None and mark == "\t"
            tops.append(
                _Top(
                    text.file.path,
                    head,
                    final,
                    Dialect(mark, text.newline, 0, options.quotes is not False, wary),
                )
            )
            if usual == "\t" and tops[0].score(options) == (True, 1):
                break
    best = max(top.score(options) for top in tops)
    if not best[0]:
        return tops[0]
    tied = sorted(
        (top for top in tops if top.score(options) == best), key=lambda top: -top.records[-1].fields
    )
    if len(tied) > 1 and tied[0].records[-1].fields == tied[1].records[-1].fields:
        marks = " or ".join(f"delimiter={top.dialect.delimiter!r}" for top in tied)
        raise DataError(f"the fields of {text.file.path} could be separated in two ways; give {marks}")
    return tied[0]


def read_header(text: TextFile, options: Options, usual: str) -> Header | None:
    """None for a file with nothing in it. `usual` is the delimiter that the format's name suggests."""
    for lines in (4, 64, 1024):
        window, start = text.head((options.skip or 0) + lines)
        head, path, skip = bytes(window), text.file.path, options.skip or 0
        for _ in range(min(skip, len(head))):
            start = head.find(text.newline, start) + 1 or len(head)
        top = _best_split(text, head[start:], window.final, options, usual)
        if top.records or window.final or window.size >= limits.line_bytes:
            break
    if not top.records:
        if window.final:
            return None
        reason = f"found no whole record in {len(head):,} bytes; see fl.limits.line_bytes, skip= and quotes="
        raise RecordError(reason, path, skip + 1)

    given = None if options.names is None else list(options.names)
    title = top.title if options.skip is None and options.header is not False else 0
    if given and not options.header and _keys(top.fields(top.records[title])) != _keys(given):
        title = 0
    first, *rows = top.records[title:]
    line, dialect = skip + first.line + 1, top.dialect
    fields = top.fields(first)
    mark, raw = dialect.delimiter.encode(), top.line(first)
    spaced = mark != b" " and raw.count(mark) == raw.count(mark + b" ") > 0 and dialect.quotes
    is_header = options.header
    if is_header is None:
        is_header = not given or _keys(fields) == _keys(given)
        if given and is_header and len(by_key := {name_key(name): name for name in given}) == len(given):
            given = [by_key[name_key(field)] for field in fields]
    names = given or (fields if is_header else [f"column_{number}" for number in range(first.fields)])
    if (
        is_header
        and not given
        and (problem := _wrong_with(raw, fields, list(map(top.fields, rows[:3])), options))
    ):
        raise RecordError(problem, path, line)
    if (
        not given
        and rows
        and all(row.fields == len(names) + 1 and top.line(row).rstrip(b"\r").endswith(mark) for row in rows)
    ):
        names = [*names, ""]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        reason = (
            f"more than one column is named {repeated[0]!r}; name them all with names=[...] and header=True"
        )
        raise RecordError(reason, path, line)
    start += min(first.stop + 1, len(top.text)) if is_header else 0
    heading = tuple(fields) if is_header and options.header is None and sum(map(bool, fields)) > 1 else ()
    return Header(
        names, replace(dialect, width=len(names), spaced=spaced and is_header, heading=heading), start
    )


def _wrong_with(raw: bytes, fields: list[str], below: list[list[str]], options: Options) -> str | None:
    if b"\0" in raw or raw.decode(errors="ignore").encode() != raw:
        return f"the header is not UTF-8 text; {NOT_UTF8}"
    if not fields:
        return (
            "a quote in the header is not closed where its field ends; if quotes are data, give quotes=False"
        )
    if options.header is None and _is_data(fields):
        return (
            "expected column names, found only numbers; give names=[...] or header=False, or else header=True"
        )
    if options.header is None and len(below) > 1 and not any(map(_is_number, below[0])):
        numeric = [all(map(_is_number, column)) for column in zip(*below[1:])]
        if any(numeric) and not all(fields[1:-1]) and _could_be_names(below[0]):
            return "the header seems to take two lines; give skip= the lines above the names, or header=True"
        marked = [is_numeric for field, is_numeric in zip(below[0], numeric) if field]
        if all(marked) and len(marked) < len(numeric) and not _MISSING.issuperset(map(str.lower, below[0])):
            return "a row of units seems to follow the header; give names=[...] and skip=, or header=True to keep it"
    return None
