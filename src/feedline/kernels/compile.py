"""How loops are compiled."""

import gc
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import register_jitable

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class QuickCache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import its whole compiler, and SciPy. Compiled code needs only the runtime."""
        context.refresh = lambda: rtsys.initialize(context)  # Numba holds its compiler's lock meanwhile.
        try:
            return super().load_overload(signature, context)
        finally:
            del context.refresh


def without_collection(compile: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The compiler makes many lasting objects, and searching them for garbage takes a tenth of its time."""

    def paused(signature: Any) -> Any:
        with global_compiler_lock:
            resume = gc.enable if gc.isenabled() else gc.disable
            gc.disable()
            try:
                return compile(signature)
            finally:
                resume()

    return paused


def kernel[F: Callable[..., Any]](function: F) -> F:
    """A loop that Python calls: it releases the GIL, and is compiled once and kept on disk.

    Numba's cache watches only the kernel's own file. After editing a `helper` that another file uses,
    run `make clean`.
    """
    compiled = numba.njit(**_OPTIONS)(function)
    compiled.compile = without_collection(compiled.compile)
    with suppress(RuntimeError):  # Neither the install nor the user's cache folder is writable.
        compiled._cache = QuickCache(function)
    return cast(F, compiled)


def helper[F: Callable[..., Any]](function: F) -> F:
    """A function that only kernels call. Leaving out its Python wrapper halves the time to compile it."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def routine[F: Callable[..., Any]](function: F) -> F:
    """A `helper` that is compiled once, however many different constants it is called with.

    It cannot call itself.
    """
    return cast(F, register_jitable(error_model="numpy")(function))


def inlined[F: Callable[..., Any]](function: F) -> F:
    """A small `routine` of an inner loop, which works on integers and is merged into each caller."""
    return cast(F, register_jitable(error_model="numpy", forceinline=True, _nrt=False)(function))
