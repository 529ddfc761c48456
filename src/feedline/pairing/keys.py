"""From names to keys, and from keys to numbers that are equal where the keys are."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.batch.arrays import Array, Rows, from_numpy, offsets_of, to_numpy

Key = str | Callable[[str], Hashable]


class Stems(NamedTuple):
    text: pa.Array
    """Each name less its suffix. Empty if the name is rejected."""
    rank: Rows
    """The place of each name's suffix in the list."""


def stems_of(names: pa.Array, suffixes: Sequence[str] | None) -> Stems:
    """Without `suffixes`, any last suffix goes. With them, the longest that fits, and one must."""
    offsets = offsets_of(names)
    starts, ends, rank = offsets[:-1], offsets[1:], np.zeros(len(names), np.int64)
    bases = _base_starts(names)
    if suffixes is None:
        dots = _last(names, b".")
        stops = np.where(dots > bases, dots, ends)
    else:
        stops = starts.copy()
        for place, suffix in sorted(enumerate(suffixes), key=lambda each: len(each[1])):
            fits = to_numpy(pc.ends_with(names, suffix))[0]
            stops[fits], rank[fits] = ends[fits] - len(suffix.encode()), place
    rejected = (stops <= bases) | to_numpy(names.is_null())[0]
    return Stems(_cut(names, starts, np.where(rejected, starts, stops)), rank)


def last_components(names: pa.Array) -> pa.Array:
    return _cut(names, _base_starts(names), offsets_of(names)[1:])


def is_named(keys: pa.Array) -> Array:
    return np.diff(offsets_of(keys)) > 0


def number_keys(left: pa.Array, right: pa.Array) -> list[Rows]:
    """A number for each key of each side, and -1 for an empty one."""
    keys = pa.concat_arrays([left, right])
    numbers = np.where(is_named(keys), to_numpy(keys.dictionary_encode().indices)[0].astype(np.int64), -1)
    return np.split(numbers, [len(left)])


def number_names(names: Sequence[pa.Array], stems: Sequence[Stems], key: Key) -> list[Rows]:
    """A number for the key of each name of each side, and -1 for a name that is rejected."""
    if isinstance(key, str):
        return number_keys(*(last_components(each.text) if key == "name" else each.text for each in stems))
    known: dict[Hashable, int] = {None: -1, "": -1}
    sides = []
    for side, side_stems in zip(names, stems):
        accepted, numbers = np.flatnonzero(is_named(side_stems.text)), np.full(len(side), -1)
        keys = map(key, side.take(from_numpy(accepted)).to_pylist())
        numbers[accepted] = [known.setdefault(each, len(known)) for each in keys]
        sides.append(numbers)
    return sides


def _base_starts(names: pa.Array) -> Rows:
    return np.maximum(_last(names, b"/\\") + 1, offsets_of(names)[:-1])


def _last(names: pa.Array, characters: bytes) -> Rows:
    """Where the last of `characters` is before each name's end. It may lie in an earlier name, or be -1."""
    data = np.frombuffer(names.buffers()[2] or b"", np.uint8)
    found = np.append(-1, np.flatnonzero(np.logical_or.reduce([data == each for each in characters])))
    return found[np.searchsorted(found, offsets_of(names)[1:]) - 1]


def _cut(names: pa.Array, starts: Rows, stops: Rows) -> pa.Array:
    """One range of bytes from each name: the even rows of an array whose odd rows are the gaps."""
    if not len(names):
        return names
    edges = pa.py_buffer(np.column_stack([starts, stops]).ravel())
    data = names.buffers()[2] or pa.py_buffer(b"")
    pieces = pa.Array.from_buffers(pa.large_string(), 2 * len(names) - 1, [None, edges, data])
    return pieces.take(from_numpy(np.arange(0, len(pieces), 2)))
