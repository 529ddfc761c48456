"""`fl.series.windows`: pairs of an input and the steps after it. A window is cut when it is fetched."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import DTypeLike

from feedline.batch.arrays import Rows, allocate
from feedline.batch.chunk import Chunk, Request
from feedline.dataset.base import Dataset, identity_of
from feedline.kernels.series import find_windows
from feedline.order.checks import whole
from feedline.series.cutting import Cutter, output_type
from feedline.series.scaling import standard_scales
from feedline.series.values import Series, as_dataset

_NO_BASES: Rows = np.empty(0, np.int64)


def windows(
    dataset: Any,
    input_length: int,
    output_length: int,
    stride: int = 1,
    scale: Literal["standard"] | None = None,
    *,
    column: str = "values",
    gaps: Literal["error", "split", "keep"] = "error",
    channel_axis: bool = False,
    dtype: DTypeLike | None = None,
) -> Windows:
    """A view with a row for each window: `x`, `y`, the row of its `series`, and the step at which `x` starts.

    `scale="standard"` gives float32, and adds the `mean` and `std` of the whole series; to hold part of it back,
    use `splits`. `channel_axis` makes one channel `[steps, 1]`. Series too short for a window are in `.report`.
    """
    shape = checked_shape(input_length, output_length, stride)
    series = Series(as_dataset(dataset), column)
    kind, holes = output_type(series, scale, dtype), series.gaps(gaps)
    cutter = Cutter(series, standard_scales(series, series.lengths) if scale else None, kind, channel_axis)
    view = Windows(cutter, *shape, np.zeros_like(series.lengths), series.lengths, holes)
    warn_of_short(series, view.report, "window")
    return view


def checked_shape(input_length: int, output_length: int, stride: int) -> tuple[int, int, int]:
    most = 2**31 - 1
    lengths = whole(input_length, "input_length", 1, most), whole(output_length, "output_length", 0, most)
    return *lengths, whole(stride, "stride", 1, most)


@dataclass(frozen=True)
class Report:
    series: int
    windows: int
    short_rows: Rows
    """The series that are too short for a window, or have no stretch between gaps that is long enough."""

    @property
    def too_short(self) -> int:
        return len(self.short_rows)

    def __repr__(self) -> str:
        return f"Report(series={self.series}, windows={self.windows}, too_short={self.too_short})"


def warn_of_short(series: Series, report: Report, noun: str) -> None:
    if report.too_short:
        first = series.name(int(report.short_rows[0]))
        counts = f"{report.too_short:,} of {report.series:,} series are too short for a {noun}"
        warnings.warn(f"{counts}, such as {first}; .report.short_rows lists them", stacklevel=3)


class SeriesView(Dataset):
    report: Report

    def __init__(self, cutter: Cutter, input_length: int, output_length: int | None) -> None:
        self.parents, self._cutter, self.input_length = (cutter.series.dataset,), cutter, input_length
        self._schema = pa.schema(cutter.fields(input_length, output_length))

    def __len__(self) -> int:
        return self.report.windows

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    @property
    def recipe(self) -> str | None:
        below, scales = super().recipe, self._cutter.scales
        digest = None if scales is None else xxhash.xxh3_128_hexdigest(scales.tobytes())
        return below and identity_of(below, self._cutter.series.column, str(self._schema), digest)

    @property
    def nbytes(self) -> int:
        return sum(parent.nbytes for parent in self.parents)


class Windows(SeriesView):
    def __init__(
        self,
        cutter: Cutter,
        input_length: int,
        output_length: int,
        stride: int,
        lows: Rows,
        highs: Rows,
        gaps: Rows,
    ) -> None:
        """The windows within the steps `lows` to `highs - 1` of each series that touch none of `gaps`."""
        super().__init__(cutter, input_length, output_length)
        self.output_length, self.stride = output_length, stride
        rows, starts, stops = _stretches(lows, highs, gaps)
        counts = np.maximum((stops - starts - input_length - output_length) // stride + 1, 0)
        rows, starts, counts = rows[counts > 0], starts[counts > 0], counts[counts > 0]
        positions, size = np.cumsum(counts) - counts, int(counts.sum())
        self._runs = np.stack([positions, rows, starts], axis=1)
        # About one entry for each run, so that a window's run is found in a step or two.
        self._shift = max(0, (size // max(len(rows), 1)).bit_length() - 2)
        self._guide = positions.searchsorted(np.arange((size >> self._shift) + 2) << self._shift, "right") - 1
        self.report = Report(len(lows), size, np.flatnonzero(np.bincount(rows, minlength=len(lows)) == 0))

    @cached_property
    def identity(self) -> str:
        shape = [self.input_length, self.output_length, self.stride, len(self)]
        return identity_of(
            "windows", self.parents[0].identity, shape, xxhash.xxh3_128_hexdigest(self._runs.tobytes())
        )

    def _find(self, windows: Rows, bases: Rows) -> Rows:
        found, width = allocate((3, len(windows)), np.int64), self._cutter.step_bytes
        find_windows(windows, self._runs, self._guide, self._shift, self.stride, bases, width, found)
        return found

    def fetch(self, request: Request) -> Chunk:
        cutter, lengths = self._cutter, (self.input_length, self.output_length)
        wanted, located = self._fields if request.columns is None else request.columns, cutter.resident
        rows, starts, addresses = self._find(request.rows, located.addresses[0] if located else _NO_BASES)
        if not located:
            located = cutter.locate(rows, starts, sum(lengths), request.seed_key)
            addresses = located.addresses[0]
        made = cutter.cut(addresses, *lengths) | cutter.marks(rows, starts, *lengths)
        made |= {"series": rows, "start": starts}
        if "mean" in wanted or "std" in wanted:
            made |= cutter.statistics(rows)
        return Chunk({name: made[name] for name in wanted})

    def read_ahead(self, rows: Rows, epoch: int = 0) -> None:
        if not (self._cutter.series.spans.in_place or self._cutter.resident):
            self.parents[0].read_ahead(np.unique(self._find(rows, _NO_BASES)[0]))


def _stretches(lows: Rows, highs: Rows, gaps: Rows) -> tuple[Rows, Rows, Rows]:
    """The series, start and stop of each stretch between gaps, in order. A stop may lie before its start."""
    rows, starts, stops = np.arange(len(lows)), lows, highs
    if len(gaps):
        rows = np.insert(rows, gaps[:, 0], gaps[:, 0])
        starts = np.maximum(np.insert(lows, gaps[:, 0] + 1, gaps[:, 2]), lows[rows])
        stops = np.minimum(np.insert(highs, gaps[:, 0], gaps[:, 1]), highs[rows])
    return rows, starts, stops
