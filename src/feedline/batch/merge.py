"""One Chunk from rows that live in several places."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from feedline.batch.arrays import Rows, allocate, from_numpy
from feedline.batch.chunk import Chunk, Request
from feedline.batch.columns import Column, cut, join_arrays, to_arrow, to_rows
from feedline.batch.padding import Pieces
from feedline.batch.retype import to_plain
from feedline.errors import BadRows


def groups(owners: Rows) -> list[tuple[int, Rows]]:
    """Each owner that occurs, with the ascending indices at which it does."""
    small = len(owners) and owners.min() >= 0 and owners.max() < 1 << 16
    order = np.argsort(
        owners.astype(np.uint16) if small else owners, kind="stable"
    )  # Short keys sort by radix.
    ordered = owners[order]
    edges = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(owners)]
    return [(int(ordered[start]), order[start:stop]) for start, stop in pairwise(edges) if stop > start]


def merge(request: Request, owners: Rows, fetch: Callable[[int, Request], Chunk]) -> Chunk:
    """Answer `request` with `fetch(owner, its rows)` for each owner. `owners` has one for each row."""
    parts = groups(owners)
    if len(parts) <= 1:
        return fetch(parts[0][0] if parts else 0, request)
    chunks = []
    for owner, picked in parts:
        try:
            chunks.append(fetch(owner, request.subset(picked).but(padded=False)))
        except BadRows as bad:
            raise bad.moved(picked) from None
    picks = [picked for _, picked in parts]
    names = chunks[0].columns if request.columns is None else request.columns
    columns = {
        name: _interleave(name, [chunk.columns[name] for chunk in chunks], picks, request) for name in names
    }
    return Chunk(columns, chunks[0].pads)


def _interleave(name: str, parts: Sequence[Column], picks: list[Rows], request: Request) -> Column:
    count = len(request.rows)
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if len(arrays) == len(parts) and len({(array.dtype, array.shape[1:]) for array in arrays}) == 1:
        merged = allocate((count, *arrays[0].shape[1:]), arrays[0].dtype)
        for array, picked in zip(arrays, picks):
            merged[picked] = array
        return merged
    sources = np.empty(count, np.int64)
    sources[np.concatenate(picks)] = np.arange(count)
    if any(
        isinstance(part, Pieces) and isinstance(part.values[0], list) for part in parts
    ):  # Python objects.
        objects = [row for part in parts for row in to_rows(part)]
        return Pieces(cut([objects[source] for source in sources], request.bounds))
    return join_arrays(name, [to_plain(to_arrow(name, part)) for part in parts]).take(from_numpy(sources))
