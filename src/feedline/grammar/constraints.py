"""What a language adds to its grammar."""

import inspect
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numba
from numba.extending import is_jitted

from feedline.errors import UsageError
from feedline.kernels.grammar_run import Walker, compile_walker, is_built_in
from feedline.kernels.grammar_walk import free

MAX_EXTRA = 4096
_compiling = threading.Lock()


@dataclass
class Constraints:
    """A function `walk(walk, root)` that visits every node of a tree once, and says what is allowed at each.

    Numba compiles it, and it then serves for encoding, decoding and sampling alike.
    """

    walk: Walker
    extra: Sequence[str] = ()
    """Names of columns after those of the rules, among which `decide` chooses."""
    skip_forced: bool = False
    """Whether a decision with one allowed column gives no step."""
    reasons: Mapping[str | int, str] = field(default_factory=dict)
    """Explanations for errors: by nonterminal, under `"extra"` for `decide`, and by the number given to `refuse`."""
    option: int = 0
    """Given to the function as `walk.option`."""
    version: str | None = None
    """Set it, and change it when the function changes, to let `fl.write` reuse finished work."""

    def __post_init__(self) -> None:
        if not (inspect.isfunction(self.walk) or is_jitted(self.walk)):
            raise UsageError(f"constraints are a function of a walk and its root, not {self.walk!r}")
        if len(self.extra) > MAX_EXTRA:
            raise UsageError(f"constraints may add {MAX_EXTRA:,} columns, not {len(self.extra):,}")
        if not (is_built_in(self.walk) or is_jitted(self.walk)):
            self.walk = numba.njit(self.walk)

    def compile(self) -> int:
        """The address of the compiled walk."""
        try:
            with _compiling:
                return compile_walker(self.walk).address
        except Exception as error:  # Not all of what Numba raises is its own.
            raise UsageError(
                f"Numba cannot compile {self.walk.__name__}. Any function that it calls, itself included, "
                f"needs @numba.njit.\n{type(error).__name__}: {error}"
            ) from None


SYNTAX_ONLY = Constraints(free, version="syntax 1")
