"""Orders that learn the next epoch from this epoch's gradients.

Lu, Guo and De Sa, "GraB: Finding Provably Better Data Permutations than Random Reshuffling", 2022.
Cooper et al., "Coordinating Distributed Example Orders for Provably Accelerated Training", 2023.
"""

import base64
from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from feedline.batch.arrays import Array, Rows
from feedline.errors import UsageError
from feedline.kernels.balance import sign_centred, sign_pairs
from feedline.order.base import Job, Progress, Schedule, Table
from feedline.order.checks import saved_field, saved_number
from feedline.order.gradients import as_floats, from_all_ranks, on_host
from feedline.order.partitioned import Partitioned


class _Learned(Partitioned):
    """Signs each microbatch. The next epoch has the positive in order, then the negative reversed."""

    learns = True
    _coordinated = False
    _vector_names: ClassVar[tuple[str, ...]]

    def __init__(self, seed: int = 0, shuffle: bool = True, microbatch: int = 1) -> None:
        super().__init__(seed, shuffle, False, microbatch)
        self._job: Job | None = None
        self._progress: Progress | None = None
        self._epoch = self._seen = self._observed_steps = 0
        self._orders = np.zeros((0, 0), np.int64)  # [workers, microbatches], like the signs.
        self._signs = np.zeros((0, 0), np.int8)
        self._vectors: dict[str, Array] = {}  # Each [workers, d], from the first gradients on.

    def bind(self, table: Table) -> Self:
        if self.rows not in (0, table.rows):
            raise UsageError(f"this {type(self).__name__} belongs to another dataset; make one for each")
        self.rows = table.rows
        return self  # The user goes on calling `observe` on it.

    def observe(self, gradients: Any) -> None:
        """Learn from a step. Call it once for each batch, with a gradient for each row (or microbatch).

        The shape is `[rows, d]`, or `[world_size, rows, d]` under `rank="all"`.
        """
        job, progress = self._job, self._progress
        if job is None or progress is None or self._observed_steps >= progress.steps:
            raise UsageError("no batch is waiting for gradients: call observe() once after each batch")
        rows = (
            progress.schedule.position(self._observed_steps + 1) // job.world_size // self.microbatch
            - self._seen
        )
        given = as_floats(gradients)
        leading = (rows,) if job.rank is not None else (job.world_size, rows)
        size = self._vectors["totals"].shape[1] if self._vectors else None
        if tuple(given.shape[:-1]) != leading or not given.shape[-1] or size not in (None, given.shape[-1]):
            raise UsageError(
                f"the gradients have shape {list(given.shape)}, and this batch needs "
                f"[{', '.join(map(str, leading))}, {size or 'd'}]: one for each "
                f"{'example' if self.microbatch == 1 else 'microbatch'}, as fl.per_example_gradients gives"
            )
        given = given if job.rank is None else given[None]
        array = on_host(given if len(given) == len(self._orders) else self._gather(given, job))
        if not self._vectors:
            shapes = self._shapes(len(array), array.shape[2])
            self._vectors = {name: np.zeros(shape) for name, shape in shapes.items()}
        self._sign(array)
        self._seen += rows
        self._observed_steps += 1
        progress.observed = True

    def _gather(self, gradients: Any, job: Job) -> Any:
        return gradients

    @abstractmethod
    def _sign(self, gradients: Array) -> None: ...

    def _shapes(self, workers: int, size: int) -> dict[str, tuple[int, int]]:
        shapes = dict.fromkeys(self._vector_names, (workers, size))
        return shapes | {"totals": (1 if self._coordinated else workers, size)}

    def _shape(self, job: Job) -> tuple[int, int]:
        workers = job.world_size if self._coordinated or job.rank is None else 1
        return workers, self.share_size(job) // self.microbatch

    def _serve(self, job: Job) -> None:
        if self._job is not None and self._job[:2] != job[:2]:
            raise UsageError(
                f"this {type(self).__name__} serves another rank or world size; make one for each"
            )
        if self._job is None:
            workers, units = self._shape(job)
            self._orders = np.tile(np.arange(units), (workers, 1))
            self._signs = np.zeros((workers, units), np.int8)
        self._job = job

    def schedule(self, job: Job, epoch: int, start: int) -> Schedule:
        if job.remainder == "pad":
            raise UsageError(
                f"{type(self).__name__} cannot learn from filler; use remainder='keep' or 'drop'"
            )
        return super().schedule(job, epoch, start)

    def units_at(self, job: Job, epoch: int, places: Rows) -> Rows:
        own = self._orders[job.rank][None] if self._coordinated and job.rank is not None else self._orders
        return own[:, places]

    def follow(self, job: Job, progress: Progress) -> None:
        if last := self._progress:
            # A loop may well be left between a batch and its gradients.
            self._check_observed(allowed=0 if last.exhausted else 1)
        self._serve(job)
        if progress.epoch != self._epoch:
            self._reorder()
        if not progress.start:
            self._begin_epoch()
        self._progress, self._epoch, self._observed_steps = progress, progress.epoch, 0

    def _check_observed(self, allowed: int) -> None:
        if self._progress and self._progress.steps - self._observed_steps > allowed:
            raise UsageError(
                f"gradients are missing: {type(self).__name__} has observed {self._observed_steps} of the "
                f"{self._progress.steps} batches of epoch {self._epoch}; "
                "call order.observe(gradients) after each"
            )

    def _reorder(self) -> None:
        # Rows that were never observed go between the two signs.
        self._orders = np.stack(
            [
                np.concatenate([order[signs > 0], order[signs == 0], order[signs < 0][::-1]])
                for order, signs in zip(self._orders, self._signs)
            ]
        )

    def _begin_epoch(self) -> None:
        self._seen = 0
        self._signs[:] = 0
        for name in self._vectors.keys() - {"means"}:
            self._vectors[name][:] = 0

    def _owner(self, job: Job) -> str:
        """Independent ranks use different keys, so that torch.distributed.checkpoint keeps them all."""
        return "all ranks" if self._shape(job)[0] == job.world_size else f"rank {job.rank}"

    def memory(self, job: Job) -> dict[str, Any]:
        self._check_observed(allowed=0)
        self._serve(job)
        # Text, because torch.load refuses NumPy arrays by default.
        arrays = dict.fromkeys(self._vector_names, np.zeros(0)) | self._vectors
        arrays |= {"orders": self._orders, "signs": self._signs}
        texts = {name: base64.b64encode(array.tobytes()).decode() for name, array in arrays.items()}
        size = self._vectors["totals"].shape[1] if self._vectors else 0
        return {self._owner(job): {"epoch": self._epoch, "seen": self._seen, "size": size, **texts}}

    def recall(self, job: Job, memory: Any, epoch: int, position: int) -> None:
        if isinstance(memory, dict) and memory and self._owner(job) not in memory:
            raise UsageError(
                f"the state is that of {next(iter(memory))!s:.40}, not of {self._owner(job)}: "
                f"each rank of {type(self).__name__} learns alone, and must save and load its own"
            )
        saved = saved_field(memory, self._owner(job))
        shape = self._shape(job)
        if position:
            seen = position // job.world_size // self.microbatch
            own_epoch, seen = (
                saved_number(saved, "epoch", epoch, epoch),
                saved_number(saved, "seen", seen, seen),
            )
        else:
            own_epoch, seen = saved_number(saved, "epoch"), saved_number(saved, "seen", 0, shape[1])
        orders, signs = _array(saved, "orders", np.int64, shape), _array(saved, "signs", np.int8, shape)
        if (np.sort(orders) != np.arange(shape[1])).any():
            raise UsageError("the state is damaged: its 'orders' are not permutations")
        shapes = self._shapes(shape[0], size) if (size := saved_number(saved, "size")) else {}
        vectors = {name: _array(saved, name, np.float64, each) for name, each in shapes.items()}
        self._serve(job)
        self._epoch, self._seen, self._orders, self._signs = own_epoch, seen, orders, signs
        self._vectors, self._progress = vectors, None


def _array(state: Any, name: str, dtype: type, shape: tuple[int, int]) -> Array:
    text = saved_field(state, name)
    try:
        return np.frombuffer(base64.b64decode(text, validate=True), dtype).reshape(shape).copy()
    except ValueError, TypeError:
        raise UsageError(f"the state is damaged: its {name!r} is not an array of shape {shape}") from None


class GraB(_Learned):
    """Each rank balances its gradients, less the mean of the epoch before."""

    _vector_names = ("totals", "means", "sums")

    def _sign(self, gradients: Array) -> None:
        vectors = self._vectors
        sign_centred(gradients, self._seen, self._signs, vectors["totals"], vectors["means"], vectors["sums"])

    def _reorder(self) -> None:
        super()._reorder()
        if self._seen and self._vectors:
            self._vectors["means"] = self._vectors["sums"] / self._seen


class PairBalance(_Learned):
    """Each rank balances the differences between consecutive gradients, which needs no mean."""

    _vector_names = ("totals", "held")

    def _sign(self, gradients: Array) -> None:
        sign_pairs(gradients, self._seen, self._signs, self._vectors["totals"], self._vectors["held"])


class CDGraB(PairBalance):
    """PairBalance with one running sum for all ranks. `observe` gathers their gradients over `group`."""

    _coordinated = True

    def __init__(self, seed: int = 0, group: Any = None, shuffle: bool = True, microbatch: int = 1) -> None:
        super().__init__(seed, shuffle, microbatch)
        self.group = group

    def _gather(self, gradients: Any, job: Job) -> Any:
        return from_all_ranks(gradients, job, self.group)
