"""What a reader provides: a Plan of Partitions, each of which yields Blocks of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Protocol

import pyarrow as pa

from feedline.errors import RecordError
from feedline.source.files import InputFile

PARTITION_BYTES = 16 << 20
"""The size that readers aim for. Memory in use is a few of these for each thread."""

Reject = Callable[[RecordError], None]
"""Takes each bad record, in order. It raises under `on_error="raise"`; if it returns, leave the row out."""

Locate = Callable[[int], tuple[str | None, int | None]]
"""The file and line of a block's i-th row. It is called only for bad rows, so it may be slow."""


def raise_error(error: RecordError) -> None:
    raise error


@dataclass(slots=True)
class Block:
    """Consecutive rows, and where they came from."""

    data: pa.RecordBatch
    locate: Locate


def numbered(file: str | None, first: int) -> Locate:
    """For rows that are consecutive lines or records of a file, from number `first`."""
    return lambda row: (file, first + row)


class Partition(ABC):
    """A run of rows that can be read on its own, on any thread, more than once. It must pickle."""

    size: int
    """About how many bytes it holds: for grouping small partitions, and for progress."""
    slot: int | None = None
    """Which partition of the Plan's engine it draws on, if any. A wrapper passes it on, and a task has one."""

    @abstractmethod
    def read(self, reject: Reject, columns: Sequence[str] | None = None) -> Iterator[Block]:
        """Blocks in the Plan's schema. Given `columns`, it may leave the others out."""

    def fingerprint(self) -> str | None:
        """A digest of the content that it reads, or None if unknown. Equal digests allow reuse."""
        return None


class Deferred(Sequence[Partition]):
    """Partitions that are listed on first use: to count those of a DataFrame, Spark runs its shuffles."""

    def __init__(self, make: Callable[[], Sequence[Partition]]) -> None:
        self._made = cache(make)

    def __len__(self) -> int:
        return len(self._made())

    def __getitem__(self, index: Any) -> Any:
        return self._made()[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class Engine(Protocol):
    """Somewhere to run partitions: this machine's threads, or a cluster."""

    is_local: bool
    """Whether jobs run on this machine, and so see its temporary folder and its cache."""

    def run[T](
        self, job: Callable[[int, Partition], T], partitions: Mapping[int, Partition]
    ) -> Iterator[tuple[int, T]]:
        """Yield `(number, job(number, partition))` for each partition, in order."""

    def everywhere(self, call: Callable[[], None]) -> None:
        """Run `call` on the machines that would run jobs, once or more on each."""


@dataclass(slots=True)
class Plan:
    """A Source, ready to run."""

    schema: pa.Schema
    partitions: Sequence[Partition]
    recipe: list[Any] | None
    """All that decides the rows besides the input's content, as JSON. None if that cannot be known."""
    files: Sequence[InputFile] = field(default_factory=tuple)
    engine: Engine | None = None
    """Where the partitions must run, if not here."""
    fingerprint: str | None = None
    """Stands for all the content, in place of the partitions' own fingerprints."""


class WrongGuess(Exception):
    """Raised by a partition whose values do not fit a guessed schema. The job reruns on an exact Plan."""
