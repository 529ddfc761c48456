"""Every row once an epoch: as stored, or shuffled."""

from typing import Any

from feedline.batch.arrays import Rows
from feedline.order.base import Job, Table
from feedline.order.permutation import derive_key, permute
from feedline.order.steps import RowSequence
from feedline.order.windows import Windows
from feedline.settings import parse_size

# Up to here the data fits the default cache and a usual page cache, so scattered reads cost nothing.
_LARGEST_GLOBAL = 8 * 10**9


class Sequential(RowSequence):
    """The rows as they are stored."""

    def rows_at(self, positions: Rows, epoch: int) -> Rows:
        return positions

    def settings(self, job: Job) -> dict[str, Any]:
        return {}


class Shuffled(RowSequence):
    """A new random order every epoch.

    It is global for up to 8 GB of data. Beyond that, or given a `window` such as `"1GB"`, only about
    that much data is in use at a time, and each rank reads its own part of it.
    """

    def __init__(self, seed: int = 0, window: int | str | None = None) -> None:
        super().__init__(seed)
        self.window = None if window is None else parse_size(window, "window")

    def prepare(self, table: Table) -> None:
        window = self.window
        if window is None and table.nbytes > _LARGEST_GLOBAL:
            window = max(10**9, table.nbytes // 1000)
        self._use(Windows.fitting(table.rows, table.nbytes, window) if window else Windows())

    def _use(self, windows: Windows) -> None:
        self._windows, self.lanes = windows, windows.lanes

    def rows_at(self, positions: Rows, epoch: int) -> Rows:
        key = derive_key("shuffle", self.seed, epoch)
        if self.lanes == 1:
            return permute(positions, self.length, key)
        return self._windows.rows_at(positions, self.length, key)

    def settings(self, job: Job) -> dict[str, Any]:
        return {"seed": self.seed, "window": self.window}

    def memory(self, job: Job) -> dict[str, Any]:
        return self._windows._asdict()

    def recall(self, job: Job, memory: Any, epoch: int, position: int) -> None:
        self._use(Windows.from_state(memory, self.length))
