"""Shuffling as arithmetic: a key and a position give a row, and nothing is kept.

The values are a format. Other ones would move rows between splits, and spoil saved states.
"""

import hashlib
import operator

import numpy as np
from numpy.typing import NDArray

from feedline.errors import RowIndexError, UsageError
from feedline.kernels.permute import SCRATCH_SIZE, permute_into

LARGEST_SIZE = 1 << 62


def derive_key(*parts: int | str) -> int:
    """A key below 2**63. Keys of different parts are unrelated."""
    try:
        plain = [
            f"s{len(part)}:{part}" if isinstance(part, str) else f"i{operator.index(part)}" for part in parts
        ]
    except TypeError:
        raise UsageError(f"a seed must be a whole number, and one of {parts!r} is not") from None
    digest = hashlib.blake2b(",".join(plain).encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def permute(positions: NDArray[np.int64], size: int, key: int) -> NDArray[np.int64]:
    """The entries at `positions` of the permutation of `range(size)` that `key` picks."""
    flat = np.require(positions, np.int64, ("C", "W")).reshape(-1)
    if size > LARGEST_SIZE:
        raise UsageError(f"cannot shuffle {size} rows; the limit is 2**62")
    if len(flat) and flat.view(np.uint64).max() >= size:
        raise RowIndexError(f"positions {flat.min()} to {flat.max()} do not all lie within {size} rows")
    rows = np.empty_like(flat)
    permute_into(flat, size, key, np.empty(SCRATCH_SIZE, np.uint32), rows)
    return rows.reshape(np.shape(positions))
