"""Plain numbers and booleans from text. Anything unusual is only marked, for slower code to look at."""

import numpy as np

from feedline.kernels.compile import kernel, routine
from feedline.kernels.memory import load8, load32, load64
from feedline.kernels.vectors import leading_zeros, multiply_add, multiply_high, shift_right, trailing_zeros

# What a cell holds. NEGATIVE and INEXACT (no float64 equals it) come only with WHOLE.
NULL, BLANK, WHOLE, NEGATIVE, INEXACT, FRACTION, TRUTH, OTHER = (1 << bit for bit in range(8))

_SPACE, _PLUS, _MINUS, _POINT, _ZERO, _E = b" +-.0e"
_TRUE, _FALS = (int.from_bytes(word, "little") for word in (b"true", b"fals"))
_EACH_BYTE = 0x0101010101010101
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


@routine
def _digits(at: int, stop: int, value: int) -> tuple[int, int]:
    """Append a run of digits to `value`, eight at a time."""
    count = 8
    while count == 8:
        word = load64(at) ^ (_ZERO * _EACH_BYTE)
        others = (multiply_add(6, _EACH_BYTE, word) | word) & ~(15 * _EACH_BYTE)
        count = min(trailing_zeros(others) >> 3, stop - at)
        word = word << (32 - 4 * count) << (32 - 4 * count)
        word = shift_right(multiply_add(word, 1 + (10 << 8), 0), 8) & 0x00FF00FF00FF00FF
        word = shift_right(multiply_add(word, 1 + (100 << 16), 0), 16) & 0x0000FFFF0000FFFF
        word = shift_right(multiply_add(word, 1 + (10000 << 32), 0), 32)
        value = multiply_add(value, _TENS[count & 15], word)
        at += count
    return at, value


@routine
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


@routine
def _number(at: int, stop: int, as_float: bool) -> tuple[int, int]:
    while at < stop and load8(at) == _SPACE:
        at += 1
    while at < stop and load8(stop - 1) == _SPACE:
        stop -= 1
    if at == stop:
        return BLANK, 0
    negative = load8(at) == _MINUS
    first = at + negative
    at, digits = _digits(first, stop, 0)
    count = at - first
    if count > 1 and load8(first) == _ZERO:
        return OTHER, 0
    kind, exponent = WHOLE, 0
    if at < stop and load8(at) == _POINT:
        point = at = at + 1
        kind = FRACTION
        while digits == 0 and at < stop and load8(at) == _ZERO:
            at += 1
        significant = at - (count if digits or count > 1 else 0)
        at, digits = _digits(at, stop, digits)
        if not count and at == point:
            return OTHER, 0
        exponent, count = point - at, at - significant
    elif not count:
        word = load32(first) | 0x20202020
        true = stop - first == 4 and word == _TRUE
        false = stop - first == 5 and word == _FALS and load8(first + 4) | 32 == _E
        return TRUTH if (true or false) and not negative else OTHER, int(true)
    if at + 1 < stop and load8(at) | 32 == _E:
        sign = load8(at + 1)
        first = at + 1 + ((sign == _MINUS) | (sign == _PLUS))
        at, power = _digits(first, stop, 0)
        if at == first or at - first > 8:
            return OTHER, 0
        kind, exponent = FRACTION, exponent + (-power if sign == _MINUS else power)
    if at < stop or count > 19 or (kind == WHOLE and digits < 0):
        return OTHER, 0
    if kind == WHOLE:
        kind |= negative * NEGATIVE | (leading_zeros(digits) + trailing_zeros(digits) < 11) * INEXACT
        if negative and digits == 0:
            kind = FRACTION
    if not as_float:
        return kind, multiply_add(digits, 1 - 2 * negative, 0)
    bits = _nearest_float(digits, exponent)
    return OTHER if bits < 0 else kind, bits | int(negative) << 63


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
    tile = max(64, 4096 // spans.shape[1])  # Few enough rows to stay in the cache for all their columns.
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
