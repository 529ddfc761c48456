"""One `for` over a Loader: fetching ahead of the loop, and counting what reaches it."""

import os
import time
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from feedline.errors import StorageError, TransformError
from feedline.loader.fetch import Fetched, Fetcher
from feedline.loader.stats import Stats
from feedline.loader.threads import Task, Threads
from feedline.order.base import Cut, Progress

# Below this a fetch is over before a thread could have started.
_CHEAP_SECONDS = 0.001
_READ_AHEAD_BYTES = 256 << 20


class Epoch:
    """Delivers `steps` of a schedule, using up to `threads` threads."""

    def __init__(self, progress: Progress, fetcher: Fetcher, steps: range, threads: int) -> None:
        self.progress, self._fetcher, self._steps, self._most_threads = progress, fetcher, steps, threads
        self.finished = False
        self._stats = Stats(dropped=progress.schedule.dropped, padded=progress.schedule.padded)
        self._began = time.perf_counter()
        self._bounds = [0]  # Of the fetch being delivered. The stats count only those before it.
        self._hinted = 0

    def stats(self) -> Stats:
        stats, steps = self._stats, self.progress.steps
        elapsed = stats.elapsed_seconds if self.finished else time.perf_counter() - self._began
        rows = stats.rows + self._bounds[steps - stats.batches]
        return replace(stats, batches=steps, rows=rows, elapsed_seconds=elapsed)

    def batches(self) -> Iterator[Any]:
        progress, stats = self.progress, self._stats
        fetches = self._fetches()
        try:
            asked = self._began
            for fetched in fetches:
                self._fetcher.output.hand_over(fetched.batches, fetched.ready)
                stats.batches, stats.rows = progress.steps, stats.rows + self._bounds[-1]
                self._bounds = fetched.bounds
                stats.fetch_seconds += fetched.fetch_seconds
                stats.convert_seconds += fetched.convert_seconds
                stats.wait_seconds += time.perf_counter() - asked
                for batch in fetched.batches:
                    progress.steps += 1
                    yield batch
                asked = time.perf_counter()
            progress.exhausted = True
        finally:
            self.finished, stats.elapsed_seconds = True, time.perf_counter() - self._began
            fetches.close()

    def _fetches(self) -> Generator[Fetched, None, None]:
        pending: deque[tuple[Cut, Task[Fetched]]] = deque()
        threads, process = Threads(), os.getpid()
        planned, size = 0, 1

        def plan(depth: int) -> None:
            nonlocal planned
            while len(pending) < depth and planned < len(self._steps):
                cut = self._cut(planned, size)
                planned += len(cut.bounds) - 1
                pending.append((cut, task := Task(partial(self._fetcher.fetch, cut))))
                if len(threads):
                    threads.submit(task)

        try:
            # The first batch is fetched alone and on this thread, so it comes soon and a peek costs little.
            while self.progress.steps < len(self._steps):
                if process != os.getpid():  # A fork leaves the threads behind.
                    pending.clear()
                    threads, process, planned = Threads(), os.getpid(), self.progress.steps
                plan(1)
                cut, task = pending.popleft()
                waited = not task.done
                try:
                    fetched = task.result()
                except Exception as error:
                    threads.stop()
                    yield from self._up_to_failure(cut, error)
                size = fetched.good_steps
                if waited and self._worth_a_thread(fetched, len(self._steps) - planned, len(threads)):
                    threads.add_thread()
                if len(threads):
                    plan(len(threads) + 2)
                yield fetched
        finally:
            threads.stop()

    def _worth_a_thread(self, fetched: Fetched, unplanned: int, threads: int) -> bool:
        if threads >= self._most_threads or not unplanned:
            return False
        if fetched.fetch_seconds + fetched.convert_seconds > _CHEAP_SECONDS:
            return True
        return self.progress.steps > 0 and unplanned * 2 > fetched.good_steps

    def _cut(self, first: int, count: int) -> Cut:
        began = time.perf_counter()
        cut = self.progress.schedule.cut(self._steps[first : first + count])
        if self._fetcher.dataset.is_remote:
            self._read_ahead(first + count, cut)
        self._stats.order_seconds += time.perf_counter() - began
        return cut

    def _read_ahead(self, planned: int, cut: Cut) -> None:
        """Name rows well before their fetch. The lead starts at nothing, so a peek downloads little."""
        step_bytes = (self._fetcher.row_bytes + 8) * len(cut.rows) / (len(cut.bounds) - 1)
        lead = min(4 * (planned - 1), int(_READ_AHEAD_BYTES / step_bytes) + 1)
        if steps := self._steps[self._hinted : planned + lead]:
            self._fetcher.dataset.read_ahead(self.progress.schedule.cut(steps).rows, self._fetcher.epoch)
            self._hinted += len(steps)

    def _up_to_failure(self, cut: Cut, error: Exception) -> Iterator[Fetched]:
        """Deliver the batches before the one that fails, so that timing never decides what arrives."""
        # Storage has made its own attempts already, and more would only delay the error.
        if len(cut.bounds) > 2 and not isinstance(error, StorageError):
            for start, stop in pairwise(cut.bounds):
                valid = None if cut.valid is None else cut.valid[start:stop]
                one = Cut(cut.rows[start:stop], [0, stop - start], valid)
                try:
                    fetched = self._fetcher.fetch(one)
                except Exception as own_error:
                    cut, error = one, own_error
                    error.__suppress_context__ = True
                    break
                yield fetched
        shown = ", ".join(map(str, cut.rows[:256].tolist())) + ", ..." * (len(cut.rows) > 256)
        note = f"while loading rows [{shown}] in epoch {self.progress.epoch}"
        if isinstance(error, StopIteration):
            raise TransformError(f"a transform raised StopIteration {note}") from error
        error.add_note(note)
        raise error
