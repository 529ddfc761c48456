"""JSON records to a tape of values, each tagged with its path and its row in that path's column.

A path is a node of a tree, whose root (0) is the record. A field has a row for each row of its object, and the
items of a list are numbered on from those of the list before.
"""

import numpy as np

from feedline.kernels.compile import inlined, kernel
from feedline.kernels.memory import load8, load32, load64, store8, store64
from feedline.kernels.vectors import (
    copy64,
    differences,
    equal_to,
    less_than,
    multiply_add,
    shift_right,
    trailing_zeros,
)

STRING, NUMBER, BOOLEAN, LIST, OBJECT, ESCAPED = (1 << bit for bit in range(6))
SYNTAX, NOT_OBJECT, REPEATED_KEY, TOO_DEEP, TOO_MANY_PATHS = range(1, 6)
# A node. COUNT is the rows of a list's items; of a field, it is the object in which it was last seen, plus 1.
# NEXT is the field whose key last came after its own, and KEY and KEY_SIZE say where its key was, as written.
PARENT, KINDS, NAME, NAME_SIZE, ITEMS, COUNT, NEXT, KEY, KEY_SIZE = range(9)
NODE_WORDS = 9
NODE, ROW, START, STOP, KIND_AND_LENGTH = range(5)

_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _PLUS, _POINT, _ZERO, _E, _U = b'"\\,:-+.0eu'
_OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _LF = b"[]{\n"
_TRUE, _ALSE, _NULL, _NAN, _INFINITY = (
    int.from_bytes(word, "little") for word in (b"true", b"alse", b"null", b"NaN", b"Infinity")
)
_SPACES = sum(1 << byte for byte in b" \t\r\n")
_UNESCAPED, _HEX = np.zeros(256, np.uint8), np.full(256, -(1 << 20), np.int64)
_UNESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@inlined
def _skip(at: int, limit: int, spaces: int) -> int:
    while load8(at) <= 32 and spaces >> load8(at) & 1 and at < limit:
        at += 1
    return at


@inlined
def _code(at: int) -> int:
    """Four hexadecimal digits, or a negative number."""
    return (
        (_HEX[load8(at)] << 12)
        + (_HEX[load8(at + 1)] << 8)
        + (_HEX[load8(at + 2)] << 4)
        + _HEX[load8(at + 3)]
    )


@inlined
def _string(at: int) -> tuple[int, int]:
    """Where a string's content stops, and its kind, which is 0 if it is malformed there."""
    kind = STRING
    while True:
        marks = equal_to(at, _QUOTE) | equal_to(at, _BACKSLASH) | less_than(at, 32)
        at += trailing_zeros(marks)
        if marks:
            if load8(at) != _BACKSLASH:
                return at, kind * (load8(at) == _QUOTE)
            if not (_UNESCAPED[load8(at + 1)] or (load8(at + 1) == _U and _code(at + 2) >= 0)):
                return at, 0
            at, kind = at + 2, STRING | ESCAPED


@inlined
def _past_digits(at: int) -> int:
    count = 64
    while count == 64:
        count = trailing_zeros(less_than(at, _ZERO) | ~less_than(at, _ZERO + 10))
        at += count
    return at


@inlined
def _scalar(at: int) -> tuple[int, int]:
    """Where a number or a word stops, and its kind: 0 for null, and -1 if it is malformed."""
    first = at + (load8(at) == _MINUS)
    stop = _past_digits(first)
    if stop == first:
        word = load32(at)
        if (word == _NULL) | (word == _TRUE):
            return at + 4, BOOLEAN * (word == _TRUE)
        if word & 255 == _E + 1 and load32(at + 1) == _ALSE:
            return at + 5, BOOLEAN
        if word & 0xFFFFFF == _NAN:
            return at + 3, NUMBER
        return (first + 8, NUMBER) if load64(first) == _INFINITY else (at, -1)
    bad = (load8(first) == _ZERO) & (stop > first + 1)
    if load8(stop) == _POINT:
        first = stop + 1
        stop = _past_digits(first)
        bad |= stop == first
    if load8(stop) | 32 == _E:
        first = stop + 1 + ((load8(stop + 1) == _MINUS) | (load8(stop + 1) == _PLUS))
        stop = _past_digits(first)
        bad |= stop == first
    return (at, -1) if bad else (stop, NUMBER)


@inlined
def _unescape(at: int, stop: int, to: int, escape: int) -> tuple[int, int]:
    """Copy checked text. Gives the end of the copy, and whether it is more than ASCII."""
    beyond_ascii = 0
    while at < stop:
        plain = trailing_zeros(equal_to(at, escape))
        count = min(stop - at, plain)
        beyond_ascii |= trailing_zeros(copy64(to, at)) < count
        at, to = at + count, to + count
        if plain == 64 or at == stop:
            continue
        code = _UNESCAPED[load8(at + 1)]
        at += 2
        if not code:
            code = _code(at)
            at += 4
            paired = at < stop and load8(at) == _BACKSLASH and load8(at + 1) == _U
            if code >> 10 == 0x36 and paired and _code(at + 2) >> 10 == 0x37:
                code = 0x10000 + ((code & 0x3FF) << 10) + (_code(at + 2) & 0x3FF)
                at += 6
        more: int = (code > 0x7F) + (code > 0x7FF) + (code > 0xFFFF)
        store8(to, (0xFF80 >> more) * (more > 0) | code >> 6 * more)
        beyond_ascii |= more
        to += 1
        while more:
            more -= 1
            store8(to, 0x80 | (code >> 6 * more) & 63)
            to += 1
    return to, beyond_ascii


@kernel
def copy_values(
    base: int, spans: np.ndarray, columns: np.ndarray, to: int, offsets: np.ndarray, facts: np.ndarray
) -> int:
    """Like `copy_fields`. Strings lose their escapes, and other values stay JSON."""
    first = end = to
    for slot in range(len(columns)):
        first, offsets[slot, 0], nulls, beyond_ascii = end, 0, 0, 0
        for row in range(len(spans)):
            at, stop = base + spans[row, columns[slot], 0], base + spans[row, columns[slot], 1]
            nulls += stop == base
            if at < stop:
                end, wide = _unescape(at, stop, end, _BACKSLASH * (load8(at - 1) == _QUOTE))
                beyond_ascii |= wide
            offsets[slot, row + 1] = end - first
        facts[slot, 0], facts[slot, 1] = nulls, beyond_ascii
    return end - to


@kernel
def tokenize(
    base: int,
    size: int,
    by_line: bool,
    tape: np.ndarray,
    tree: np.ndarray,
    table: np.ndarray,
    names: int,
    stack: np.ndarray,
    faults: np.ndarray,
) -> tuple[int, int, int, int, int]:
    """Gives how many records, values, nodes and faults it found, and where it stopped.

    A newline must follow the text. `table` is a hash table of nodes, larger than `tree` and a power of two.
    A fault is (kind, start of the record, place). After one, only the faults are of use. Unless `by_line`, records
    may span lines and have commas between them, and it stops at a fault or a closing bracket.
    """
    limit, at, name = base + size, base, names
    spaces = _SPACES - (by_line << _LF)
    records = used = bad = last = 0
    nodes = 1
    while bad < len(faults):
        at = _skip(at, limit, _SPACES)
        if at >= limit or (not by_line and load8(at) == _CLOSE_LIST):
            break
        if not by_line and load8(at) == _COMMA:
            at += 1
            continue
        record, row = at, records
        node = depth = top = 0
        fault = NOT_OBJECT * (load8(at) != _OPEN_OBJECT)
        while not fault:
            start, byte = at, load8(at)
            opened = byte | 32 == _OPEN_OBJECT
            if opened:
                if depth == len(stack):
                    fault = TOO_DEEP
                    break
                stack[depth] = used
                depth += 1
                stop = at = at + 1
                kind = LIST if byte == _OPEN_LIST else OBJECT
            elif byte == _QUOTE:
                start += 1
                stop, kind = _string(start)
                at, kind = (stop + 1, kind) if kind else (stop, -1)
            else:
                stop, kind = _scalar(at)
                at = stop
            if kind < 0:
                fault = SYNTAX
                break
            if kind:
                tree[node, KINDS] |= kind
                tape[used, NODE], tape[used, ROW], tape[used, KIND_AND_LENGTH] = node, row, kind
                tape[used, START], tape[used, STOP] = start - base, stop - base
                used += 1

            while depth:
                at, top = _skip(at, limit, spaces), stack[depth - 1]
                byte = load8(base + tape[top, START])
                if load8(at) != byte + 2:  # Either closing bracket comes two after its opening one.
                    break
                at, depth, opened = at + 1, depth - 1, False
                tape[top, STOP] = at - base
            if not depth:
                break
            if not opened:
                if load8(at) != _COMMA:
                    fault = SYNTAX
                    break
                at = _skip(at + 1, limit, spaces)

            parent, name_size, place = tape[top, NODE], -1, 0
            if byte == _OPEN_LIST:
                node = tree[parent, ITEMS]
            else:
                # Most records have their keys in the same order, which spares reading and hashing them.
                node, start = tree[last, NEXT], at
                at += tree[node, KEY_SIZE]
                same = trailing_zeros(differences(start, base + tree[node, KEY]))
                if (node == 0) | (tree[node, PARENT] != parent) | (same < at - start):
                    at, kind = _string(start + 1) if load8(start) == _QUOTE else (start, 0)
                    if not kind:
                        fault = SYNTAX
                        break
                    name_size = _unescape(start + 1, at, name, _BACKSLASH)[0] - name
                    store64(name + name_size, 0)
                    at, place, word = at + 1, parent, 0
                    while word <= name_size:
                        place = multiply_add(place ^ load64(name + word), 0x2545F4914F6CDD1D, 1)
                        place ^= shift_right(place, 37)
                        word += 8
                    while True:
                        place = (place & (len(table) - 1)) + 1 & (len(table) - 1)
                        node = table[place]
                        known, word = names + tree[node, NAME], 0
                        if tree[node, PARENT] == parent and tree[node, NAME_SIZE] == name_size:
                            while word < name_size and load64(known + word) == load64(name + word):
                                word += 8
                            if word >= name_size:
                                break
                        if not node:
                            break
                    tree[last, NEXT] = node
                stop, at = at, _skip(at, limit, spaces)
                if load8(at) != _COLON:
                    fault = SYNTAX
                    break
                at = _skip(at + 1, limit, spaces)
            if not node:
                if nodes == len(tree):
                    fault = TOO_MANY_PATHS
                    break
                node, nodes = nodes, nodes + 1
                tree[node, PARENT], tree[node, NAME], tree[node, NAME_SIZE] = parent, name - names, name_size
                if byte == _OPEN_LIST:
                    tree[parent, ITEMS] = node
                else:
                    table[place], tree[node, KEY], tree[node, KEY_SIZE] = node, start - base, stop - start
                    name += name_size + 8
            if byte == _OPEN_LIST:
                row = tree[node, COUNT]
                tree[node, COUNT] = row + 1
                tape[top, KIND_AND_LENGTH] += 64
            else:
                fault = REPEATED_KEY * (tree[node, COUNT] == top + 1)
                row, tree[node, COUNT] = tape[top, ROW], top + 1
                last = node

        if by_line and not fault:
            at = _skip(at, limit, spaces)
            fault = SYNTAX * (load8(at) != _LF)
        records += not fault
        if fault:
            faults[bad, 0], faults[bad, 1], faults[bad, 2] = fault, record - base, at - base
            bad += 1
            if not by_line or fault == TOO_MANY_PATHS:
                at = record
                break
            while not equal_to(at, _LF):
                at += 64
            at += trailing_zeros(equal_to(at, _LF))
    return records, used, nodes, bad, min(at, limit) - base


@kernel
def scatter(
    tape: np.ndarray, firsts: np.ndarray, strides: np.ndarray, spans: np.ndarray, kinds: np.ndarray
) -> None:
    """Put each value in its cell."""
    for value in range(len(tape)):
        node = tape[value, NODE]
        cell = firsts[node] + tape[value, ROW] * strides[node]
        spans[cell, 0], spans[cell, 1] = tape[value, START], tape[value, STOP]
        kinds[cell] = tape[value, KIND_AND_LENGTH]
