"""Statistics and windows of series that lie at integer addresses.

An argument named `like` is an empty array, whose type is that of the values.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.compile import kernel
from feedline.kernels.gather import _copy_short
from feedline.kernels.memory import prefetch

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
    def scale(_: Any, to: Any, source: Any, mean: Any, factor: Any, like: Any, out_like: Any) -> Any:
        """Store `(values - mean) * factor`. Those two are numbers, or the addresses of one for each lane."""

        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            def spread(value: Any) -> Any:
                if isinstance(mean, types.Integer):
                    return _load_floats(context, builder, value, types.float64, lanes)
                vector = ir.VectorType(ir.DoubleType(), lanes)(None)
                for lane in range(lanes):
                    vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
                return vector

            values = _load_floats(context, builder, args[1], like.dtype, lanes)
            values = builder.fmul(builder.fsub(values, spread(args[2])), spread(args[3]))
            if out_like.dtype == types.float32:
                values = builder.fptrunc(values, ir.VectorType(ir.FloatType(), lanes))
            builder.store(values, builder.inttoptr(args[0], values.type.as_pointer()), align=1)

        return types.void(types.int64, types.int64, mean, factor, like, out_like), build

    return scale


_scale1, _scale4, _scale8 = map(_scaler, (1, 4, LANES))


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


@kernel
def copy_windows(addresses: Words, x: int, x_bytes: int, y: int, y_bytes: int) -> None:
    for i in range(len(addresses)):
        if i + _AHEAD < len(addresses):
            for ahead in range(0, min(x_bytes + y_bytes + 63, 256), 64):
                prefetch(addresses[i + _AHEAD] + ahead)
        _copy_short(x + i * x_bytes, addresses[i], x_bytes)
        _copy_short(y + i * y_bytes, addresses[i] + x_bytes, y_bytes)


@kernel
def scale_windows(
    addresses: Words, series: Words, scales: Floats, like: Any, x: Any, y: Any, means: Floats, stds: Floats
) -> None:
    """Fills `x` and `y`, which are `[windows, values]`, for one channel.

    `scales[series, :, channel]` is the mean, the deviation and its inverse.
    """
    wide, narrow = like.itemsize, x.itemsize
    for i in range(len(addresses)):
        if i + _AHEAD < len(addresses):
            for ahead in range(0, 256, 64):
                prefetch(addresses[i + _AHEAD] + ahead)
        one, source = np.uint64(series[i]), addresses[i]
        mean, factor = scales[one, 0, 0], scales[one, 2, 0]
        means[i, 0], stds[i, 0] = mean, scales[one, 1, 0]
        for part in range(2):
            count = y.shape[1] if part else x.shape[1]
            to = np.int64(y.ctypes.data if part else x.ctypes.data) + i * count * narrow
            if count >= LANES:  # The last vector overlaps the one before it.
                at = count - LANES
                while at > 0:
                    _scale8(to + at * narrow, source + at * wide, mean, factor, like, x)
                    at -= LANES
                _scale8(to, source, mean, factor, like, x)
            elif count >= 4:
                _scale4(to, source, mean, factor, like, x)
                _scale4(to + (count - 4) * narrow, source + (count - 4) * wide, mean, factor, like, x)
            else:
                at = count
                while at > 0:
                    at -= 1
                    _scale1(to + at * narrow, source + at * wide, mean, factor, like, x)
            source += count * wide


@kernel
def scale_channels(
    addresses: Words, series: Words, scales: Floats, like: Any, x: Any, y: Any, cycle: Floats
) -> None:
    """Like `scale_windows`, for any number of channels. `cycle` is scratch space `[2, channels + LANES]`."""
    wide, narrow, channels = like.itemsize, x.itemsize, scales.shape[2]
    mean, factor = np.int64(cycle.ctypes.data), np.int64(cycle.ctypes.data) + 8 * cycle.shape[1]
    turn = LANES % channels
    for i in range(len(addresses)):
        source, channel = addresses[i], 0
        for k in range(cycle.shape[1] if i == 0 or series[i] != series[i - 1] else 0):
            cycle[0, k], cycle[1, k] = scales[series[i], 0, channel], scales[series[i], 2, channel]
            channel = channel + 1 if channel + 1 < channels else 0
        for part in range(2):
            count, at, phase = y.shape[1] if part else x.shape[1], 0, 0
            to = np.int64(y.ctypes.data if part else x.ctypes.data) + i * count * narrow
            while at + LANES <= count:
                _scale8(to + at * narrow, source + at * wide, mean + 8 * phase, factor + 8 * phase, like, x)
                at, phase = at + LANES, phase + turn - (channels if phase + turn >= channels else 0)
            while at < count:
                _scale1(to + at * narrow, source + at * wide, mean + 8 * phase, factor + 8 * phase, like, x)
                at, phase = at + 1, phase + 1
            source += count * wide
