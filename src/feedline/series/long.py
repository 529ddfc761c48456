"""`fl.series.from_long`: a row for each series, from a row for each observation."""

import re
from collections.abc import Sequence
from functools import reduce
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, Rows, allocate, from_numpy, from_offsets, to_numpy
from feedline.batch.retype import CAST_ERRORS, to_plain
from feedline.batch.types import is_number, type_name, unify
from feedline.dataset.base import Dataset
from feedline.dataset.held import Held
from feedline.errors import BadRows, UnsupportedTypeError, UsageError
from feedline.kernels.grouping import group_by
from feedline.readers.cells.dates import format_advice
from feedline.series.timeline import as_integers, timeline
from feedline.series.values import FILLED, ID, PIECE, check_choice
from feedline.settings import limits
from feedline.source.base import Source, reject_rows
from feedline.source.casting import Cast
from feedline.source.memory import as_source
from feedline.source.partition import Plan, raise_error
from feedline.source.run import read_blocks, run_plan

_MONTH = r"^(\d{4})[-/](\d\d)$"
_GAP_CHOICES = "pass gaps='split' to start a new row after each gap, or gaps='fill' to repeat the last value"


def from_long(
    source: Any,
    id: str | None,
    time: str,
    values: str | Sequence[str],
    freq: Any = None,
    gaps: Literal["error", "split", "fill"] = "error",
) -> Dataset:
    """Rows of `id`, the `start` time and `values`, in memory and in the order in which the ids first appear.

    Observations may come in any order. A list of `values` gives channels, and `id=None` one series. `freq` is by
    default the commonest step. With `gaps="split"`, each stretch without a gap is a row, numbered by `piece`.
    With `"fill"`, the last value is repeated, and `filled` is true there.
    """
    check_choice(gaps, "gaps", "error", "split", "fill")
    if not isinstance(time, str) or not isinstance(id, str | None):
        raise UsageError("id and time each name one column; join several into one with .map")
    names = [values] if isinstance(values, str) else list(values)
    if not names:
        raise UsageError("values must name one or more columns")
    source = as_source(source).select(
        list(dict.fromkeys([time, *names] if id is None else [id, time, *names]))
    )
    table = source.to_arrow()
    try:
        long = _Long(table, id, time)
        numbers = _numbers(table, names, long.order)
        del table
        return Held(long.series(numbers, names, not isinstance(values, str), freq, gaps))
    except BadRows as bad:
        _raise_at_its_line(source, bad)
        raise


def _raise_at_its_line(source: Source, bad: BadRows) -> None:
    """Read the input again, which spares every run that succeeds a note of where each row came from."""

    def search(plan: Plan) -> None:
        row = min(bad.reasons)
        reason = bad.reasons[row]
        for block in read_blocks(plan, raise_error):
            if row < len(block.data):
                reject_rows(block, BadRows({row: reason}, bad.column), raise_error)
            row -= len(block.data)

    run_plan(source, search)


def _cast(name: str, column: pa.Array, kind: pa.DataType) -> pa.Array:
    """A value that does not fit raises `BadRows`."""
    return Cast({name: kind}).change(name, column)


def _complete(table: pa.Table, name: str) -> pa.Array:
    column = to_plain(table[name])
    if column.null_count:
        row = int(to_numpy(column.is_null())[0].argmax())
        raise BadRows({row: "it is empty; filter such rows out, or use .fill_null"}, name)
    return column


def _times(table: pa.Table, name: str) -> pa.Array:
    times = _complete(table, name)
    if pa.types.is_large_string(times.type):
        first = times[0].as_py()[:80] if len(times) else ""
        if re.fullmatch(_MONTH, first):
            import pyarrow.compute as pc

            times = pc.replace_substring_regex(times, _MONTH, r"\1-\2-01")
        for kind in (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
            try:
                times[:1].cast(kind)
            except CAST_ERRORS:
                continue
            return _cast(name, times, kind)
        expected = "expected a time such as 2024-01, 2024-01-31 or 2024-01-31 09:30:00"
        raise BadRows({0: f"{expected}, found {first!r}{format_advice(first)}"}, name)
    if pa.types.is_floating(times.type) or pa.types.is_null(times.type):
        return _cast(name, times, pa.int64())
    if not (
        pa.types.is_integer(times.type) or pa.types.is_date(times.type) or pa.types.is_timestamp(times.type)
    ):
        raise UnsupportedTypeError(
            f"column {name!r} must hold times or whole numbers, not {type_name(times.type)}"
        )
    return times


def _numbers(table: pa.Table, names: list[str], order: Rows) -> Array:
    """`[observations, channels]`, with NaN for null."""
    columns = [to_plain(table[name]) for name in names]
    kinds = [each.type if is_number(each.type) else pa.float64() for each in columns]
    kind = reduce(lambda a, b: unify(a, b) or pa.float64(), kinds)
    if not pa.types.is_floating(kind) and any(each.null_count for each in columns):
        kind = pa.float64()
    parts = [
        to_numpy(_cast(name, column, kind).take(from_numpy(order))) for name, column in zip(names, columns)
    ]
    channels = [each if nulls is None else np.where(nulls, np.nan, each) for each, nulls in parts]
    return np.stack(channels, axis=1) if len(channels) > 1 else channels[0][:, None]


class _Long:
    """Observations, sorted by series and time. `order` has each one's row in the input."""

    def __init__(self, table: pa.Table, id: str | None, time: str) -> None:
        self.time, times = time, _times(table, time)
        if id is None:
            self.ids, codes = from_numpy(np.zeros(1, np.int64)), np.zeros(len(table), np.int64)
        else:
            encoded = _complete(table, id).dictionary_encode()
            self.ids, codes = encoded.dictionary, as_integers(encoded.indices)
        order, self.edges = group_by(codes)
        self.follows = np.ones(max(len(order) - 1, 0), bool)
        self.follows[self.edges[1:-1] - 1] = False
        self.times = times.take(from_numpy(order))
        ticks = as_integers(self.times)
        if (self.follows & (ticks[1:] < ticks[:-1])).any():
            order = np.argsort(as_integers(times))
            order = order[group_by(codes[order])[0]]
            self.times = times.take(from_numpy(order))
        self.order = order

    def _bad(self, place: int, predicate: str, column: str | None = None) -> BadRows:
        name = self.ids[int(np.searchsorted(self.edges, place, "right")) - 1].as_py()
        return BadRows({int(self.order[place]): f"series {name!r} {predicate}"}, column or self.time)

    def _when(self, place: int) -> str:
        return str(self.times[int(place) : int(place) + 1].cast(pa.string())[0]).removesuffix(".000000")

    def _strides(self, freq: Any, gaps: str) -> Rows:
        """The steps from each observation to the next, or 1 where that begins another series."""
        try:
            places, step, frequency = timeline(self.times, self.follows, freq)
        except BadRows as bad:
            raise BadRows(bad.moved(self.order).reasons, self.time) from None
        distances = np.subtract(places[1:], places[:-1], out=allocate(self.follows.shape, np.int64))
        odd = np.flatnonzero((distances != step) & self.follows)
        strides = allocate(distances.shape, np.int64)
        strides[:] = 1
        strides[odd], rests = np.divmod(distances[odd], step)
        if len(repeats := odd[distances[odd] == 0]):
            at = repeats[0] + int(self.order[repeats[0] + 1] > self.order[repeats[0]])
            raise self._bad(
                at, f"has a repeated timestamp, {self._when(at)}; drop or combine the repeats first"
            )
        if len(wrong := odd[(rests != 0) | (distances[odd] < 0)]):
            span = f"from {self._when(wrong[0])} to {self._when(wrong[0] + 1)}"
            raise self._bad(
                wrong[0] + 1,
                f"goes {span}, not in whole steps of {frequency}; pass freq=, or round the times",
            )
        if len(odd) and gaps == "error":
            span = f"between {self._when(odd[0])} and {self._when(odd[0] + 1)}"
            missing = f"{strides[odd[0]] - 1:,} missing at a step of {frequency}"
            raise self._bad(odd[0] + 1, f"has a gap {span}, with {missing}; {_GAP_CHOICES}")
        return strides

    def series(self, numbers: Array, names: list[str], has_channels: bool, freq: Any, gaps: str) -> pa.Table:
        strides, edges = self._strides(freq, gaps), self.edges
        firsts, owners, extra = edges[:-1], np.arange(len(edges) - 1), {}
        if gaps == "error" and numbers.dtype.kind == "f" and np.isnan(numbers).any():
            place, channel = np.argwhere(np.isnan(numbers))[0].tolist()
            raise self._bad(
                place,
                f"has a gap at {self._when(place)}, where the value is missing; {_GAP_CHOICES}",
                names[channel],
            )
        if gaps == "split":
            begins = np.flatnonzero(np.append(True, ~self.follows | (strides > 1))[: len(numbers)])
            numbers, firsts, edges = _split(numbers, begins)
            owners = np.searchsorted(self.edges, firsts, "right") - 1
            extra[PIECE] = from_numpy(np.arange(len(owners)) - np.searchsorted(owners, owners))
        elif gaps == "fill":
            self._check_size(strides, numbers[:1].nbytes)
            numbers, filled, edges = _fill(numbers, np.append(strides, 1)[: len(numbers)], edges)
            extra[FILLED] = from_offsets(edges, from_numpy(filled if has_channels else filled[:, 0]))
        values = from_offsets(edges, from_numpy(numbers if has_channels else numbers[:, 0]))
        known = {ID: self.ids.take(from_numpy(owners)), "start": self.times.take(from_numpy(firsts))}
        return pa.table({**known, "values": values, **extra})

    def _check_size(self, strides: Rows, step_bytes: int) -> None:
        if (strides - 1).sum(dtype=np.float64) * step_bytes > limits.tensor_bytes:
            at = int(strides.argmax())
            limit = f"the gaps would take more than fl.limits.tensor_bytes = {limits.tensor_bytes:,} to fill"
            raise self._bad(
                at + 1, f"jumps from {self._when(at)} to {self._when(at + 1)}, and {limit}; pass gaps='split'"
            )


def _split(numbers: Array, begins: Rows) -> tuple[Array, Rows, Rows]:
    """The steps that have a value, the place of each piece's first, and the edges of the pieces among them."""
    present = np.asarray(~np.isnan(numbers).all(axis=1))
    starts = np.append(True, ~present[:-1])[: len(numbers)]
    starts[begins] = True
    edges = np.append(np.flatnonzero(starts[present]), np.count_nonzero(present))
    return numbers[present], np.flatnonzero(starts & present), edges


def _fill(numbers: Array, repeats: Rows, edges: Rows) -> tuple[Array, Array, Rows]:
    """Each missing value becomes the last one of its series, so that nothing comes from the future."""
    places, missing = np.append(0, np.cumsum(repeats)), np.isnan(numbers)
    if missing.any():
        sources = np.where(missing, 0, np.arange(len(numbers))[:, None])
        sources[edges[:-1]] = edges[:-1, None]
        numbers = np.take_along_axis(numbers, np.maximum.accumulate(sources), axis=0)
    filled = np.ones((places[-1], numbers.shape[1]), bool)
    filled[places[:-1]] = missing
    return np.repeat(numbers, repeats, axis=0), filled, places[edges]
