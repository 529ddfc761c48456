"""Statistics and windows of series that lie at integer addresses.

An argument named `like` is an empty array, whose type is that of the values.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.compile import helper, kernel
from feedline.kernels.memory import copy
from feedline.kernels.spans import prefetch_span

Words = NDArray[np.int64]
Floats = NDArray[np.float64]

LANES = 8
# A run is evenly spaced windows of one series: the position of its first, its series, and its first start.
POSITION, SERIES, START = range(3)
_AHEAD = 12


def _load_floats(context: Any, builder: Any, address: Any, kind: Any, lanes: int) -> Any:
    stored, wide = ir.VectorType(context.get_data_type(kind), lanes), ir.VectorType(ir.DoubleType(), lanes)
    values = builder.load(builder.inttoptr(address, stored.as_pointer()), align=1)
    if isinstance(kind, types.Integer):
        return builder.sitofp(values, wide) if kind.signed else builder.uitofp(values, wide)
    return values if kind == types.float64 else builder.fpext(values, wide)


@intrinsic
def _value(_: Any, address: Any, like: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(
            _load_floats(context, builder, args[0], like.dtype, 1), ir.IntType(32)(0)
        )

    return types.float64(types.int64, like), build


def _scaler(lanes: int) -> Any:
    @intrinsic
    def scale(_: Any, to: Any, source: Any, means: Any, factors: Any, like: Any, out_like: Any) -> Any:
        """Store `(values - means) * factors`, which are all addresses, for one vector."""

        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            mean, factor = (_load_floats(context, builder, at, types.float64, lanes) for at in args[2:4])
            values = _load_floats(context, builder, args[1], like.dtype, lanes)
            values = builder.fmul(builder.fsub(values, mean), factor)
            if out_like.dtype == types.float32:
                values = builder.fptrunc(values, ir.VectorType(ir.FloatType(), lanes))
            builder.store(values, builder.inttoptr(args[0], values.type.as_pointer()), align=1)

        return types.void(types.int64, types.int64, types.int64, types.int64, like, out_like), build

    return scale


_scale_one, _scale_lanes = _scaler(1), _scaler(LANES)


@kernel
def find_gaps(addresses: Words, lengths: Words, channels: int, like: Any, gaps: Words) -> int:
    """Counts the stretches of steps that are not finite, and notes the series, start and stop of those that fit."""
    found, width = 0, like.itemsize
    for i in range(len(addresses)):
        bad, at = 0, addresses[i]
        for k in range(lengths[i] * channels):
            bad += _value(at + k * width, like) * 0.0 != 0.0
        start = -1
        for step in range(lengths[i] + 1 if bad else 0):
            bad = 0
            for k in range(channels if step < lengths[i] else 0):
                bad += _value(at + (step * channels + k) * width, like) * 0.0 != 0.0
            if bad and start < 0:
                start = step
            elif not bad and start >= 0:
                if found < len(gaps):
                    gaps[found, 0], gaps[found, 1], gaps[found, 2] = i, start, step
                found, start = found + 1, -1
    return found


@kernel
def measure(addresses: Words, lengths: Words, like: Any, moments: Floats) -> None:
    """`moments[:, series, channel]`, which start as 0: the finite values' count, mean and squared distance from it."""
    channels = moments.shape[2]
    stride = channels * like.itemsize
    for i in range(len(addresses)):
        for channel in range(channels):
            at, count, first, total, squares = addresses[i] + channel * like.itemsize, 0, 0.0, 0.0, 0.0
            for step in range(lengths[i]):
                value = _value(at + step * stride, like)
                if value * 0.0 == 0.0:
                    first = first if count else value  # Counting from it keeps a constant series exact.
                    count, total = count + 1, total + (value - first)
            mean = first + total / count if count else 0.0
            for step in range(lengths[i]):
                value = _value(at + step * stride, like)
                if value * 0.0 == 0.0:
                    squares += (value - mean) * (value - mean)
            moments[0, i, channel], moments[1, i, channel], moments[2, i, channel] = count, mean, squares


@kernel
def find_windows(
    rows: Words, runs: Words, guide: Words, shift: int, stride: int, bases: Words, width: int, out: Words
) -> None:
    """Sets `out` to each window's series, start and, given the `bases` of the series, address.

    `guide[k]` is the run of window `k << shift`.
    """
    for i in range(len(rows)):
        row = rows[i]
        bucket = np.uint64(row >> shift)
        run, last = guide[bucket], guide[bucket + np.uint64(1)]
        while last - run > 1:
            middle = (run + last + 1) >> 1
            run, last = (middle, last) if runs[middle, POSITION] <= row else (run, middle - 1)
        found = np.uint64(last - (runs[np.uint64(last), POSITION] > row))
        series, start = runs[found, SERIES], runs[found, START] + (row - runs[found, POSITION]) * stride
        out[0, i], out[1, i] = series, start
        if len(bases):
            out[2, i] = bases[np.uint64(series)] + start * width


@helper
def _copy_vectors(to: int, source: int, size: int) -> None:
    """A call to memcpy would cost more than a short window. The last move overlaps the one before it."""
    if size > 512 or size < 16:
        copy(to, source, size)
    elif size < 32:
        copy(to, source, 16)
        copy(to + size - 16, source + size - 16, 16)
    else:
        at = 0
        while True:
            copy(to + at, source + at, 32)
            if at == size - 32:
                break
            at = min(at + 32, size - 32)


@kernel
def copy_windows(addresses: Words, x: int, x_bytes: int, y: int, y_bytes: int) -> None:
    for i in range(len(addresses)):
        if i + _AHEAD < len(addresses):
            prefetch_span(addresses[i + _AHEAD], min(x_bytes + y_bytes, 512))
        _copy_vectors(x + i * x_bytes, addresses[i], x_bytes)
        _copy_vectors(y + i * y_bytes, addresses[i] + x_bytes, y_bytes)


@kernel
def scale_spans(
    addresses: Words, counts: Words, series: Words, scales: Floats, like: Any, out: Any, cycle: Floats
) -> None:
    """Join `counts[i]` standardised steps from each address in `out`, and point `addresses` at them.

    `scales[:, series, channel]` is the mean and the inverse of the deviation. `cycle` is scratch space
    `[2, channels + LANES]`: it repeats them, so that a vector may start at any channel.
    """
    wide, narrow, channels = like.itemsize, out.itemsize, scales.shape[2]
    mean, to = np.int64(cycle.ctypes.data), np.int64(out.ctypes.data)
    factor, turn = mean + 8 * cycle.shape[1], LANES % channels
    for i in range(len(addresses)):
        if i + _AHEAD < len(addresses):
            prefetch_span(addresses[i + _AHEAD], min(counts[i + _AHEAD] * channels * wide, 512))
        source, count, at, phase, channel = addresses[i], counts[i] * channels, 0, 0, 0
        for k in range(cycle.shape[1]):
            cycle[0, k], cycle[1, k] = scales[0, series[i], channel], scales[1, series[i], channel]
            channel = channel + 1 if channel + 1 < channels else 0
        while at + LANES <= count:
            _scale_lanes(
                to + at * narrow, source + at * wide, mean + 8 * phase, factor + 8 * phase, like, out
            )
            at, phase = at + LANES, phase + turn - (channels if phase + turn >= channels else 0)
        while at < count:
            _scale_one(to + at * narrow, source + at * wide, mean + 8 * phase, factor + 8 * phase, like, out)
            at, phase = at + 1, phase + 1
        addresses[i] = to
        to += count * narrow
