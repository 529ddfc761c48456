"""Strings to steps, and steps to dense arrays."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, Rows, allocate, offsets_of, to_numpy
from feedline.errors import BadRows
from feedline.grammar.faults import explain_string
from feedline.grammar.machine import Machine, new_faults
from feedline.kernels.grammar_encode import encode_rows, finish_row, tokenise_row
from feedline.kernels.grammar_expand import expand_rows
from feedline.kernels.grammar_walk import ENCODE, OK

_STEPS_AT_ONCE = 1 << 19


class Steps(NamedTuple):
    """Row `i` has the steps `ends[i]:ends[i + 1]`: the column chosen, and the alternatives allowed, as bits."""

    ends: Rows
    columns: Array
    allowed: Array


def step_types(machine: Machine) -> tuple[np.dtype, np.dtype]:
    """The narrowest types for columns and for sets of alternatives."""
    widest = min(64, max(machine.numbering.group_sizes))
    return np.min_scalar_type(machine.width - 1), np.min_scalar_type((1 << widest) - 1)


def rows_at_once(machine: Machine) -> int:
    return _STEPS_AT_ONCE // machine.max_steps


def to_steps(machine: Machine, strings: pa.Array) -> Steps:
    """Raises `BadRows` with every string that is refused."""
    text, offsets = np.frombuffer(strings.buffers()[2] or b"", np.uint8), offsets_of(strings).view()
    text.flags.writeable = offsets.flags.writeable = False  # Numba compiles anew for each kind of array.
    count, size = len(strings), rows_at_once(machine)
    room = min(count, size) * machine.max_steps
    columns, allowed = allocate((room,), np.uint16), allocate((room,), np.int64)
    column_type, allowed_type = step_types(machine)
    walks, all_ends = machine.new_walk(ENCODE), np.zeros(count + 1, np.int64)
    column_parts, allowed_parts = [np.empty(0, column_type)], [np.empty(0, allowed_type)]
    reasons: dict[int, str | tuple[str, int]] = {}
    for start in range(0, count, size):
        part = offsets[start : start + size + 1]
        ends, faults = np.zeros(len(part), np.int64), new_faults(len(part) - 1)
        _encode(machine, walks, text, part, (ends, columns, allowed, faults))
        for row in np.flatnonzero(faults[:, 0]).tolist():
            reasons[start + row] = explain_string(
                machine, faults[row].tolist(), text[part[row] : part[row + 1]].data
            )
        all_ends[start : start + len(part)] = all_ends[start] + ends
        column_parts.append(columns[: ends[-1]].astype(column_type))
        allowed_parts.append(allowed[: ends[-1]].astype(allowed_type))
    if strings.null_count:
        nulls = np.flatnonzero(to_numpy(strings.is_null())[0]).tolist()
        reasons |= dict.fromkeys(nulls, "expected a string, found null")
    if reasons:
        raise BadRows(dict(sorted(reasons.items())))
    return Steps(all_ends, _joined(column_parts), _joined(allowed_parts))


def _joined(parts: list[Array]) -> Array:
    return np.concatenate(parts, out=allocate((sum(map(len, parts)),), parts[0].dtype))


def _encode(machine: Machine, walks: Array, text: Array, offsets: Rows, out: tuple[Array, ...]) -> None:
    lexicon, tables = (machine.lexicon.classes, machine.lexicon.trie, machine.spaces), machine.tables
    if tables:
        encode_rows(walks, machine.address, text, offsets, *lexicon, tables.actions, tables.sizes, *out)
        return
    for row in range(len(offsets) - 1):
        count = tokenise_row(walks, text, offsets[row], offsets[row + 1], *lexicon)
        if walks[0]["fault"] == OK:
            machine.earley.parse(walks[0], count)
        finish_row(walks, machine.address, row, *out)


def new_dense(machine: Machine, rows: int) -> tuple[Array, Array]:
    shape = rows, machine.max_steps, machine.width
    return allocate(shape, np.int8), allocate(shape, np.int8)


def fill_dense(machine: Machine, steps: Steps, x: Array, masks: Array) -> None:
    numbering, (ends, columns, allowed) = machine.numbering, steps
    arrays = ends.astype(np.int64), columns.astype(np.uint16), allowed.astype(np.int64)
    if (row := expand_rows(*arrays, numbering.spans, numbering.rule_column, x, masks)) >= 0:
        if (count := ends[row + 1] - ends[row]) > machine.max_steps:
            raise BadRows({row: f"too long: it has {count} steps, and max_steps is {machine.max_steps}"})
        raise BadRows({row: "these steps were not made with this grammar"})
