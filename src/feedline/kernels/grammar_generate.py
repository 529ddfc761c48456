"""Steps or logits to strings: grow a tree by the walk, and write out its terminals."""

from typing import Any

from feedline.kernels.compile import kernel
from feedline.kernels.grammar_compile import part
from feedline.kernels.grammar_run import note_fault, run_walk
from feedline.kernels.grammar_walk import BY_LOGITS, DECODE, MISUSE, OK, ROOT, SHORTEST, TOO_MANY, Walk

DRAWS = 8
"""Whole draws that are tried before one is cut back."""


@part
def _write(walk: Walk, symbol_start: Any, symbols: Any, tokens: Any, end: int) -> int:
    """Append the tree's terminals (the symbols above 0) to `tokens`. Returns the new end, or -1 if it is full."""
    next_symbol, last_symbol, next_child = walk.stack, walk.stack_start, walk.stack_first
    top, node = -1, ROOT
    while True:
        if node >= 0:
            top += 1
            rule = walk.rule[node]
            next_symbol[top], last_symbol[top] = symbol_start[rule], symbol_start[rule + 1]
            next_child[top], node = walk.first[node], -1
        if next_symbol[top] == last_symbol[top]:
            top -= 1
            if top < 0:
                return end
            continue
        symbol = symbols[next_symbol[top]]
        next_symbol[top] += 1
        if symbol < 0:
            node = next_child[top]
            next_child[top] += 1
        elif end == len(tokens):
            return -1
        else:
            tokens[end] = symbol
            end += 1


@part
def _sample(walk: Walk, address: int, policy: int) -> None:
    walk.policy, walk.given = policy, 0
    for _ in range(DRAWS):
        if run_walk(walk, address) or walk.fault == MISUSE:
            return
    # Keep less and less of the last draw. A try overwrites only steps that the next one leaves out.
    walk.policy, walk.given, cut = SHORTEST, walk.steps, 1
    while walk.given:
        walk.given = max(0, walk.given - cut)
        cut *= 2
        if run_walk(walk, address) or walk.fault == MISUSE:
            return


@kernel
def generate_rows(
    walks: Any,
    address: int,
    row: int,
    given: Any,
    per_row: Any,
    seeds: Any,
    policy: int,
    symbol_start: Any,
    symbols: Any,
    ends: Any,
    tokens: Any,
    faults: Any,
) -> int:
    """From `row` on, until `tokens` is full; returns the next row to do.

    Decoding reads `given[i, :per_row[i]]`. Sampling reads `seeds[i]` and the floats at the address `per_row[i]`.
    """
    walk = walks[0]
    while row < len(faults):
        if walk.mode == DECODE:
            walk.policy, walk.given = BY_LOGITS, per_row[row]
            for step in range(walk.given):
                walk.columns[step] = given[row, step]
            if run_walk(walk, address) and walk.steps < walk.given:
                walk.fault = TOO_MANY
        else:
            walk.logits, walk.random = per_row[row], seeds[row]
            _sample(walk, address, policy)
        end = ends[row]
        if walk.fault == OK:
            end = _write(walk, symbol_start, symbols, tokens, end)
            if end < 0:
                break
        else:
            note_fault(walk, faults, row)
        ends[row + 1] = end
        row += 1
    return row
