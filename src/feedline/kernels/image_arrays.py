"""Loops over decoded images, `[rows, channels, height, width]`."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, int64, types, uint64
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.compile import helper, kernel, routine
from feedline.kernels.memory import copy, zero
from feedline.kernels.permute import _random

Bytes = NDArray[np.uint8]
Words = NDArray[np.int64]
_RUN = 32

RESIZED_CROP, CROP, FLIP, VERTICAL_FLIP = range(4)
"""Transforms of different kinds draw independently. Two of one kind agree, as an image and its mask must."""


@routine
def _uniform(seed: int, kind: int, number: int) -> float:
    """From 0 up to 1, by a row's seed alone. Tests pin the values, so that resumed runs stay exact."""
    return int64(_random(0, seed ^ (number + (kind << 32))) >> uint64(11)) * 2.0**-53


@kernel
def draw_into(seeds: Words, kind: int, out: NDArray[np.float64]) -> None:
    """`out` is `[numbers, rows]`."""
    for number in range(len(out)):
        for i in range(len(seeds)):
            out[number, i] = _uniform(seeds[i], kind, number)


@intrinsic
def _fused(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once."""
    return float32(float32, float32, float32), lambda context, builder, signature, args: builder.fma(*args)


@kernel
def normalize_into(pixels: Bytes, mean: NDArray[np.float32], std: NDArray[np.float32], out: Any) -> None:
    """Both arrays are `[rows, channels, pixels]`.

    Dividing is slow, and a plain reciprocal would change the last bit. So each reciprocal is held as two
    floats, and the second quotient is corrected by its remainder, which rounds it as a division does.
    """
    scale = float32(1 / 255)
    scale_rest = float32(1 / 255 - scale)
    for i in range(pixels.shape[0]):
        for channel in range(pixels.shape[1]):
            centre, spread = mean[channel], std[channel]
            inverse = float32(1) / spread
            rest = _fused(-inverse, spread, float32(1)) * inverse
            for k in range(pixels.shape[2]):
                pixel = float32(pixels[i, channel, k])
                centred = _fused(pixel, scale, pixel * scale_rest) - centre
                near = _fused(centred, inverse, centred * rest)
                out[i, channel, k] = _fused(_fused(-near, spread, centred), inverse, near)


@helper
def _move(to: int, source: int, size: int) -> None:
    if 16 <= size <= 32:  # A call to memcpy would cost more than the copy.
        copy(to, source, 16)
        copy(to + size - 16, source + size - 16, 16)
    else:
        copy(to, source, size)


@kernel
def crop_into(images: Bytes, seeds: Words, padding: int, item: int, corners: Words, out: Bytes) -> None:
    """Draws the `corners` (x, y) and copies. Lines are in bytes, `item` to a pixel. Outside the image is 0."""
    count, channels, height, width = images.shape
    lines, size = out.shape[2], out.shape[3]
    across, down = (width - size) // item + 2 * padding + 1, height - lines + 2 * padding + 1
    for i in range(count):
        corners[i, 0] = int64(_uniform(seeds[i], CROP, 0) * across) - padding
        corners[i, 1] = int64(_uniform(seeds[i], CROP, 1) * down) - padding
        x, y = corners[i, 0] * item, corners[i, 1]
        left, right, top, bottom = max(0, -x), min(size, width - x), max(0, -y), min(lines, height - y)
        if right - left < size or bottom - top < lines:
            zero(int64(out.ctypes.data) + i * channels * lines * size, channels * lines * size)
        for plane in range(i * channels, (i + 1) * channels if right > left else 0):
            source = int64(images.ctypes.data) + (plane * height + y) * width + x + left
            to = int64(out.ctypes.data) + plane * lines * size + left
            for line in range(top, bottom):
                _move(to + line * size, source + line * width, right - left)


def _mirror(item: int) -> Any:
    lanes = [_RUN - item * (1 + at // item) + at % item for at in range(_RUN)]

    @intrinsic
    def mirror(_: Any, to: Any, source: Any) -> Any:
        """Copy _RUN bytes, with their items in reverse."""

        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            to, source = (
                builder.inttoptr(each, ir.VectorType(ir.IntType(8), _RUN).as_pointer()) for each in args
            )
            values, order = (
                builder.load(source, align=1),
                ir.Constant(ir.VectorType(ir.IntType(32), _RUN), lanes),
            )
            builder.store(builder.shuffle_vector(values, values, order), to, align=1)

        return types.void(types.int64, types.int64), build

    return mirror


_mirror1, _mirror4 = _mirror(1), _mirror(4)


@kernel
def flip_into(
    images: Bytes, seeds: Words, kind: int, p: float, item: int, flipped: NDArray[np.bool_], out: Bytes
) -> None:
    """Both arrays are `[rows, runs, bytes]`. Draws the rows `flipped`, whose runs reverse, `item` bytes a step."""
    count, runs, size = images.shape
    quick = size - size % _RUN if item == 1 or item == 4 else 0
    for i in range(count):
        source, to = int64(images.ctypes.data) + i * runs * size, int64(out.ctypes.data) + i * runs * size
        flipped[i] = _uniform(seeds[i], kind, 0) < p
        if not flipped[i]:
            copy(to, source, runs * size)
            continue
        for run in range(runs):
            start, end = to + run * size, source + (run + 1) * size
            for at in range(0, quick, _RUN):
                if item == 1:
                    _mirror1(start + at, end - at - _RUN)
                else:
                    _mirror4(start + at, end - at - _RUN)
            for at in range(quick, size, item):
                if item == 1:
                    copy(start + at, end - at - 1, 1)
                else:
                    _move(start + at, end - at - item, item)
