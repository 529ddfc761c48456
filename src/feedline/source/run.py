"""Running a Plan's partitions on threads, with results in order and memory bounded."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from queue import Empty, Queue
from typing import TYPE_CHECKING, Any

import xxhash

from feedline.errors import RecordError, UsageError
from feedline.settings import thread_count
from feedline.source.partition import Block, Engine, Partition, Plan, Reject, WrongGuess, raise_error

if TYPE_CHECKING:
    from feedline.source.base import Source

_running = threading.local()
_chosen: ContextVar[Engine | None] = ContextVar("engine", default=None)


class _Cancelled(BaseException):
    """Ends a job whose result is no longer wanted."""


def check_cancelled() -> None:
    """Long jobs call this between blocks, so that an error or Ctrl-C stops all threads promptly."""
    stop = getattr(_running, "stop", None)
    if stop is not None and stop.is_set():
        raise _Cancelled


def in_order[T](jobs: Iterable[Callable[[], T]], threads: int | None = None) -> Generator[T]:
    """Run jobs on threads, a few ahead of the consumer. No thread outlives the iteration."""
    threads, stop = threads or thread_count(), threading.Event()
    pending: deque[Future[T]] = deque()
    pool = ThreadPoolExecutor(threads, "feedline", partial(setattr, _running, "stop", stop))
    try:
        for job in jobs:
            pending.append(pool.submit(job))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


@dataclass
class Threads:
    """The Engine for one machine."""

    count: int | None = None
    is_local = True

    def run[T](
        self, job: Callable[[int, Partition], T], partitions: Mapping[int, Partition]
    ) -> Iterator[tuple[int, T]]:
        def numbered(number: int) -> tuple[int, T]:
            return number, job(number, partitions[number])

        if len(partitions) == 1:
            return map(numbered, partitions)
        return in_order((partial(numbered, number) for number in partitions), self.count)

    def everywhere(self, call: Callable[[], None]) -> None:
        call()


@contextmanager
def planning_on(engine: Engine | None) -> Iterator[None]:
    """Within it, the reading that a Plan needs to learn its types runs on `engine`."""
    token = _chosen.set(engine)
    try:
        yield
    finally:
        _chosen.reset(token)


def engine_of(plan: Plan) -> Engine:
    return plan.engine or _chosen.get() or Threads()


def run_plan[T](source: Source, job: Callable[[Plan], T]) -> T:
    """`job` on the Source's quick Plan and, if that guessed a type wrongly, again on its exact one."""
    try:
        return job(source.plan(exact=False))
    except WrongGuess:
        pass
    return job(source.plan(exact=True))


def check_inputs(plan: Plan) -> None:
    """Call it after reading and before publishing: a result must not mix two versions of a file."""
    for file in plan.files:
        file.check_unchanged()


def rejecter(on_error: str, rejects: list[dict[str, Any]]) -> Reject:
    if on_error not in ("raise", "skip"):
        raise UsageError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
    return raise_error if on_error == "raise" else lambda error: rejects.append(error.as_reject())


def read_through(
    engine: Engine, partition: Partition, reject: Reject, columns: Sequence[str] | None = None
) -> Iterator[Block]:
    """A partition's blocks, made by `engine` and brought here together."""
    [(_, outcomes)] = engine.run(partial(_outcomes, reject is raise_error, columns), {0: partition})
    for outcome in outcomes:
        if isinstance(outcome, Block):
            yield outcome
        else:
            reject(outcome)


def _outcomes(
    strict: bool, columns: Sequence[str] | None, _: int, partition: Partition
) -> list[Block | RecordError]:
    outcomes: list[Block | RecordError] = []
    for block in partition.read(raise_error if strict else outcomes.append, columns):
        outcomes.append(block)
    return outcomes


def read_blocks(
    plan: Plan,
    reject: Reject,
    work: Callable[[Block, Reject], Any] = lambda block, reject: block,
    columns: Sequence[str] | None = None,
    advance: Callable[[int], object] = lambda size: None,
) -> Iterator[Any]:
    """`work(block, reject)` for each block, made on threads and yielded in order.

    `reject` and `advance` (with each finished partition's size) are called in order, on the caller's thread.
    """
    threads, stop, end = thread_count(), threading.Event(), object()
    active: deque[tuple[Partition, Queue[Any], Future[None]]] = deque()

    def produce(partition: Partition, queue: Queue[Any]) -> None:
        errors: list[RecordError] = []
        note = reject if reject is raise_error else errors.append
        try:
            read = partial(read_through, plan.engine, partition) if plan.engine else partition.read
            for block in read(note, columns):
                result = work(block, note)
                queue.put((errors.copy(), result))
                errors.clear()
                if stop.is_set():
                    break
        finally:
            queue.put((errors, end))

    def drain() -> Iterator[Any]:
        partition, queue, future = active[0]
        while True:
            errors, result = queue.get()
            for error in errors:
                reject(error)
            if result is end:
                break
            yield result
        future.result()
        active.popleft()
        advance(partition.size)

    with ThreadPoolExecutor(threads, "feedline") as pool:
        try:
            for partition in plan.partitions:
                queue: Queue[Any] = Queue(4)
                active.append((partition, queue, pool.submit(produce, partition, queue)))
                if len(active) > threads:
                    yield from drain()
            while active:
                yield from drain()
        finally:
            stop.set()
            for _, queue, future in reversed(active):
                while not (future.cancel() or future.done()):
                    try:
                        queue.get(timeout=0.01)
                    except Empty:
                        continue
    check_inputs(plan)


class Run(Partition):
    """Neighbouring partitions, read as one."""

    def __init__(self, parts: Sequence[Partition]) -> None:
        self.parts, self.size = parts, sum(part.size for part in parts)
        self.slot = parts[0].slot if parts else None

    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        for part in self.parts:
            for block in part.read(reject, columns):
                check_cancelled()
                yield block

    def fingerprint(self) -> str | None:
        state = xxhash.xxh3_128()
        for part in self.parts:
            if (fingerprint := part.fingerprint()) is None:
                return None
            state.update(f"{fingerprint}\n".encode())
        return state.hexdigest()


def group(partitions: Sequence[Partition], size: int) -> dict[int, Partition]:
    """Numbered runs of partitions, each within `size` bytes unless one partition is larger."""
    runs: list[list[Partition]] = []
    total = 0
    for partition in partitions:
        if not runs or partition.slot is not None or total + partition.size > size:
            runs.append([])
            total = 0
        runs[-1].append(partition)
        total += partition.size
    return {number: Run(parts) for number, parts in enumerate(runs)}
