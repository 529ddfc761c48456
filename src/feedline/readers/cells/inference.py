"""Inference: a column takes the first reading that fits every one of its cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from feedline.errors import RecordError
from feedline.readers.cells.cells import Cells, Numbers
from feedline.readers.cells.readings import Reading
from feedline.source.partition import Locate

_CHOICES = {"decimal": "decimal='.' or decimal=','", "dates": "dates='day-first' or dates='month-first'"}


class Ambiguous(RecordError):
    """Values can be read in two ways."""


def advice(option: str) -> str:
    return f"give {_CHOICES[option]}, or declare the column a string"


@dataclass(slots=True)
class Evidence:
    """The readings that fit a column so far. The last fits anything."""

    readings: list[Reading]
    example: tuple[str, Callable[[], tuple[str | None, int | None]]] | None = None
    """A value that needs a convention, and where it is."""

    def add(self, other: Evidence) -> None:
        fitting = {reading.name for reading in other.readings}
        self.readings = [reading for reading in self.readings if reading.name in fitting]
        self.example = self.example or other.example

    def narrow(
        self,
        cells: Cells,
        column: int,
        numbers: Numbers,
        locate: Locate,
    ) -> None:
        kept, unusual = [], {}
        for reading in self.readings:
            if refused := numbers.seen & ~reading.accepts:
                if reading.pattern is None:
                    continue
                if refused not in unusual:
                    rows = np.flatnonzero(numbers.kinds & refused)
                    few = [cells.raw(row, column) for row in rows[:: len(rows) // 2 + 1].tolist()]
                    unusual[refused] = rows, [cell.decode(errors="replace").strip(" ") for cell in few]
                rows, examples = unusual[refused]
                # A few cells rule out most readings, before the whole column is tried.
                if not all(map(reading.could_read, examples)):
                    continue
                if not reading.read(cells.column(column, rows))[1].all():
                    continue
                if reading.convention and not self.example:
                    self.example = cells.show(rows[0], column), partial(locate, int(rows[0]))
            kept.append(reading)
        self.readings = kept


def observe(evidence: dict[int, Evidence], cells: Cells, locate: Locate) -> None:
    columns = [column for column, each in evidence.items() if len(each.readings) > 1]
    for column, numbers in zip(columns, cells.numbers(columns, [True] * len(columns))):
        evidence[column].narrow(cells, column, numbers, locate)


def choose(names: Sequence[str], evidence: Sequence[Evidence]) -> list[Reading]:
    """A column that fits two conventions follows the other columns, if they show just one."""
    rivals = [
        {reading.convention for reading in each.readings if reading.convention}
        if each.readings[0].convention
        else set()
        for each in evidence
    ]
    plain = [len(them) < 2 and each.readings[0].sure for each, them in zip(evidence, rivals)]
    shown = {convention for them, is_plain in zip(rivals, plain) if is_plain for convention in them}
    chosen = []
    for name, each, them, is_plain in zip(names, evidence, rivals, plain):
        if is_plain:
            chosen.append(each.readings[0])
        elif len(them & shown) == 1:
            chosen.append(next(reading for reading in each.readings if reading.convention in shown))
        else:
            assert each.example
            value, locate = each.example
            raise Ambiguous(f"{value} can be read in two ways; {advice(min(them)[0])}", *locate(), name)
    return chosen
