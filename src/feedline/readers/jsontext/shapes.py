"""What the values at each path of JSON records hold, and so the rule by which to read them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from feedline.batch.types import is_ragged, plain_type
from feedline.errors import RecordError
from feedline.kernels.json_tape import BOOLEAN, LIST, NUMBER, OBJECT, STRING
from feedline.readers.cells import convert
from feedline.readers.cells.declared import Declared
from feedline.readers.cells.inference import Evidence, observe
from feedline.readers.cells.readings import BOOL, FLOAT, INT, NOTHING, TEXT, UINT, Reading
from feedline.readers.jsontext.records import ANY_KIND, KIND_NAMES, Grid, Records
from feedline.readers.textfile import TextRange


@dataclass(frozen=True)
class Rule:
    """How to read one path: as a list of `items`, an object of `fields`, or by `cell`."""

    type: pa.DataType
    kinds: int
    declared: bool
    cell: convert.Rule | None = None
    items: Rule | None = None
    fields: dict[str, Rule] | None = None

    @classmethod
    def of(cls, kind: pa.DataType, readings: Sequence[Reading], required: bool = False) -> Rule:
        plain = plain_type(kind)
        if is_ragged(plain) or pa.types.is_fixed_size_list(plain):
            return cls(kind, LIST, True, items=cls.of(plain.value_type, readings))
        if pa.types.is_struct(plain):
            return cls(kind, OBJECT, True, fields={each.name: cls.of(each.type, readings) for each in plain})
        return cls(kind, ANY_KIND, True, Declared.of(kind, readings, required))


@dataclass(slots=True)
class Shape:
    firsts: dict[int, tuple[TextRange, int]] = field(default_factory=dict)
    """Where each kind of value is first seen."""
    numbers: Evidence = field(default_factory=lambda: Evidence([INT, UINT, FLOAT, TEXT]))
    fields: dict[str, Shape] = field(default_factory=dict)
    items: Shape | None = None

    def observe_fields(self, records: Records, grid: Grid, ignored: Collection[str] = ()) -> None:
        shapes = [self.fields.setdefault(node.name, Shape()) for node in grid.nodes]
        _observe(
            records,
            grid,
            [None if node.name in ignored else each for node, each in zip(grid.nodes, shapes)],
        )

    def add(self, later: Shape) -> None:
        self.firsts = later.firsts | self.firsts
        self.numbers.add(later.numbers)
        for name, shape in later.fields.items():
            self.fields.setdefault(name, Shape()).add(shape)
        if later.items:
            self.items = self.items or Shape()
            self.items.add(later.items)

    def rule(self, path: str) -> Rule:
        if len(self.firsts) > 1:
            raise self._conflict(path)
        kind = next(iter(self.firsts), 0)
        if kind == LIST:
            items = (self.items or Shape()).rule(f"{path}[]")
            return Rule(pa.large_list(items.type), kind, False, items=items)
        if kind == OBJECT:
            fields = {name: shape.rule(f"{path}.{name}") for name, shape in self.fields.items()}
            return Rule(
                pa.struct({name: rule.type for name, rule in fields.items()}), kind, False, fields=fields
            )
        reading = {0: NOTHING, STRING: TEXT, BOOLEAN: BOOL, NUMBER: self.numbers.readings[0]}[kind]
        return Rule(reading.type, kind, False, reading)

    def _conflict(self, path: str) -> RecordError:
        places = [
            (source.text.file.path, source.text.line_number(source.start, line), kind)
            for kind, (source, line) in self.firsts.items()
        ]
        (file, line, kind), later = sorted(places)[:2]
        reason = (
            f"found {KIND_NAMES[later[2]]}, but {KIND_NAMES[kind]} in {file}, line {line}, and no type holds both; "
            "declare the column's type: as a string, it keeps any value as text"
        )
        return RecordError(reason, later[0], later[1], path)


def _observe(records: Records, grid: Grid, shapes: list[Shape | None]) -> None:
    numbers = {}
    for node, shape in zip(grid.nodes, shapes):
        if shape is None:
            continue
        for kind in KIND_NAMES:
            if node.kinds & kind and kind not in shape.firsts:
                row = np.argmax(grid.kinds[:, node.column] & kind)
                line = records.line(grid.cells.spans[row, node.column, 0])
                shape.firsts[kind] = records.source, line
        if node.kinds == NUMBER:
            numbers[node.column] = shape.numbers
        if node.fields:
            shape.observe_fields(records, node.fields)
        if node.items:
            shape.items = shape.items or Shape()
            _observe(records, node.items, [shape.items])
    observe(numbers, grid.cells, lambda row: (None, None))
