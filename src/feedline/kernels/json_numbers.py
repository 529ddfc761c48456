"""Numbers as JSON, each followed by a comma. Floats become the shortest decimals that read back the same.

Their method is from Raffaello Giulietti, "The Schubfach way to render doubles" (2020).
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.compile import inlined, kernel
from feedline.kernels.memory import choose, store8, store64

MOST_BYTES = 26
"""Of one number. Digits are written a word at a time, so the output needs eight more to spare."""
_LEAST_POWER, _MOST_POWER = -292, 324
_ZERO, _POINT, _MINUS, _EXPONENT, _COMMA = b"0.-e,"


def _leading_bits(exponent: int) -> bytes:
    """The first 128 bits of a power of ten, rounded up."""
    above, below = 10 ** max(exponent, 0), 10 ** max(-exponent, 0)
    shift = 127 - (exponent * 1741647 >> 19)
    bits: int = -(-(above << max(shift, 0)) // (below << max(-shift, 0)))
    return bits.to_bytes(16, "little")


_POWERS = np.frombuffer(b"".join(map(_leading_bits, range(_LEAST_POWER, _MOST_POWER + 1))), "<u8").copy()
_TENS = 10 ** np.arange(20, dtype=np.uint64)
_FOURS = (np.arange(10_000)[:, None] // [1000, 100, 10, 1] % 10 + _ZERO).astype(np.uint8).view("<u4").ravel()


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


@inlined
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
    is_shorter = (digits >= 10) & ((lower <= 40 * fewer) != (40 * fewer + 40 <= upper))
    one_fits = (lower <= 4 * digits) != (4 * digits + 4 <= upper)
    above = choose(
        one_fits, np.int64(4 * digits + 4 <= upper), np.int64(value + (digits & 1) > 4 * digits + 2)
    )
    return choose(is_shorter, fewer + (40 * fewer + 40 <= upper), digits + above), power + is_shorter


@inlined
def _count(number: int) -> int:
    """How many digits it has, taken as unsigned. A float's exponent tells that to within one."""
    odd = np.uint64(number | 1)
    least = ((np.float64(odd).view(np.int64) >> 52) - 1022) * 1233 >> 12
    return int(least + (odd >= _TENS[least]))


@inlined
def _eight_digits(number: int) -> int:
    """As the bytes of a word."""
    top = np.uint64(number) // _TENS[4]
    return int(np.int64(_FOURS[top]) | np.int64(_FOURS[np.uint64(number) - top * _TENS[4]]) << 32)


@inlined
def _leading(at: int, number: int, count: int, place: int) -> tuple[int, int, int]:
    """Write the digits above the last `place`, and give what is left to do."""
    if count <= place:
        return at, number, count
    top = int(np.int64(np.uint64(number) // _TENS[place]))
    store64(at, _eight_digits(top) >> 8 * (place + 8 - count))
    return at + count - place, number - top * int(np.int64(_TENS[place])), place


@inlined
def _digits(at: int, number: int, count: int) -> int:
    """Write `count` digits of an unsigned number, with zeros in front if need be."""
    at, number, count = _leading(at, number, count, 16)
    at, number, count = _leading(at, number, count, 8)
    return _leading(at, number, count, 0)[0]


@inlined
def _without_zeros(digits: int, power: int, zeros: int) -> tuple[int, int]:
    top = np.int64(np.uint64(digits) // _TENS[zeros])
    is_round = top * np.int64(_TENS[zeros]) == digits
    return choose(is_round, top, digits), power + zeros * is_round


@kernel
def write_integers(numbers: NDArray[np.int64], signed: bool, ends: NDArray[np.int64], out: int) -> None:
    at = out
    for row in range(len(numbers)):
        store8(at, _MINUS)
        is_negative = signed & (numbers[row] < 0)
        size = choose(is_negative, -numbers[row], numbers[row])
        at = _digits(at + is_negative, size, _count(size)) + 1
        store8(at - 1, _COMMA)
        ends[row + 1] = at - out


@kernel
def write_floats(floats: NDArray[np.int64], ends: NDArray[np.int64], out: int) -> None:
    """`floats` are the bits of float64 values. Each has a point or an exponent, and ends at `ends[i + 1]`.

    Both arrays hold the decimals between two loops: the processor overlaps the turns of short ones.
    """
    for row in range(len(floats)):
        bits = min(floats[row] & (1 << 63) - 1, (2047 << 52) - 1)  # Under a null there may be NaN.
        digits, power = _decimal(bits) if bits else (0, 0)
        if digits and np.uint64(digits) % _TENS[1] == 0:
            digits, power = _without_zeros(digits, power, 16)
            digits, power = _without_zeros(digits, power, 8)
            digits, power = _without_zeros(digits, power, 4)
            digits, power = _without_zeros(digits, power, 2)
            digits, power = _without_zeros(digits, power, 1)
        floats[row], ends[row + 1] = digits | floats[row] & -1 << 63, power
    at = out
    for row in range(len(floats)):
        store8(at, _MINUS)
        at += floats[row] < 0
        digits, power = floats[row] & (1 << 63) - 1, ends[row + 1]
        count = _count(digits)
        exponent = 0 if -4 < count + power <= 16 else count + power - 1
        power -= exponent
        if power >= 0 and not exponent:
            digits, count, power = digits * np.int64(_TENS[power + 1]), count + power + 1, -1
        if count <= -power:
            store8(at, _ZERO)
            at += 1
        else:
            whole = int(np.int64(np.uint64(digits) // _TENS[-power]))
            at, digits = _digits(at, whole, count + power), digits - whole * np.int64(_TENS[-power])
        if power:
            store8(at, _POINT)
            at = _digits(at + 1, digits, -power)
        if exponent:
            store8(at, _EXPONENT)
            store8(at + 1, _MINUS)
            at = _digits(at + 1 + (exponent < 0), abs(exponent), _count(abs(exponent)))
        store8(at, _COMMA)
        at += 1
        ends[row + 1] = at - out
