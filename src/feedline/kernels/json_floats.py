"""Floats as the shortest decimals that read back the same.

The method is from Raffaello Giulietti, "The Schubfach way to render doubles" (2020).
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.compile import kernel, routine
from feedline.kernels.memory import store8

MOST_BYTES = 25
_LEAST_POWER, _MOST_POWER = -292, 324
_ZERO, _POINT, _MINUS, _EXPONENT = b"0.-e"


def _leading_bits(exponent: int) -> bytes:
    """The first 128 bits of a power of ten, rounded up."""
    above, below = 10 ** max(exponent, 0), 10 ** max(-exponent, 0)
    shift = 127 - (exponent * 1741647 >> 19)
    bits: int = -(-(above << max(shift, 0)) // (below << max(-shift, 0)))
    return bits.to_bytes(16, "little")


_POWERS = np.frombuffer(b"".join(map(_leading_bits, range(_LEAST_POWER, _MOST_POWER + 1))), "<u8").copy()
_TENS = 10 ** np.arange(19)


@intrinsic
def _scaled(_: Any, low: Any, high: Any, number: Any) -> Any:
    """The top word of a 128-bit power times `number`, made odd if that is inexact."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, wide = ir.IntType(64), ir.IntType(128)
        low, high, number = (builder.zext(each, wide) for each in args)
        product = builder.add(builder.mul(high, number), builder.lshr(builder.mul(low, number), wide(64)))
        inexact = builder.icmp_unsigned(">", builder.trunc(product, word), word(1))
        return builder.or_(builder.trunc(builder.lshr(product, wide(64)), word), builder.zext(inexact, word))

    return types.int64(types.uint64, types.uint64, types.int64), build


@routine
def _decimal(bits: int) -> tuple[int, int]:
    """The digits and the power of ten of a float above zero."""
    biased, fraction = bits >> 52, bits & (1 << 52) - 1
    whole, exponent = fraction + ((biased > 0) << 52), max(biased, 1) - 1075
    uneven = (fraction == 0) & (biased > 1)  # The float below is nearer than the one above.
    power = exponent * 1262611 - 524031 * uneven >> 22
    shift, at = exponent + (-power * 1741647 >> 19) + 1, 2 * (-power - _LEAST_POWER)
    low, high = _POWERS[at], _POWERS[at + 1]
    lower = _scaled(low, high, 4 * whole - 2 + uneven << shift) + (whole & 1)
    value = _scaled(low, high, 4 * whole << shift)
    upper = _scaled(low, high, 4 * whole + 2 << shift) - (whole & 1)
    digits = value >> 2
    fewer = digits // 10
    if digits >= 10 and (lower <= 40 * fewer) != (40 * fewer + 40 <= upper):
        return fewer + (40 * fewer + 40 <= upper), power + 1
    if (lower <= 4 * digits) != (4 * digits + 4 <= upper):
        return digits + (4 * digits + 4 <= upper), power
    return digits + (value + (digits & 1) > 4 * digits + 2), power


@routine
def _digits(at: int, number: int, count: int, point: int) -> int:
    """Write `count` digits, with a point after the first `point` of them if more follow."""
    rest, ten = np.uint64(number), np.uint64(10)
    store8(at + min(point, count), _POINT)
    for index in range(count - 1, -1, -1):
        store8(at + index + (index >= point), _ZERO + np.int64(rest % ten))
        rest //= ten
    return at + count + (point < count)


@kernel
def write_floats(floats: NDArray[np.int64], ends: NDArray[np.int64], out: int) -> None:
    """`floats` are the bits of float64 values. Each has a point or an exponent, and ends at `ends[i + 1]`."""
    at = out
    for row in range(len(floats)):
        store8(at, _MINUS)
        at += floats[row] < 0
        bits = min(floats[row] & (1 << 63) - 1, (2047 << 52) - 1)  # Under a null there may be NaN.
        digits, power = _decimal(bits) if bits else (0, 0)
        while digits and digits % 10 == 0:
            digits, power = digits // 10, power + 1
        count = 17
        while count > 1 and digits < _TENS[count - 1]:
            count -= 1
        point = count + power
        if not -4 < point <= 16:
            at = _digits(at, digits, count, 1)
            store8(at, _EXPONENT)
            store8(at + 1, _MINUS)
            size = abs(point - 1)
            at = _digits(at + 1 + (point < 1), size, 1 + (size > 9) + (size > 99), 3)
        elif power >= 0:
            at = _digits(at, digits * _TENS[power + 1], point + 1, point)
        else:
            at = _digits(at, digits, max(count, 1 - power), max(point, 1))
        ends[row + 1] = at - out
