"""A shuffle that reads large data a few blocks at a time.

The rows are cut into runs, which are shuffled and dealt into lanes. Position `p` belongs to lane
`p % lanes`. Each lane goes through its runs one window at a time, and shuffles the rows of that window.
"""

from typing import Any, NamedTuple

import numpy as np

from feedline.batch.arrays import Rows
from feedline.order.checks import saved_number
from feedline.order.permutation import derive_key, permute

_BLOCK_BYTES = 4 << 20
# A run shares its two end blocks with its neighbours, so at this length a quarter too much is read.
_RUN_BYTES = 4 * _BLOCK_BYTES
_LANE_BYTES = 4 * _RUN_BYTES
_FEWEST_LANES, _MOST_LANES = 8, 1 << 16


class Windows(NamedTuple):
    """The sizes, in rows. One lane stands for the global shuffle."""

    lanes: int = 1
    run: int = 1
    first_window: int = 1
    """Windows double from this size, so that an epoch's first batch waits for few blocks."""
    window: int = 1

    @staticmethod
    def fitting(rows: int, nbytes: int, window_bytes: int) -> Windows:
        in_use = min(window_bytes, nbytes)
        lanes = _FEWEST_LANES
        while 2 * lanes * _LANE_BYTES <= in_use and lanes < _MOST_LANES:
            lanes *= 2
        lane_rows, lane_bytes = rows // lanes, nbytes // lanes
        if not lane_rows or not lane_bytes:
            return Windows()
        window = max(1, lane_rows * (in_use // lanes) // lane_bytes)
        if lane_bytes < _BLOCK_BYTES:  # Too little to save any reading on, so mix well instead.
            return Windows(lanes, max(1, window // 4), window, window)
        run = max(1, lane_rows // max(2, lane_bytes // _RUN_BYTES))
        first = max(1, min(window, lane_rows * (_BLOCK_BYTES // 4) // lane_bytes))
        return Windows(lanes, run, first, window)

    @staticmethod
    def from_state(state: Any, rows: int) -> Windows:
        lanes = saved_number(state, "lanes", 1, max(1, min(rows, _MOST_LANES)))
        lane_rows = max(1, rows // lanes)
        window = saved_number(state, "window", 1, lane_rows)
        first = saved_number(state, "first_window", 1, window)
        return Windows(lanes, saved_number(state, "run", 1, lane_rows), first, window)

    def rows_at(self, positions: Rows, size: int, key: int) -> Rows:
        lane_rows = size // self.lanes
        along = positions // self.lanes
        lane = positions - along * self.lanes
        dealt = positions.copy()  # The last few positions, which fill no round of the lanes, stay so.
        at, last = int(along.min()), min(int(along.max()), lane_rows - 1)
        while at <= last:
            start, stop = self._window_around(at, lane_rows)
            inside = (
                slice(None) if at == along.min() and along.max() < stop else (along >= start) & (along < stop)
            )
            # One permutation serves all lanes, each entering it at its own place.
            turned = along[inside] - start + lane[inside] * ((stop - start) // self.lanes)
            turned -= (turned >= stop - start) * (stop - start)
            shuffled = permute(turned, stop - start, derive_key(key, "window", start))
            dealt[inside] = lane[inside] * lane_rows + start + shuffled
            at = stop
        runs = size // self.run
        run = dealt // self.run
        moved = permute(np.minimum(run, runs - 1), runs, derive_key(key, "runs")) - run
        # Turning the whole dataset gives the runs other edges in every epoch.
        rows = dealt + moved * (run < runs) * self.run + derive_key(key, "turn") % size
        return rows - (rows >= size) * size

    def _window_around(self, along: int, lane_rows: int) -> tuple[int, int]:
        if along >= self.window:
            start = along - along % self.window
            return start, min(start + self.window, lane_rows)
        start, stop = 0, self.first_window
        while stop <= along:
            start, stop = stop, 2 * stop
        return start, min(stop, self.window)
