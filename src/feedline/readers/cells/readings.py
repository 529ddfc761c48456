"""Readings: the ways in which a column of text can be something else, without loss."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, to_numpy
from feedline.kernels.numbers import BLANK, FRACTION, INEXACT, NEGATIVE, NULL, TRUTH, WHOLE
from feedline.readers.cells.cells import Cells, not_utf8

EMPTY = NULL | BLANK
Parse = Callable[[pa.Array], tuple[Array, Array]]
"""From text without nulls: 64-bit values, and which of them are right."""


def compute() -> Any:
    import pyarrow.compute  # Plain files never need it, and it is slow to import.

    return pyarrow.compute


@dataclass(frozen=True)
class Reading:
    name: str
    type: pa.DataType
    accepts: int = EMPTY
    """The kinds of cell whose value the number kernel gives."""
    pattern: str | None = None
    """What any other cell must look like, for `parse` to try it."""
    parse: Parse | None = None
    convention: tuple[str, str] | None = None
    """The option and value that settle it, where a rival reading may fit too."""
    sure: bool = True
    """If not, a column that fits it could as well be text."""
    self_checking: bool = False
    """`parse` refuses by itself what does not match `pattern`."""

    @property
    def is_float(self) -> bool:
        return bool(pa.types.is_floating(self.type))

    @cached_property
    def could_read(self) -> Callable[[str], object]:
        return re.compile(self.pattern or "(?!)", re.ASCII).fullmatch

    def read(self, cells: Cells) -> tuple[Array, Array]:
        """Values, as int64 or its bits, for one column of cells that it does not accept; and which are right."""
        if self.parse is None:
            return np.zeros(len(cells), np.int64), np.zeros(len(cells), np.bool_)
        [text] = cells.texts([0], nulls=False)
        if self.self_checking:
            try:
                return integers(text.cast(self.type)), np.ones(len(cells), np.bool_)
            except pa.ArrowInvalid:
                pass
        values, right = np.zeros(len(cells), np.int64), np.ones(len(cells), np.bool_)
        right[not_utf8(text)] = False
        text = compute().ascii_trim(text, " ")
        matching = compute().match_substring_regex(text, f"^(?:{self.pattern})$")
        rows = np.flatnonzero(to_numpy(matching)[0])
        found = np.zeros(len(cells), np.bool_)
        if len(rows):
            values[rows], found[rows] = self.parse(text.filter(matching))
        return values, right & found


def integers(array: pa.Array) -> Array:
    return to_numpy(array.view(pa.int64() if array.type.bit_width == 64 else pa.int32()))[0].astype(np.int64)


def castable(text: pa.Array, kind: pa.DataType) -> Array:
    """Which values Arrow can cast. It refuses a whole array for one value, so halves are tried in turn."""

    def search(values: pa.Array) -> list[bool]:
        try:
            values.cast(kind)
        except pa.ArrowInvalid:
            half = len(values) // 2
            return search(values[:half]) + search(values[half:]) if half else [False]
        return [True] * len(values)

    distinct = text.dictionary_encode(null_encoding="encode")
    return np.array(search(distinct.dictionary), np.bool_)[to_numpy(distinct.indices)[0]]


def cast(kind: pa.DataType, text: pa.Array) -> tuple[Array, Array]:
    values, right = np.zeros(len(text), np.int64), castable(text, kind)
    values[right] = integers(text.filter(right).cast(kind))
    return values, right


def matches(text: pa.Array, pattern: str) -> Array:
    return to_numpy(compute().match_substring_regex(text, pattern))[0]


def _floats(text: pa.Array) -> tuple[Array, Array]:
    values = to_numpy(text.cast(pa.float64()))[0]
    overflows = np.isinf(values) & ~matches(text, "(?i)inf")
    vanishes = (values == 0) & matches(text, "^[^eE]*[1-9]")
    right = ~(overflows | vanishes)
    for row in np.flatnonzero((np.abs(values) >= 2**53) & right & matches(text, r"^[-+]?\d+$")):
        right[row] = int(text[row].as_py().replace("+", "").lstrip("-0")) == abs(int(values[row]))
    return values.view(np.int64), right


def _respelt(changes: list[tuple[str, str]], parse: Parse, text: pa.Array) -> tuple[Array, Array]:
    for old, new in [("\u00a0|\u202f", ""), ("\u2212", "-"), *changes]:
        text = compute().replace_substring_regex(text, old, new)
    return parse(text)


def _truths(text: pa.Array) -> tuple[Array, Array]:
    return matches(text, "^[1tTyY]").astype(np.int64), np.ones(len(text), np.bool_)


_SIGN, _PLAIN, _EXPONENT = "[-\u2212]?", r"(?:0|[1-9]\d*)", r"[eE][-+]?\d+"
_WORDS = "[-+]?(?:nan|NaN|NAN|inf|Inf|INF|infinity|Infinity)"
_INTS, _FLOATS = EMPTY | WHOLE | NEGATIVE | INEXACT, EMPTY | WHOLE | NEGATIVE | FRACTION
_int64, _uint64 = partial(cast, pa.int64()), partial(cast, pa.uint64())


def _digits(separators: str) -> str:
    return rf"{_SIGN}(?:{_PLAIN}|[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+)"


def _marked(mark: str, sure: bool, groups_sure: bool) -> list[Reading]:
    """Numbers with `mark` before the fraction, and the other mark between thousands."""
    group, convention = ".,"[mark == "."], ("decimal", mark)
    digits, changes = _digits(group + "\u00a0\u202f"), [(f"[{group}]", ""), (",", ".")]
    fraction = rf"{digits}(?:[{mark}]\d+)?(?:{_EXPONENT})?|{_WORDS}"
    if not sure:  # Digits with only points between them are more likely a version or an address.
        fraction = rf"{digits},\d+(?:{_EXPONENT})?|{INT.pattern}|{_WORDS}"
    accepts = _FLOATS if mark == "." else _FLOATS & ~FRACTION
    whole, real = (partial(_respelt, changes, parse) for parse in (_int64, _floats))
    return [
        Reading(f"int{mark}", pa.int64(), _INTS, digits, whole, convention, groups_sure),
        Reading(f"float{mark}", pa.float64(), accepts, fraction, real, convention, sure),
    ]


NOTHING = Reading("null", pa.null(), NULL)
BLANKS = Reading("blank", pa.large_string())
TEXT = Reading("text", pa.large_string(), 255)
BOOL = Reading("bool", pa.bool_(), EMPTY | TRUTH)
INT = Reading("int", pa.int64(), _INTS, _digits("\u00a0\u202f"), partial(_respelt, [], _int64))
UINT = Reading("uint", pa.uint64(), _INTS & ~NEGATIVE, _PLAIN, _uint64)
_REAL = rf"(?:{_digits(chr(0xA0) + chr(0x202F))}(?:\.\d*)?|-?\.\d+)(?:{_EXPONENT})?|{_WORDS}"
FLOAT = Reading("float", pa.float64(), _FLOATS, _REAL, partial(_respelt, [], _floats))

# A declared type also takes spellings that would make an undeclared column text.
_ANY_REAL = rf"[-+]?(?:\d+\.?\d*|\.\d+)(?:{_EXPONENT})?"
ANY_BOOL = Reading("any bool", pa.bool_(), EMPTY | TRUTH, "[01]|(?i:t|f|y|n|yes|no)", _truths)
_UNSIGNED = [(r"^\+|\.0*$", "")]
ANY_INT = Reading("any int", pa.int64(), _INTS, r"[-+]?\d+(?:\.0*)?", partial(_respelt, _UNSIGNED, _int64))
ANY_UINT = Reading(
    "any uint", pa.uint64(), UINT.accepts, r"\+?\d+(?:\.0*)?", partial(_respelt, _UNSIGNED, _uint64)
)
ANY_FLOAT = Reading("any float", pa.float64(), _FLOATS, _ANY_REAL, _floats)


def number_readings(decimal: str | None, semicolons: bool) -> list[Reading]:
    """In order of preference. Only semicolons between fields make a comma in a number look decimal."""
    if decimal == ",":
        return [INT, UINT, *_marked(",", True, True)]
    if decimal == ".":
        return [INT, UINT, FLOAT, *_marked(".", True, True)]
    if semicolons:
        point = Reading("point", FLOAT.type, FLOAT.accepts, FLOAT.pattern, FLOAT.parse, ("decimal", "."))
        return [INT, UINT, point, *_marked(",", True, True)]
    return [INT, UINT, FLOAT, *_marked(".", True, False), _marked(",", False, False)[1]]
