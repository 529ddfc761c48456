"""`fl.series.splits`: training, validation and test windows, divided by time."""

from dataclasses import replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import DTypeLike

from feedline.batch.arrays import Array, Rows, from_lengths, from_numpy, to_numpy
from feedline.batch.chunk import Chunk, Request
from feedline.batch.merge import groups
from feedline.batch.retype import to_plain
from feedline.batch.types import type_name, unify
from feedline.dataset.base import identity_of
from feedline.errors import DataError, RecordError, UsageError
from feedline.order.checks import whole
from feedline.series.cutting import Cutter, output_type
from feedline.series.scaling import no_scales, standard_scales
from feedline.series.values import ID, PIECE, Series, as_dataset
from feedline.series.windowing import Report, SeriesView, Windows, checked_shape, warn_of_short


class Splits(NamedTuple):
    train: Windows
    valid: Windows
    test: SeriesView | None


def splits(
    dataset: Any,
    input_length: int,
    output_length: int,
    stride: int = 1,
    valid: float = 0.1,
    test: Any = None,
    *,
    scale: Literal["standard"] | None = "standard",
    column: str = "values",
    gaps: Literal["error", "split", "keep"] = "error",
    channel_axis: bool = False,
    dtype: DTypeLike | None = None,
) -> Splits:
    """Views like `windows`, in which no training window or statistic has seen a validation or test target.

    `valid` is the share, or the number, of steps at the end of each series that only validation has as targets.
    `test` is a dataset of the continuations, matched by `id`, or the number of last steps to hold back as such.
    It gives a row for each series: the last `input_length` steps as `x`, and the whole continuation as `y`.
    """
    shape = checked_shape(input_length, output_length, stride)
    series = Series(as_dataset(dataset), column)
    kind, holes, firsts = output_type(series, scale, dtype), series.gaps(gaps), _first_pieces(series)
    lasts = np.append(firsts, len(series.lengths))[1:] - 1
    horizon = whole(test, "test", 1) if isinstance(test, Real) else 0
    ends = _without_last(series.lengths, firsts, horizon)
    cuts = _without_last(ends, firsts, _validation_steps(ends, firsts, valid))
    cutter = Cutter(series, standard_scales(series, cuts, firsts) if scale else None, kind, channel_axis)

    train = Windows(cutter, *shape, np.zeros_like(cuts), cuts, holes)
    warn_of_short(series, train.report, "training window")
    # An input may reach back into the training part, as it would when the model is in use.
    validation = Windows(
        cutter, *shape, np.where(cuts < ends, np.maximum(cuts - shape[0], 0), ends), ends, holes
    )
    if valid:
        short = validation.report.short_rows
        validation.report = replace(validation.report, short_rows=short[np.isin(short, lasts)])
        warn_of_short(series, validation.report, "validation window")
    if test is None:
        return Splits(train, validation, None)
    if horizon:
        targets = _Targets(series, lasts, lasts, ends[lasts], np.full(len(lasts), horizon))
    else:
        targets = _match(series, lasts, Series(as_dataset(test), column))
    continued = _Continued(
        cutter, shape[0], ends, targets, holes, holes if horizon else targets.series.gaps(gaps)
    )
    warn_of_short(series, continued.report, "test window")
    return Splits(train, validation, continued)


def _first_pieces(series: Series) -> Rows:
    """The rows at which a series begins. `from_long` gives a series with gaps a row for each piece."""
    dataset = series.dataset
    if not (
        {ID, PIECE} <= set(dataset.schema.names) and pa.types.is_integer(dataset.schema.field(PIECE).type)
    ):
        return np.arange(len(dataset))
    ids = to_numpy(_ids(series).dictionary_encode(null_encoding="encode").indices)[0]
    pieces = to_numpy(to_plain(dataset.select(PIECE).to_arrow()[PIECE]))[0]
    follows = (ids[1:] == ids[:-1]) & (pieces[1:] > pieces[:-1])
    firsts = np.flatnonzero(np.append(True, ~follows)[: len(ids)])
    if len(firsts) > len(np.unique(ids)):
        raise DataError("the pieces of a series must be neighbours and in order; shuffle the windows instead")
    return firsts


def _ids(series: Series) -> pa.Array:
    return to_plain(series.dataset.select(ID).to_arrow()[ID])


def _validation_steps(lengths: Rows, firsts: Rows, valid: float) -> Rows | int:
    if isinstance(valid, Integral):
        return whole(valid, "valid", 0)
    if not (isinstance(valid, Real) and 0 <= valid < 1):
        raise UsageError(
            f"valid must be a share from 0 to below 1, or a whole number of steps, not {valid!r}"
        )
    totals = np.add.reduceat(lengths, firsts) if len(firsts) else lengths
    return np.ceil(np.round(totals * float(valid), 6)).astype(np.int64)


def _without_last(lengths: Rows, firsts: Rows, steps: Rows | int) -> Rows:
    """Each row's length, once the last `steps` of every series are taken off."""
    ends, edges = np.cumsum(lengths), np.append(firsts, len(lengths))
    limits = np.repeat(ends[edges[1:] - 1] - steps, np.diff(edges))
    return np.clip(limits - (ends - lengths), 0, lengths)


class _Targets(NamedTuple):
    """For the training rows `inputs`: `counts` steps of `rows` of `series`, from `starts`."""

    series: Series
    inputs: Rows
    rows: Rows
    starts: Rows
    counts: Rows


def _match(series: Series, lasts: Rows, test: Series) -> _Targets:
    import pyarrow.compute as pc

    if test.form.shape != series.form.shape:
        raise DataError(
            f"a step has the shape {series.form.shape} in training, but {test.form.shape} in the test set"
        )
    known, asked = _ids(series).take(from_numpy(lasts)), _ids(test)
    if (kind := unify(known.type, asked.type)) is None:
        raise DataError(
            f"ids are {type_name(known.type)} in training, but {type_name(asked.type)} in the test set"
        )
    known, asked = known.cast(kind), asked.cast(kind)
    for ids, rows, owner, part in (
        (known, lasts, series, "training"),
        (asked, np.arange(len(asked)), test, "test"),
    ):
        if len(again := np.flatnonzero(to_numpy(pc.index_in(ids, ids))[0] != np.arange(len(ids)))):
            row = int(rows[again[0]])
            reason = f"{owner.name(row)} is in the {part} set twice; give each series its own id, or filter one out"
            raise RecordError(reason, column=ID, row=row)
    places, unknown = to_numpy(pc.index_in(asked, known))
    if unknown is not None:
        row = int(unknown.argmax())
        reason = f"test {test.name(row)} has no training series ({unknown.sum():,} have none)"
        raise RecordError(f"{reason}; add it to the training set, or filter the test set", column=ID, row=row)
    order = np.argsort(places)
    return _Targets(test, lasts[places[order]], order, np.zeros_like(order), test.lengths[order])


def _clear_of(gaps: Rows, size: int, rows: Rows, starts: Rows, stops: Rows) -> Array:
    """Whether each of the spans, which are in different rows, touches no gap."""
    lows, highs = np.zeros((2, size), np.int64)
    lows[rows], highs[rows] = starts, stops
    touched = (gaps[:, 1] < highs[gaps[:, 0]]) & (gaps[:, 2] > lows[gaps[:, 0]])
    return ~np.isin(rows, gaps[touched, 0])


class _Continued(SeriesView):
    """A row for each series that has a continuation, in the order of the training set."""

    def __init__(
        self, cutter: Cutter, input_length: int, ends: Rows, targets: _Targets, gaps: Rows, target_gaps: Rows
    ) -> None:
        test, inputs, rows, starts, counts = targets
        firsts = ends[inputs] - input_length
        kept = (firsts >= 0) & (counts > 0) & _clear_of(gaps, len(ends), inputs, firsts, ends[inputs])
        kept &= _clear_of(target_gaps, len(test.lengths), rows, starts, starts + counts)
        self.report = Report(len(inputs), int(kept.sum()), inputs[~kept])
        self._table = np.stack([inputs, firsts, rows, starts, counts])[:, kept]
        horizons = np.unique(counts[kept] if kept.any() else counts).tolist() or [0]
        self._horizon = horizons[0] if len(horizons) == 1 else None
        super().__init__(cutter, input_length, self._horizon)
        self.parents, scales = (cutter.series.dataset, test.dataset), cutter.scales
        if cutter.scales is not None:
            scales = no_scales(test)
            scales[:, rows] = cutter.scales[:, inputs]
        elif cutter.dtype not in (test.stored.dtype, np.float32, np.float64):
            raise DataError(
                f"test values are {test.stored.dtype}, unlike the training values; pass dtype='float64'"
            )
        self._targets = replace(cutter, series=test, scales=scales)

    @cached_property
    def identity(self) -> str:
        table = xxhash.xxh3_128_hexdigest(self._table.tobytes())
        return identity_of("continued", [each.identity for each in self.parents], self.input_length, table)

    def fetch(self, request: Request) -> Chunk:
        inputs, firsts, rows, starts, counts = np.ascontiguousarray(self._table[:, request.rows])
        made: dict[str, Any] = _cut(self._cutter, inputs, firsts, self.input_length, 0)
        made |= {"series": inputs, "start": firsts, **self._cutter.statistics(inputs)}
        names = [name for name in ("y", "y_filled") if name in made]
        if self._horizon is not None:
            targets = self._cut_targets(rows, starts, self._horizon)
            made |= {name: targets[name] for name in names}
        else:
            places = np.cumsum(counts) - counts
            flat = {name: np.empty((counts.sum(), *self._cutter.shape), made[name].dtype) for name in names}
            for horizon, picked in groups(counts):
                targets = self._cut_targets(rows[picked], starts[picked], horizon)
                for name in names:
                    flat[name][places[picked, None] + np.arange(horizon)] = targets[name]
            made |= {name: from_lengths(counts, from_numpy(flat[name])) for name in names}
        return Chunk({name: made[name] for name in self._fields})

    def _cut_targets(self, rows: Rows, starts: Rows, horizon: int) -> dict[str, Array]:
        made = _cut(self._targets, rows, starts, 0, horizon)
        return {"y_filled": np.zeros(made["y"].shape, bool), **made}


def _cut(cutter: Cutter, rows: Rows, starts: Rows, input_length: int, output_length: int) -> dict[str, Array]:
    lengths = input_length, output_length
    located = cutter.locate(rows, starts, sum(lengths))
    return cutter.cut(located.addresses[0], *lengths) | cutter.marks(rows, starts, *lengths)
