"""Files of JSON records as one Source."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

import pyarrow as pa

from feedline.errors import ColumnError, DataError, RecordError
from feedline.kernels.json_tape import LIST, STRING
from feedline.readers import textfile
from feedline.readers.base64 import Base64
from feedline.readers.cells.convert import Tensors, needed
from feedline.readers.cells.dates import date_readings
from feedline.readers.cells.declared import as_declared, count_columns, declarations, find_name, name_key
from feedline.readers.cells.faults import first_faults, quoted
from feedline.readers.cells.readings import FLOAT, INT
from feedline.readers.jsontext.columns import Builder
from feedline.readers.jsontext.records import Records
from feedline.readers.jsontext.shapes import Rule, Shape
from feedline.readers.textfile import LF, TextFile, TextRange
from feedline.source.base import Source
from feedline.source.files import InputFile
from feedline.source.partition import Block, Partition, Plan, Reject
from feedline.source.run import in_order


@dataclass
class Span(TextRange):
    by_line: bool
    in_array: bool
    """It starts inside an array, and must end with that array's bracket."""

    def records(self, size: int | None = None) -> Iterator[Records]:
        closed, line = not self.in_array, 0
        for window in self.text.windows(self.start, self.stop, size):
            records = Records(self, window, self.by_line)
            rest = window.data[records.size : window.size]
            if len(rest) and rest[0] == ord("]") and not self.by_line:
                if closed:
                    raise records.error(
                        records.size, f"expected a JSON object, found {quoted(rest[:60].tobytes())}"
                    )
                closed = True
                window.take(window.taken + 1, window.lines_taken)
            line = window.line + window.lines_taken
            if len(records.starts) or records.errors:
                yield records
        if not closed:
            raise self.error("the file ends before its array does", line)


@dataclass
class Part(Span, Partition):
    rules: Mapping[str, Rule]
    schema: pa.Schema
    guessed: bool

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        schema, keys = needed(columns, reject, self.schema), list(self.rules)
        wanted = [keys[self.schema.get_field_index(name)] for name in schema.names]
        tensors = (rule.cell for rule in self.rules.values() if isinstance(rule.cell, Tensors))
        counts = (keys[each.count] for each in tensors if each.count is not None)
        unwanted = set(keys).difference(wanted, counts)
        for records in self.records(textfile.window_bytes(len(wanted))):
            while True:
                builder = Builder(records, self.guessed, unwanted)
                arrays = builder.columns(records.root.nodes[0].fields, len(records.starts), self.rules, None)
                if not builder.faults:
                    break
                for row, path, reason in first_faults(builder.faults):
                    records.drop(records.starts[row], records.stops[row], reason, builder.paths[path])
                records.parse()
            for start, reason, column in sorted(records.errors):
                reject(records.error(start, reason, column))
            if len(records.starts):
                data = pa.RecordBatch.from_arrays([arrays[key] for key in wanted], schema=schema)
                yield Block(data, records.locator(records.starts))


def lines_of(file: InputFile, encoding: str) -> list[Span]:
    text = TextFile(file, encoding)
    start, text.newline = text.head(0)[1], LF
    return [Span(text, *each, True, False) for each in text.ranges(start)]


def document_of(file: InputFile, encoding: str, field: str | None) -> list[Span]:
    """An array of objects, objects one after another, or the array under the key `field` of one object."""
    text = TextFile(file, encoding)
    window, start = text.head(0)
    head, text.newline = bytes(window)[start:], LF
    if field is not None:
        whole = Span(text, start, None, False, False)
        for records in whole.records():
            grid = records.root.nodes[0].fields
            lists = {node.name: node for node in grid.nodes if node.kinds == LIST} if grid else {}
            if grid and field in lists and len(records.starts) == 1 and records.window.offset == start:
                first, stop = grid.cells.spans[0, lists[field].column].tolist()
                return [Span(text, start + first + 1, start + stop, False, True)]
        raise DataError(f"{file.path} is not one JSON object with an array under field={field!r}")
    if head.lstrip().startswith(b"["):
        return [Span(text, start + head.index(b"[") + 1, None, False, True)]
    first, _, rest = head.partition(b"\n")
    if first.rstrip().endswith(b"}") and first.count(b"{") == first.count(b"}") and rest.startswith(b"{"):
        return lines_of(file, encoding)
    return [Span(text, start, None, False, False)]


class JsonRecords(Source):
    def __init__(
        self,
        spans: Sequence[Span],
        files: Sequence[InputFile],
        columns: Mapping[str, Any] | None,
        dates: str | None,
        recipe: list[Any],
    ) -> None:
        self.spans, self.files, self.declared = spans, files, declarations(columns)
        self.readings, self.recipe = (
            [INT, FLOAT, *date_readings(dates)],
            [*recipe, dates, repr(self.declared)],
        )
        self.counts = count_columns(self.declared)
        # The schema must not depend on the order in which the files were given.
        self._by_path = sorted(spans, key=lambda span: span.text.file.path)

    def plan(self, exact: bool) -> Plan:
        return self._exact_plan if exact or "_exact_plan" in vars(self) else self._quick_plan

    @cached_property
    def _quick_plan(self) -> Plan:
        shape = self._observe(islice(self._by_path[0].records(textfile.SAMPLE_BYTES), 1))
        if shape.fields and all(find_name(name, list(shape.fields)) is not None for name in self.declared):
            return self._plan(shape, True)
        return self._exact_plan

    @cached_property
    def _exact_plan(self) -> Plan:
        shape = Shape()
        for found in in_order(partial(self._observe, span.records()) for span in self._by_path):
            shape.add(found)
        return self._plan(shape, False)

    def _observe(self, runs: Iterable[Records]) -> Shape:
        shape = Shape()
        for records in runs:
            if grid := records.root.nodes[0].fields:
                shape.observe_fields(records, grid, self.declared)
        return shape

    def _plan(self, shape: Shape, guessed: bool) -> Plan:
        keys = list(shape.fields or self.declared)
        if not keys:
            raise self._no_columns()
        try:
            names = as_declared(keys, self.declared)
        except ColumnError as error:
            raise ColumnError(f"{self.files[0].path}: {error}") from None
        rules = {
            key: self._declared_rule(name, names) if name in self.declared else shape.fields[key].rule(name)
            for key, name in zip(keys, names)
        }
        schema = pa.schema([(name, rule.type) for name, rule in zip(names, rules.values())])
        parts = [
            Part(span.text, span.start, span.stop, span.by_line, span.in_array, rules, schema, guessed)
            for span in self.spans
        ]
        return Plan(schema, parts, [self.recipe], self.files)

    def _no_columns(self) -> DataError | RecordError:
        for span in self.spans:
            for records in span.records():
                if records.errors:
                    return records.error(*records.errors[0])
        return DataError(f"{self.files[0].path} is empty: it has no JSON object with a key")

    def _declared_rule(self, name: str, names: list[str]) -> Rule:
        kind = self.declared[name]
        if isinstance(kind, Base64):
            count = find_name(kind.count_column, names) if kind.count_column else None
            return Rule(kind.type, STRING, True, Tensors(kind, count))
        return Rule.of(kind, self.readings, name_key(name) in self.counts)
