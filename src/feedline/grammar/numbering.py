"""A grammar in numbers, as the parsers and the kernels see it."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from feedline.errors import RecordError
from feedline.grammar.rules import Grammar, Rule, is_terminal
from feedline.kernels.grammar_walk import CAPACITY


class Numbering:
    """The rules that can derive a string, head by head, followed by one group of extra columns.

    In `bodies` a terminal is its number, from 1, and a nonterminal is `~head`. Head 0 is the start symbol.
    """

    def __init__(self, grammar: Grammar, extra: Sequence[str]) -> None:
        costs = _smallest_trees(grammar.rules)
        groups: dict[str, list[Rule]] = {rule.head: [] for rule in grammar.rules}
        for rule in grammar.rules:
            if rule.column in costs:
                groups[rule.head].append(rule)
        if not groups[(start := grammar.rules[0]).head]:
            undefined = {s for rule in grammar.rules for s in rule.body if not is_terminal(s)} - set(groups)
            hint = f"; these have no rules: {sorted(undefined)[:8]}" if undefined else ""
            reason = f"the start symbol {start.head!r} derives no string{hint}"
            raise RecordError(reason, grammar.file, start.line)

        self.heads = [head for head, rules in groups.items() if rules]
        self.rules = [rule for rules in groups.values() for rule in rules]
        quoted = dict.fromkeys(s for rule in grammar.rules for s in rule.body if is_terminal(s))
        self.terminals = ["", *(symbol[1:-1] for symbol in quoted)]
        numbers = {s: n for n, s in enumerate(quoted, 1)} | {h: ~n for n, h in enumerate(self.heads)}
        self.bodies = [tuple(numbers[symbol] for symbol in rule.body) for rule in self.rules]
        self.rule_head = [~numbers[rule.head] for rule in self.rules]
        self.rule_cost = [min(costs[rule.column], CAPACITY) for rule in self.rules] + [0] * len(extra)
        self.group_sizes = [*(len(groups[head]) for head in self.heads), len(extra)]
        self.group_start = [0, *accumulate(self.group_sizes)]

        by_column = sorted(grammar.rules, key=lambda rule: rule.column)
        self.labels = (*map(str, by_column), *extra, "padding")
        self.rule_column = np.array(
            [*(rule.column for rule in self.rules), *range(len(by_column), len(self.labels) - 1)], np.uint16
        )

    def rules_of(self, group: int) -> range:
        return range(self.group_start[group], self.group_start[group + 1])

    @cached_property
    def walk_tables(self) -> dict[str, np.ndarray]:
        """The fields of the walk's record that describe the grammar."""
        children = [[~symbol for symbol in body if symbol < 0] for body in self.bodies]
        column_rule = np.full(len(self.labels), -1)
        column_rule[self.rule_column] = np.arange(len(self.rule_column))
        tables = {
            "group_start": self.group_start,
            "group_bits": [(1 << size) - 1 if size < 64 else -1 for size in self.group_sizes],
            "rule_head": self.rule_head,
            "rule_column": self.rule_column,
            "rule_cost": self.rule_cost,
            "column_rule": column_rule,
            "child_start": [0, *accumulate(map(len, children))],
            "child_head": [head for heads in children for head in heads],
        }
        return {name: np.array(table, np.int64) for name, table in tables.items()}

    @cached_property
    def symbols(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each rule's body starts, and all bodies in a row."""
        starts = np.array([0, *accumulate(map(len, self.bodies))], np.int32)
        return starts, np.array([symbol for body in self.bodies for symbol in body], np.int32)

    @cached_property
    def spans(self) -> np.ndarray:
        """For each column but padding: the first rule of its group, the group's size, and its own place."""
        spans = np.zeros((len(self.labels) - 1, 3), np.uint16)
        for group, size in enumerate(self.group_sizes):
            for place, rule in enumerate(self.rules_of(group)):
                spans[self.rule_column[rule]] = rule - place, size, place
        return spans


def _smallest_trees(rules: Sequence[Rule]) -> dict[int, int]:
    """The fewest nodes in a tree that starts with each rule, by column. Rules with no tree are left out."""
    users: dict[str, list[int]] = defaultdict(list)
    for index, rule in enumerate(rules):
        for symbol in rule.body:
            users[symbol].append(index)
    missing = [sum(not is_terminal(symbol) for symbol in rule.body) for rule in rules]
    costs, settled = [1] * len(rules), set()
    ready = [(1, index) for index, count in enumerate(missing) if not count]
    while ready:
        cost, index = heapq.heappop(ready)
        if (head := rules[index].head) in settled:
            continue
        settled.add(head)
        for user in users[head]:
            costs[user] = min(costs[user] + cost, CAPACITY)
            missing[user] -= 1
            if not missing[user]:
                heapq.heappush(ready, (costs[user], user))
    return {rule.column: cost for rule, cost, count in zip(rules, costs, missing) if not count}
