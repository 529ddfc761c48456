"""Cells to Arrow columns, by a rule for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import to_numpy
from feedline.batch.types import plain_type, type_name
from feedline.kernels.numbers import NULL
from feedline.readers.base64 import Base64
from feedline.readers.cells.cells import Cells, Numbers
from feedline.readers.cells.declared import Declared, typed
from feedline.readers.cells.faults import Fault
from feedline.readers.cells.readings import TEXT, Reading
from feedline.source.partition import Reject, WrongGuess, raise_error


@dataclass(frozen=True)
class Tensors:
    form: Base64
    count: int | None
    """The column that gives their lengths."""

    @property
    def type(self) -> pa.DataType:
        return self.form.type


Rule = Reading | Declared | Tensors


def describe(rule: Rule) -> str:
    """For a recipe."""
    return (
        rule.name
        if isinstance(rule, Reading)
        else repr(rule.form)
        if isinstance(rule, Tensors)
        else str(rule.type)
    )


def needed(columns: Sequence[str] | None, reject: Reject, schema: pa.Schema) -> pa.Schema:
    """The columns to convert. Which rows are skipped as bad must not depend on the columns asked for."""
    return pa.schema(map(schema.field, columns)) if columns and reject is raise_error else schema


def convert(
    cells: Cells, rules: Mapping[int, Rule], guessed: bool, faults: list[Fault], escaped: bool = False
) -> dict[int, pa.Array]:
    """Columns by their place in `cells`. If it adds to `faults`, they are of no use."""
    arrays: dict[int, pa.Array] = {}
    numeric: dict[int, Reading | Declared] = {}
    textual: list[int] = []
    binary: list[int] = []
    for column, rule in rules.items():
        if isinstance(rule, Reading) and rule.name == TEXT.name:
            textual.append(column)
        elif isinstance(rule, Declared) and not rule.readings:
            (binary if plain_type(rule.type) == pa.large_binary() else textual).append(column)
        elif not isinstance(rule, Tensors):
            numeric[column] = rule
    parsed = cells.numbers(list(numeric), [rule.is_float for rule in numeric.values()])
    for (column, rule), numbers in zip(numeric.items(), parsed):
        if isinstance(rule, Declared):
            arrays[column] = rule.convert(cells, column, numbers, faults)
        else:
            arrays[column] = _inferred(rule, cells, column, numbers, guessed, faults)
    for column, text in zip(textual + binary, cells.texts(textual, faults) + cells.texts(binary)):
        rule = rules[column]
        if isinstance(rule, Declared):
            if rule.required and text.null_count:
                text = pa.Array.from_buffers(text.type, len(text), [None, *text.buffers()[1:]])
            text = rule.from_text(cells, column, text, faults)
        arrays[column] = text
    for column, rule in rules.items():
        if isinstance(rule, Tensors):
            counts = None if rule.count is None else to_numpy(arrays[rule.count])[0].astype(np.int64)
            own: list[Fault] = []
            plain = Cells.of(cells.texts([column], nulls=False)[0]) if escaped else cells.column(column)
            arrays[column] = rule.form.decode(plain, column, counts, own)
            # A bad count is the count's fault, wherever its column is.
            blamed = np.concatenate([[], *(fault.rows for fault in faults if fault.column == rule.count)])
            faults += [
                fault._replace(rows=rows)
                for fault in own
                if len(rows := fault.rows[~np.isin(fault.rows, blamed)])
            ]
    return arrays


def _inferred(
    rule: Reading, cells: Cells, column: int, numbers: Numbers, guessed: bool, faults: list[Fault]
) -> pa.Array:
    values, kinds, seen = numbers
    if refused := seen & ~rule.accepts:
        rows = np.flatnonzero(kinds & refused)
        values[rows], right = rule.read(cells.column(column, rows))
        if not right.all():
            if guessed:
                raise WrongGuess
            faults.append(Fault(column, rows[~right], cells.expected(type_name(rule.type), column)))
    if rule.accepts == NULL:
        return pa.nulls(len(cells))
    if rule.type == TEXT.type:
        return cells.texts([column])[0]
    if rule.type.bit_width < 64:
        values = values.astype(np.int32 if rule.type.bit_width == 32 else np.bool_)
    return typed(values, rule.type, numbers)
