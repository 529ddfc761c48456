"""The M4 competition's series: its CSV files, or their conversion to a pickled `.npy`."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, from_lengths, from_numpy
from feedline.batch.texts import from_strings
from feedline.errors import BadRows, DataError, RecordError, UsageError
from feedline.readers.binary import check_expansion, expanded, parsing
from feedline.readers.cells.faults import quoted
from feedline.readers.cells.readings import FLOAT, TEXT, number_readings
from feedline.readers.ndarrays import BLOCK_BYTES, read_header
from feedline.readers.pickles import load_pickle
from feedline.readers.series_lines import GAP, VALUES, Dialect, SeriesLines
from feedline.readers.textfile import NOT_UTF8, TextFile
from feedline.source.base import Planned, Source, reject_rows
from feedline.source.files import InputFile
from feedline.source.partition import Block, Partition, Plan, Reject, numbered

_SCHEMA = pa.schema([("id", TEXT.type), VALUES])
_FREQUENCIES = ("Yearly", "Quarterly", "Monthly", "Weekly", "Daily", "Hourly")
_HEADER = re.compile(r'[\ufeff "]*V1[ "]*([,;\t|])[ "]*V2\b[\sV\d",;|]*', re.IGNORECASE)
_FIRST_SERIES = re.compile(r'[ "]*(?![Vv]\d)[A-Za-z]+\d+[ "]*([,;\t|])')


def pick(files: list[InputFile]) -> list[InputFile]:
    named = [
        file
        for file in files
        if not file.listed or (file.suffix in (".csv", ".npy") and "info" not in file.name)
    ]
    listed = [file.name.lower() for file in named if file.listed]
    if any("train" in name for name in listed) and any("test" in name for name in listed):
        raise UsageError("the folder has training and test files; name those to read, as in 'Train/*.csv'")
    return named


def read(
    files: list[InputFile], frequency: str | None = None, gaps: str = "error", encoding: str = "utf-8"
) -> Source:
    """`frequency` picks one from a `.npy`. `gaps="keep"` reads a value that is missing inside a series as NaN."""
    if gaps not in ("error", "keep"):
        raise UsageError(f"gaps must be 'error' or 'keep', not {gaps!r}")
    partitions: list[Partition] = []
    for file in files:
        if file.suffix in (".npy", ".pkl", ".pickle"):
            partitions.append(_Pickled(file, file.size, frequency, gaps == "keep"))
        elif frequency is None or frequency.lower() in file.name.lower():
            partitions += _csv_partitions(TextFile(file, encoding), gaps == "keep")
    if not partitions:
        raise UsageError(f"no file is named after frequency={frequency!r}; only a .npy file holds several")
    return Planned(Plan(_SCHEMA, partitions, [["m4", frequency, gaps, encoding]], files))


def _csv_partitions(text: TextFile, allows_gaps: bool) -> list[SeriesLines]:
    window, start = text.head(lines=3)
    head = bytes(window)[start:].decode(errors="replace")
    first = head.lstrip().partition(chr(text.newline))[0]
    if not (match := _HEADER.fullmatch(first) or _FIRST_SERIES.match(first)):
        line = head[: len(head) - len(head.lstrip())].count(chr(text.newline)) + 1
        advice = f"; {NOT_UTF8}" if "\0" in first or "\ufffd" in first else ""
        raise RecordError(
            f'expected the header "V1","V2",..., found {quoted(first)}{advice}', text.file.path, line
        )
    # Spreadsheets put semicolons between fields where a comma is the decimal mark.
    numbers = number_readings(",", True)[-1] if match[1] == ";" and re.search(r"\d,\d", head) else FLOAT
    dialect = Dialect(_SCHEMA, [TEXT], True, match[1], numbers, allows_gaps)
    return [_Csv(text, first, stop, dialect) for first, stop in text.ranges(start)]


class _Csv(SeriesLines):
    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        for block in super().read(reject):
            if block.data["id"][-1].as_py().lower() in ("total", "totals", "grand total", "sum"):
                bad = BadRows(
                    {len(block.data) - 1: "it is a row of totals, and not a series; remove it"}, "id"
                )
                block = reject_rows(block, bad, reject)
            yield block

    def is_header(self, line: str) -> bool:
        return bool(_HEADER.fullmatch(line))


@dataclass
class _Pickled(Partition):
    file: InputFile
    size: int
    frequency: str | None
    allows_gaps: bool

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        first, total = 1, 0
        for name, members in self._load().items():
            series = [self._numbers(each, first + index) for index, each in enumerate(members)]
            lengths = np.array(list(map(len, series)), np.int64)
            check_expansion(self.file, total := total + 8 * int(lengths.sum()))
            # The conversion keeps the order of the CSV files, where ids count from 1 in each frequency.
            prefix = name[0].upper() if name.title() in _FREQUENCIES else name
            ids = from_strings([f"{prefix}{number}" for number in range(1, len(series) + 1)])
            values = np.concatenate([np.empty(0), *series])
            data = pa.record_batch([ids, from_lengths(lengths, from_numpy(values))], schema=_SCHEMA)
            block = Block(data, numbered(self.file.path, first))
            if not self.allows_gaps and np.isnan(values).any():
                holes = {row: np.flatnonzero(np.isnan(each)) for row, each in enumerate(series)}
                reasons = {row: GAP.format(places[0] + 1) for row, places in holes.items() if len(places)}
                block = reject_rows(block, BadRows(reasons, VALUES.name), reject)
            yield block
            first += len(series)

    def _load(self) -> dict[str, Any]:
        content = io.BytesIO()
        with parsing(self.file, "npy", ValueError), expanded(self.file) as stream:
            while piece := stream.read(BLOCK_BYTES):
                check_expansion(self.file, content.tell() + content.write(piece))
            content.seek(0)
            is_pickle = content.getbuffer()[:6] != b"\x93NUMPY" or read_header(content).dtype.hasobject
        found = load_pickle(content.read(), self.file.path) if is_pickle else None
        found = found.item() if isinstance(found, np.ndarray) and found.size == 1 else found
        if not isinstance(found, dict) or not all(
            isinstance(name, str) and (isinstance(each, list | tuple) or np.ndim(each))
            for name, each in found.items()
        ):
            raise DataError(
                f"{self.file.path} must hold a dict from the name of a frequency to a list of series"
            )
        if self.frequency is None:
            return found
        if not (
            picked := {name: each for name, each in found.items() if name.lower() == self.frequency.lower()}
        ):
            raise UsageError(
                f"{self.file.path} has no frequency {self.frequency!r}; it has {list(found)!r:.200}"
            )
        return picked

    def _numbers(self, series: Any, number: int) -> Array:
        if isinstance(series, list) and set(map(type, series)) <= {float, int}:
            series = np.array(series)
        is_list = isinstance(series, np.ndarray) and series.ndim == 1 and series.dtype.kind in "iuf"
        if is_list and (series.dtype.kind == "f" or np.abs(series).max(initial=0) <= 2**53):
            return np.asarray(series)
        raise RecordError(
            "expected a list of numbers that float64 can hold", self.file.path, number, VALUES.name
        )

    def fingerprint(self) -> str:
        return self.file.digest()
