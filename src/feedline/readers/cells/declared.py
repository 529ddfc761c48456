"""Columns of a declared type. Each cell is read on its own, and one that does not fit is a fault."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as is_

from feedline.batch.arrays import Array, from_numpy
from feedline.batch.types import check_columns, is_number, parse_type, plain_type, type_name
from feedline.errors import UsageError
from feedline.kernels.numbers import FRACTION, INEXACT, OTHER
from feedline.readers.base64 import Base64
from feedline.readers.cells.cells import Cells, Numbers, validity
from feedline.readers.cells.dates import format_advice
from feedline.readers.cells.faults import Fault
from feedline.readers.cells.inference import advice
from feedline.readers.cells.readings import ANY_BOOL, ANY_FLOAT, ANY_INT, ANY_UINT, EMPTY, Reading, castable

type Declaration = pa.DataType | Base64


def name_key(name: str) -> str:
    """Names that differ only in spaces, underscores and letter case mean the same column."""
    return " ".join(name.replace("_", " ").split()).casefold()


def declarations(columns: Mapping[str, Any] | None) -> dict[str, Declaration]:
    declared = {
        name: kind if isinstance(kind, Base64) else parse_type(kind) for name, kind in (columns or {}).items()
    }
    known = set(map(name_key, declared))
    for kind in list(declared.values()):
        if isinstance(kind, Base64) and kind.count_column and name_key(kind.count_column) not in known:
            declared[kind.count_column] = pa.int64()
    counts = count_columns(declared)
    for name, kind in declared.items():
        if name_key(name) in counts and (isinstance(kind, Base64) or not is_.is_integer(kind)):
            raise UsageError(f"column {name!r} gives the lengths of tensors, so it must be an integer")
    return declared


def find_name(name: str, names: Sequence[str]) -> int | None:
    if name in names:
        return names.index(name)
    similar = [index for index, other in enumerate(names) if name_key(other) == name_key(name)]
    return similar[0] if len(similar) == 1 else None


def as_declared(names: Sequence[str], declared: Mapping[str, Declaration]) -> list[str]:
    """The names, with the declared ones spelt as they were declared."""
    spelt, exact = list(names), set(names)
    for name in declared:
        if (
            name not in exact
            and (index := find_name(name, names)) is not None
            and names[index] not in declared
        ):
            spelt[index] = name
    check_columns(list(declared), spelt)
    return spelt


def typed(values: Array, kind: pa.DataType, numbers: Numbers) -> pa.Array:
    """A column from values of the right width, with nulls at the empty cells."""
    valid = validity(numbers.kinds & EMPTY == 0) if numbers.seen & EMPTY else None
    content = from_numpy(values).buffers()[1] if is_.is_boolean(kind) else pa.py_buffer(values)
    return pa.Array.from_buffers(kind, len(values), [valid, content])


@dataclass(frozen=True)
class Declared:
    type: pa.DataType
    readings: Sequence[Reading] = ()
    """Tried in turn on each cell. Without any, the text goes through Arrow's cast."""
    required: bool = False

    @classmethod
    def of(cls, kind: pa.DataType, readings: Sequence[Reading], required: bool = False) -> Declared:
        """`readings` are those that the file's undeclared columns could take."""
        numeric = [each for each in readings if is_.is_integer(each.type) or each.is_float]
        floats = [each for each in numeric if each.is_float]
        if is_.is_boolean(kind):
            return cls(kind, [ANY_BOOL], required)
        if is_.is_integer(kind):
            first = ANY_UINT if kind == pa.uint64() else ANY_INT
            if any(each.convention == ("decimal", ",") and each.sure for each in floats):
                first = Reading(first.name, first.type, first.accepts, r"[-+]?\d+", first.parse)
            return cls(kind, [first, *floats], required)
        if is_.is_floating(kind):
            return cls(kind, [*floats, ANY_FLOAT] if floats[0].convention is None else floats, required)
        if is_.is_date(kind) or is_.is_timestamp(kind):
            zoned = getattr(kind, "tz", None) is not None
            dated = [each for each in readings if is_.is_temporal(each.type)]
            return cls(
                kind, [each for each in dated if (getattr(each.type, "tz", None) is not None) == zoned]
            )
        try:
            pa.nulls(0, pa.large_string()).cast(plain_type(kind))
        except pa.ArrowNotImplementedError:
            raise UsageError(
                f"text cannot be read as {type_name(kind)}; declare the column a string"
            ) from None
        return cls(kind, required=required)

    @property
    def is_float(self) -> bool:
        return bool(is_.is_floating(self.type))

    def convert(self, cells: Cells, column: int, numbers: Numbers, faults: list[Fault]) -> pa.Array:
        values, kinds, seen = numbers
        accepts = self.readings[0].accepts | INEXACT * self.is_float
        if self.is_float and self.readings[0].convention == ("decimal", ".") and seen & FRACTION:
            # Between semicolons, the point of 1.234 may separate thousands.
            doubtful = (kinds == FRACTION) & (cells.data[cells.spans[:, column, 1] - 4] == ord("."))
            if doubtful.any():
                kinds, seen = np.where(doubtful, OTHER, kinds), seen | OTHER
        wrong = kinds & EMPTY != 0 if self.required and seen & EMPTY else np.zeros(len(values), np.bool_)
        if refused := seen & ~accepts:
            rows = np.flatnonzero(kinds & refused)
            values[rows], right = self._read(cells, column, rows, faults)
            wrong[rows] = ~right
        what, is_dated = type_name(self.type), is_.is_temporal(self.type)
        if is_dated:
            narrow = values.astype(f"i{self.type.byte_width}", copy=False)
        elif self.is_float:
            with np.errstate(over="ignore"):
                narrow = values.view(np.float64).astype(what, copy=False)
            wrong |= np.isinf(narrow) & np.isfinite(values.view(np.float64))
        else:
            narrow = values.astype(what, copy=False)
            if narrow.itemsize < 8:
                wrong |= narrow != values
            if is_.is_integer(self.type):
                what += f" (a whole number from {np.iinfo(what).min} to {np.iinfo(what).max})"

        def describe(row: int) -> str:
            hint = format_advice(cells.raw(row, column).decode(errors="replace")) if is_dated else ""
            return cells.expected(what, column, hint)(row)

        if wrong.any():
            faults.append(Fault(column, np.flatnonzero(wrong), describe))
        return typed(narrow, self.type, numbers)

    def _read(self, cells: Cells, column: int, rows: Array, faults: list[Fault]) -> tuple[Array, Array]:
        values, right = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.bool_)
        settled = right.copy()
        for reading in self.readings:
            if not len(tried := np.flatnonzero(~settled if reading.convention else ~right)):
                continue
            found, fits = self._adapt(reading, *reading.read(cells.column(column, rows[tried])))
            tried, found = tried[fits], found[fits]
            if reading.convention and len(torn := tried[right[tried] & (values[tried] != found)]):
                how = f" can be read in two ways; {advice(reading.convention[0])}"
                faults.append(Fault(column, rows[torn], lambda row, how=how: cells.show(row, column) + how))  # type: ignore[misc]
            values[tried], right[tried], settled[tried] = found, True, not reading.convention
        return values, right

    def _adapt(self, reading: Reading, values: Array, right: Array) -> tuple[Array, Array]:
        """Values of the reading's type as values of the declared one, where nothing is lost."""
        if reading.is_float and not self.is_float:
            floats = values.view(np.float64)
            low = 0 if is_.is_unsigned_integer(self.type) else 1 - 2**53
            right = right & (floats >= low) & (floats < 2**53) & (floats == np.floor(floats))
            return np.where(right, floats, 0).astype(np.int64), right
        if not is_number(self.type):
            units = {pa.date32(): "D", pa.date64(): "ms"}
            have, want = (f"M8[{units.get(kind) or kind.unit}]" for kind in (reading.type, self.type))
            changed = values.view(have).astype(want)
            whole = changed.astype("M8[D]") if is_.is_date(self.type) else changed
            return changed.view(np.int64), right & (whole.astype(have) == values.view(have))
        return values, right

    def from_text(self, cells: Cells, column: int, text: pa.Array, faults: list[Fault]) -> pa.Array:
        plain = plain_type(self.type)
        if plain in (pa.large_string(), pa.large_binary()):
            return text if text.type == self.type else text.cast(self.type)
        try:
            return text.cast(plain).cast(self.type)
        except pa.ArrowInvalid:
            wrong = np.flatnonzero(~castable(text, plain))
            faults.append(Fault(column, wrong, cells.expected(type_name(self.type), column)))
            return pa.nulls(len(text), self.type)


def count_columns(declared: Mapping[str, Declaration]) -> set[str]:
    """The keys of the columns that give the lengths of tensors, and so cannot be empty."""
    return {
        name_key(kind.count_column)
        for kind in declared.values()
        if isinstance(kind, Base64) and kind.count_column
    }
