"""The Loader."""

import os
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from multiprocessing.context import get_spawning_popen
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from feedline.batch.chunk import Request
from feedline.batch.padding import Pad
from feedline.batch.retype import to_plain
from feedline.dataset.base import Dataset
from feedline.errors import UsageError
from feedline.loader import state, workers
from feedline.loader.epoch import Epoch
from feedline.loader.fetch import Fetcher
from feedline.loader.output import Output, output_kind
from feedline.loader.prefetch import Prefetcher
from feedline.loader.ranks import Place, find_place, from_framework, given_place
from feedline.loader.resident import Resident
from feedline.loader.state import Cursor
from feedline.loader.stats import Stats
from feedline.order import Order, Partitioned, Sequential, Shuffled
from feedline.order.base import Job, Progress, Schedule, Table
from feedline.order.checks import whole
from feedline.order.permutation import derive_key
from feedline.settings import thread_count


class Loader:
    """Batches of a Dataset, for one rank. Each `for` is one epoch.

    `batch_size` is per rank. `rank` and `world_size` default to those of torch.distributed or the launcher,
    and `rank="all"` simulates every rank. `remainder` says what becomes of rows that fill no whole step.
    `resident` fetches this rank's rows once, keeps them on `device`, and gathers batches there.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int | None = None,
        shuffle: bool = False,
        seed: int = 0,
        order: Order | None = None,
        rank: int | Literal["all"] | None = None,
        world_size: int | None = None,
        remainder: Literal["keep", "drop", "pad"] = "keep",
        output: Literal["numpy", "torch", "jax", "arrow"] = "numpy",
        device: Any = None,
        resident: bool = False,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise UsageError(
                f"a Loader needs a Dataset, not {type(dataset).__name__}; "
                "get one from fl.open(path), fl.write(data, path) or fl.stream(data)"
            )
        if order is None:
            order = Shuffled(seed) if shuffle else Sequential(seed)
        elif not isinstance(order, Order):
            raise UsageError(
                f"order must be one of fl.order, such as fl.order.Shuffled(seed), not {order!r:.60}"
            )
        elif shuffle:
            raise UsageError("pass shuffle=True or order=, not both")
        if remainder not in ("keep", "drop", "pad"):
            raise UsageError(f"remainder must be 'keep', 'drop' or 'pad', not {remainder!r}")
        if batch_size is not None or order.needs_batch_size:
            batch_size = whole(batch_size, "batch_size", 1)
        self.dataset, self.batch_size, self.remainder = dataset, batch_size, remainder
        self.seed = whole(seed, "seed") or order.seed
        self._output, self._device, self._resident = output_kind(output, device, resident), device, resident
        self._rank, self._world_size = rank, world_size
        place = given_place(rank, world_size)
        self._bind(order, 0)
        self._start = Cursor(0)  # Where the next `for` begins, as long as there is no `_latest`.
        self._latest: Epoch | None = None
        self._kept: tuple[Job, Resident] | None = None
        self._passes: workers.Passes | None = None
        self._inherited: Place | None = None
        self._register()
        if place:
            len(self)  # Refuses now what cannot work.

    def __len__(self) -> int:
        """The steps of a whole epoch."""
        return self._schedule(self._job(), Cursor(self._cursor().epoch)).steps

    def __iter__(self) -> Iterator[Any]:
        if self._job().world_size > 1:
            workers.refuse_second_sharding()
        failures: list[BaseException] = []
        # A generator is the quickest iterator, but one that has raised looks finished ever after.
        return chain(
            self._batches(self._join_workers(), failures), iter(partial(_raise_again, failures), None)
        )

    def __repr__(self) -> str:
        order, cursor = type(self.order).__name__, self._cursor()
        return (
            f"Loader({len(self.dataset)} rows, batch_size={self.batch_size}, {order}, epoch {cursor.epoch})"
        )

    @property
    def epoch(self) -> int:
        """The epoch under way, or the next one once its last batch is delivered."""
        return self._cursor().epoch

    @property
    def sampler(self) -> Self:
        """Itself, for Lightning and other code that calls `loader.sampler.set_epoch`."""
        return self

    @property
    def stats(self) -> Stats:
        if self._latest:
            return self._latest.stats()
        schedule = self._schedule(self._job(), self._start)
        return Stats(dropped=schedule.dropped, padded=schedule.padded)

    def set_epoch(self, epoch: int, step: int | None = None) -> None:
        """Make the next `for` this epoch, less its first `step` steps.

        Without `step`, a position within that epoch that was just loaded or set is kept.
        """
        cursor = Cursor(whole(epoch, "epoch", 0))
        if workers.worker_info():
            self._passes = None  # The caller counts the epochs itself.
        if step is not None:
            schedule = self._schedule(self._job(), cursor)
            if whole(step, "step", 0, schedule.steps) and self.order.learns:
                raise UsageError("a learned order cannot skip steps; resume it with load_state_dict")
            cursor = Cursor(cursor.epoch, schedule.position(step))
        elif (upcoming := self._upcoming()).epoch == cursor.epoch:
            cursor = upcoming
        self._start_at(cursor)

    def state_dict(self) -> dict[str, Any]:
        """Where the run stands, counting the batches delivered and not those fetched ahead."""
        if workers.worker_info() or (self._passes and self._passes.after_workers()):
            raise UsageError(
                "a DataLoader with workers hides which batches were delivered, so there is no state; "
                "iterate over the Loader itself, which fetches ahead on threads"
            )
        return state.save(self.dataset, self.order, self._job(), self._cursor())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next `for` go on from a state, whatever its number of ranks and its batch size."""
        self._start_at(state.restore(state_dict, self.dataset, self.order, self._job(), self._schedule))

    def _bind(self, order: Order, epoch: int) -> None:
        dataset = self.dataset

        def padded_length(name: str) -> int | None:
            return None if self._output == "arrow" else Pad.of(dataset.schema.field(name)).length

        table = Table(len(dataset), dataset.nbytes, partial(_read_column, dataset, epoch), padded_length)
        self.order, self._bound_epoch = order.bind(table), epoch

    def _schedule(self, job: Job, cursor: Cursor) -> Schedule:
        if self.order.reads_columns and cursor.epoch != self._bound_epoch and self.dataset.changes_by_epoch:
            self._bind(self.order, cursor.epoch)
        return self.order.schedule(job, *cursor)

    def _job(self) -> Job:
        # Looked up afresh, as a launcher may start its ranks after the Loader was made.
        inherited = self._inherited if workers.worker_info() else None
        return Job(*find_place(self._rank, self._world_size, inherited), self.batch_size or 0, self.remainder)

    def _cursor(self) -> Cursor:
        if self._latest is None:
            return self._start
        progress = self._latest.progress
        if progress.steps == progress.schedule.steps:
            return Cursor(progress.epoch + 1)
        return Cursor(progress.epoch, progress.schedule.position(progress.steps))

    def _upcoming(self) -> Cursor:
        if self._passes and (cursor := self._passes.after_workers()):
            return cursor
        if self._latest is None:
            return self._start
        progress = self._latest.progress
        return Cursor(progress.epoch, progress.start) if progress.is_peek else Cursor(progress.epoch + 1)

    def _start_at(self, cursor: Cursor) -> None:
        self._start, self._latest = cursor, None
        if self._passes and self._passes.owner == os.getpid():
            self._passes.start_at(cursor)

    def _batches(self, in_worker: Cursor | None, failures: list[BaseException]) -> Iterator[Any]:
        outer, epoch = self._latest, None
        try:
            epoch = self._begin(in_worker)
            yield from epoch.batches()
        except GeneratorExit:
            if outer and not outer.finished and epoch is self._latest and epoch and epoch.progress.is_peek:
                self._latest = outer  # A peek from inside a loop.
            raise
        except BaseException as error:
            failures.append(error)
            raise

    def _begin(self, in_worker: Cursor | None) -> Epoch:
        job, cursor = self._job(), in_worker or self._upcoming()
        progress = Progress(self._schedule(job, cursor), *cursor)
        steps, threads = range(progress.schedule.steps), 0 if self._resident else thread_count()
        if not steps and not cursor.position and len(self.dataset):
            warnings.warn(
                f"all {len(self.dataset)} rows are dropped, as they fill no whole step", stacklevel=3
            )
        if worker := workers.worker_info():
            steps, threads = steps[worker.id :: worker.num_workers], 0
        output = Output(
            self._output, self._device, job.world_size if job.rank is None else None, self._resident
        )
        seed_key = derive_key("seeds", self.seed, cursor.epoch)
        fetcher = Fetcher(self.dataset, output, cursor.epoch, seed_key, self._on_device(job, output))
        self.order.follow(job, progress)
        self._start_at(cursor)
        self._latest = Epoch(progress, Prefetcher(progress.schedule, steps, fetcher, threads), output)
        return self._latest

    def _on_device(self, job: Job, output: Output) -> Resident | None:
        if self._resident and (self._kept is None or self._kept[0] != job):
            rows = (
                self.order.share(job) if isinstance(self.order, Partitioned) else np.arange(len(self.dataset))
            )
            self._kept = job, Resident(self.dataset, rows, output.device)
        return self._kept[1] if self._kept else None

    def _register(self) -> None:
        workers.declare_iterable(Loader)
        workers.loaders.add(self)

    def _share_with_workers(self) -> None:
        if self._passes is None or self._passes.owner != os.getpid():
            self._passes = workers.Passes(self._upcoming())
        elif not self._passes.after_workers():
            self._passes.start_at(self._upcoming())

    def _join_workers(self) -> Cursor | None:
        if not (worker := workers.worker_info()):
            return None
        if self.order.learns:
            raise UsageError(
                "a learned order cannot reach DataLoader workers; iterate over the Loader itself"
            )
        # A Loader that was made inside the worker has nothing shared, and counts its own epochs.
        return self._passes.join(worker) if self._passes else self._upcoming()

    def __getstate__(self) -> dict[str, Any]:
        if spawning := get_spawning_popen() is not None:
            self._share_with_workers()
        own = {"_start": self._upcoming(), "_latest": None, "_kept": None, "_inherited": from_framework()}
        return vars(self) | own | {"_passes": self._passes if spawning else None}

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values)
        self._register()


def _raise_again(failures: list[BaseException]) -> None:
    if failures:
        raise failures[0]


def _read_column(dataset: Dataset, epoch: int, name: str) -> Iterator[pa.Array]:
    column = dataset.select([name])
    step = max(1, min(1 << 20, (16 << 20) * len(column) // max(1, column.nbytes)))
    for start in range(0, len(column), step):
        rows = np.arange(start, min(start + step, len(column)))
        yield to_plain(column.record_batches(Request(rows, epoch=epoch, seed_key=0))[0].column(0))
