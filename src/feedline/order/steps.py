"""Cutting a run of positions into steps, and each step among the ranks."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np

from feedline.batch.arrays import Rows
from feedline.errors import DataError
from feedline.order.base import Cut, Job, Order, Schedule, Table


class Steps(Schedule):
    """Positions `start` to `end`, as full steps and then at most two short ones.

    With `lanes`, a step is first sorted by position modulo the lanes, so that a rank keeps to its own few.
    """

    def __init__(
        self, job: Job, start: int, end: int, rows_at: Callable[[Rows], Rows], lanes: int = 1
    ) -> None:
        self._job, self._start, self._rows_at = job, start, rows_at
        self._width = job.batch_size * job.world_size
        self._groups = math.gcd(self._width, lanes) if job.world_size > 1 else 1
        self._full, left = divmod(end - start, self._width)
        self._short: list[int] = []
        if left and job.remainder == "pad":
            self._short, self.padded = [left], self._width - left
        elif job.remainder == "drop" or job.rank is None:
            self.dropped = left
        elif left >= job.world_size:
            self._short = [left]
        elif left:
            if not self._full or job.batch_size == 1:
                raise uneven(end - start, job)
            self._full -= 1
            self._short = [self._width + left - job.world_size, job.world_size]
        self.steps = self._full + len(self._short)

    def position(self, steps: int) -> int:
        full = min(steps, self._full)
        return self._start + full * self._width + sum(self._short[: steps - full])

    def cut(self, steps: range) -> Cut:
        job = self._job
        ranks = range(job.world_size) if job.rank is None else [job.rank]
        full = range(steps.start, min(steps.stop, self._full), steps.step)
        parts, bounds, valid = [], [0], []
        if full:
            size = job.batch_size * len(ranks)
            slots = self._offsets(ranks[0] * job.batch_size, size, self._width)
            stride = full.step * self._width
            first = self.position(full.start)
            parts.append(np.add.outer(np.arange(first, first + len(full) * stride, stride), slots).ravel())
            bounds = list(range(0, len(full) * size + 1, size))
        if job.remainder == "pad":
            valid.append(np.ones(bounds[-1], bool))
        for step in steps[len(full) :]:
            width = self._short[step - self._full]
            each, extra = divmod(width, job.world_size)
            bounds.append(bounds[-1])
            for rank in ranks:
                count = each + (rank < extra)
                own = self._offsets(rank * each + min(rank, extra), count, width)
                if job.remainder == "pad":
                    own = np.resize(own, job.batch_size)  # A rank without rows gets the step's first.
                    valid.append(np.arange(job.batch_size) < count)
                parts.append(self.position(step) + own)
                bounds[-1] += len(own)
        positions = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return Cut(self._rows_at(positions), bounds, np.concatenate(valid) if valid else None)

    def _offsets(self, first: int, count: int, width: int) -> Rows:
        """Where `count` slots from `first` on lie in a step of `width` positions."""
        slots = np.arange(first, first + count)
        if self._groups == 1:
            return slots
        each, extra = divmod(width, self._groups)
        groups = np.arange(self._groups)
        starts = groups * each + np.minimum(groups, extra)
        group = np.searchsorted(starts, slots, "right") - 1
        return group + (slots - starts[group]) * self._groups


def uneven(rows: int, job: Job, other_choices: str = "remainder='pad' or remainder='drop'") -> DataError:
    size = f" of batch size {job.batch_size}" if job.batch_size else ""
    return DataError(
        f"too few rows: {rows} cannot give each of {job.world_size} ranks the same number of "
        f"non-empty batches{size}; use {other_choices}"
    )


class RowSequence(Order):
    """An order that gives one sequence of rows an epoch, whatever the ranks and the batch size."""

    length: int
    lanes = 1

    def bind(self, table: Table) -> Self:
        bound = copy.copy(self)
        bound.length = table.rows
        bound.prepare(table)
        return bound

    def prepare(self, table: Table) -> None:
        """Look at the dataset, once."""

    @abstractmethod
    def rows_at(self, positions: Rows, epoch: int) -> Rows: ...

    def epoch_rows(self, job: Job) -> int:
        return self.length

    def schedule(self, job: Job, epoch: int, start: int) -> Schedule:
        return Steps(job, start, self.length, partial(self.rows_at, epoch=epoch), self.lanes)
