"""A walk: one visit to every node of one parse tree, which states the decisions allowed at each.

The same walk encodes (the tree is given), decodes (the steps are given) and samples (the steps are drawn);
in the last two the tree grows as it is visited. All state, the grammar included, is one record of a fixed
type, so calls pass a single pointer and a new grammar needs no new compilation.

Rules are numbered head by head here, and mapped to columns only when a step is recorded. A *group* is a
head's alternatives, or a run of extra columns. Sets of alternatives are bits, and all from 63 on share one.
"""

import math
from typing import Any

import numpy as np
from numba import int64

from feedline.kernels.grammar_compile import part
from feedline.kernels.memory import load32

Walk = Any
CAPACITY = 1 << 16
"""Tokens, nodes and steps of one string; rules and symbols of one grammar."""
MEMORY = 64
ROOT, ANY, UNKNOWN = 0, -1, -1
_VISITED = -1

ENCODE, DECODE, SAMPLE = range(3)
BY_LOGITS, SHORTEST, UNIFORM = range(3)
OK, BAD_CHARACTER, BAD_TOKEN, AMBIGUOUS, TOO_HARD, TOO_BIG, TOO_LONG = range(7)
NOT_ALLOWED, REFUSED, TOO_FEW, TOO_MANY, MISUSE = range(7, 12)

_SETTINGS = "mode max_steps max_nodes skip_forced option heads width"
FAULT = "fault where group wanted allowed steps"
_PROGRESS = "nodes unvisited given policy random logits"
_GRAMMAR = "group_start rule_head rule_column rule_cost column_rule child_start child_head"
_TREE = "rule head first start early"
_STACKS = "tokens token_start pending stack stack_start stack_rule stack_first"
WALK = np.dtype(
    [(name, np.int64) for name in f"{_SETTINGS} {FAULT} {_PROGRESS}".split()]
    + [("memory", np.int64, MEMORY), ("group_bits", np.int64, CAPACITY), ("masks", np.int64, CAPACITY)]
    # The odd length keeps the arrays from competing for the same sets of the processor's cache.
    + [(name, np.int32, CAPACITY + 112) for name in f"{_GRAMMAR} {_TREE} {_STACKS} columns".split()],
    align=True,
)


class Stop(Exception):
    """Ends a walk. The cause is in `walk.fault`."""


@part
def _stop(walk: Walk, fault: int, node: int) -> None:
    walk.fault = fault
    walk.where = walk.start[node] if walk.mode == ENCODE and fault != MISUSE else UNKNOWN
    raise Stop


@part
def refuse(walk: Walk, node: int, reason: int = 0) -> None:
    """Reject the string at `node`. `reason` is a key of the constraints' `reasons`."""
    _head(walk, node)
    walk.wanted = reason
    _stop(walk, REFUSED, node)


@part
def _head(walk: Walk, node: int) -> int:
    if not 0 <= node < walk.nodes:
        _stop(walk, MISUSE, ROOT)
    return walk.head[node]


@part
def child(walk: Walk, node: int, index: int) -> int:
    """The `index`-th nonterminal of the rule chosen at `node`."""
    if _head(walk, node) == _VISITED:
        rule = walk.rule[node]
        if 0 <= index < walk.child_start[rule + 1] - walk.child_start[rule]:
            return walk.first[node] + index
    _stop(walk, MISUSE, node)
    return ROOT


@part
def peek(walk: Walk, node: int) -> int:
    """The alternative that the string takes at an unvisited `node`, or -1 if there is no string yet."""
    head = _head(walk, node)
    if head == _VISITED:
        _stop(walk, MISUSE, node)
    return walk.rule[node] - walk.group_start[head] if walk.mode == ENCODE else UNKNOWN


@part
def _add_node(walk: Walk, head: int) -> int:
    node = walk.nodes
    if node >= walk.max_nodes:
        _stop(walk, TOO_BIG, ROOT)
    walk.head[node], walk.early[node] = head, UNKNOWN
    walk.nodes += 1
    walk.unvisited += 1
    return node


@part
def _grow(walk: Walk, node: int, rule: int) -> None:
    walk.rule[node], walk.first[node] = rule, walk.nodes
    early = walk.early[node]
    for index in range(walk.child_start[rule], walk.child_start[rule + 1]):
        head = walk.child_head[index]
        new = _add_node(walk, head)
        if early != UNKNOWN and walk.head[early] == _VISITED and walk.rule_head[walk.rule[early]] == head:
            walk.rule[new], walk.first[new], walk.head[new] = walk.rule[early], walk.first[early], _VISITED
            walk.unvisited -= 1
            early = UNKNOWN
    if early != UNKNOWN:
        _stop(walk, MISUSE, node)


@part
def ahead(walk: Walk, node: int, index: int) -> int:
    """A child to visit before `node` itself: the `index`-th of its first alternative, which all must have."""
    peek(walk, node)
    rule = walk.group_start[walk.head[node]]
    if 0 <= index < walk.child_start[rule + 1] - walk.child_start[rule]:
        head = walk.child_head[walk.child_start[rule] + index]
        if walk.mode != ENCODE:
            early = _add_node(walk, head)
            walk.early[node] = early
            return early
        rule = walk.rule[node]
        for place in range(walk.child_start[rule], walk.child_start[rule + 1]):
            if walk.child_head[place] == head:
                return walk.first[node] + place - walk.child_start[rule]
    _stop(walk, MISUSE, node)
    return ROOT


@part
def force(walk: Walk, node: int, alternative: int) -> None:
    """Visit `node` without a step: only `alternative` will do."""
    written, head = peek(walk, node), walk.head[node]
    rule = walk.group_start[head] + alternative
    if alternative < 0 or rule >= walk.group_start[head + 1]:
        _stop(walk, MISUSE, node)
    if written == UNKNOWN:
        _grow(walk, node, rule)
    elif written != alternative:
        walk.group, walk.wanted, walk.allowed = head, written, 1 << min(alternative, 63)
        _stop(walk, NOT_ALLOWED, node)
    walk.head[node] = _VISITED
    walk.unvisited -= 1


@part
def _uniform(walk: Walk) -> float:
    """The next number of SplitMix64, strictly between 0 and 1."""
    bits = np.uint64(walk.random) + np.uint64(0x9E3779B97F4A7C15)
    walk.random = bits
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (float((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52


@part
def _draw(walk: Walk, first: int, count: int, allowed: int, silent: bool) -> int:
    """One allowed alternative, with the odds of the softmax of the policy's scores, in a single pass."""
    drawn, top, total = UNKNOWN, -math.inf, 0.0
    for alternative in range(count):
        if not allowed >> min(alternative, 63) & 1:
            continue
        score = 0.0
        if walk.policy == SHORTEST:
            score = -1000.0 * walk.rule_cost[first + alternative]
        elif walk.policy == BY_LOGITS and not silent:
            place = walk.steps * walk.width + walk.rule_column[first + alternative]
            score = float(np.uint32(load32(walk.logits + 4 * place)).view(np.float32))
        if score > top:
            total, top = total * math.exp(top - score), score
        weight = 1.0 if score == top else math.exp(score - top)
        total += weight
        if weight == total or _uniform(walk) * total < weight:
            drawn = alternative
    return drawn


@part
def _step(walk: Walk, node: int, group: int, allowed: int, wanted: int) -> int:
    allowed &= walk.group_bits[group]
    first, step = walk.group_start[group], walk.steps
    count = walk.group_start[group + 1] - first
    silent = walk.skip_forced != 0 and allowed >= 0 and allowed & (allowed - 1) == 0
    if not silent and step >= (walk.max_steps if walk.mode == SAMPLE else CAPACITY):
        _stop(walk, TOO_LONG, node)
    if walk.mode != ENCODE:
        if not silent and step < walk.given:
            wanted = walk.column_rule[walk.columns[step]] - first
        elif silent or walk.mode == SAMPLE:
            wanted = _draw(walk, first, count, allowed, silent)
        else:
            _stop(walk, TOO_FEW, node)
    if not (0 <= wanted < count and allowed >> min(wanted, 63) & 1):
        walk.group, walk.wanted, walk.allowed = group, wanted, allowed
        _stop(walk, NOT_ALLOWED, node)
    if not silent:
        walk.columns[step], walk.masks[step] = walk.rule_column[first + wanted], allowed
        walk.steps += 1
    return wanted


@part
def choose(walk: Walk, node: int, allowed: int) -> int:
    """Visit `node` with a step among the `allowed` alternatives of its head. Returns the one taken."""
    written = peek(walk, node)
    alternative = _step(walk, node, int64(walk.head[node]), allowed, written)
    force(walk, node, alternative)
    return alternative


@part
def decide(walk: Walk, node: int, allowed: int, written: int) -> int:
    """A step among the extra columns. `written` is the string's own choice; `node` is where it shows."""
    _head(walk, node)
    return _step(walk, node, walk.heads, allowed, written)


@part
def free(walk: Walk, node: int) -> None:
    """Visit all of the tree under `node` in pre-order, with every alternative allowed."""
    pending, top = walk.pending, 0
    pending[0] = node
    while top >= 0:
        node = int64(pending[top])  # A narrower integer would have every callee compiled again.
        choose(walk, node, ANY)
        rule = walk.rule[node]
        count = walk.child_start[rule + 1] - walk.child_start[rule]
        for index in range(count):
            pending[top + index] = walk.first[node] + count - 1 - index
        top += count - 1
