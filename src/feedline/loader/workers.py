"""A Loader inside PyTorch's DataLoader, whose worker processes each hold a copy of it."""

import inspect
import os
import sys
import weakref
from multiprocessing.heap import BufferWrapper
from typing import Any

import numpy as np

from feedline.errors import UsageError
from feedline.loader.state import Cursor

_MOST_WORKERS = 512
_TOKENS = 1 << 32


def worker_info() -> Any:
    """PyTorch's description of this process, if it is a DataLoader worker."""
    data: Any = sys.modules.get("torch.utils.data")
    return data and data.get_worker_info()


def declare_iterable(kind: type) -> None:
    """DataLoader indexes whatever is not an IterableDataset."""
    if data := sys.modules.get("torch.utils.data"):
        data.IterableDataset.register(kind)


def refuse_second_sharding() -> None:
    """Accelerate shards any DataLoader that it has prepared, and says so nowhere but on the stack."""
    if "accelerate.data_loader" not in sys.modules:
        return
    frame = inspect.currentframe()
    while frame := frame.f_back if frame else None:
        if frame.f_globals.get("__name__") == "accelerate.data_loader":
            raise UsageError(
                "Accelerate would shard this Loader's rows a second time, and most would be lost; "
                "iterate over the Loader itself, not over a DataLoader around it"
            )


class Passes:
    """Memory shared with the workers, through which they agree on the epoch.

    A worker's copy of the Loader may be thrown away after one pass, so the count has to live here.
    """

    def __init__(self, cursor: Cursor) -> None:
        self.owner = os.getpid()
        # This may be made in mid-pickling, when a RawArray would be too late to tell the pickler its type.
        self._shared = BufferWrapper(8 * (3 + _MOST_WORKERS))
        self._memory[:] = 0
        self.start_at(cursor)

    @property
    def _memory(self) -> np.ndarray:
        """The cursor, the passes made before it was set, and each worker's latest pass with its token."""
        return np.frombuffer(self._shared.create_memoryview(), np.int64)

    @property
    def _marks(self) -> np.ndarray:
        return self._memory[3:]

    def start_at(self, cursor: Cursor) -> None:
        self._memory[:3] = [*cursor, int(self._marks.max()) // _TOKENS]

    def after_workers(self) -> Cursor | None:
        """Where the next pass starts, if the workers have made any."""
        epoch, _, before = self._memory[:3].tolist()
        made = int(self._marks.max()) // _TOKENS - before
        return Cursor(epoch + made) if made else None

    def join(self, worker: Any) -> Cursor:
        """Enter the pass that a sibling has opened, or open the next. Two who open it write the same mark."""
        token = (worker.seed - worker.id) % _TOKENS  # Siblings share their base seed.
        latest = int(self._marks.max())
        if (
            latest % _TOKENS != token
            or self._marks[worker.id] == latest
            or latest // _TOKENS == self._memory[2]
        ):
            latest = (latest // _TOKENS + 1) * _TOKENS + token
        self._marks[worker.id] = latest
        epoch, position, before = self._memory[:3].tolist()
        earlier = latest // _TOKENS - before - 1
        return Cursor(epoch + earlier, 0 if earlier else position)


loaders: weakref.WeakSet[Any] = weakref.WeakSet()


def _before_fork() -> None:
    if "torch.utils.data" in sys.modules and not worker_info():
        for loader in list(loaders):
            loader._share_with_workers()


os.register_at_fork(before=_before_fork)
