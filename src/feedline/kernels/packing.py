"""Documents into rows of one length."""

from typing import Any

import numpy as np
from numba import int64
from numpy.typing import NDArray

from feedline.kernels.compile import kernel
from feedline.kernels.gather import _search
from feedline.kernels.memory import copy, prefetch
from feedline.kernels.spans import prefetch_span

Words = NDArray[np.int64]
Ids = NDArray[np.int32]

IGNORED = -100
# A column's fields: where its rows go, an item's bytes, and where a row of its padding is.
OUT, WIDTH, PADDING = range(3)
_AHEAD = 3


@kernel
def best_fit(sizes: Words, length: int, waiting: Words, room: Words, links: Words, packs: Words) -> None:
    """Sets `packs`: from the last of the ascending `sizes` down, each joins the fullest pack that has room.

    Packs with room for the current size form a stack, fullest on top. The others wait, in a list for each
    amount of room, until the sizes have come down to it; `waiting` starts as -1. So nothing is searched.
    """
    top, opened, level = -1, 0, len(waiting)
    for i in range(len(sizes) - 1, -1, -1):
        size = sizes[i]
        while level > size:
            level -= 1
            while waiting[level] >= 0:
                pack = waiting[level]
                waiting[level], links[pack], top = links[pack], top, pack
        if top < 0:
            top, room[opened], links[opened] = opened, length, -1
            opened += 1
        pack = packs[i] = top
        room[pack] -= size
        if room[pack] < size:
            top, links[pack] = links[pack], waiting[room[pack]]
            waiting[room[pack]] = pack


@kernel
def renumber(keys: Words, numbers: Words) -> None:
    """Number the keys in order of first appearance. `numbers` starts as -1."""
    seen = 0
    for i in range(len(keys)):
        if numbers[keys[i]] < 0:
            numbers[keys[i]] = seen
            seen += 1
        keys[i] = numbers[keys[i]]


@kernel
def list_segments(
    rows: Words, length: int, order: Words, offsets: Words, firsts: Words, edges: Words, out: Words
) -> None:
    """Sets `edges`, and as far as it has room, `out`: the document, first item and size of each segment.

    Documents lie in `order` at `offsets`. Pack i starts at document `firsts[i]` or, without `firsts`, at
    item `i * length`.
    """
    for i in range(len(rows)):  # In a loop of their own, several searches wait for memory at once.
        edges[i + 1] = place = (
            firsts[rows[i]]
            if len(firsts)
            else _search(int64(offsets.ctypes.data), len(order), rows[i] * length)
        )
        prefetch(int64(order.ctypes.data) + 8 * place)
    count = edges[0] = 0
    for i in range(len(rows)):
        place = edges[i + 1]
        at = offsets[place] if len(firsts) else rows[i] * length
        stop = offsets[firsts[rows[i] + 1]] if len(firsts) else min(at + length, offsets[len(order)])
        while at < stop:
            end = min(offsets[place + 1], stop)
            if count < out.shape[1]:
                out[0, count], out[1, count], out[2, count] = order[place], at - offsets[place], end - at
            at, place, count = end, place + 1, count + 1
        edges[i + 1] = count


@kernel
def fill_packs(
    edges: Words, counts: Words, addresses: Words, columns: Words, length: int, positions: Ids, segments: Ids
) -> None:
    """Pack i is the pieces `edges[i]` to `edges[i + 1] - 1`, of `counts` items at `addresses[column]`.

    `positions` and `segments` are flat, or empty if they are not wanted.
    """
    for pack in range(len(edges) - 1):
        at = pack * length
        for piece in range(edges[pack], edges[pack + 1] + 1):
            is_padding = piece == edges[pack + 1]
            count = (pack + 1) * length - at if is_padding else counts[piece]
            for j in range(len(columns)):
                width = columns[j, WIDTH]
                if not is_padding and piece + _AHEAD < len(counts):
                    prefetch_span(addresses[j, piece + _AHEAD], min(counts[piece + _AHEAD] * width, 4096))
                source = columns[j, PADDING] if is_padding else addresses[j, piece]
                copy(columns[j, OUT] + at * width, source, count * width)
            real, first = 0 if is_padding else 1, np.uint64(at)
            for k in range(count if len(positions) else 0):
                positions[first + np.uint64(k)] = k * real
            segment = (piece - edges[pack] + 1) * real
            for k in range(count if len(segments) else 0):
                segments[first + np.uint64(k)] = segment
            at += count


@kernel
def make_labels(tokens: NDArray[Any], positions: Ids, labels: NDArray[Any]) -> None:
    for i in range(len(labels)):
        token = np.int64(tokens[i])
        labels[i] = token if positions[i] else IGNORED
