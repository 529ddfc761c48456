"""One `for` over a Loader: handing out batches, and counting them."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from feedline.loader.output import Output
from feedline.loader.prefetch import Prefetcher
from feedline.loader.stats import Stats
from feedline.order.base import Progress


class Epoch:
    def __init__(self, progress: Progress, prefetcher: Prefetcher, output: Output) -> None:
        self.progress, self._prefetcher, self._output = progress, prefetcher, output
        self.finished = False
        self._began = time.perf_counter()
        self._stats = Stats(dropped=progress.schedule.dropped, padded=progress.schedule.padded)
        self._bounds = [0]  # Of the fetch being delivered. `_stats` counts the rows and batches before it.

    def stats(self) -> Stats:
        stats, steps = self._stats, self.progress.steps
        return replace(
            stats,
            batches=steps,
            rows=stats.rows + self._bounds[steps - stats.batches],
            elapsed_seconds=stats.elapsed_seconds if self.finished else time.perf_counter() - self._began,
            order_seconds=self._prefetcher.order_seconds,
        )

    def batches(self) -> Iterator[Any]:
        progress, stats, fetches = self.progress, self._stats, self._prefetcher.fetches()
        try:
            asked = self._began
            for fetched in fetches:
                batches = self._output.hand_over(fetched.batches, fetched.ready)
                stats.batches, stats.rows = progress.steps, stats.rows + self._bounds[-1]
                self._bounds = fetched.bounds
                stats.fetch_seconds += fetched.fetch_seconds
                stats.convert_seconds += fetched.convert_seconds
                stats.wait_seconds += time.perf_counter() - asked
                for batch in batches:
                    progress.steps += 1
                    yield batch
                asked = time.perf_counter()
            progress.exhausted = True
        finally:
            self.finished, stats.elapsed_seconds = True, time.perf_counter() - self._began
            fetches.close()
