"""Plain numbers and booleans from text. Anything unusual is only marked, for slower code to look at."""

import numpy as np

from feedline.kernels.compile import inlined, kernel
from feedline.kernels.memory import load8, load32, load64
from feedline.kernels.vectors import (
    equal_to,
    leading_zeros,
    less_than,
    multiply_add,
    multiply_high,
    shift_right,
    trailing_zeros,
)

# What a cell holds. NEGATIVE and INEXACT (no float64 equals it) come only with WHOLE.
NULL, BLANK, WHOLE, NEGATIVE, INEXACT, FRACTION, TRUTH, OTHER = (1 << bit for bit in range(8))

_SPACE, _PLUS, _MINUS, _POINT, _ZERO, _E = b" +-.0e"
_TRUE, _FALS = (int.from_bytes(word, "little") for word in (b"true", b"fals"))
_TENS = 10 ** np.arange(9, dtype=np.int64)
_LOWEST, _HIGHEST = -342, 308


def _power_of_five(exponent: int) -> bytes:
    """Its first 128 bits, rounded as Lemire's "Number Parsing at a Gigabyte per Second" (2021) needs."""
    power = 5 ** abs(exponent)
    if exponent >= 0:
        power <<= 128
    else:
        bits = power.bit_length()
        power = (1 << (bits + 127 if exponent >= -27 else 2 * bits + 128)) // power + 1
    return (power >> (power.bit_length() - 128)).to_bytes(16, "little")


_FIVES = np.frombuffer(b"".join(map(_power_of_five, range(_LOWEST, _HIGHEST + 1))), "<i8").copy()


@inlined
def _digits(at: int, count: int, value: int) -> int:
    """Append digits to `value`, eight at a time."""
    while count > 0:
        taken = min(count, 8)
        word = (load64(at) & 0x0F0F0F0F0F0F0F0F) << (64 - 8 * taken)
        word = shift_right(multiply_add(word, 1 + (10 << 8), 0), 8) & 0x00FF00FF00FF00FF
        word = shift_right(multiply_add(word, 1 + (100 << 16), 0), 16) & 0x0000FFFF0000FFFF
        value = multiply_add(value, _TENS[taken], shift_right(multiply_add(word, 1 + (10000 << 32), 0), 32))
        at, count = at + 8, count - 8
    return value


@inlined
def _nearest_float(digits: int, exponent: int) -> int:
    """The bits of the float64 nearest `digits * 10**exponent`, or -1 if that is not a normal number."""
    if digits == 0:
        return 0
    if exponent < _LOWEST or exponent > _HIGHEST:
        return -1
    zeros = leading_zeros(digits)
    digits <<= zeros
    five_low, five_high = _FIVES[2 * (exponent - _LOWEST)], _FIVES[2 * (exponent - _LOWEST) + 1]
    low, high = multiply_add(digits, five_high, 0), multiply_high(digits, five_high, 0)
    if high & 0x1FF == 0x1FF:
        carry = multiply_high(digits, five_low, 0)
        low, high = multiply_add(digits, five_high, carry), multiply_high(digits, five_high, carry)
    top = shift_right(high, 63)
    mantissa = shift_right(high, top + 9)
    power = (217706 * exponent >> 16) + 1085 + top - zeros
    if low >> 1 == 0 and -4 <= exponent <= 23 and mantissa & 3 == 1 and mantissa << (top + 9) == high:
        mantissa -= 1  # Exactly halfway: round to even.
    if power < 0 or power > 2044:
        return -1
    return (power << 52) + ((mantissa + 1) >> 1)  # The mantissa's leading 1 raises the power.


@inlined
def _number(at: int, stop: int, as_float: bool) -> tuple[int, int]:
    # Random signs and lengths would defeat branch prediction, hence masks, and `&` for `and`.
    while (load8(at) == _SPACE) & (at < stop):
        at += 1
    while (at < stop) & (load8(stop - 1) == _SPACE):
        stop -= 1
    size, negative = stop - at, int(load8(at) == _MINUS)
    if (size == 0) | (size > 48):
        return OTHER if size else BLANK, 0
    others = less_than(at, _ZERO) | ~less_than(at, _ZERO + 10) | -1 << size
    point = trailing_zeros(others & ~negative)
    pointed = (point < size) & (load8(at + point) == _POINT)
    decimals = trailing_zeros(others >> point + 1) * pointed
    whole, end = point - negative, point + pointed + decimals
    if whole + decimals == 0:
        word = load32(at) | 0x20202020
        true = (size == 4) & (word == _TRUE)
        false = (size == 5) & (word == _FALS) & (load8(at + 4) | 32 == _E)
        return TRUTH if true | false else OTHER, int(true)

    exponent, zeros = -decimals, equal_to(at, _ZERO)
    wrong = (whole > 1) & (zeros >> negative & 1)
    if end < size:
        sign = load8(at + end + 1)
        first = end + 1 + ((sign == _MINUS) | (sign == _PLUS))
        count = size - first
        wrong |= (
            (load8(at + end) | 32 != _E)
            | (count < 1)
            | (count > 8)
            | (trailing_zeros(others >> first) < count)
        )
        exponent += _digits(at + first, count, 0) * (1 - 2 * (sign == _MINUS))
    digits = _digits(at + point + 1, decimals, _digits(at + negative, whole, 0))
    leading = trailing_zeros(~(zeros | others))
    if wrong | (end - leading - (pointed & (leading < point)) > 19) | ((point == size) & (digits < 0)):
        return OTHER, 0
    kind = FRACTION
    if (point == size) & ((digits != 0) | (negative == 0)):
        kind = WHOLE | negative * NEGATIVE | (leading_zeros(digits) + trailing_zeros(digits) < 11) * INEXACT
    if not as_float:
        return kind, multiply_add(digits, 1 - 2 * negative, 0)
    bits = _nearest_float(digits, exponent)
    return OTHER if bits < 0 else kind, bits | negative << 63


@kernel
def parse_numbers(
    base: int,
    spans: np.ndarray,
    columns: np.ndarray,
    as_float: np.ndarray,
    values: np.ndarray,
    kinds: np.ndarray,
    seen: np.ndarray,
) -> None:
    """For each of `columns`: the value (int64, or the bits of a float64) and kind of every cell."""
    tile = max(8, 2048 // spans.shape[1])  # Few enough rows to stay in the cache for all their columns.
    for top in range(0, len(spans), tile):
        for slot in range(len(columns)):
            column, floats, met = columns[slot], as_float[slot], 0
            for row in range(top, min(top + tile, len(spans))):
                kind, value = NULL, 0
                if spans[row, column, 1]:
                    kind, value = _number(base + spans[row, column, 0], base + spans[row, column, 1], floats)
                values[slot, row], kinds[slot, row] = value, kind
                met |= kind
            seen[slot] |= met
