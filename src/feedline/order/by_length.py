"""Batches of rows of similar length."""

import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Rows, offsets_of
from feedline.errors import RecordError, UnsupportedTypeError, UsageError
from feedline.order.base import Cut, Job, Order, Schedule, Table
from feedline.order.checks import whole
from feedline.order.permutation import derive_key, permute
from feedline.order.steps import uneven

# Lengths that agree in this many leading bits, so to within about 3%, share a bucket.
_BUCKET_BITS = 6


class ByLength(Order):
    """Batches in which rows times the longest of `column` is at most `max_tokens`, in random order.

    The Loader's `batch_size`, if given, also limits the rows. The same rows take equal steps each epoch.
    """

    needs_batch_size, reads_columns = False, True
    _sorted: Rows
    """The rows, longest bucket first."""
    _ends: Rows
    _longest: Rows

    def __init__(self, column: str, max_tokens: int, seed: int = 0) -> None:
        super().__init__(seed)
        self.column, self.max_tokens = column, whole(max_tokens, "max_tokens", 1)

    def bind(self, table: Table) -> Self:
        lengths = np.concatenate([np.zeros(0, np.int64), *map(self._lengths, table.column(self.column))])
        if fixed := table.padded_length(self.column):
            raise UsageError(
                f"column {self.column!r} is always padded to {fixed}, so batches by length would overrun "
                f"max_tokens; pad it to each batch's longest row with .pad({self.column!r})"
            )
        if len(over := np.flatnonzero(lengths > self.max_tokens)):
            raise RecordError(
                f"its {lengths[over[0]]} tokens exceed max_tokens={self.max_tokens} ({len(over)} rows do); "
                f"raise it to {lengths.max()}, or cut or filter out the long rows",
                column=self.column,
                row=int(over[0]),
            )
        shift = np.maximum(np.frexp(lengths)[1] - _BUCKET_BITS, 0)
        buckets = ((shift << _BUCKET_BITS) + (lengths >> shift)).astype(np.int16)
        bound = copy.copy(self)
        bound._sorted = np.argsort(-buckets, kind="stable")
        counts = np.bincount(buckets)[::-1]
        bound._ends = np.cumsum(counts[counts > 0])
        bound._longest = np.maximum.reduceat(lengths[bound._sorted], bound._ends - counts[counts > 0])
        return bound

    def _lengths(self, values: pa.Array) -> Rows:
        if pa.types.is_fixed_size_list(values.type):
            return np.full(len(values), values.type.list_size)
        if not pa.types.is_large_list(values.type):
            raise UnsupportedTypeError(
                f"ByLength needs a column of lists, and {self.column!r} is {values.type}"
            )
        return np.diff(offsets_of(values))

    def epoch_rows(self, job: Job) -> int:
        return len(self._sorted)

    def schedule(self, job: Job, epoch: int, start: int) -> Schedule:
        if job.rank is None or job.remainder == "pad":
            raise UsageError(
                "ByLength's batches differ in size, so rank='all' and remainder='pad' cannot work"
            )
        return _Batches(self, job, derive_key("by length", self.seed, epoch), start)

    def edges(self, most_rows: int) -> Rows:
        """Where the sorted rows are cut. A batch is sized for the longest row of its first bucket."""
        starts, at = [], 0
        for end, longest in zip(self._ends.tolist(), self._longest.tolist()):
            size = min(self.max_tokens // max(longest, 1), most_rows or end, end)
            starts.append(np.arange(at, end, size))
            at += len(starts[-1]) * size
        return np.concatenate([*starts, [len(self._sorted)]])

    def sorted_rows(self, key: int) -> Rows:
        """The rows by bucket, shuffled within each."""
        rows, start = np.empty_like(self._sorted), 0
        for end in self._ends.tolist():
            mixed = permute(np.arange(end - start), end - start, derive_key(key, start))
            rows[start:end], start = self._sorted[start:end][mixed], end
        return rows

    def settings(self, job: Job) -> dict[str, Any]:
        limits = {"max_tokens": self.max_tokens, "batch_size": job.batch_size or None}
        return {"seed": self.seed, "column": self.column, **limits}


class _Batches(Schedule):
    """An epoch is one list of batches for all ranks, and a step takes one of them for each."""

    def __init__(self, order: ByLength, job: Job, key: int, start: int) -> None:
        self._order, self._job, self._key = order, job, key
        edges = order.edges(job.batch_size)
        picked = permute(np.arange(len(edges) - 1), len(edges) - 1, key)
        sizes = np.diff(edges)[picked]
        self._ends = np.cumsum(sizes)
        self._shifts = edges[picked] - (self._ends - sizes)  # From a position to its place among the sorted.
        total = int(edges[-1])
        self._edges = np.concatenate([[start], self._ends[self._ends > start]])
        if job.remainder == "keep" and (missing := (1 - len(self._edges)) % job.world_size):
            # The last few rows become batches of their own, so that every rank has one in the last step.
            near_end = np.arange(max(start, total - missing - len(self._edges)), total)
            if len(new := np.setdiff1d(near_end, self._edges)[-missing:]) < missing:
                raise uneven(total - start, job, "remainder='drop' or fewer ranks")
            self._edges = np.sort(np.concatenate([self._edges, new]))
        self.steps = (len(self._edges) - 1) // job.world_size
        self.dropped = total - self.position(self.steps)

    @cached_property
    def _rows(self) -> Rows:
        return self._order.sorted_rows(self._key)

    def position(self, steps: int) -> int:
        return int(self._edges[steps * self._job.world_size])

    def cut(self, steps: range) -> Cut:
        own = np.arange(steps.start, steps.stop, steps.step) * self._job.world_size + (self._job.rank or 0)
        starts = self._edges[own]
        sizes = self._edges[own + 1] - starts
        ends = np.cumsum(sizes)
        places = starts + self._shifts[np.searchsorted(self._ends, starts, "right")]
        return Cut(
            self._rows[np.repeat(places - (ends - sizes), sizes) + np.arange(ends[-1])], [0, *ends.tolist()]
        )
