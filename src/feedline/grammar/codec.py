"""The public face of a language."""

from collections.abc import Callable, Iterable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array
from feedline.batch.retype import to_plain
from feedline.errors import BadRows, UsageError
from feedline.grammar import generating
from feedline.grammar.constraints import SYNTAX_ONLY, Constraints
from feedline.grammar.encoding import fill_dense, new_dense, rows_at_once, to_steps
from feedline.grammar.lexicon import from_strings
from feedline.grammar.machine import Machine
from feedline.grammar.numbering import Numbering
from feedline.grammar.rules import Grammar, read_grammar
from feedline.grammar.transforms import Compact, Expand
from feedline.kernels.grammar_run import Walker
from feedline.source.files import PathLike
from feedline.source.run import in_order
from feedline.source.transform import Transform

MAX_STEPS = 1 << 15


class Codec:
    """Strings of a grammar to the decisions that derive them and the masks of those allowed, and back.

    `grammar` is a file, or its text. Without `constraints`, each node of the tree is a step, in pre-order,
    which allows every rule of its nonterminal. `spaces=False` refuses whitespace between tokens.
    """

    def __init__(
        self,
        grammar: PathLike | Grammar,
        max_steps: int,
        constraints: Constraints | Walker = SYNTAX_ONLY,
        spaces: bool = True,
    ) -> None:
        if not isinstance(max_steps, Integral) or not 1 <= max_steps <= MAX_STEPS:
            raise UsageError(f"max_steps must be a whole number from 1 to {MAX_STEPS:,}, not {max_steps!r}")
        rules = grammar if isinstance(grammar, Grammar) else read_grammar(grammar)
        own = constraints if isinstance(constraints, Constraints) else Constraints(constraints)
        self._machine: Machine = Machine(Numbering(rules, own.extra), own, int(max_steps), bool(spaces))

    @property
    def shape(self) -> tuple[int, int]:
        """Of one row of `x` or `masks`: steps, and columns."""
        return self._machine.max_steps, self._machine.width

    @property
    def columns(self) -> tuple[str, ...]:
        """What each column stands for: the rules, any extra columns, and padding."""
        return self._machine.numbering.labels

    @property
    def parser(self) -> str:
        """`LALR(1)` or `LALR(2)`, which are compiled, or `Earley`, which is far slower."""
        tables = self._machine.tables
        return f"LALR({tables.lookahead})" if tables else "Earley"

    def __repr__(self) -> str:
        return (
            f"<Codec of {self._machine.numbering.heads[0]!r}: {self.shape[0]} steps, {self.shape[1]} columns>"
        )

    def encode(self, strings: Iterable[str]) -> tuple[Array, Array]:
        """`x` and `masks`, int8 `[rows, *shape]`. The first bad string is a `RecordError`."""
        if isinstance(strings, str | bytes):
            raise UsageError("encode takes several strings; put a single one in a list")
        is_arrow = isinstance(strings, pa.Array | pa.ChunkedArray)
        texts = to_plain(strings) if is_arrow else from_strings(list(strings))
        if texts.type != pa.large_string():
            raise UsageError(f"expected strings, not {texts.type}")
        machine = self._machine
        x, masks = new_dense(machine, len(texts))
        self._in_parts(
            len(texts), lambda part: fill_dense(machine, to_steps(machine, texts[part]), x[part], masks[part])
        )
        return x, masks

    def decode(self, x: Any) -> list[str]:
        """The strings of one-hot decisions. A row that no string encodes to is a `RecordError`."""
        x = generating.as_dense(self._machine, "x", x)
        parts = self._in_parts(len(x), lambda part: generating.decode(self._machine, x[part]))
        return [string for part in parts for string in part]

    def sample(self, logits: Any, seed: int | None = None) -> list[str]:
        """A valid string for each row, each step drawn from the softmax of the logits that its mask allows.

        A draw that meets a dead end or runs out of steps is made afresh, up to 8 times. After that, the last
        one is cut back by 1, 2, 4... more steps until its shortest completion is valid.
        """
        logits = generating.as_dense(self._machine, "logits", logits)
        if seed is not None and (not isinstance(seed, Integral) or seed < 0):
            raise UsageError(f"seed must be a whole number from 0, not {seed!r}")
        seeds = np.random.PCG64(seed).random_raw(len(logits)).view(np.int64)
        parts = self._in_parts(
            len(logits), lambda part: generating.sample(self._machine, logits[part], seeds[part])
        )
        return [string for part in parts for string in part]

    def compact(self, column: str = "text") -> Transform:
        """For `.map`: adds `steps` and `allowed`, a few bytes a step, from a column of strings."""
        return Compact(self._machine, column)

    @property
    def expand(self) -> Transform:
        """For `.map`: turns the columns of `compact` into `x` and `masks`."""
        return Expand(self._machine)

    def _in_parts[T](self, rows: int, job: Callable[[slice], T]) -> list[T]:
        size = rows_at_once(self._machine) // 4

        def run(start: int) -> T:
            try:
                return job(slice(start, start + size))
            except BadRows as bad:
                raise bad.error(min(bad.reasons), row=start + min(bad.reasons)) from None

        jobs = [partial(run, start) for start in range(0, rows, size)]
        return [jobs[0]()] if len(jobs) == 1 else list(in_order(jobs))
