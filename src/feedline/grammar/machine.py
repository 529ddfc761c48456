"""One language, ready to run: its tables, and the state that the kernels work on."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from feedline.batch.arrays import Array, allocate
from feedline.grammar.constraints import Constraints
from feedline.grammar.earley import Earley
from feedline.grammar.lexicon import Lexicon
from feedline.grammar.numbering import Numbering
from feedline.grammar.tables import Tables, build_tables
from feedline.kernels.grammar_walk import CAPACITY, FAULT, WALK


@dataclass
class Machine:
    """Tables are built on first use, so a process that only expands steps never builds a parser."""

    numbering: Numbering
    constraints: Constraints
    max_steps: int
    spaces: bool

    @property
    def width(self) -> int:
        return len(self.numbering.labels)

    @property
    def max_nodes(self) -> int:
        """Far more than fit, so that a string that is somewhat too long is told how many steps it needs."""
        return min(CAPACITY, 4096 + 8 * self.max_steps)

    @cached_property
    def digest(self) -> str:
        """Equal for codecs whose stored steps mean the same."""
        facts = [self.numbering.labels, self.numbering.rule_column.tolist()]
        return xxhash.xxh3_64_hexdigest(json.dumps(facts).encode())

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.numbering.terminals, self.spaces)

    @cached_property
    def tables(self) -> Tables | None:
        return build_tables(self.numbering)

    @cached_property
    def earley(self) -> Earley:
        return Earley(self.numbering)

    @cached_property
    def address(self) -> int:
        return self.constraints.compile()

    def __reduce__(self) -> tuple[Any, ...]:
        return Machine, (self.numbering, self.constraints, self.max_steps, self.spaces)

    def new_walk(self, mode: int) -> Array:
        """An array of one record, for one thread. Only the pages that a walk reaches are ever touched."""
        walks = allocate((1,), WALK)
        walk = walks[0]
        walk["mode"], walk["max_steps"], walk["max_nodes"] = mode, self.max_steps, self.max_nodes
        walk["skip_forced"], walk["option"] = self.constraints.skip_forced, self.constraints.option
        walk["heads"], walk["width"] = len(self.numbering.heads), self.width
        for name, table in self.numbering.walk_tables.items():
            walk[name][: len(table)] = table
        return walks


def new_faults(rows: int) -> Array:
    return np.zeros((rows, len(FAULT.split())), np.int64)
