"""The series of a dataset: their lengths, gaps and moments, and where their values are."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from feedline.batch.arrays import Array, Rows
from feedline.batch.types import Numeric
from feedline.dataset.base import Dataset
from feedline.dataset.held import Held
from feedline.dataset.spans import Located, Spans, item_form
from feedline.errors import RecordError, UsageError
from feedline.kernels.series import find_gaps, measure
from feedline.source.memory import as_source

ID, PIECE, FILLED = "id", "piece", "filled"
_SCAN_BYTES = 16 << 20


def as_dataset(data: Any) -> Dataset:
    return data if isinstance(data, Dataset) else Held(as_source(data).to_arrow())


def check_choice(value: Any, name: str, *choices: Any) -> None:
    if value not in choices:
        raise UsageError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


class Series:
    def __init__(self, dataset: Dataset, column: str) -> None:
        self.dataset, self.column, self.stored = dataset, column, item_form(dataset, column)
        if (
            self.stored.dtype == np.float16 or self.stored.dtype.kind == "b"
        ):  # Kernels know neither as numbers.
            dataset = dataset.cast({column: "float32"})
        self.spans = Spans(dataset, [column])
        self.form: Numeric = self.spans.forms[0]
        self.lengths, self.like = self.spans.lengths, np.empty(0, self.form.dtype)
        self.channels = self.form.item_bytes // self.form.dtype.itemsize
        if not self.channels:
            raise UsageError(f"column {column!r} has no channels")

    def scan(self, lengths: Rows) -> Iterator[tuple[Rows, Located]]:
        """Some series at a time, and where their first `lengths` steps are."""
        parts = (np.cumsum(lengths) - lengths) * self.form.item_bytes // _SCAN_BYTES
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(parts)) + 1).tolist(), len(lengths)]):
            rows = np.arange(start, stop)
            yield rows, self.spans.locate(rows, np.zeros_like(rows), lengths[start:stop])

    def gaps(self, choice: str) -> Rows:
        """The series, start and stop of each stretch of missing steps that windows must stay out of."""
        check_choice(choice, "gaps", "error", "split", "keep")
        found = [np.empty((0, 3), np.int64)]
        can_have_gaps = choice != "keep" and self.form.dtype.kind == "f"
        for rows, located in self.scan(self.lengths) if can_have_gaps else ():
            arguments = located.addresses[0], self.lengths[rows], self.channels, self.like
            if count := find_gaps(*arguments, found[0]):
                gaps = np.empty((count, 3), np.int64)
                find_gaps(*arguments, gaps)
                gaps[:, 0] += rows[0]
                if choice == "error":
                    row, start, stop = gaps[0].tolist()
                    raise self.error(
                        row,
                        f"has a gap: from step {start}, {stop - start} missing or not finite; pass gaps='split' "
                        "to keep windows out of gaps, or gaps='keep' to get them as they are",
                    )
                found.append(gaps)
        return np.concatenate(found)

    def moments(self, lengths: Rows) -> Array:
        """`[3, series, channels]` for the first `lengths` steps: count, mean, and squared distance from it."""
        moments = np.zeros((3, len(lengths), self.channels))
        for rows, located in self.scan(lengths):
            some = np.zeros((3, len(rows), self.channels))
            measure(located.addresses[0], lengths[rows], self.like, some)
            moments[:, rows] = some
        return moments

    def name(self, row: int) -> str:
        if ID not in self.dataset.schema.names:
            return f"series {row}"
        return f"series {self.dataset.select(ID).take([row]).to_arrow()[ID][0].as_py()!r}"

    def error(self, row: int, predicate: str) -> RecordError:
        return RecordError(f"{self.name(row)} {predicate}", column=self.column, row=row)
