"""Each column's nulls, range and histogram, from one pass over the rows."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as is_

from feedline.batch.arrays import Array, Rows, from_numpy, offsets_of, to_numpy
from feedline.batch.chunk import Request
from feedline.batch.columns import Column, to_arrow, to_rows
from feedline.batch.retype import to_plain
from feedline.batch.texts import from_strings
from feedline.batch.types import is_number, numeric, plain_type
from feedline.dataset.base import Dataset
from feedline.errors import BadRows, UnsupportedTypeError
from feedline.source.run import in_order

BINS = 24
_BLOCK_BYTES = 4 << 20
_SAMPLED_VALUES, _SAMPLED_IN_ALL = 1_000_000, 8_000_000
_LABELS, _LABEL_BYTES = 12, 60


@dataclass
class Summary:
    """`low` and `high` are exact for the rows read. `sample` holds some or all of their finite measures."""

    kind: pa.DataType
    nulls: int = 0
    not_finite: int = 0
    measured: int = 0
    low: Any = None
    high: Any = None
    sample: list[Array] = field(default_factory=list)
    labels: Counter[str] | None = None
    """The count of each value, while a text column has only a few short ones."""

    @property
    def measure(self) -> str | None:
        """What the range and the histogram are of."""
        kind = self.kind
        if is_.is_large_string(kind):
            return "characters"
        if is_.is_large_binary(kind):
            return "bytes"
        if is_.is_large_list(kind):
            return "items"
        timed = is_.is_temporal(kind) and not is_.is_interval(kind)
        return "values" if numeric(kind) or timed or is_.is_decimal(kind) else None

    def add(self, other: Summary) -> None:
        self.nulls += other.nulls
        self.not_finite += other.not_finite
        if other.measured:
            first = not self.measured
            self.low = other.low if first else min(self.low, other.low)
            self.high = other.high if first else max(self.high, other.high)
            self.measured += other.measured
            self.sample += other.sample
            known = Counter[str]() if first else self.labels
            labels = None if known is None or other.labels is None else known + other.labels
            self.labels = labels if labels and len(labels) <= _LABELS else None

    def histogram(self) -> tuple[list[Any], Rows]:
        """The least value of each bar, and its count in the sample. Whole numbers get bars of equal span."""
        sample = np.concatenate(self.sample)
        if sample.dtype.kind == "f":
            low, high = float(self.low), float(self.high)
            shares = np.arange(BINS if high > low else 1) / BINS
            starts = np.maximum.accumulate(low * (1 - shares) + high * shares).tolist()
        else:
            low, high = int(self.low), int(self.high)
            starts = list(range(low, high + 1, (high - low) // BINS + 1))
        edges = np.array(starts, np.float64 if sample.dtype.kind == "f" else sample.dtype)
        return starts, np.bincount(np.searchsorted(edges, sample, "right") - 1, minlength=len(starts))


def summarise(dataset: Dataset, most_rows: int) -> tuple[list[Summary], int, int]:
    """A summary of each column; the rows read, which are random if not all; and how many of them were bad."""
    size, count = len(dataset), min(len(dataset), most_rows)
    picked = None if count == size else np.sort(np.random.default_rng(0).choice(size, count, replace=False))
    kinds = list(map(plain_type, dataset.schema.types))
    wanted = min(_SAMPLED_VALUES, _SAMPLED_IN_ALL // max(len(kinds), 1))

    def block(start: int, stop: int) -> tuple[list[Summary], int]:
        data, bad = fetch_good(dataset, np.arange(start, stop) if picked is None else picked[start:stop])
        most = -(-wanted * (stop - start) // count)
        # A user's function may not keep to the types that its first rows had.
        columns = (to_plain(data[name]) for name in dataset.schema.names)
        parts = [
            _summary(each, most) if each.type == kind else Summary(kind) for each, kind in zip(columns, kinds)
        ]
        return parts, len(bad)

    step = max(1, _BLOCK_BYTES // dataset.row_bytes)
    jobs = (partial(block, start, min(start + step, count)) for start in range(0, count, step))
    totals, bad_rows = list(map(Summary, kinds)), 0
    for parts, bad in in_order(jobs):
        bad_rows += bad
        for total, part in zip(totals, parts):
            total.add(part)
    return totals, count, bad_rows


def fetch_good(dataset: Dataset, rows: Rows) -> tuple[pa.RecordBatch, dict[int, str]]:
    """The rows that can be made, and the reason for each that cannot: those are what one looks for."""
    reasons: dict[int, str] = {}
    while len(rows):
        try:
            columns = dataset.fetch(Request(rows, padded=False)).columns
            return pa.record_batch({name: _as_arrow(name, each) for name, each in columns.items()}), reasons
        except BadRows as bad:
            reasons |= {int(rows[index]): str(bad.error(index)) for index in bad.reasons}
            rows = np.delete(rows, list(bad.reasons))
    return pa.record_batch([pa.nulls(0, kind) for kind in dataset.schema.types], dataset.schema), reasons


def _as_arrow(name: str, column: Column) -> pa.Array:
    try:
        return to_arrow(name, column)
    except UnsupportedTypeError:  # A user's function may return any Python object.
        return from_strings(list(map(repr, to_rows(column))))


def _summary(column: pa.Array, most: int) -> Summary:
    summary = Summary(column.type, column.null_count)
    if summary.measure is None:
        return summary
    column = column.drop_null() if column.null_count else column
    values = _measures(column)
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        summary.not_finite, values = len(values) - int(finite.sum()), values[finite]
    if len(values):
        summary.measured, summary.low, summary.high = len(values), values.min(), values.max()
        drawn = (
            np.random.default_rng(0).integers(len(values), size=most) if len(values) > most else slice(None)
        )
        summary.sample = [values[drawn].copy()]
        if summary.measure == "characters" and summary.high <= _LABEL_BYTES:
            summary.labels = _labels(column)
    return summary


def _measures(column: pa.Array) -> Array:
    import pyarrow.compute as pc

    kind = column.type
    if is_.is_large_string(kind):
        return to_numpy(pc.utf8_length(column))[0]
    if is_.is_large_binary(kind) or is_.is_large_list(kind):
        return np.diff(offsets_of(column))
    if is_.is_decimal(kind):
        column = column.cast(pa.float64())
    elif is_.is_temporal(kind):
        column = column.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    values, nulls = to_numpy(column)
    values = values.ravel() if nulls is None else values[~nulls]
    return values.view(np.uint8) if values.dtype.kind == "b" else values


def _labels(column: pa.Array) -> Counter[str] | None:
    if len(column.slice(0, 10 * _LABELS).unique()) > _LABELS:
        return None
    counted = column.value_counts()
    if len(counted) > _LABELS:
        return None
    return Counter(dict(zip(counted.field(0).to_pylist(), counted.field(1).to_pylist())))


def measure_text(value: Any, summary: Summary) -> str:
    """A measure as its column would show it."""
    kind = summary.kind
    if is_.is_temporal(kind):
        return as_text(from_numpy(np.array([value], f"i{kind.bit_width // 8}")).view(kind))
    if is_.is_boolean(kind):
        return str(bool(value)).lower()
    whole = isinstance(value, int | np.integer)
    return f"{value:,}" if whole and not is_number(kind) else str(value) if whole else f"{float(value):.6g}"


def as_text(time: pa.Array) -> str:
    """Arrow spells times itself: Python's types lack nanoseconds, and years past 9999."""
    if is_.is_duration(time.type):
        return f"{time.view(pa.int64())[0]} {time.type.unit}"
    try:
        text: str = time.cast(pa.string())[0].as_py()
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return str(time.to_string(skip_new_lines=True)).strip("[]")
    return text.removesuffix(".000000000").removesuffix(".000000").removesuffix(".000")
