"""Rows from mapped shards into batches, for all columns of many batches at a time.

Whatever a column's type, one row is one run of bytes or bits in each of its buffers. An *op* handles one
buffer. `resolve` finds and verifies every run, and copies those whose place is already known. Its caller
then allocates room for the rest, and `place` copies them.

A shard is described by words in memory: the number of its segments (record batches), their first rows, then
the address of each one's description. That is the four words of its file (see `checksum`), then the position
in the file of each buffer, or -1.
"""

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.checksum import BASE, BLOCK_BITS, BLOCK_BYTES, FLAGS, SIZE, verify_range
from feedline.kernels.compile import helper, kernel
from feedline.kernels.memory import choose, copy, load8, load64, prefetch, store8, store64, will_need, zero

Words = NDArray[np.int64]

DIRECT, VALUES, PADDED, OFFSETS, BITS = range(5)

# An op's fields. SLOT is its buffer. PARENT is the RUN of the offsets above it, or -1, and SCALE is its items
# for each item of that list. RUN is its row in `runs`; DIRECT ops have none. FILL is the padding's bytes.
KIND, SLOT, PARENT, SCALE, WIDTH, RUN, OUT, LEFT, FILL, FILL_WIDTH = range(10)
OP_WORDS = 10
FILE_WORDS = 4

DONE, UNMAPPED = -1, -2
_AHEAD = 12
_FAR = 24  # Rows. In a large store, finding a row's page takes longer than copying the next few rows.
_STREAM_BYTES = 32 << 10


@helper
def _search(starts: int, count: int, row: int) -> int:
    """The last of `count` ascending words that is at most `row`, found without branches."""
    found = count - count
    while count > 1:
        half = count >> 1
        found = choose(load64(starts + 8 * (found + half)) <= row, found + half, found)
        count -= half
    return found


@helper
def _copy_short(to: int, source: int, size: int) -> None:
    if size == 8:
        copy(to, source, 8)
    elif size == 4:
        copy(to, source, 4)
    elif 32 <= size <= 256:  # A call to memcpy would cost more than the copy.
        at = size - 32
        while at > 0:
            copy(to + at, source + at, 32)
            at -= 32
        copy(to, source, 32)
    else:
        copy(to, source, size)


@helper
def _copy_long(to: int, source: int, size: int, following: int) -> None:
    """The hardware cannot foresee the jump to another row, so its lines are asked for during this copy."""
    at = 0
    while at + 64 < size:
        prefetch(following + at)
        copy(to + at, source + at, 64)
        at += 64
    copy(to + size - 64, source + size - 64, 64)


@helper
def _announce(file: int, start: int, size: int, previous: int) -> int:
    """Have the disk start on the blocks under a run, unless they end where the `previous` ones did."""
    first, end = start >> BLOCK_BITS << BLOCK_BITS, (start + size - 1 | BLOCK_BYTES - 1) + 1
    if load64(file + BASE) + end != previous and 0 <= start < start + size <= load64(file + SIZE):
        will_need(
            load64(file + BASE) + first, (end if end < load64(file + SIZE) else load64(file + SIZE)) - first
        )
    return load64(file + BASE) + end


@kernel
def resolve(
    rows: Words, starts: int, shards: int, count: int, ops: Words, runs: Words, totals: Words, announce: int
) -> int:
    """Returns DONE, UNMAPPED, or the index of a row that lies in a damaged block.

    `starts` and `shards` point to the first row and the description (0 if unmapped) of `count` shards.
    `runs[run, 0]` gets each row's address (in bits for BITS, 0 if all are set), and `runs[run, 1]` its items.
    The last of `runs` is room to work in. If `announce` is 1, each op first asks the disk for all its rows.
    """
    n, places = len(rows), runs[len(runs) - 1]
    announced = n - n  # With a literal 0, Numba would compile `_announce` twice.
    for i in range(n):  # Short loops let the processor overlap the searches of many rows.
        places[0, i] = _search(starts, count, rows[i])
    for i in range(n):
        shard = places[0, i]
        described = load64(shards + 8 * shard)
        if described == 0:
            return UNMAPPED
        row, segments = rows[i] - load64(starts + 8 * shard), load64(described)
        segment = _search(described + 8, segments, row)
        places[0, i] = load64(described + 8 * (1 + segments + segment))
        places[1, i] = row - load64(described + 8 * (1 + segment))

    for j in range(len(ops)):
        kind, slot, width = ops[j, KIND], 8 * (FILE_WORDS + ops[j, SLOT]), ops[j, WIDTH]
        if kind == DIRECT:
            out, reach = ops[j, OUT], 2 + 2048 // (width + 64)
            for i in range(n * announce):
                file = places[0, i]
                announced = _announce(file, load64(file + slot) + places[1, i] * width, width, announced)
            for i in range(n):
                ahead = i + reach if i + reach < n else i
                later = places[0, ahead]
                soon = load64(later + BASE) + load64(later + slot) + places[1, ahead] * width
                prefetch(soon)
                prefetch(soon + width - 1)
                file = places[0, i]
                start, flags = load64(file + slot) + places[1, i] * width, load64(file + FLAGS)
                known = 0 < width <= BLOCK_BYTES and 0 <= start <= load64(file + SIZE) - width
                if not (
                    known
                    and load8(flags + (start >> BLOCK_BITS))
                    & load8(flags + (start + width - 1 >> BLOCK_BITS))
                ) and (width and verify_range(file, start, width) >= 0):
                    return i
                if 256 < width < _STREAM_BYTES:
                    far = i + _FAR if i + _FAR < n else i
                    later = places[0, far]
                    prefetch(load64(later + BASE) + load64(later + slot) + places[1, far] * width)
                    _copy_long(out + i * width, load64(file + BASE) + start, width, soon)
                else:
                    _copy_short(out + i * width, load64(file + BASE) + start, width)
            continue

        parent, scale, run, total = ops[j, PARENT], ops[j, SCALE], ops[j, RUN], 0
        for turn in range(-n * announce, n):  # The negative turns only announce.
            i = turn + n if turn < 0 else turn
            file, first, items = places[0, i], places[1, i] * scale, scale
            if parent >= 0:
                if i + _AHEAD < n:
                    prefetch(runs[parent, 0, i + _AHEAD])
                first = items = 0
                if runs[parent, 1, i]:
                    first = load64(runs[parent, 0, i]) * scale
                    items = load64(runs[parent, 0, i] + 8 * runs[parent, 1, i]) * scale - first
            buffer = load64(file + slot)
            start, size = buffer + first * width, (items + (kind == OFFSETS)) * width
            if kind == BITS:
                start, size = buffer + (first >> 3), (first + items + 7 >> 3) - (first >> 3)
            if turn < 0:
                announced = _announce(file, start, size, announced)
                continue
            address = 0
            if items and (kind != BITS or buffer >= 0):
                if items < 0 or verify_range(file, start, size) >= 0:
                    return i
                address = load64(file + BASE) + start
            runs[run, 0, i] = address * 8 + (first & 7) if kind == BITS and address else address
            runs[run, 1, i] = items
            total += items
        totals[run] = total
    return DONE


@kernel
def place(ops: Words, runs: Words, lengths: Words) -> None:
    """Copy the runs to each op's OUT, if it has one. A PADDED op gives row i room for `lengths[run, i]` items."""
    n = runs.shape[2]
    for j in range(len(ops)):
        kind, width, run, out = ops[j, KIND], ops[j, WIDTH], ops[j, RUN], ops[j, OUT]
        if kind == DIRECT or out == 0:
            continue
        fill, fill_width, done = ops[j, FILL], ops[j, FILL_WIDTH], 0
        if kind == OFFSETS:
            store64(out, 0)
        for i in range(n):
            source, items = runs[run, 0, i], runs[run, 1, i]
            if i + _AHEAD < n:
                prefetch(runs[run, 0, i + _AHEAD] >> (3 if kind == BITS else 0))
            if kind == BITS:
                for k in range(items):
                    bit = load8(source + k >> 3) >> (source + k & 7) & 1 if source else 1
                    store8(
                        out + (done >> 3), (load8(out + (done >> 3)) if done & 7 else 0) | bit << (done & 7)
                    )
                    done += 1
            elif kind == OFFSETS:
                for k in range(items):
                    done += load64(source + 8 * k + 8) - load64(source + 8 * k)
                    out += 8
                    store64(out, done)
            else:
                size = items * width
                spare = lengths[run, i] * width - size if kind == PADDED else 0
                _copy_short(out + spare * ops[j, LEFT], source, size)
                padding = out + size * (1 - ops[j, LEFT])
                if spare and fill == 0:
                    zero(padding, spare)
                elif spare:
                    for k in range(fill_width):
                        store8(padding + k, fill >> 8 * k)
                    done = fill_width
                    while done < spare:
                        copy(padding + done, padding, done if 2 * done < spare else spare - done)
                        done *= 2
                out += size + spare
