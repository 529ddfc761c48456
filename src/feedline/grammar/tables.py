"""LALR tables, with a second token of lookahead wherever one token leaves a conflict."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedline.grammar.numbering import Numbering
from feedline.kernels.grammar_encode import END, LOOK_FURTHER

_MAX_WORK = 2_000_000
_MAX_CELLS = 1 << 25


@dataclass(frozen=True, slots=True)
class Tables:
    actions: np.ndarray
    sizes: np.ndarray
    lookahead: int


def build_tables(numbering: Numbering) -> Tables | None:
    """None if the grammar is not LALR(2), or its tables would be too large. No conflict is ever resolved."""
    try:
        return _Builder(numbering).tables()
    except _NoTables:
        return None


class _NoTables(Exception):
    pass


class _Starts(NamedTuple):
    """How the strings of a set begin, in as much detail as a conflict on one given token needs."""

    empty: bool = False
    """It holds the empty string."""
    first: int = 0
    """The first tokens, as bits."""
    alone: bool = False
    """It holds the given token by itself."""
    second: int = 0
    """The tokens that come second where the given token is first."""

    def either(self, other: _Starts) -> _Starts:
        return _Starts(self[0] or other[0], self[1] | other[1], self[2] or other[2], self[3] | other[3])

    def then(self, other: _Starts) -> _Starts:
        return _Starts(
            self.empty and other.empty,
            self.first | (other.first if self.empty else 0),
            (self.alone and other.empty) or (self.empty and other.alone),
            self.second | (other.first if self.alone else 0) | (other.second if self.empty else 0),
        )


_Goto = tuple[int, int]
"""A state and a nonterminal that leads out of it."""
_Lookaheads = dict[tuple[int, int], _Starts]
"""By state and action: what the rest of the input may look like when that action is right."""


class _Builder:
    def __init__(self, numbering: Numbering) -> None:
        self.numbering, self.work = numbering, 0
        # One more head and rule wrap the start symbol. The input is followed by two end marks.
        self.top = ~len(numbering.heads)
        self.bodies = [*numbering.bodies, (~0, END)]
        self.rules = {~head: numbering.rules_of(head) for head in range(len(numbering.heads))}
        self.rules[self.top] = range(len(numbering.bodies), len(self.bodies))
        self.width = len(numbering.terminals) + len(numbering.heads)
        self.moves = self._automaton()

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > _MAX_WORK:
            raise _NoTables

    def _automaton(self) -> list[dict[int, int]]:
        """The LR(0) states, each as its moves by symbol."""
        kernels = [frozenset({(len(self.bodies) - 1, 0)})]
        numbers, moves = {kernels[0]: 0}, []
        for kernel in kernels:
            items, advanced = sorted(kernel), defaultdict[int, list[tuple[int, int]]](list)
            for rule, dot in items:
                if dot < len(self.bodies[rule]):
                    symbol = self.bodies[rule][dot]
                    if symbol < 0 and symbol not in advanced:
                        items += [(own, 0) for own in self.rules[symbol]]
                    advanced[symbol].append((rule, dot + 1))
            self.spend(len(items))
            row = {}
            for symbol, target in zip(advanced, map(frozenset, advanced.values())):
                row[symbol] = numbers.setdefault(target, len(kernels))
                if row[symbol] == len(kernels):
                    kernels.append(target)
            moves.append(row)
            if len(kernels) * self.width > _MAX_CELLS:
                raise _NoTables
        return moves

    def _suffixes(self, token: int) -> list[list[_Starts]]:
        """How each rule's body begins from each place on."""
        starts = {head: _Starts() for head in self.rules}
        starts |= {t: _Starts(first=1 << t, alone=t == token) for t in range(len(self.numbering.terminals))}
        suffixes: list[list[_Starts]] = [[] for _ in self.bodies]
        changed = True
        while changed:
            changed = False
            for head, rules in reversed(self.rules.items()):
                before = starts[head]
                for rule in rules:
                    row = [_Starts(empty=True)]
                    for symbol in reversed(self.bodies[rule]):
                        row.append(starts[symbol].then(row[-1]))
                    self.spend(len(row))
                    suffixes[rule], starts[head] = row[::-1], starts[head].either(row[-1])
                changed |= starts[head] != before
        return suffixes

    def _paths(self, goto: _Goto) -> Iterator[tuple[int, int, int]]:
        """Each `(rule, dot, state)` on the way through the rules of a nonterminal, from where it begins."""
        for rule in self.rules[goto[1]]:
            state = goto[0]
            self.spend(len(self.bodies[rule]) + 1)
            for dot, symbol in enumerate(self.bodies[rule]):
                yield rule, dot, state
                state = self.moves[state][symbol]
            yield rule, len(self.bodies[rule]), state

    def _lookaheads(self, token: int) -> _Lookaheads:
        suffixes = self._suffixes(token)
        follows: dict[_Goto, _Starts] = defaultdict(_Starts)
        follows[0, self.top] = _Starts(first=1 << END)
        found: _Lookaheads = defaultdict(_Starts)
        stale = {(0, self.top): None}
        while stale:
            del stale[goto := next(iter(stale))]
            for rule, dot, state in self._paths(goto):
                body, follow = self.bodies[rule], follows[goto]
                if dot == len(body):
                    found[state, ~rule] = found[state, ~rule].either(follow)
                elif body[dot] >= 0:
                    shift = state, self.moves[state][body[dot]]
                    found[shift] = found[shift].either(suffixes[rule][dot].then(follow))
                else:
                    inner = state, body[dot]
                    grown = follows[inner].either(suffixes[rule][dot + 1].then(follow))
                    if grown != follows[inner]:
                        follows[inner], stale[inner] = grown, None
        return found

    def tables(self) -> Tables:
        terminals = len(self.numbering.terminals)
        actions = np.zeros((len(self.moves), self.width), np.int32)
        for state, moves in enumerate(self.moves):
            for symbol, target in moves.items():
                if symbol < 0:
                    actions[state, terminals + ~symbol] = target
        conflicts: dict[int, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
        for (state, action), starts in self._lookaheads(END).items():
            for token in self._members(starts.first):
                if rival := int(actions[state, token]):
                    conflicts[token][state] |= {rival, action}
                actions[state, token] = action

        rows: list[np.ndarray] = []
        for token, states in conflicts.items():
            lookaheads = self._lookaheads(token)
            for state, rivals in states.items():
                actions[state, token] = LOOK_FURTHER + len(actions) + len(rows)
                rows.append(row := np.zeros(self.width, np.int32))
                for action in rivals:
                    seconds = self._members(lookaheads[state, action].second)
                    if row[seconds].any() or (len(actions) + len(rows)) * self.width > _MAX_CELLS:
                        raise _NoTables
                    row[seconds] = action
        sizes = np.array([len(body) for body in self.bodies], np.int32)
        return Tables(np.vstack([actions, *rows]) if rows else actions, sizes, 2 if rows else 1)

    def _members(self, bits: int) -> list[int]:
        self.spend(bits.bit_count())
        members = []
        while bits:
            members.append(bits.bit_length() - 1)
            bits ^= 1 << members[-1]
        return members
