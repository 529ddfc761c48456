"""A range of a delimited file, as a partition."""

import heapq
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, to_numpy
from feedline.kernels.fields import OPEN_QUOTE, WRONG_COUNT
from feedline.readers.cells.cells import Cells
from feedline.readers.cells.convert import Rule, Tensors, convert, needed
from feedline.readers.cells.faults import Fault, first_faults, quoted
from feedline.readers.cells.readings import TEXT, Reading, compute
from feedline.readers.delimited.options import Options
from feedline.readers.delimited.records import Dialect, Misshapen, Records, split
from feedline.readers.textfile import TextRange, Window, window_bytes
from feedline.source.partition import Block, Partition, Reject, WrongGuess

TOTALS, HEADING = -1, -2
_is_total = re.compile(rb"(grand )?totals?:?", re.IGNORECASE).fullmatch


class WrongCut(WrongGuess):
    """A range ends inside a quoted field."""


class QuotesAreData(WrongGuess):
    """A file of tab-separated values has quotes that no spreadsheet would write."""


@dataclass
class Shape(TextRange):
    """A range, as far as splitting it."""

    dialect: Dialect
    options: Options
    sure_cut: bool

    def records(self, size: int | None = None) -> Iterator[Records]:
        for window in self.text.windows(self.start, self.stop, size or window_bytes(self.dialect.width)):
            records = self.split(window)
            if len(records.cells) or records.misshapen:
                yield records

    def split(self, window: Window) -> Records:
        records = split(window, self.dialect)
        kinds = {each.kind for each in records.misshapen} - {WRONG_COUNT}
        if OPEN_QUOTE in kinds and self.stop is not None and not self.sure_cut:
            raise WrongCut
        if kinds and self.dialect.wary:
            raise QuotesAreData
        if self.options.nulls:
            _blank_out(records.cells, self.options.nulls)
        if len(rows := _rows_like(records.cells, self.dialect.heading)):
            records = _set_aside(records, rows, HEADING)
        is_last = window.final and self.stop is None and window.taken == window.size
        if is_last and self.options.totals != "keep" and _ends_in_totals(records.cells):
            records = _set_aside(records, np.array([-1]), None if self.options.totals else TOTALS)
        return records


def _set_aside(records: Records, rows: Array, fault: int | None) -> Records:
    cells, lines, misshapen = records
    if fault is not None:
        misshapen = sorted(
            [*misshapen, *(Misshapen(line, fault, 1, 0, 0, 0) for line in lines[rows].tolist())]
        )
    return Records(cells.without(rows), np.delete(lines, rows), misshapen)


def _rows_like(cells: Cells, fields: Sequence[str]) -> Array:
    rows = np.empty(0, np.int64)
    for column, field in enumerate(map(str.encode, fields)):
        starts, stops = cells.spans[rows if column else slice(None), column].T
        like = np.flatnonzero(stops - starts == len(field))
        for place, byte in enumerate(field):
            like = like[cells.data[starts[like] + place] == byte] if len(like) else like
        if not len(rows := rows[like] if column else like):
            break
    return rows


def _ends_in_totals(cells: Cells) -> bool:
    """A row is labelled as one, where the row above has a number, or it leaves out what that row has."""
    if len(cells) < 2 or not _is_total(cells.raw(-1, 0)):
        return False
    above, last = cells.spans[-2:, :, 1] != 0
    return cells.raw(-2, 0).isdigit() or bool((above & ~last).any())


def _blank_out(cells: Cells, nulls: Sequence[str]) -> None:
    spans = cells.spans.reshape(-1, 1, 2)
    short = np.flatnonzero(np.isin(spans[:, 0, 1] - spans[:, 0, 0], [len(null.encode()) for null in nulls]))
    [text] = Cells(cells.data, cells.size, spans[short]).texts([0], nulls=False)
    spans[short[to_numpy(compute().is_in(text, pa.array(nulls, text.type)))[0]]] = 0


@dataclass
class Part(Shape, Partition):
    names: Sequence[str]
    """Of the file's fields."""
    rules: Mapping[int, Rule]
    kept: Sequence[int]
    """The field for each column of the schema."""
    schema: pa.Schema
    guessed: bool

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        schema = needed(columns, reject, self.schema)
        kept = [self.kept[self.schema.get_field_index(name)] for name in schema.names]
        rules = self._rules_for(kept)
        for cells, lines, misshapen in self.records(window_bytes(len(rules))):
            faults: list[Fault] = []
            arrays = convert(cells, rules, self.guessed, faults)
            if faults or misshapen:
                shapes = (self._misshapen(cells, each) for each in misshapen)
                for line, column, reason in heapq.merge(
                    shapes, self._values(faults, lines), key=lambda bad: bad[0]
                ):
                    reject(self.error(reason, line, column))
            if faults:
                bad = np.concatenate([fault.rows for fault in faults])
                cells, lines = cells.without(bad), np.delete(lines, bad)
                arrays = convert(cells, rules, self.guessed, [])
            if len(cells):
                data = pa.RecordBatch.from_arrays([arrays[field] for field in kept], schema=schema)
                yield Block(data, self.locator(lines))

    def _rules_for(self, kept: list[int]) -> dict[int, Rule]:
        """Those of the fields `kept`, and of the others on which they depend."""
        counts = (rule.count for rule in self.rules.values() if isinstance(rule, Tensors))
        unwanted = set(self.kept).difference(kept, counts)
        readings = {field: rule for field, rule in self.rules.items() if isinstance(rule, Reading)}
        # A guess such as day-first may follow other columns, whose later rows can overturn it.
        if self.guessed and any(readings[field].convention for field in readings.keys() & kept):
            unwanted -= {field for field, rule in readings.items() if rule.type != TEXT.type}
        return {field: rule for field, rule in self.rules.items() if field not in unwanted}

    def _values(self, faults: list[Fault], lines: Array) -> Iterator[tuple[int, str | None, str]]:
        for row, column, reason in first_faults(faults) if faults else ():
            yield int(lines[row]), self.names[column], reason

    def _misshapen(self, cells: Cells, record: Misshapen) -> tuple[int, str | None, str]:
        width = self.dialect.width
        column = self.names[record.fields - 1] if record.fields <= width else None
        if record.kind == HEADING:
            keep = "" if self.options.names else ", or header=True to keep it"
            return record.line, column, f"the row repeats the header; give on_error='skip' to drop it{keep}"
        if record.kind == TOTALS:
            return (
                record.line,
                column,
                "the last row seems to hold totals; give totals='drop' or totals='keep'",
            )
        if record.kind != WRONG_COUNT:
            reason = "a quoted field is not closed where it ends; if quotes are data, give quotes=False"
            return record.line, column, reason
        reason = f"expected {width} fields separated by {self.dialect.delimiter!r}, found {record.fields}"
        if record.last_line > record.line:
            reason += f" in a record of {record.last_line - record.line + 1} lines"
        text = cells.data[record.start : record.stop]
        if record.fields < width and isinstance(self.rules[record.fields - 1], Tensors):
            return record.line, column, f"{reason}; {self._cut_tensor(text.tobytes(), record.fields)}"
        return record.line, column, f"{reason}: {quoted(text[:240].tobytes())}"

    def _cut_tensor(self, text: bytes, fields: int) -> str:
        rule, parts = self.rules[fields - 1], text.split(self.dialect.delimiter.encode())
        assert isinstance(rule, Tensors)
        found = f"the line ends after {len(parts[-1]) * 3 // 4} bytes of this column"
        count = parts[rule.count] if rule.count is not None and rule.count < fields else b""
        if count.isdigit() and len(count) < 19:
            return f"{found}, where {int(count) * rule.form.item_bytes} were expected"
        return found
