"""How the functions of a walk are compiled.

Numba optimises each function together with all that it calls, and makes machine code of the lot. Walks call
ten deep, so their innermost functions would be compiled dozens of times. These are left as LLVM's
intermediate code until a whole walk is put together.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable


class _Unfinished(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _ForLinking(Compiler):
    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.library = _Unfinished(state.targetctx.codegen(), function.__name__)
        state.flags.no_compile = True
        result = super().compile_extra(function)
        key = [].clear  # Numba files compiled code under its entry point, which must be a built-in of its own.
        state.targetctx.insert_user_function(key, result.fndesc, [result.library])
        return result._replace(entry_point=key)


_OPTIONS = {"pipeline_class": _ForLinking, "error_model": "numpy", "no_cfunc_wrapper": True}


def part[F: Callable[..., Any]](function: F) -> F:
    """Like `routine`, without machine code of its own."""
    return cast(F, register_jitable(**_OPTIONS)(function))


def recursive_part[F: Callable[..., Any]](function: F) -> F:
    """Like `helper`, without machine code of its own."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))
