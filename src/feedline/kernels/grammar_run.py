"""Running a language's walk from kernels that know no language: it is compiled apart, and called by address."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.ccallback import CFunc
from numba.extending import intrinsic

from feedline.kernels.compile import QuickCache, without_collection
from feedline.kernels.grammar_compile import part
from feedline.kernels.grammar_walk import ENCODE, MEMORY, MISUSE, OK, ROOT, UNKNOWN, WALK, Walk

Walker = Callable[[Walk, int], Any]


def is_built_in(walker: Walker) -> bool:
    return str(walker.__module__).startswith("feedline.kernels.")


@cache
def compile_walker(walker: Walker) -> Any:
    """A C function that runs `walker`. It lives as long as the process, so its address stays good."""

    def run(walk: Walk) -> None:
        try:
            walker(walk, ROOT)
        except Exception:
            if walk.fault == OK:
                walk.fault = MISUSE

    compiled = CFunc(run, ((numba.from_dtype(WALK),), types.void), locals={}, options={})
    # Only our own walkers are kept on disk: Numba would not notice an edit to a user's.
    if is_built_in(walker):
        run.__qualname__ = f"run_{walker.__name__}"
        with suppress(RuntimeError):  # No folder is writable.
            compiled._cache = QuickCache(run)
    without_collection(CFunc.compile)(compiled)
    return compiled


@intrinsic
def _call(_: Any, address: Any, walk: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [args[1].type])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), [args[1]])

    return types.void(types.int64, walk), build


@part
def run_walk(walk: Walk, address: int) -> bool:
    """Walk the parsed tree, or grow one. Otherwise the fault is in `walk`."""
    if walk.mode != ENCODE:
        walk.nodes, walk.head[ROOT], walk.early[ROOT] = 1, 0, UNKNOWN
    walk.fault, walk.steps, walk.unvisited, walk.where = OK, 0, walk.nodes, UNKNOWN
    for place in range(MEMORY):
        walk.memory[place] = 0
    _call(address, walk)
    if walk.fault == OK and walk.unvisited:  # What a walk leaves out could not be decoded.
        walk.fault = MISUSE
    return walk.fault == OK


@part
def note_fault(walk: Walk, faults: Any, row: int) -> None:
    """Copy the fields that `FAULT` names."""
    faults[row, 0], faults[row, 1], faults[row, 2] = walk.fault, walk.where, walk.group
    faults[row, 3], faults[row, 4], faults[row, 5] = walk.wanted, walk.allowed, walk.steps
