"""Decisions or logits to strings."""

from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, from_numpy
from feedline.batch.frameworks import as_numpy
from feedline.errors import BadRows, DataError, UsageError
from feedline.grammar.encoding import to_steps
from feedline.grammar.faults import explain
from feedline.grammar.machine import Machine, new_faults
from feedline.kernels.grammar_generate import generate_rows
from feedline.kernels.grammar_walk import BY_LOGITS, DECODE, SAMPLE, SHORTEST, UNIFORM

_ROUNDS = (*[BY_LOGITS] * 4, *[SHORTEST] * 4, *[UNIFORM] * 24)
"""A row goes on to another round only if even its shortest completion fails, or does not read back."""


def as_dense(machine: Machine, name: str, values: Any) -> Array:
    array = as_numpy(values)
    if array.shape[1:] != (machine.max_steps, machine.width) or array.dtype.kind not in "biuf":
        raise UsageError(
            f"{name} must be numbers of shape [rows, {machine.max_steps}, {machine.width}], "
            f"not {array.dtype} of shape {list(array.shape)}"
        )
    return array


def decode(machine: Machine, x: Array) -> list[str]:
    given = x.argmax(2)
    padding = given == machine.width - 1
    lengths = machine.max_steps - padding.sum(1)
    wrong = np.take_along_axis(x, given[..., None], 2)[..., 0] != 1
    if wrong.any() or np.count_nonzero(x) != given.size:
        row, step = np.argwhere(wrong | (np.count_nonzero(x, 2) != 1))[0].tolist()
        raise BadRows({row: (f"step {step} is not one-hot; sample takes scores", step)})
    if (resumed := padding[:, :-1] & ~padding[:, 1:]).any():
        row, step = np.argwhere(resumed)[0].tolist()
        raise BadRows({row: (f"step {step} is padding, but the next is not", step)})
    strings, faults = _generate(machine, DECODE, np.ascontiguousarray(given), lengths)
    if len(bad := np.flatnonzero(faults[:, 0])):
        fault = faults[bad[0]].tolist()
        raise BadRows({int(bad[0]): (f"step {fault[-1]}: {explain(machine, fault)}", fault[-1])})
    return strings.to_pylist()


def sample(machine: Machine, logits: Array, seeds: Array) -> list[str]:
    with np.errstate(over="ignore"):
        logits = np.ascontiguousarray(logits, np.float32)
    if np.isnan(logits.max(initial=0)):
        row, step, _ = np.argwhere(np.isnan(logits))[0].tolist()
        raise BadRows({row: (f"step {step} has a logit that is NaN", step)})
    results, rows = np.empty(len(logits), object), np.arange(len(logits))
    for number, policy in enumerate(_ROUNDS):
        addresses = logits.ctypes.data + rows * logits[0].nbytes
        strings, faults = _generate(machine, SAMPLE, None, addresses, seeds[rows] ^ (number << 32), policy)
        results[rows], failed = strings.to_pylist(), faults[:, 0] != 0
        cause = explain(machine, faults[failed][0].tolist()) if failed.any() else ""
        # A tree's text can be ambiguous, or fall apart into other tokens.
        drawn = np.flatnonzero(~failed)
        try:
            to_steps(machine, strings.take(from_numpy(drawn)))
        except BadRows as bad:
            failed[drawn[list(bad.reasons)]], cause = True, bad.error(min(bad.reasons)).reason
        if not len(rows := rows[failed]):
            return results.tolist()
    raise DataError(f"found no valid string of at most {machine.max_steps} steps; the last try: {cause}")


def _generate(
    machine: Machine,
    mode: int,
    given: Array | None,
    per_row: Array,
    seeds: Array | None = None,
    policy: int = 0,
) -> tuple[pa.Array, Array]:
    """`per_row` holds the number of given steps when decoding, and the address of the logits when sampling."""
    count = len(per_row)
    inputs = (
        np.empty((0, 0), np.int64) if given is None else given,
        per_row,
        per_row if seeds is None else seeds,
    )
    walks, ends, faults = machine.new_walk(mode), np.zeros(count + 1, np.int64), new_faults(count)
    row, tokens = 0, np.empty(0, np.int32)
    while row < count:
        tokens = np.concatenate([tokens, np.empty(max(len(tokens), count * machine.max_steps), np.int32)])
        row = generate_rows(
            walks, machine.address, row, *inputs, policy, *machine.numbering.symbols, ends, tokens, faults
        )
    return machine.lexicon.join(ends, tokens[: ends[-1]]), faults
