"""Orders that draw some rows more often than others."""

from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import ArrayLike

from feedline.batch.arrays import Rows
from feedline.batch.frameworks import as_numpy
from feedline.errors import DataError, UnsupportedTypeError, UsageError
from feedline.kernels.alias import pair_slots
from feedline.order.base import Job, Table
from feedline.order.checks import whole
from feedline.order.permutation import LARGEST_SIZE, derive_key, permute
from feedline.order.steps import RowSequence


class _Drawn(RowSequence):
    def __init__(self, seed: int, size: int | None) -> None:
        super().__init__(seed)
        self.size = None if size is None else whole(size, "size", 1, LARGEST_SIZE)

    def prepare(self, table: Table) -> None:
        if not table.rows:
            raise DataError(f"{type(self).__name__} cannot draw from an empty dataset")
        self.length = self.size or table.rows

    def settings(self, job: Job) -> dict[str, Any]:
        return {"seed": self.seed, "size": self.length}


class Weighted(_Drawn):
    """Rows drawn with replacement, in proportion to `weights`. An epoch has `size` draws, or one a row."""

    def __init__(self, weights: ArrayLike, seed: int = 0, size: int | None = None) -> None:
        super().__init__(seed, size)
        given = as_numpy(weights)
        if given.ndim != 1 or given.dtype.kind not in "biuf":
            raise UsageError(f"weights must be one number a row, not {given.dtype} of shape {given.shape}")
        values = np.ascontiguousarray(given, np.float64)
        if len(bad := np.flatnonzero(~np.isfinite(values) | (values < 0))):
            raise UsageError(f"weights must be finite and not negative; row {bad[0]} has {values[bad[0]]}")
        if not values.any():
            raise UsageError("weights must not all be zero")
        self._count, self._digest = len(values), xxhash.xxh3_64_hexdigest(values.data)
        # Rows without weight get no slot, so that no rounding can draw them.
        slots = np.flatnonzero(values)
        keep = values[slots] / values.max()
        keep /= keep.mean()
        alias = np.arange(len(slots))
        pair_slots(keep, alias, np.empty_like(alias))
        # A slot's threshold and its two rows lie side by side, so that a draw misses the cache once.
        self._slots = np.column_stack(
            [(np.minimum(keep, 1) * LARGEST_SIZE).astype(np.int64), slots, slots[alias]]
        )

    def prepare(self, table: Table) -> None:
        if self._count != table.rows:
            raise UsageError(f"there are {self._count} weights for {table.rows} rows")
        super().prepare(table)

    def rows_at(self, positions: Rows, epoch: int) -> Rows:
        slot, coin = (
            permute(positions, LARGEST_SIZE, derive_key(use, self.seed, epoch)) for use in ("slot", "coin")
        )
        threshold, own, alias = self._slots.take(slot % len(self._slots), axis=0).T
        return np.where(coin < threshold, own, alias)

    def settings(self, job: Job) -> dict[str, Any]:
        return super().settings(job) | {"weights": self._digest}


class Balanced(_Drawn):
    """Every value of `column` equally often. An epoch has `size` draws, or one a row.

    A class goes through all its rows before it repeats one, from one epoch into the next.
    """

    reads_columns = True

    def __init__(self, column: str, seed: int = 0, size: int | None = None) -> None:
        super().__init__(seed, size)
        self.column = column

    def prepare(self, table: Table) -> None:
        super().prepare(table)
        values = pa.chunked_array(list(table.column(self.column)))
        if pa.types.is_nested(values.type):
            raise UnsupportedTypeError(
                f"column {self.column!r} is {values.type}; a class must be a single value"
            )
        if values.null_count:
            raise DataError(f"column {self.column!r} has nulls; give them a class with .fill_null")
        classes: Rows = np.concatenate(
            [np.from_dlpack(piece.indices) for piece in values.dictionary_encode().chunks]
        )
        self._counts = np.bincount(classes)
        self._starts = np.cumsum(self._counts) - self._counts
        shuffled = permute(np.arange(table.rows), table.rows, derive_key("members", self.seed))
        narrow = classes.astype(np.min_scalar_type(len(self._counts)))  # NumPy sorts these by radix.
        self._members = shuffled[np.argsort(narrow[shuffled], kind="stable")]

    def rows_at(self, positions: Rows, epoch: int) -> Rows:
        rounds, first = divmod(epoch * self.length, len(self._counts))
        draws = permute(positions, self.length, derive_key("balanced", self.seed, epoch)) + first
        turn = draws // len(self._counts)
        drawn = draws - turn * len(self._counts)
        turn += rounds % LARGEST_SIZE
        return self._members[self._starts[drawn] + turn % self._counts[drawn]]

    def settings(self, job: Job) -> dict[str, Any]:
        return super().settings(job) | {"column": self.column}
