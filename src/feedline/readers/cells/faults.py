"""Bad cells, noted a column at a time and put into words only when they are reported."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from feedline.batch.arrays import Array


class Fault(NamedTuple):
    column: int
    rows: Array
    reason: Callable[[int], str]


def first_faults(faults: Sequence[Fault]) -> Iterator[tuple[int, int, str]]:
    """The row, column and reason of each bad row's first fault, in order of rows."""
    faults = sorted(faults, key=lambda fault: fault.column)
    rows, first = np.unique(np.concatenate([fault.rows for fault in faults]), return_index=True)
    owners = np.repeat(np.arange(len(faults)), [len(fault.rows) for fault in faults])[first]
    for row, owner in zip(rows.tolist(), owners.tolist()):
        yield row, faults[owner].column, faults[owner].reason(row)


def quoted(value: bytes | str) -> str:
    """A value for a message: short, and with control characters escaped."""
    text = value[:240].decode(errors="replace") if isinstance(value, bytes) else value
    return repr(text[:60]) + "..." * (len(text) > 60)
