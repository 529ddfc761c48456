"""From the rows of some steps to their finished batches."""

import time
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from feedline.batch.arrays import from_numpy
from feedline.batch.chunk import Request
from feedline.dataset.base import Dataset
from feedline.errors import UsageError
from feedline.loader.output import Output
from feedline.loader.resident import Resident
from feedline.order.base import Cut

_FETCH_BYTES = 4 << 20
# Built-in work gets longer, so that a fixed cost, as of many parts, does not shrink its fetches to nothing.
_FETCH_SECONDS, _PYTHON_FETCH_SECONDS = 0.05, 0.01
_MOST_STEPS = 1024


class Fetched(NamedTuple):
    batches: list[Any]
    bounds: list[int]
    ready: Any
    """What `Output.hand_over` waits for."""
    fetch_seconds: float
    convert_seconds: float
    good_steps: int
    """How many steps a fetch should cover, going by this one."""


class Fetcher:
    """Serves one epoch, from any thread."""

    def __init__(
        self, dataset: Dataset, output: Output, epoch: int, seed_key: int, resident: Resident | None
    ) -> None:
        self._resident = resident
        self.dataset, self.output, self.epoch, self._seed_key = dataset, output, epoch, seed_key
        self.row_bytes = dataset.nbytes / max(1, len(dataset))
        # Waiting for the GIL or the network is no reason to fetch less. A user's function that waits is.
        self._clock = time.perf_counter if dataset.calls_python else time.thread_time
        self._seconds = _PYTHON_FETCH_SECONDS if dataset.calls_python else _FETCH_SECONDS

    def fetch(self, cut: Cut) -> Fetched:
        began, work_began = time.perf_counter(), self._clock()
        batches = self._read(cut)
        if cut.valid is not None:
            self._mark(batches, cut)
        read = time.perf_counter()
        step_bytes = max(_size(batches[0]), (self.row_bytes + 8) * len(cut.rows) / cut.steps)
        batches, ready = self.output.convert(batches)
        step_seconds = max(self._clock() - work_began, 1e-6) / len(batches)
        steps = min(_FETCH_BYTES / step_bytes, self._seconds / step_seconds, _MOST_STEPS)
        return Fetched(
            batches, cut.bounds, ready, read - began, time.perf_counter() - read, max(1, int(steps))
        )

    def _read(self, cut: Cut) -> list[Any]:
        request = Request(
            cut.rows, cut.bounds, epoch=self.epoch, seed_key=self._seed_key, lists=self.output.lists_first
        )
        if self.output.kind == "arrow":
            return self.dataset.record_batches(request)
        return (self._resident or self.dataset).batches(request)

    def _mark(self, batches: list[Any], cut: Cut) -> None:
        assert cut.valid is not None
        arrow = self.output.kind == "arrow"
        if "valid" in (batches[0].schema.names if arrow else batches[0]):
            raise UsageError("remainder='pad' adds the key 'valid', which is taken; rename that column")
        for index, (start, stop) in enumerate(pairwise(cut.bounds)):
            if arrow:
                batches[index] = batches[index].append_column("valid", from_numpy(cut.valid[start:stop]))
            else:
                batches[index]["valid"] = cut.valid[start:stop]


def _size(batch: Any) -> int:
    """A transform can make a batch far larger than its stored rows."""
    if isinstance(batch, dict):
        return sum(value.nbytes for value in batch.values() if isinstance(value, np.ndarray))
    return int(batch.nbytes)
