"""Resizing with a triangle filter that widens as the picture shrinks, as Pillow's BILINEAR does.

The input has four bytes to a pixel, so that one pixel is one vector. The output has three planes.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.compile import kernel, routine

Floats = NDArray[np.float32]
Words = NDArray[np.int64]

# A job is one picture: where its pixels are, and where they go. The steps are in bytes and may be negative,
# which is how a picture is turned. COLUMNS and ROWS count the output along the input's own axes.
PIXELS, WIDTH, HEIGHT, COLUMNS, ROWS, TARGET, COLUMN_STEP, ROW_STEP = range(8)
JOB_WORDS = 8

OVERREAD = 64
"""This many bytes after a picture must be readable."""
GROUP = 4
"""Output pixels are made this many at a time, so that their sums do not wait for one another."""

_FLOAT, _BYTE = ir.FloatType(), ir.IntType(8)


def _at(builder: Any, address: Any, kind: Any) -> Any:
    return builder.inttoptr(address, kind.as_pointer())


def _plus(builder: Any, address: Any, index: Any, step: Any) -> Any:
    return builder.add(address, builder.mul(index, index.type(step) if isinstance(step, int) else step))


def _weighted_sums(builder: Any, taps: Any, terms: Any, kind: Any, start: float) -> list[Any]:
    """GROUP sums of vectors over the taps. `terms(tap)` gives a vector and its weight's address for each."""
    sums = [cgutils.alloca_once_value(builder, ir.Constant(kind, [start] * kind.count)) for _ in range(GROUP)]
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), kind.count), None)
    with cgutils.for_range(builder, taps) as loop:
        for total, (vector, address) in zip(sums, terms(loop.index)):
            weight = builder.load(_at(builder, address, _FLOAT))
            spread = builder.insert_element(ir.Constant(kind, None), weight, ir.IntType(32)(0))
            term = builder.fmul(
                vector, builder.shuffle_vector(spread, spread, everywhere), flags=["contract"]
            )
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
    return list(map(builder.load, sums))


@intrinsic
def _blend_rows(_: Any, to: Any, source: Any, stride: Any, weights: Any, taps: Any) -> Any:
    """64 floats: the weighted sum of 64 bytes from each of `taps` rows."""
    floats, octets = ir.VectorType(_FLOAT, 16), ir.VectorType(_BYTE, 16)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, source, stride, weights, taps = args

        def terms(tap: Any) -> Any:
            for part in range(GROUP):
                address = builder.add(_plus(builder, source, tap, stride), tap.type(16 * part))
                values = builder.load(_at(builder, address, octets), align=1)
                yield builder.uitofp(values, floats), _plus(builder, weights, tap, 4)

        for part, total in enumerate(_weighted_sums(builder, taps, terms, floats, 0.0)):
            builder.store(total, _at(builder, builder.add(to, to.type(64 * part)), floats), align=4)

    return types.void(*[types.int64] * 5), build


@intrinsic
def _blend_columns(_: Any, to: Any, line: Any, starts: Any, weights: Any, taps: Any) -> Any:
    """GROUP pixels of four bytes, each the weighted sum of `taps` float pixels of a line from its own start."""
    floats = ir.VectorType(_FLOAT, 4)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, line, starts, weights, taps = args
        word = taps.type
        firsts = [builder.load(_at(builder, builder.add(starts, word(8 * k)), word)) for k in range(GROUP)]

        def terms(tap: Any) -> Any:
            for k, first in enumerate(firsts):
                values = builder.load(
                    _at(builder, _plus(builder, line, builder.add(first, tap), 16), floats), align=4
                )
                yield values, _plus(builder, weights, _plus(builder, tap, taps, k), 4)

        def joined(a: Any, b: Any) -> Any:
            lanes = list(range(2 * a.type.count))
            return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes))

        a, b, c, d = _weighted_sums(builder, taps, terms, floats, 0.5)
        whole = builder.fptosi(joined(joined(a, b), joined(c, d)), ir.VectorType(ir.IntType(32), 16))
        most, octets = ir.Constant(whole.type, [255] * 16), ir.VectorType(_BYTE, 16)
        whole = builder.select(
            builder.icmp_unsigned("<", whole, most), whole, most
        )  # Long sums can round up.
        builder.store(builder.trunc(whole, octets), _at(builder, to, octets), align=1)

    return types.void(*[types.int64] * 5), build


@intrinsic
def _split_planes(_: Any, to: Any, plane: Any, pixels: Any) -> Any:
    """16 pixels of four bytes to 16 bytes in each of three planes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, plane, pixels = args
        values = builder.load(_at(builder, pixels, ir.VectorType(_BYTE, 64)), align=1)
        for channel in range(3):
            lanes = ir.Constant(ir.VectorType(ir.IntType(32), 16), list(range(channel, 64, 4)))
            picked = builder.shuffle_vector(values, values, lanes)
            builder.store(picked, _at(builder, _plus(builder, to, plane, channel), picked.type), align=1)

    return types.void(*[types.int64] * 3), build


@routine
def _weigh(start: float, stop: float, size: int, count: int, firsts: Words, weights: Floats) -> int:
    """Set the first input and the weights of each of `count` outputs. All get as many taps, which it returns."""
    scale = (stop - start) / count
    reach = max(scale, 1.0)
    taps = min(int(2 * reach + 0.999), size)
    for i in range(count + GROUP - 1):
        centre = start + (min(i, count - 1) + 0.5) * scale
        firsts[i] = first = max(0, min(int(centre - reach + 0.5), size - taps))
        total = 1e-20
        for k in range(taps):
            weights[i * taps + k] = weight = max(0.0, reach - abs(first + k + 0.5 - centre))
            total += weight
        for k in range(taps):
            weights[i * taps + k] *= 1 / total
    return taps


@kernel
def resize(
    jobs: Words,
    windows: NDArray[np.float64],
    out: NDArray[np.uint8],
    plane: int,
    firsts: Words,
    scratch: Floats,
    packed: NDArray[np.uint8],
) -> None:
    """Resize the window (left, top, right, bottom) of each job into `out`. `workspace` makes the last three."""
    across, down, line = scratch[0], scratch[1], int64(scratch[2].ctypes.data)
    made = int64(packed.ctypes.data)
    for j in range(len(jobs)):
        width, columns, rows, step = jobs[j, WIDTH], jobs[j, COLUMNS], jobs[j, ROWS], jobs[j, COLUMN_STEP]
        x_taps = _weigh(windows[j, 0], windows[j, 2], width, columns, firsts[0], across)
        y_taps = _weigh(windows[j, 1], windows[j, 3], jobs[j, HEIGHT], rows, firsts[1], down)
        left, right = 4 * firsts[0, 0], 4 * (firsts[0, columns - 1] + x_taps)
        starts, x_weights = int64(firsts.ctypes.data), int64(across.ctypes.data)
        for y in range(rows):
            source = jobs[j, PIXELS] + firsts[1, y] * 4 * width
            y_weights = int64(down.ctypes.data) + 4 * y * y_taps
            for at in range(left, right, 64):
                _blend_rows(line + 4 * at, source + at, 4 * width, y_weights, y_taps)
            for x in range(0, columns, GROUP):
                _blend_columns(made + 4 * x, line, starts + 8 * x, x_weights + 4 * x * x_taps, x_taps)
            target = jobs[j, TARGET] + y * jobs[j, ROW_STEP]
            quick = columns & ~15 if step == 1 else 0
            for x in range(0, quick, 16):
                _split_planes(int64(out.ctypes.data) + target + x, plane, made + 4 * x)
            for x in range(quick, columns):
                for channel in range(3):
                    out[target + channel * plane + x * step] = packed[4 * x + channel]


def workspace(longest_input: int, longest_output: int) -> tuple[Words, Floats, NDArray[np.uint8]]:
    outputs = longest_output + GROUP
    # An output has under 2 * scale + 3 taps, and up to GROUP - 1 spare outputs follow the real ones.
    floats = 2 * GROUP * (longest_input + 1) + 3 * outputs + OVERREAD
    return (
        np.empty((2, outputs), np.int64),
        np.empty((3, floats), np.float32),
        np.empty(4 * outputs, np.uint8),
    )
