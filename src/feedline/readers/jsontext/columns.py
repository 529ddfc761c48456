"""Grids of JSON values to Arrow columns."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array
from feedline.batch.retype import retype
from feedline.batch.types import plain_type
from feedline.kernels.json_tape import ESCAPED
from feedline.readers.cells.cells import validity
from feedline.readers.cells.convert import Rule as CellRule
from feedline.readers.cells.convert import Tensors, convert
from feedline.readers.cells.faults import Fault
from feedline.readers.jsontext.records import ANY_KIND, KIND_NAMES, LENGTH_SHIFT, Grid, Node, Records
from feedline.readers.jsontext.shapes import Rule
from feedline.source.partition import WrongGuess


class Builder:
    """If `faults` is not empty afterwards, the columns are of no use. A fault's column is an index of `paths`."""

    def __init__(self, records: Records, guessed: bool, unwanted: Collection[str]) -> None:
        self.records, self.guessed, self.unwanted = records, guessed, unwanted
        self.faults: list[Fault] = []
        self.paths: list[str] = []

    def columns(
        self, grid: Grid | None, count: int, rules: Mapping[str, Rule], path: str | None, closed: bool = False
    ) -> dict[str, pa.Array]:
        """A column for each rule. `path` is None for the records' own fields. `closed` keys were declared."""
        grid = self._with_every_field(grid, count, rules)
        nodes = {node.name: node for node in grid.nodes}
        paths = [
            node.name if path is None else f"{path}.{node.name}" if node.name else path for node in grid.nodes
        ]
        cells: dict[int, CellRule] = {}
        order, faults, arrays = list(rules), [], {}
        for node in grid.nodes:
            if path is None and node.name in self.unwanted:
                continue
            rule = rules.get(node.name)
            if rule is None or node.kinds & ANY_KIND & ~rule.kinds:
                if self.guessed and not (rule.declared if rule else closed):
                    raise WrongGuess
                kinds = rule.kinds if rule else 0
                if len(rows := np.flatnonzero(grid.kinds[:, node.column] & ANY_KIND & ~kinds)):
                    expected = grid.cells.expected(KIND_NAMES.get(kinds, "no value"), node.column)
                    faults.append(Fault(node.column, rows, expected))
            if rule is None:
                continue
            if isinstance(rule.cell, Tensors) and rule.cell.count is not None:
                cells[node.column] = replace(rule.cell, count=nodes[order[rule.cell.count]].column)
            elif rule.cell:
                cells[node.column] = rule.cell
            else:
                arrays[node.column] = self._nested(grid, node, rule, paths[node.column], faults)
        escaped = any(
            grid.nodes[column].kinds & ESCAPED for column, rule in cells.items() if isinstance(rule, Tensors)
        )
        arrays |= convert(grid.cells, cells, self.guessed, faults, escaped)
        for fault in faults:
            self._note(fault, grid, paths[fault.column], path is None)
        return {name: arrays[nodes[name].column] for name in rules if nodes[name].column in arrays}

    def _with_every_field(self, grid: Grid | None, count: int, rules: Mapping[str, Rule]) -> Grid:
        if grid is None:
            cells = replace(self.records.root.cells, spans=np.empty((count, 0, 2), np.int32))
            grid = Grid(cells, np.empty((count, 0), np.int32), [])
        present = {node.name for node in grid.nodes}
        if not (absent := [name for name in rules if name not in present]):
            return grid
        spans = np.concatenate([grid.cells.spans, np.zeros((count, len(absent), 2), np.int32)], 1)
        kinds = np.concatenate([grid.kinds, np.zeros((count, len(absent)), np.int32)], 1)
        added = [Node(0, name, column) for column, name in enumerate(absent, len(present))]
        return Grid(replace(grid.cells, spans=spans), kinds, grid.nodes + added)

    def _nested(self, grid: Grid, node: Node, rule: Rule, path: str, faults: list[Fault]) -> pa.Array:
        kinds, count, plain = grid.kinds[:, node.column], len(grid.cells), plain_type(rule.type)
        valid = None if kinds.all() else validity(kinds != 0)
        if rule.items is None:
            buffers, kind = [valid], plain
            children = self.columns(node.fields, count, rule.fields or {}, path, rule.declared)
        else:
            lengths, offsets = kinds >> LENGTH_SHIFT, np.zeros(count + 1, np.int64)
            np.cumsum(lengths, out=offsets[1:])
            buffers, kind = [valid, pa.py_buffer(offsets)], pa.large_list(rule.items.type)
            children = self.columns(node.items, int(offsets[-1]), {"": rule.items}, path)
            if pa.types.is_fixed_size_list(plain) and len(
                rows := np.flatnonzero((lengths != plain.list_size) & (kinds != 0))
            ):
                faults.append(
                    Fault(
                        node.column,
                        rows,
                        lambda row: f"expected {plain.list_size} items, found {lengths[row]}",
                    )
                )
        if faults or self.faults:
            return pa.nulls(count)
        array = pa.Array.from_buffers(kind, count, buffers, children=list(children.values()))
        return array if kind == rule.type else retype(array, rule.type)

    def _note(self, fault: Fault, grid: Grid, path: str, at_top: bool) -> None:
        """Blame the records that a grid's bad rows lie in."""
        owners = fault.rows
        if not at_top:
            owners = (
                np.searchsorted(self.records.starts, grid.cells.spans[fault.rows, fault.column, 0], "right")
                - 1
            )
        self.faults.append(Fault(len(self.paths), owners, partial(_reason, fault.reason, fault.rows, owners)))
        self.paths.append(path)


def _reason(reason: Callable[[int], str], rows: Array, owners: Array, record: int) -> str:
    return reason(int(rows[np.searchsorted(owners, record)]))
