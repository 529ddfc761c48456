"""A grammar's terminals: the tables that find them in text, and text from tokens."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, Rows, from_numpy, offsets_of
from feedline.errors import UsageError


def from_bytes(offsets: Rows, data: object) -> pa.Array:
    return pa.Array.from_buffers(
        pa.large_string(), len(offsets) - 1, [None, *map(pa.py_buffer, (offsets, data))]
    )


def from_strings(strings: Sequence[str]) -> pa.Array:
    """Like `pa.array`, which would import pandas. A lone surrogate is kept, to be refused with its position."""
    try:
        joined = "".join(strings)
    except TypeError as error:
        raise UsageError(f"expected strings: {error}") from None
    sized = strings if joined.isascii() else [string.encode(errors="surrogatepass") for string in strings]
    offsets = np.zeros(len(strings) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, sized), np.int64, len(strings)), out=offsets[1:])
    return from_bytes(offsets, joined.encode(errors="surrogatepass"))


class Lexicon:
    """A trie over classes of bytes. The last column of a state names the terminal that ends there."""

    def __init__(self, terminals: Sequence[str], spaces: bool) -> None:
        encoded = [terminal.encode() for terminal in terminals]
        used = sorted(set(b"".join(encoded)))
        self.spaces, self.classes = spaces, np.zeros(256, np.uint16)
        self.classes[used] = np.arange(1, len(used) + 1)
        self.trie = np.zeros((1 + sum(map(len, encoded)), len(used) + 2), np.int32)
        self._final = np.zeros(len(encoded), np.int32)
        states = 1
        for token, terminal in enumerate(encoded):
            state = 0
            for kind in self.classes[list(terminal)].tolist():
                if not self.trie[state, kind]:
                    self.trie[state, kind] = states
                    states += 1
                state = self.trie[state, kind]
            self.trie[state, -1], self._final[token] = token, state
        self._initial = self.classes[[terminal[0] if terminal else 0 for terminal in encoded]]
        separator = next(blank for blank in " \t\n" if ord(blank) not in used)
        self._pieces = from_strings([*terminals, *(terminal + separator for terminal in terminals)])

    def join(self, ends: Rows, tokens: Array) -> pa.Array:
        """The strings `tokens[ends[i]:ends[i + 1]]`, with a blank only where two tokens could run together."""
        pieces = tokens.copy()
        if self.spaces:
            apart = np.zeros(len(tokens) + 1, bool)
            apart[1:-1] = self.trie[self._final[tokens[:-1]], self._initial[tokens[1:]]]
            apart[ends] = False
            pieces[apart[1:]] += len(self._final)
        flat = self._pieces.take(from_numpy(pieces))
        return from_bytes(offsets_of(flat)[ends], flat.buffers()[2] or b"")
