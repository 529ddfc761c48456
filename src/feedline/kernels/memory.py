"""Raw memory for kernels: loads, stores and copies at integer addresses, with no alignment assumed."""

import mmap
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_BYTE_POINTER = ir.IntType(8).as_pointer()


def _loader(bits: int, result: Any) -> Any:
    @intrinsic
    def load(_: Any, address: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = builder.load(builder.inttoptr(args[0], ir.IntType(bits).as_pointer()), align=1)
            return value if bits == 64 else builder.zext(value, ir.IntType(64))

        return result(types.int64), build

    return load


def _storer(bits: int) -> Any:
    @intrinsic
    def store(_: Any, address: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            narrow = args[1] if bits == 64 else builder.trunc(args[1], ir.IntType(bits))
            builder.store(narrow, builder.inttoptr(args[0], ir.IntType(bits).as_pointer()), align=1)

        return types.void(types.int64, types.int64), build

    return store


# Narrow loads are zero-extended to int64.
load8, load32, load64 = (_loader(bits, types.int64) for bits in (8, 32, 64))
load_unsigned64 = _loader(64, types.uint64)
store8, store32, store64 = (_storer(bits) for bits in (8, 32, 64))


@intrinsic
def copy(_: Any, to: Any, source: Any, size: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = [builder.inttoptr(address, _BYTE_POINTER) for address in args[:2]]
        cgutils.raw_memcpy(builder, *pointers, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), build


@intrinsic
def zero(_: Any, to: Any, size: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(args[0], _BYTE_POINTER), args[1], 0)

    return types.void(types.int64, types.int64), build


@intrinsic
def choose(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A choice between two integers that stays a conditional move, because a branch would be mispredicted."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), build


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start bringing an address into the cache. It never faults, whatever the address."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(args[0], _BYTE_POINTER), word(0), word(3), word(1)])

    return types.void(types.int64), build


@intrinsic
def will_need(_: Any, address: Any, size: Any) -> Any:
    """Start reading mapped pages from the disk. The address is that of a page."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word = ir.IntType(32)
        kind = ir.FunctionType(word, [_BYTE_POINTER, ir.IntType(64), word])
        function = cgutils.get_or_insert_function(builder.module, kind, "madvise")
        builder.call(function, [builder.inttoptr(args[0], _BYTE_POINTER), args[1], word(mmap.MADV_WILLNEED)])

    return types.void(types.int64, types.int64), build
