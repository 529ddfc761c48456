"""Which rows pair, and what becomes of the others. Only numbered keys are involved."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedline.batch.arrays import Array, Rows

STATUSES = ("paired", "unmatched", "ambiguous", "rejected")
PAIRED, UNMATCHED, AMBIGUOUS, REJECTED = range(4)
POLICIES = ("error", "first", "prefer", "skip", "all")


class Matching(NamedTuple):
    left: Rows
    """For each row of the result, the left row. It never decreases."""
    right: Rows
    """Likewise, and -1 for a left row that is kept without a partner."""
    statuses: list[Array]
    """For each side, what became of each row."""
    contested: Rows
    """The repeated keys that the policy does not settle."""


def match(keys: Sequence[Rows], ranks: Sequence[Rows], duplicates: str, keep_unmatched: bool) -> Matching:
    # One spare slot at the end takes the -1 of rejected names, and is never shared.
    size = max(int(side.max(initial=-1)) for side in keys) + 2

    def tally(side: Rows) -> Rows:
        return np.bincount(side[side >= 0], minlength=size)

    shared = (tally(keys[0]) > 0) & (tally(keys[1]) > 0)
    chosen = [shared[side] for side in keys]
    if duplicates in ("first", "prefer"):
        for side, rank, kept in zip(keys, ranks, chosen):
            order = np.arange(len(side)) if duplicates == "first" else rank
            best = np.full(size, np.iinfo(np.int64).max)
            np.minimum.at(best, side, order)
            kept &= order == best[side]
    repeated = (tally(keys[0][chosen[0]]) > 1) | (tally(keys[1][chosen[1]]) > 1)
    if duplicates != "all":
        chosen = [kept & ~repeated[side] for side, kept in zip(keys, chosen)]
    statuses = [
        np.select([kept, shared[side], side >= 0], [PAIRED, AMBIGUOUS, UNMATCHED], REJECTED).astype(np.int8)
        for side, kept in zip(keys, chosen)
    ]

    partners = np.flatnonzero(chosen[1])
    partners = partners[np.argsort(keys[1][partners], kind="stable")]
    counts = tally(keys[1][partners])
    copies = np.where(chosen[0], counts[keys[0]], keep_unmatched & (statuses[0] == UNMATCHED))
    left = np.repeat(np.arange(len(copies)), copies)
    nth = np.arange(len(left)) - (np.cumsum(copies) - copies)[left]
    places = np.where(chosen[0][left], (np.cumsum(counts) - counts)[keys[0][left]] + nth, -1)
    contested = np.flatnonzero(repeated & (duplicates in ("error", "prefer")))
    return Matching(left, np.append(partners, -1)[places], statuses, contested)
