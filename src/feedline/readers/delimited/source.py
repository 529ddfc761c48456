"""Delimited files as one Source."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from feedline.batch.types import plain_type, type_name
from feedline.errors import ColumnError, DataError, UsageError
from feedline.readers.base64 import Base64
from feedline.readers.cells.convert import Rule, Tensors, describe
from feedline.readers.cells.dates import date_readings
from feedline.readers.cells.declared import (
    Declared,
    as_declared,
    count_columns,
    declarations,
    find_name,
    name_key,
)
from feedline.readers.cells.inference import Ambiguous, Evidence, choose
from feedline.readers.cells.readings import BLANKS, BOOL, NOTHING, TEXT, Reading, number_readings
from feedline.readers.delimited.header import read_header
from feedline.readers.delimited.options import Options
from feedline.readers.delimited.part import Part
from feedline.readers.delimited.survey import Table
from feedline.readers.textfile import TextFile
from feedline.source.base import Source
from feedline.source.files import InputFile
from feedline.source.partition import Plan
from feedline.source.run import in_order

_SAMPLED_FILES = 4


class Delimited(Source):
    """`usual` is the delimiter to expect. If `required`, no declared number may be empty, and no text is null."""

    def __init__(
        self, files: Sequence[InputFile], options: Options, usual: str, required: bool = False
    ) -> None:
        self.files, self.options, self.usual, self.required = files, options, usual, required
        self.declared = declarations(options.columns)
        self.counts = count_columns(self.declared)
        for name, kind in self.declared.items():
            if not isinstance(kind, Base64) and pa.types.is_nested(plain_type(kind)):
                raise UsageError(
                    f"column {name!r}: a field of text cannot be {type_name(kind)}; see fl.Base64"
                )

    def plan(self, exact: bool) -> Plan:
        return self._exact_plan if exact or "_exact_plan" in vars(self) else self._quick_plan

    @cached_property
    def _quick_plan(self) -> Plan:
        sampled = self._by_path[:_SAMPLED_FILES]
        try:
            return self._plan(
                [(each, [each.sample(self._open(each), self._readings)]) for each in sampled], True
            )
        except Ambiguous:  # Later rows may settle it.
            pass
        return self._exact_plan

    @cached_property
    def _exact_plan(self) -> Plan:
        tables = self._by_path
        few = len(tables) < 4
        jobs = [partial(each.survey, self._open(each), self._readings, None if few else 1) for each in tables]
        return self._plan(list(zip(tables, in_order(jobs, 1 if few else None))), False)

    @cached_property
    def _tables(self) -> list[Table]:
        tables = []
        for file in self.files:
            text = TextFile(file, self.options.encoding)
            if header := read_header(text, self.options, self.usual):
                names = [name or f"column_{number}" for number, name in enumerate(header.names)]
                try:
                    spelt = as_declared(names, self.declared)
                except ColumnError as error:
                    raise ColumnError(f"{file.path}: {error}") from None
                spelt = [new if old or new in self.declared else "" for old, new in zip(header.names, spelt)]
                tables.append(Table(text, replace(header, names=spelt), self.options))
        if not tables and not self.options.names:
            raise DataError(f"{self.files[0].path} is empty: it has not even a header")
        return tables

    @cached_property
    def _by_path(self) -> list[Table]:
        """The schema must not depend on the order in which the files were given."""
        return sorted(self._tables, key=lambda table: table.text.file.path)

    @cached_property
    def _names(self) -> list[str]:
        return list(self.options.names or self._by_path[0].header.names)

    @cached_property
    def _places(self) -> dict[int, list[int]]:
        """For each table, by its id, which of its fields holds each column."""
        places, first = {}, self._by_path[0] if self._tables else None
        for table in self._tables:
            assert first
            own = table.header.names
            found = (
                list(range(len(own)))
                if own == self._names
                else [find_name(name, own) for name in self._names]
            )
            places[id(table)] = taken = [place for place in found if place is not None]
            if len(set(taken)) < len(self._names) or len(own) > len(taken):
                missing = [name for name, place in zip(self._names, found) if place is None]
                name = missing[0] if missing else own[min(set(range(len(own))) - set(taken))]
                has, lacks = (each.text.file.path for each in ((first, table) if missing else (table, first)))
                raise DataError(f"column {name!r} is in {has} but not in {lacks}, so they cannot be joined")
        return places

    @cached_property
    def _readings(self) -> list[Reading]:
        semicolons = any(table.header.dialect.delimiter == ";" for table in self._tables)
        numbers = number_readings(self.options.decimal, semicolons)
        return [NOTHING, BLANKS, *numbers, BOOL, *date_readings(self.options.dates), TEXT]

    def _open(self, table: Table) -> list[int]:
        """Its fields whose types must be inferred."""
        return [
            place for name, place in zip(self._names, self._places[id(table)]) if name not in self.declared
        ]

    def _plan(self, surveys: list[tuple[Table, list[dict[int, Evidence]]]], guessed: bool) -> Plan:
        names = [name or f"column_{number}" for number, name in enumerate(self._names)]
        evidence = {
            column: Evidence(self._readings)
            for column, name in enumerate(self._names)
            if name not in self.declared
        }
        for table, ranges in surveys:
            places = self._places[id(table)]
            for found in ranges:
                for column, each in evidence.items():
                    each.add(found[places[column]])
        chosen = dict(zip(evidence, choose([names[column] for column in evidence], list(evidence.values()))))
        rules = [chosen.get(column) or self._declared_rule(name) for column, name in enumerate(names)]
        # Spreadsheets leave empty columns without names.
        kept = [
            column
            for column, rule in enumerate(rules)
            if self._names[column] or rule not in (NOTHING, BLANKS)
        ]
        schema = pa.schema([(names[column], rules[column].type) for column in kept])
        parts: list[Part] = []
        for table in self._tables:
            places = self._places[id(table)]
            own = {
                place: replace(rule, count=places[rule.count])
                if isinstance(rule, Tensors) and rule.count is not None
                else rule
                for place, rule in zip(places, rules)
            }
            columns = (
                [name for _, name in sorted(zip(places, names))],
                own,
                [places[column] for column in kept],
                schema,
            )
            for shape in table.shapes():
                where = shape.text, shape.start, shape.stop, shape.dialect, shape.options, shape.sure_cut
                parts.append(Part(*where, *columns, guessed))
        layouts = dict.fromkeys(f"{each.header.dialect} {each.header.names}" for each in self._tables)
        settings = {key: repr(value) for key, value in asdict(replace(self.options, columns=None)).items()}
        recipe = ["delimited", settings, self.required, list(layouts), list(map(describe, rules))]
        return Plan(schema, parts, [recipe], self.files)

    def _declared_rule(self, name: str) -> Rule:
        kind = self.declared[name]
        if isinstance(kind, Base64):
            count = find_name(kind.count_column, self._names) if kind.count_column else None
            return Tensors(kind, count)
        return Declared.of(kind, self._readings, self.required or name_key(name) in self.counts)


def read_layout(
    files: Sequence[InputFile], layout: Mapping[str, Any], columns: Mapping[str, Any] | None, encoding: str
) -> Source:
    """Files in a public layout: tabs, no quoting, and these columns, whether or not a header names them."""
    declared = {**layout, **(columns or {})}
    options = Options(
        declared, list(layout), delimiter="\t", quotes=False, decimal=".", totals="keep", encoding=encoding
    )
    return Delimited(files, options, "\t", required=True)
