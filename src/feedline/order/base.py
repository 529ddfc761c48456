"""What an order is, and what it is told."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline.batch.arrays import Rows
from feedline.order.checks import whole


class Table(NamedTuple):
    """What an order may know of a dataset."""

    rows: int
    nbytes: int
    column: Callable[[str], Iterator[pa.Array]]
    """Reads a whole column in its plain type, piece by piece."""
    padded_length: Callable[[str], int | None] = lambda name: None
    """The fixed length that batches pad a column to, if any."""


class Job(NamedTuple):
    """Who asks for batches, and of what shape."""

    rank: int | None
    """None when one process simulates every rank."""
    world_size: int
    batch_size: int
    """0 when it is left to the order."""
    remainder: str


class Cut(NamedTuple):
    """One rank's batches for some steps."""

    rows: Rows
    bounds: list[int]
    """The edges of the batches within `rows`."""
    valid: NDArray[np.bool_] | None = None
    """False at filler, under `remainder="pad"`."""

    @property
    def steps(self) -> int:
        return len(self.bounds) - 1

    def part(self, first: int, count: int) -> Cut:
        """Up to `count` of its steps."""
        bounds = self.bounds[first : first + count + 1]
        rows = slice(start := bounds[0], bounds[-1])
        own = [bound - start for bound in bounds] if start else bounds
        return Cut(self.rows[rows], own, None if self.valid is None else self.valid[rows])


class Schedule(ABC):
    """The steps from some position to the end of one epoch. Its counts are of all ranks together."""

    steps: int
    dropped = 0
    padded = 0

    @abstractmethod
    def cut(self, steps: range) -> Cut:
        """The batches of `steps`, which is not empty."""

    @abstractmethod
    def position(self, steps: int) -> int:
        """The rows of the epoch that all ranks have got once `steps` steps are delivered."""


@dataclass(slots=True)
class Progress:
    """How far one `for` over a Loader has come."""

    schedule: Schedule
    epoch: int
    start: int
    steps: int = 0
    exhausted: bool = False
    observed: bool = False
    """Whether an order has learned from a batch."""

    @property
    def is_peek(self) -> bool:
        return self.steps <= 1 and not self.exhausted and not self.observed


class Order(ABC):
    """The base of all orders. Most new ones should derive from `RowSequence`, which does the cutting."""

    needs_batch_size = True
    learns = False
    reads_columns = False
    """Whether `bind` looks at values. It is then bound anew for each epoch that has other rows."""

    def __init__(self, seed: int = 0) -> None:
        self.seed = whole(seed, "seed")

    @abstractmethod
    def bind(self, table: Table) -> Self:
        """This order, prepared for a dataset. Work that depends only on the data belongs here."""

    @abstractmethod
    def epoch_rows(self, job: Job) -> int:
        """The positions in an epoch, of all ranks together."""

    @abstractmethod
    def schedule(self, job: Job, epoch: int, start: int) -> Schedule:
        """The epoch from position `start` on. It changes nothing."""

    def follow(self, job: Job, progress: Progress) -> None:  # noqa: B027
        """Called when a `for` begins."""

    def settings(self, job: Job) -> dict[str, Any]:
        """All that decides the order. A state with other settings is refused."""
        return {"seed": self.seed}

    def memory(self, job: Job) -> dict[str, Any]:
        """What a state must carry besides the epoch and the position."""
        return {}

    def recall(self, job: Job, memory: Any, epoch: int, position: int) -> None:  # noqa: B027
        """Take back what `memory` gave, or raise and change nothing."""
