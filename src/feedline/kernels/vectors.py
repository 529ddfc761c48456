"""Operations on 64 bytes at once, and on 64-bit words without a sign. LLVM lowers them for any processor.

A mask has one bit for each byte, the lowest for the first. Every load takes 64 bytes, so buffers need
`PADDING` spare bytes after their content, and for `digits_before` also before it.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

PADDING = 128

_BYTE, _LANE, _WORD, _DOUBLE_WORD = (ir.IntType(bits) for bits in (8, 32, 64, 128))
_BYTES, _LANES = ir.VectorType(_BYTE, 64), ir.VectorType(_LANE, 16)


def _operation(build: Callable[..., Any]) -> Any:
    """An intrinsic from one, two or three int64 values to another."""

    def typed(count: int) -> Any:
        return types.int64(*[types.int64] * count), lambda _, builder, __, args: build(builder, *args)

    by_count = {1: lambda _, a: typed(1), 2: lambda _, a, b: typed(2), 3: lambda _, a, b, c: typed(3)}
    return intrinsic(by_count[build.__code__.co_argcount - 1])


def _load(builder: Any, address: Any, kind: Any = _BYTES) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _store(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.inttoptr(address, vector.type.as_pointer()), align=1)


def _each(value: int, kind: Any = _BYTES) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def _repeated(builder: Any, byte: Any, kind: Any = _BYTES) -> Any:
    first = builder.insert_element(_each(0, kind), builder.trunc(byte, _BYTE), _LANE(0))
    return builder.shuffle_vector(first, first, _each(0, ir.VectorType(_LANE, kind.count)))


def _compare(builder: Any, test: str, address: Any, byte: Any) -> Any:
    found = builder.icmp_unsigned(test, _load(builder, address), _repeated(builder, byte))
    return builder.bitcast(found, _WORD)


def _joined(builder: Any, vector: Any, base: int) -> Any:
    """Each two elements as one of twice the width: they are its digits in `base`, the first on top."""
    half = vector.type.element.width
    kind = ir.VectorType(ir.IntType(2 * half), vector.type.count // 2)
    pairs = builder.bitcast(vector, kind)
    first = builder.mul(builder.and_(pairs, _each((1 << half) - 1, kind)), _each(base, kind))
    return builder.add(first, builder.lshr(pairs, _each(half, kind)))


@_operation
def equal_to(builder: Any, address: Any, byte: Any) -> Any:
    return _compare(builder, "==", address, byte)


@_operation
def less_than(builder: Any, address: Any, byte: Any) -> Any:
    return _compare(builder, "<", address, byte)


@_operation
def differences(builder: Any, one: Any, other: Any) -> Any:
    return builder.bitcast(builder.icmp_unsigned("!=", _load(builder, one), _load(builder, other)), _WORD)


@_operation
def copy64(builder: Any, to: Any, source: Any) -> Any:
    """Copy 64 bytes, and give the mask of those outside ASCII."""
    vector = _load(builder, source)
    _store(builder, to, vector)
    return builder.bitcast(builder.icmp_signed("<", vector, _each(0)), _WORD)


@_operation
def decode64(builder: Any, to: Any, source: Any) -> Any:
    """Decode 64 characters of base64 to 48 bytes, and give the mask of those outside the alphabet."""
    text, sextets = _load(builder, source), _each(-1)
    for first, count, value in (("A", 26, 0), ("a", 26, 26), ("0", 10, 52), ("+", 1, 62), ("/", 1, 63)):
        rank = builder.sub(text, _each(ord(first)))
        within = builder.icmp_unsigned("<", rank, _each(count))
        sextets = builder.select(within, builder.add(rank, _each(value)), sextets)

    triples = builder.bitcast(_joined(builder, _joined(builder, sextets, 1 << 6), 1 << 12), _BYTES)
    order = ir.Constant(ir.VectorType(_LANE, 48), [4 * (i // 3) + 2 - i % 3 for i in range(48)])
    _store(builder, to, builder.shuffle_vector(triples, triples, order))
    return builder.bitcast(builder.icmp_signed("<", sextets, _each(0)), _WORD)


@_operation
def digits_before(builder: Any, stop: Any, count: Any, decimals: Any) -> Any:
    """The value of `count` digits, up to 32, that end at `stop`; or -1 if it is 10**19 or more.

    One byte is passed over before the last `decimals` of them.
    """
    kind = ir.VectorType(_BYTE, 32)

    def last(number: Any, these: Any, others: Any) -> Any:
        from_end = ir.Constant(kind, list(range(31, -1, -1)))
        return builder.select(
            builder.icmp_signed("<", from_end, _repeated(builder, number, kind)), these, others
        )

    after, before = (_load(builder, builder.sub(stop, _WORD(back)), kind) for back in (32, 33))
    digits = last(count, builder.and_(last(decimals, after, before), _each(15, kind)), _each(0, kind))
    for base in (10, 10**2, 10**4):
        digits = _joined(builder, digits, base)
    spare, high, middle, low = (builder.extract_element(digits, _LANE(index)) for index in range(4))
    value = builder.add(builder.mul(high, _WORD(10**16)), builder.add(builder.mul(middle, _WORD(10**8)), low))
    top = builder.or_(builder.shl(spare, _WORD(32)), high)
    return builder.select(builder.icmp_unsigned("<", top, _WORD(1000)), value, _WORD(-1))


@_operation
def quotient_bits(builder: Any, a: Any, b: Any) -> Any:
    """The bits of the float64 `a / b`."""
    return builder.bitcast(builder.fdiv(*(builder.sitofp(word, ir.DoubleType()) for word in (a, b))), _WORD)


@_operation
def trailing_zeros(builder: Any, word: Any) -> Any:
    return builder.cttz(word, ir.IntType(1)(0))


@_operation
def leading_zeros(builder: Any, word: Any) -> Any:
    return builder.ctlz(word, ir.IntType(1)(0))


@_operation
def without_lowest(builder: Any, word: Any) -> Any:
    return builder.and_(word, builder.sub(word, _WORD(1)))


@_operation
def shift_right(builder: Any, word: Any, bits: Any) -> Any:
    return builder.lshr(word, bits)


@_operation
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, wrapping round. Numba's own operators assume that nothing overflows."""
    return builder.add(builder.mul(a, b), c)


@_operation
def multiply_high(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """The upper 64 bits of `a * b + c`."""
    a, b, c = (builder.zext(word, _DOUBLE_WORD) for word in (a, b, c))
    return builder.trunc(builder.lshr(builder.add(builder.mul(a, b), c), _DOUBLE_WORD(64)), _WORD)
