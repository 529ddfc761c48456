"""Fetching ahead of the training loop, in fetches of a good size and on as many threads as it takes."""

import os
import time
from collections import deque
from collections.abc import Generator, Iterator
from functools import partial

import numpy as np

from feedline.errors import StorageError, TransformError
from feedline.loader.fetch import Fetched, Fetcher
from feedline.loader.threads import Task, Threads
from feedline.order.base import Cut, Schedule

# A fetch this short may run on the training thread, which would otherwise be waiting.
_CHEAP_SECONDS = 0.003
# After real training steps the caches are cold, and turning to a new fetch costs ten times as much.
_SLOW_LOOP_SECONDS, _SLOW_LOOP_FACTOR = 0.005, 4
_STOCK_ROWS = 1 << 15
_READ_AHEAD_BYTES = 256 << 20


class Prefetcher:
    """Fetches `steps` of a schedule in order. The training thread plans the work, and threads do it."""

    def __init__(self, schedule: Schedule, steps: range, fetcher: Fetcher, most_threads: int) -> None:
        self._schedule, self._steps, self._fetcher, self._most_threads = (
            schedule,
            steps,
            fetcher,
            most_threads,
        )
        self._remote, self._calls_python = fetcher.dataset.is_remote, fetcher.dataset.calls_python
        self._threads = Threads()
        self._pending: deque[tuple[Cut, Task[Fetched]]] = deque()
        self._planned = self._hinted = self._stock_first = 0
        self._stock = Cut(np.zeros(0, np.int64), [0])
        # The first batch is fetched alone and without threads, so it comes soon and a peek costs little.
        self._size, self._cheap = 1, False
        self.order_seconds = 0.0

    def fetches(self) -> Generator[Fetched]:
        delivered, process, away = 0, os.getpid(), 0.0
        try:
            while delivered < len(self._steps):
                if process != os.getpid():  # A fork leaves the threads behind.
                    self._pending.clear()
                    self._threads, self._planned, process = Threads(), delivered, os.getpid()
                if not self._pending:
                    self._plan(add_thread=delivered > 0 and len(self._steps) - delivered > 2 * self._size)
                cut, task = self._pending.popleft()
                waited = not task.done
                try:
                    fetched = self._finish(task)
                except Exception as error:
                    self._threads.stop()
                    yield from self._up_to_failure(cut, error)
                self._adapt(fetched, relaxed=away > _SLOW_LOOP_SECONDS and not waited)
                if self._threads or not (self._cheap or self._remote):
                    self._plan(add_thread=waited)
                delivered += cut.steps
                left = time.perf_counter()
                yield fetched
                away = time.perf_counter() - left
        finally:
            self._threads.stop()
            self._pending.clear()

    def _finish(self, task: Task[Fetched]) -> Fetched:
        task.attempt()
        for _, later in self._pending if self._cheap else ():
            if task.done:
                break
            later.attempt()
        return task.result()

    def _adapt(self, fetched: Fetched, relaxed: bool) -> None:
        quick = fetched.fetch_seconds + fetched.convert_seconds < _CHEAP_SECONDS
        self._cheap = quick and not self._calls_python and not self._remote
        self._size = fetched.good_steps
        if relaxed and not self._calls_python and len(self._threads) <= _SLOW_LOOP_FACTOR:
            self._size *= _SLOW_LOOP_FACTOR

    def _plan(self, add_thread: bool) -> None:
        threads, total = self._threads, len(self._steps)
        # The training thread does its part of cheap work, so that takes one other thread fewer.
        most = self._most_threads - (self._cheap and self._most_threads > 1)
        if add_thread and self._planned < total and len(threads) < most:
            threads.add_thread()
        depth = len(threads) + 2 + self._cheap if threads else 1
        while self._planned < total and len(self._pending) < depth:
            began = time.perf_counter()
            cut = self._next_cut()
            self._planned += cut.steps
            if self._remote:
                self._read_ahead(len(cut.rows) / cut.steps)
            self.order_seconds += time.perf_counter() - began
            self._pending.append((cut, task := Task(partial(self._fetcher.fetch, cut))))
            if threads:
                threads.submit(task, last=self._planned == total)

    def _next_cut(self) -> Cut:
        first, stock = self._planned, self._stock
        if not 0 <= first - self._stock_first < stock.steps:
            # The order has a cost for each call, so it is asked for several fetches at once.
            fetches = max(1, _STOCK_ROWS * stock.steps // (len(stock.rows) * self._size or 1))
            self._stock = self._schedule.cut(self._steps[first : first + fetches * self._size])
            self._stock_first = first
        return self._stock.part(first - self._stock_first, self._size)

    def _read_ahead(self, step_rows: float) -> None:
        """Name rows well before their fetch. The lead starts at nothing, so a peek downloads little."""
        longest = int(_READ_AHEAD_BYTES / (step_rows * (self._fetcher.row_bytes + 8))) + 1
        if steps := self._steps[self._hinted : self._planned + min(4 * (self._planned - 1), longest)]:
            self._fetcher.dataset.read_ahead(self._schedule.cut(steps).rows, self._fetcher.epoch)
            self._hinted += len(steps)

    def _up_to_failure(self, cut: Cut, error: Exception) -> Iterator[Fetched]:
        """Deliver the batches before the one that fails, so that timing never decides what arrives."""
        # Storage has made its own attempts already, and more would only delay the error.
        if cut.steps > 1 and not isinstance(error, StorageError):
            for one in [cut.part(step, 1) for step in range(cut.steps)]:
                try:
                    fetched = self._fetcher.fetch(one)
                except Exception as own_error:
                    if own_error.__context__ is error:
                        own_error.__suppress_context__ = True
                    cut, error = one, own_error
                    break
                yield fetched
        shown = ", ".join(map(str, cut.rows[:256].tolist())) + ", ..." * (len(cut.rows) > 256)
        note = f"while loading rows [{shown}] in epoch {self._fetcher.epoch}"
        if isinstance(error, StopIteration):
            raise TransformError(f"a transform raised StopIteration {note}") from error
        error.add_note(note)
        raise error
