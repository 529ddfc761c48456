"""Orders in which a rank keeps the same rows for the whole run."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from feedline.batch.arrays import Rows
from feedline.errors import DataError, UsageError
from feedline.order.base import Cut, Job, Order, Schedule, Table
from feedline.order.checks import whole
from feedline.order.permutation import derive_key, permute
from feedline.order.steps import Steps


def _share_size(rows: int, world_size: int, microbatch: int) -> int:
    # Even, because the learned orders work on pairs.
    if size := rows // (2 * world_size * microbatch) * 2 * microbatch:
        return size
    raise DataError(
        f"too few rows: {rows} cannot give each of {world_size} ranks a share, "
        f"which takes {2 * world_size * microbatch} (two microbatches of {microbatch} for each)"
    )


def _deal(slots: Rows, rows: int, seed: int | None) -> Rows:
    return slots if seed is None else permute(slots, rows, derive_key("shares", seed))


def shares(n: int, world_size: int, microbatch: int = 1, seed: int | None = None) -> Rows:
    """The table `[world_size, share]` of the rows that each rank owns, out of `n`.

    A share is an even number of microbatches. It is consecutive rows, or random ones given a `seed`.
    """
    n, world_size = whole(n, "n", 0), whole(world_size, "world_size", 1)
    size = _share_size(n, world_size, whole(microbatch, "microbatch", 1))
    return _deal(np.arange(world_size * size), n, seed).reshape(world_size, size)


class Partitioned(Order):
    """Each rank keeps one of the `shares`. The rows left over are never delivered; `stats` counts them.

    `shuffle` deals the shares at random, and `reshuffle` reorders each one every epoch. Each run of
    `microbatch` rows in a share stays together.
    """

    def __init__(
        self, seed: int = 0, shuffle: bool = True, reshuffle: bool = True, microbatch: int = 1
    ) -> None:
        super().__init__(seed)
        self.shuffle, self.reshuffle = bool(shuffle), bool(reshuffle)
        self.microbatch = whole(microbatch, "microbatch", 1)
        self.rows = 0

    def bind(self, table: Table) -> Self:
        bound = copy.copy(self)
        bound.rows = table.rows
        return bound

    def share_size(self, job: Job) -> int:
        return _share_size(self.rows, job.world_size, self.microbatch)

    def epoch_rows(self, job: Job) -> int:
        return self.share_size(job) * job.world_size

    def share(self, job: Job) -> Rows:
        """All the rows that this process delivers."""
        return self._owned(job, np.arange(self.epoch_rows(job) if job.rank is None else self.share_size(job)))

    def _owned(self, job: Job, slots: Rows) -> Rows:
        """The rows at `slots` of this rank's share, or of all shares laid end to end under `rank="all"`."""
        first = (job.rank or 0) * self.share_size(job)
        return _deal(first + slots, self.rows, self.seed if self.shuffle else None)

    def units_at(self, job: Job, epoch: int, places: Rows) -> Rows:
        """`[ranks, places]`: which microbatch of its share each of the job's ranks takes at each place."""
        ranks = range(job.world_size) if job.rank is None else [job.rank]
        if not self.reshuffle:
            return np.tile(places, (len(ranks), 1))
        units = self.share_size(job) // self.microbatch
        return np.stack(
            [permute(places, units, derive_key("share", self.seed, epoch, rank)) for rank in ranks]
        )

    def schedule(self, job: Job, epoch: int, start: int) -> Schedule:
        if job.batch_size % self.microbatch:
            raise UsageError(f"batch_size={job.batch_size} is no multiple of microbatch={self.microbatch}")
        if start % (job.world_size * self.microbatch):
            raise UsageError(f"the state's position, {start}, does not lie between two steps")
        size = self.share_size(job)

        def rows_at(places: Rows) -> Rows:
            if self.microbatch == 1:
                slots = self.units_at(job, epoch, places)
            else:
                units, within = np.divmod(places, self.microbatch)
                slots = self.units_at(job, epoch, units) * self.microbatch + within
            return self._owned(job, slots + np.arange(len(slots))[:, None] * size)

        return _Shares(job, start // job.world_size, size, self.rows, rows_at)

    def settings(self, job: Job) -> dict[str, Any]:
        dealing = {"world_size": job.world_size, "shuffle": self.shuffle, "microbatch": self.microbatch}
        return {"seed": self.seed, "reshuffle": self.reshuffle, **dealing}


class _Shares(Schedule):
    """All ranks take the same steps, each through its own share."""

    def __init__(self, job: Job, start: int, size: int, rows: int, rows_at: Callable[[Rows], Rows]) -> None:
        self._job, self._rows_at = job, rows_at
        alone = job._replace(rank=None if job.rank is None else 0, world_size=1)
        self._places = Steps(alone, start, size, lambda places: places)
        self.steps = self._places.steps
        self.dropped = rows - (size - self._places.dropped) * job.world_size
        self.padded = self._places.padded * job.world_size

    def position(self, steps: int) -> int:
        return self._places.position(steps) * self._job.world_size

    def cut(self, steps: range) -> Cut:
        places, bounds, valid = self._places.cut(steps)
        rows = self._rows_at(places)
        if len(rows) == 1:
            return Cut(rows[0], bounds, valid)

        def by_step(each_rank: np.ndarray) -> np.ndarray:
            return each_rank.reshape(len(rows), len(steps), -1).swapaxes(0, 1).ravel()

        valid = None if valid is None else by_step(np.tile(valid, (len(rows), 1)))
        return Cut(by_step(rows), [bound * len(rows) for bound in bounds], valid)
