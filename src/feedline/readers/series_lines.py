"""What M4's CSV files and `.tsf` files share: a line for each series, with attributes before its values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, Rows, allocate, from_numpy, from_offsets, offsets_from, to_numpy
from feedline.errors import RecordError
from feedline.kernels.series_fields import SKIPPED, split_series
from feedline.readers.cells.cells import Cells
from feedline.readers.cells.convert import convert
from feedline.readers.cells.faults import Fault, first_faults
from feedline.readers.cells.readings import FLOAT, Reading
from feedline.readers.lines import Lines
from feedline.source.base import take_rows
from feedline.source.partition import Block, Reject

VALUES = pa.field("values", pa.large_list(pa.float64()))
GAP = "value {} is missing, inside the series; pass gaps='keep' to read it as NaN"


@dataclass(frozen=True)
class Dialect:
    schema: pa.Schema
    """The attributes, then `VALUES`."""
    attributes: Sequence[Reading]
    is_csv: bool
    comma: str = ","
    numbers: Reading = FLOAT
    allows_gaps: bool = True


@dataclass
class SeriesLines(Lines):
    dialect: Dialect

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        schema = self.dialect.schema
        errors: list[RecordError] = []
        for text, lines in self.numbered(errors.append):
            arrays, counts, faults = parse_series(text, self.dialect)
            kept = counts != SKIPPED
            for row, column, reason in first_faults(faults) if faults else ():
                if kept[row] and not self.is_header(text[row].as_py()):
                    errors.append(self.error(reason, lines[row], schema.names[column]))
                kept[row] = False
            for error in sorted(errors, key=lambda error: error.line or 0):
                reject(error)
            errors.clear()
            if kept.any():
                yield take_rows(
                    Block(pa.record_batch(arrays, schema=schema), self.locator(lines)), np.flatnonzero(kept)
                )
        for error in errors:
            reject(error)

    def is_header(self, line: str) -> bool:
        return False


def parse_series(text: pa.Array, dialect: Dialect) -> tuple[list[pa.Array], Rows, list[Fault]]:
    """The columns, each line's number of values, and what is wrong with any line."""
    cells, width = Cells.of(text), len(dialect.attributes)
    heads, counts = np.zeros((len(text), width, 2), np.int32), np.empty(len(text), np.int64)
    comma = ord(dialect.comma)
    spans = allocate((int(np.count_nonzero(cells.data == comma)) + len(text), 1, 2), np.int32)
    total = split_series(cells.data.ctypes.data, cells.spans, dialect.is_csv, comma, heads, spans, counts)

    faults: list[Fault] = []
    expected = "an id" if dialect.is_csv else f"{width} attributes, each ending in ':',"
    describe, unnamed = cells.expected(f"{expected} and then values", 0), heads[:, 0, 0] == heads[:, 0, 1]
    faults += [Fault(-1, np.flatnonzero(counts == 0), describe), Fault(0, np.flatnonzero(unnamed), describe)]
    arrays = convert(replace(cells, spans=heads), dict(enumerate(dialect.attributes)), False, faults)

    offsets = offsets_from(np.maximum(counts, 0))
    values = _values(replace(cells, spans=spans[:total]), offsets, dialect, faults)
    columns = [arrays[column] for column in range(width)]
    return (
        [*columns, from_offsets(offsets, from_numpy(values))],
        counts,
        [each for each in faults if len(each.rows)],
    )


def _values(cells: Cells, offsets: Rows, dialect: Dialect, faults: list[Fault]) -> Array:
    wrong: list[Fault] = []
    values, nulls = to_numpy(convert(cells, {0: dialect.numbers}, False, wrong)[0])
    places = [fault.rows for fault in wrong]
    if nulls is not None:
        values = np.where(nulls, np.nan, values)
        places.append(np.flatnonzero(nulls & (cells.spans[:, 0, 1] > 0)))

    def blame(bad: Rows, reason: str) -> None:
        rows, firsts = np.unique(np.searchsorted(offsets, bad, "right") - 1, return_index=True)
        first = dict(zip(rows.tolist(), bad[firsts].tolist()))
        faults.append(
            Fault(
                len(dialect.attributes),
                rows,
                lambda row: reason.format(first[row] - offsets[row] + 1, cells.show(first[row], 0)),
            )
        )

    if places:
        blame(np.sort(np.concatenate(places)), "expected a number as value {}, found {}")
    if not dialect.allows_gaps:
        blame(np.flatnonzero(np.isnan(values)), GAP)
    return values
