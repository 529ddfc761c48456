"""XXH64 (seed 0) of blocks of a mapped file, where kernels can call it."""

from numba import int64, uint64

from feedline.kernels.compile import helper, kernel
from feedline.kernels.memory import load8, load32, load64, load_unsigned64, store8, store64

BLOCK_BITS = 16
BLOCK_BYTES = 1 << BLOCK_BITS

# A mapped file is described by four words. FLAGS has a byte for each block, set once it has been verified.
BASE, SIZE, SUMS, FLAGS = 0, 8, 16, 24

_P1, _P2, _P3 = uint64(0x9E3779B185EBCA87), uint64(0xC2B2AE3D27D4EB4F), uint64(0x165667B19E3779F9)
_P4, _P5 = uint64(0x85EBCA77C2B2AE63), uint64(0x27D4EB2F165667C5)


@helper
def _rotate(value: int, bits: int) -> int:
    return (value << uint64(bits)) | (value >> uint64(64 - bits))


@helper
def _round(lane: int, word: int) -> int:
    return _rotate(lane + word * _P2, int64(31)) * _P1


@helper
def _hash(at: int, size: int) -> int:
    end, none = at + size, uint64(0)
    state = _P5
    if size >= 32:
        a, b, c, d = _P1 + _P2, _P2, none, none - _P1
        while at + 32 <= end:
            a, b = _round(a, load_unsigned64(at)), _round(b, load_unsigned64(at + 8))
            c, d = _round(c, load_unsigned64(at + 16)), _round(d, load_unsigned64(at + 24))
            at += 32
        state = _rotate(a, int64(1)) + _rotate(b, int64(7)) + _rotate(c, int64(12)) + _rotate(d, int64(18))
        for lane in (a, b, c, d):
            state = (state ^ _round(none, lane)) * _P1 + _P4
    state += uint64(size)
    while at + 8 <= end:
        state = _rotate(state ^ _round(none, load_unsigned64(at)), int64(27)) * _P1 + _P4
        at += 8
    if at + 4 <= end:
        state = _rotate(state ^ uint64(load32(at)) * _P1, int64(23)) * _P2 + _P3
        at += 4
    while at < end:
        state = _rotate(state ^ uint64(load8(at)) * _P5, int64(11)) * _P1
        at += 1
    state = (state ^ state >> uint64(33)) * _P2
    state = (state ^ state >> uint64(29)) * _P3
    return int64(state ^ state >> uint64(32))


@helper
def _hash_block(base: int, size: int, block: int) -> int:
    start = block << BLOCK_BITS
    return _hash(base + start, size - start if size - start < BLOCK_BYTES else BLOCK_BYTES)


@helper
def verify_range(file: int, start: int, size: int) -> int:
    """Verify the blocks under a range of bytes, once each. Returns a damaged block's number, or -1."""
    flags, file_size = load64(file + FLAGS), load64(file + SIZE)
    if start < 0 or size < 0 or size > file_size - start:
        return 0
    block = start >> BLOCK_BITS
    while size and block << BLOCK_BITS < start + size:
        if not load8(flags + block):
            if _hash_block(load64(file + BASE), file_size, block) != load64(load64(file + SUMS) + 8 * block):
                return block
            store8(flags + block, 1)
        block += 1
    return -1


@kernel
def hash_blocks(base: int, size: int, sums: int) -> None:
    for block in range((size + BLOCK_BYTES - 1) >> BLOCK_BITS):
        store64(sums + 8 * block, _hash_block(base, size, block))
