"""Strings to steps: a longest-match tokeniser, a table-driven LR parser, and the walk over its tree."""

from typing import Any

from feedline.kernels.compile import kernel
from feedline.kernels.grammar_compile import part
from feedline.kernels.grammar_run import note_fault, run_walk
from feedline.kernels.grammar_walk import (
    BAD_CHARACTER,
    BAD_TOKEN,
    CAPACITY,
    OK,
    ROOT,
    TOO_BIG,
    TOO_LONG,
    UNKNOWN,
    Walk,
)

END = 0
"""The token after the last. Terminals count from 1."""
LOOK_FURTHER = 1 << 30
"""An action is 0 (error), a state to shift to, `~rule` to reduce, or this plus the row of the second token."""


@part
def _is_space(byte: int) -> bool:
    return byte == 32 or 9 <= byte <= 13


@part
def _tokenise(walk: Walk, text: Any, start: int, stop: int, classes: Any, trie: Any, spaces: bool) -> int:
    """Returns the number of tokens. `trie[state, class]` is the next state; `trie[state, -1]` a terminal."""
    walk.fault = OK
    tokens, token_start, terminal_column = walk.tokens, walk.token_start, trie.shape[1] - 1
    at, count = start, 0
    while stop > at and _is_space(text[stop - 1]):
        stop -= 1
    while at < stop and _is_space(text[at]):
        at += 1
    while at < stop:
        state, token, ahead, after = 0, END, at, at + 1
        while ahead < stop:
            state = trie[state, classes[text[ahead]]]
            if not state:
                break
            ahead += 1
            if trie[state, terminal_column]:
                token, after = trie[state, terminal_column], ahead
        if token != END and count < CAPACITY:
            tokens[count], token_start[count] = token, at - start
            count += 1
        elif token != END or not (spaces and _is_space(text[at])):
            walk.fault, walk.where = TOO_BIG if token != END else BAD_CHARACTER, at - start
            break
        at = after
    tokens[count], tokens[count + 1] = END, END
    token_start[count], token_start[count + 1] = stop - start, stop - start
    return count


@part
def _parse(walk: Walk, actions: Any, sizes: Any) -> None:
    """Build the tree of the tokens. A row of `actions` has the tokens first and then the heads.

    Finished nodes wait on a stack of their own, and get their place when their parent is reduced. So
    siblings are neighbours, as they are when a tree grows from its root.
    """
    states, starts, waiting_start = walk.stack, walk.stack_start, walk.pending
    first_head = actions.shape[1] - walk.heads
    top, waiting, at, nodes, state = 0, 0, 0, 1, 0
    states[0] = 0
    while True:
        token = walk.tokens[at]
        action, seen = actions[state, token], at
        if action >= LOOK_FURTHER:
            action, seen = actions[action - LOOK_FURTHER, walk.tokens[at + 1]], at + 1
        if action == 0 or top >= CAPACITY:
            walk.fault, walk.where = TOO_BIG if action else BAD_TOKEN, walk.token_start[seen]
            walk.wanted = walk.tokens[seen]
            return
        if action > 0 and token != END:
            top += 1
            state, starts[top] = action, walk.token_start[at]
            at += 1
        else:
            # Shifting the end accepts: the one node that waits is the root.
            rule = ~action
            count = 1 if action > 0 else walk.child_start[rule + 1] - walk.child_start[rule]
            first = ROOT if action > 0 else nodes
            if first + count > walk.max_nodes:
                walk.fault, walk.where = TOO_BIG, walk.token_start[at]
                return
            waiting -= count
            for index in range(count):
                placed = walk.stack_rule[waiting + index]
                walk.rule[first + index], walk.head[first + index] = placed, walk.rule_head[placed]
                walk.first[first + index] = walk.stack_first[waiting + index]
                walk.start[first + index] = waiting_start[waiting + index]
            if action > 0:
                walk.nodes = nodes
                return
            nodes += count
            top += 1 - sizes[rule]
            if not sizes[rule]:
                starts[top] = walk.token_start[at]
            walk.stack_rule[waiting], walk.stack_first[waiting] = rule, first
            waiting_start[waiting] = starts[top]
            waiting += 1
            state = actions[states[top - 1], first_head + walk.rule_head[rule]]
        states[top] = state


@part
def _finish(walk: Walk, address: int, row: int, ends: Any, columns: Any, masks: Any, faults: Any) -> None:
    if walk.fault == OK and run_walk(walk, address) and walk.steps > walk.max_steps:
        walk.fault, walk.where = TOO_LONG, UNKNOWN
    end = ends[row]
    if walk.fault == OK:
        for step in range(walk.steps):
            columns[end + step], masks[end + step] = walk.columns[step], walk.masks[step]
        end += walk.steps
    else:
        note_fault(walk, faults, row)
    ends[row + 1] = end


@kernel
def encode_rows(
    walks: Any,
    address: int,
    text: Any,
    offsets: Any,
    classes: Any,
    trie: Any,
    spaces: bool,
    actions: Any,
    sizes: Any,
    ends: Any,
    columns: Any,
    masks: Any,
    faults: Any,
) -> None:
    """The steps of row `i` go to `ends[i]:ends[i + 1]` of `columns` and `masks`, or its fault to `faults[i]`."""
    walk = walks[0]
    for row in range(len(offsets) - 1):
        _tokenise(walk, text, offsets[row], offsets[row + 1], classes, trie, spaces)
        if walk.fault == OK:
            _parse(walk, actions, sizes)
        _finish(walk, address, row, ends, columns, masks, faults)


@kernel
def tokenise_row(walks: Any, text: Any, start: int, stop: int, classes: Any, trie: Any, spaces: bool) -> int:
    """The part of `encode_rows` before the parser, for a grammar that has no tables."""
    return _tokenise(walks[0], text, start, stop, classes, trie, spaces)


@kernel
def finish_row(walks: Any, address: int, row: int, ends: Any, columns: Any, masks: Any, faults: Any) -> None:
    """The part of `encode_rows` after the parser."""
    _finish(walks[0], address, row, ends, columns, masks, faults)
