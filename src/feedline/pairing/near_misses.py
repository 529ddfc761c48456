"""Rows that found no partner, but would under a looser comparison."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.batch.arrays import Rows, from_numpy
from feedline.pairing.keys import Key, last_components, number_keys, stems_of

Suffixes = Sequence[Sequence[str] | None]


def near_misses(
    names: Sequence[pa.Array], leftovers: Sequence[Rows], suffixes: Suffixes, key: Key
) -> list[tuple[str, str, str]]:
    """`(cause, left name, right name)`, at most one for each left row, in left order."""
    if not all(map(len, leftovers)):
        return []
    names = [side.take(from_numpy(rows)) for side, rows in zip(names, leftovers)]
    causes, partners = np.empty(len(names[0]), object), np.full(len(names[0]), -1)
    for cause, *keys in _looser_keys(names, suffixes, key):
        left, right = number_keys(*keys)
        first = np.full(len(left) + len(right) + 1, -1)
        first[right[::-1]] = np.arange(len(right))[::-1]
        found = (left >= 0) & (first[left] >= 0) & (partners < 0)
        causes[found], partners[found] = cause, first[left[found]]
    rows = np.flatnonzero(partners >= 0)
    pairs = (side.take(from_numpy(each)).to_pylist() for side, each in zip(names, (rows, partners[rows])))
    return list(zip(causes[rows], *pairs))


def _looser_keys(
    names: Sequence[pa.Array], suffixes: Suffixes, key: Key
) -> Iterator[tuple[str, pa.Array, pa.Array]]:
    if key == "name":
        names = list(map(last_components, names))
    left, right = (stems_of(side, listed).text for side, listed in zip(names, suffixes))
    if callable(key):  # These would have paired by path, so the function is the cause.
        yield "key function", left, right
    lowered = [
        stems_of(pc.utf8_lower(side), listed and [suffix.lower() for suffix in listed]).text
        for side, listed in zip(names, suffixes)
    ]
    yield "letter case", lowered[0], lowered[1]
    yield "double suffix", stems_of(left, None).text, right
    yield "double suffix", left, stems_of(right, None).text
    yield "folder", last_components(left), last_components(right)
