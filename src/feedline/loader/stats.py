"""What an epoch delivered, and where its time went."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass


@dataclass
class Stats(Mapping[str, float]):
    """Of the latest `for` over a Loader. It is also a mapping, for loggers."""

    batches: int = 0
    rows: int = 0
    """Delivered to this rank so far, filler included."""
    dropped: int = 0
    """Rows that no rank gets in this epoch."""
    padded: int = 0
    """Filler rows in this epoch, on all ranks together."""
    elapsed_seconds: float = 0.0
    wait_seconds: float = 0.0
    """The part of the elapsed time for which the training loop was held up."""
    order_seconds: float = 0.0
    fetch_seconds: float = 0.0
    """Reading and transforms, added up over the threads."""
    convert_seconds: float = 0.0
    """Making tensors and moving them to the device, added up over the threads."""

    def __getitem__(self, name: str) -> float:
        value: float = vars(self)[name]
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))
