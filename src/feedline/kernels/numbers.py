"""Plain numbers and booleans from text. Anything unusual is only marked, for slower code to look at."""

import numpy as np

from feedline.kernels.compile import inlined, kernel
from feedline.kernels.memory import load8, load32, store8, store64
from feedline.kernels.vectors import (
    digits_before,
    equal_to,
    leading_zeros,
    less_than,
    multiply_add,
    multiply_high,
    quotient_bits,
    shift_right,
    trailing_zeros,
)

# What a cell holds. NEGATIVE and INEXACT (no float64 equals it) come only with WHOLE.
NULL, BLANK, WHOLE, NEGATIVE, INEXACT, FRACTION, TRUTH, OTHER = (1 << bit for bit in range(8))

_SPACE, _PLUS, _MINUS, _POINT, _ZERO, _E = b" +-.0e"
_TRUE, _FALS = (int.from_bytes(word, "little") for word in (b"true", b"fals"))
_TENS = 10 ** np.arange(16, dtype=np.int64)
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
    if (size == 0) | (size > 32):
        return OTHER if size else BLANK, 0
    beyond = -1 << size
    others = (less_than(at, _ZERO) | ~less_than(at, _ZERO + 10) | beyond) ^ negative
    point = trailing_zeros(others)
    pointed = (equal_to(at, _POINT) & ~beyond) >> point & 1
    others ^= pointed << point
    end, exponent = size, 0
    if others & 1:
        word = load32(at) | 0x20202020
        true = (size == 4) & (word == _TRUE)
        false = (size == 5) & (word == _FALS) & (load8(at + 4) | 32 == _E)
        return TRUTH if true | false else OTHER, true + 0
    if others != beyond:
        end = trailing_zeros(others)
        sign = load8(at + end + 1)
        first = end + 1 + ((sign == _MINUS) | (sign == _PLUS))
        count = size - first
        if (
            (load8(at + end) | 32 != _E)
            | (count < 1)
            | (count > 8)
            | (trailing_zeros(others >> first) < count)
        ):
            return OTHER, 0
        exponent = digits_before(stop, count, count) * (1 - 2 * (sign == _MINUS))

    decimals, count = end - point - pointed, end - negative - pointed
    digits = digits_before(at + end, count, decimals if pointed else count)
    zero_first = (point - negative > 1) & (load8(at + negative) == _ZERO)
    if zero_first | (count == 0) | (digits == -1) | ((point == size) & (digits < 0)):
        return OTHER, 0
    kind = FRACTION
    if (point == size) & ((digits != 0) | (negative == 0)):
        kind = WHOLE | negative * NEGATIVE | (leading_zeros(digits) + trailing_zeros(digits) < 11) * INEXACT
    if not as_float:
        return kind, multiply_add(digits, 1 - 2 * negative, 0)
    if (count < 16) & (end == size):  # Both sides are exact as floats, so the quotient is the nearest.
        return kind, quotient_bits(digits, _TENS[decimals & 15]) | negative << 63
    bits = _nearest_float(digits, exponent - decimals)
    return OTHER if bits < 0 else kind, bits | negative << 63


@kernel
def parse_numbers(
    base: int, spans: int, rows: int, width: int, jobs: np.ndarray, values: int, kinds: int
) -> None:
    """The value (int64, or the bits of a float64) and kind of each cell, in `values` and `kinds` [jobs, rows].

    `spans` is the address of int32 [rows, width, 2]. A job is a column, whether it is wanted as floats, and
    the union of its kinds.
    """
    top, tile = 0, 8 + 2048 // width  # Few enough rows to stay in the cache for all their columns.
    while top < rows:
        job, bottom = 0, top + tile if top + tile < rows else rows
        while job < len(jobs):
            span, as_float, seen = spans + 8 * (top * width + jobs[job, 0]), jobs[job, 1] != 0, jobs[job, 2]
            cell = job * rows + top
            while cell < job * rows + bottom:
                kind, value = NULL, 0
                if load32(span + 4):
                    kind, value = _number(base + load32(span), base + load32(span + 4), as_float)
                store64(values + 8 * cell, value)
                store8(kinds + cell, kind)
                seen, cell, span = seen | kind, cell + 1, span + 8 * width
            jobs[job, 2] = seen
            job += 1
        top = bottom
