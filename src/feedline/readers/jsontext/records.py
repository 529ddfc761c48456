"""A window of JSON records as grids of cells: one for the fields of each object, one for the items of each list."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from feedline.batch.arrays import Array, allocate
from feedline.errors import RecordError
from feedline.kernels import json_tape as tape_
from feedline.kernels.vectors import PADDING
from feedline.readers.cells.cells import Cells
from feedline.readers.cells.faults import quoted
from feedline.readers.textfile import CR, LF, NOT_UTF8, TextRange, Window
from feedline.settings import limits

KIND_NAMES = {
    tape_.STRING: "a string",
    tape_.NUMBER: "a number",
    tape_.BOOLEAN: "a boolean",
    tape_.LIST: "a list",
    tape_.OBJECT: "an object",
}
ANY_KIND, LENGTH_SHIFT = sum(KIND_NAMES), 6
_MOST_CELLS = 1 << 24
_LOOKAHEAD = 16
"""A value that is cut this near the end of a window may only seem malformed."""


@dataclass(slots=True)
class Node:
    kinds: int
    name: str = ""
    column: int = 0
    """Its place in its parent's grid."""
    fields: Grid | None = None
    items: Grid | None = None


@dataclass(slots=True)
class Grid:
    cells: Cells
    kinds: Array
    """For each cell, its kind and, above that, the length of a list."""
    nodes: list[Node]


@dataclass
class Records:
    """The whole records of a window. Bad ones are blanked out, and listed in `errors` by where they start."""

    source: TextRange
    window: Window
    by_line: bool
    errors: list[tuple[int, str, str | None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        window = self.window
        self.size = window.size
        if self.by_line and not window.final:
            self.size = _after_last_line(window)
        self.parse()
        window.take(self.size, int(np.count_nonzero(window.data[: self.size] == LF)))

    def parse(self) -> None:
        data, room = self.window.data, min(1024, limits.columns + 1)
        tape = allocate((self.size + 1, 5), np.int32)
        faults, stack = np.empty((4096, 3), np.int64), np.empty(limits.nesting + 1, np.int64)
        while True:
            tree, table = (
                np.zeros((room, tape_.NODE_WORDS), np.int64),
                np.zeros(2 << room.bit_length(), np.int32),
            )
            names = allocate((self.size + 8 * room + PADDING,), np.uint8)
            count, values, nodes, bad, end = tape_.tokenize(
                data.ctypes.data, self.size, self.by_line, tape, tree, table, names.ctypes.data, stack, faults
            )
            if not bad:
                break
            kind, start, place = faults[bad - 1].tolist()
            if kind == tape_.TOO_MANY_PATHS and room <= limits.columns:
                room = min(16 * room, limits.columns + 1)
            elif self.by_line and kind != tape_.TOO_MANY_PATHS:
                for kind, start, place in faults[:bad].tolist():
                    stop = int(self._line_ends[np.searchsorted(self._line_ends, start)])
                    self.drop(start, stop, self._reason(kind, start, place), None)
            elif kind == tape_.SYNTAX and place > self.size - _LOOKAHEAD and not self.window.final:
                self.size = start
            else:
                raise self.error(place, self._reason(kind, start, place))
        self.size = end
        rows = _rows_of_nodes(count, tree[:nodes])
        if (excess := sum(rows) / max(_MOST_CELLS, end)) > 1:
            if count == 1:
                raise self.error(
                    0, f"the objects of this record have {nodes:,} different keys: too sparse for a table"
                )
            # Sparse keys make many cells of little text, so take fewer records.
            starts = tape[:values][tape[:values, tape_.NODE] == 0, tape_.START]
            self.size = int(starts[max(1, int(0.9 * count / excess))])
            return self.parse()
        self.root = self._lay_out(rows, tape[:values], tree[:nodes].tolist(), names)
        self.starts, self.stops = self.root.cells.spans[:, 0].T

    def _lay_out(self, rows: list[int], tape: Array, tree: list[list[int]], names: Array) -> Grid:
        nodes = [Node(tree[0][tape_.KINDS])]
        groups: dict[tuple[int, bool], list[int]] = {(-1, True): [0]}
        for number, (parent, seen, name, size, *_) in enumerate(tree[1:], 1):
            siblings = groups.setdefault((parent, size < 0), [])
            try:
                key = names[name : name + max(size, 0)].tobytes().decode()
            except UnicodeDecodeError as error:
                place = bytes(self.window).find(error.object[error.start : error.end])
                raise self.error(
                    max(place, 0), f"the key {quoted(error.object)} is not UTF-8; {NOT_UTF8}"
                ) from None
            nodes.append(Node(seen, key, len(siblings)))
            siblings.append(number)
        total = sum(rows)
        spans, kinds = allocate((total, 2), np.int32), allocate((total,), np.int32)
        spans[:], kinds[:] = 0, 0
        firsts, strides, first, grids = [0] * len(nodes), [0] * len(nodes), 0, {}
        for (parent, is_list), numbers in groups.items():
            shape = rows[numbers[0]], len(numbers)
            cells = slice(first, first + shape[0] * shape[1])
            for column, number in enumerate(numbers):
                firsts[number], strides[number] = first + column, len(numbers)
            text = Cells(self.window.data, self.size, spans[cells].reshape(*shape, 2), tape_.copy_values)
            grids[parent] = grid = Grid(
                text, kinds[cells].reshape(shape), [nodes[number] for number in numbers]
            )
            if parent >= 0:
                setattr(nodes[parent], "items" if is_list else "fields", grid)
            first = cells.stop
        tape_.scatter(tape, np.array(firsts), np.array(strides), spans, kinds)
        return grids[-1]

    def drop(self, start: int, stop: int, reason: str, column: str | None) -> None:
        """Note a bad record, which the next `parse` will not see."""
        self.errors.append((start, reason, column))
        text = self.window.data[start:stop]
        text[text != LF] = ord(" ")

    def _reason(self, kind: int, start: int, place: int) -> str:
        text = self.window.data[place : min(place + 240, self.window.size)].tobytes()
        found = quoted(line) if (line := text.partition(b"\n")[0].rstrip(b"\r")) else "the end of the line"
        if b"\0" in line:
            return f"expected JSON in UTF-8, found {found}; {NOT_UTF8}"
        if kind == tape_.NOT_OBJECT:
            hint = (
                "; for one array of objects, give format='json'" if self.by_line and line[:1] == b"[" else ""
            )
            return f"expected a JSON object, found {found}{hint}"
        if kind == tape_.SYNTAX and self.by_line and line[:1] == b"{" and self.window.data[place - 1] == CR:
            return "lines end in a bare carriage return; give format='json'"
        return {
            tape_.SYNTAX: f"invalid JSON after {place - start} bytes of the record: found {found}",
            tape_.REPEATED_KEY: f"a key comes twice in one object, the second time before {found}",
            tape_.TOO_DEEP: f"a value is nested more than fl.limits.nesting = {limits.nesting} levels deep",
            tape_.TOO_MANY_PATHS: f"there are more different keys than fl.limits.columns = {limits.columns:,}",
        }[kind]

    @cached_property
    def _line_ends(self) -> Array:
        return np.append(np.flatnonzero(self.window.data[: self.window.size] == LF), self.window.size)

    def line(self, place: int) -> int:
        """Of a byte of the window, counted from the start of the range."""
        return self.window.line + int(np.searchsorted(self._line_ends, place))

    def error(self, place: int, reason: str, column: str | None = None) -> RecordError:
        return self.source.error(reason, self.line(place), column)

    def locator(self, places: Array) -> Callable[[int], tuple[str | None, int | None]]:
        source = self.source
        return lambda row: (
            source.text.file.path,
            source.text.line_number(source.start, self.line(places[row])),
        )


def _rows_of_nodes(records: int, tree: Array) -> list[int]:
    rows = [records]
    for parent, size, items in tree[1:, [tape_.PARENT, tape_.NAME_SIZE, tape_.COUNT]].tolist():
        rows.append(items if size < 0 else rows[parent])
    return rows


def _after_last_line(window: Window) -> int:
    for stop in range(window.size, 0, -4096):
        start = max(stop - 4096, 0)
        if (found := window.data[start:stop].tobytes().rfind(LF)) >= 0:
            return start + found + 1
    return 0
