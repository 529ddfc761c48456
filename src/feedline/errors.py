"""Every error that feedline raises. Each also derives from the fitting built-in."""

from collections.abc import Mapping
from typing import Any


class FeedlineError(Exception):
    """The base of all feedline errors."""


class UsageError(FeedlineError, ValueError):
    """An argument or a combination of arguments cannot work."""


class DataError(FeedlineError, ValueError):
    """The data as a whole cannot be used as asked."""


class UnsupportedTypeError(FeedlineError, TypeError):
    """A value or column has a type that cannot be kept."""


class ColumnError(FeedlineError, KeyError):
    """A column does not exist."""

    def __str__(self) -> str:
        return str(self.args[0])


class RowIndexError(FeedlineError, IndexError):
    """A position lies outside the dataset."""


class LostAttributeError(FeedlineError, AttributeError):
    """A Batch was rebuilt from a plain mapping, and no longer knows its rows, lengths or seeds."""


class NotFoundError(FeedlineError, FileNotFoundError):
    """An input or a store does not exist."""


class UnsupportedStoreError(FeedlineError, ValueError):
    """A store needs a newer release."""


class DestinationError(FeedlineError, FileExistsError):
    """The destination is taken, or another writer holds it."""


class StorageError(FeedlineError, OSError):
    """A disk or an object store failed."""


class AccessError(StorageError, PermissionError):
    """An object store refused the credentials, or there are none."""


class UnreachableError(StorageError, ConnectionError):
    """An object store did not answer, though it was asked again and again."""


class StaleInputError(FeedlineError, RuntimeError):
    """An input changed while it was in use."""


class TransformError(FeedlineError, RuntimeError):
    """A user's function misbehaved."""


class MissingExtraError(FeedlineError, ImportError):
    """An optional package is not installed."""


class CorruptStoreError(FeedlineError, OSError):
    """A store is damaged. `shard` names the file."""

    def __init__(self, shard: str, reason: str) -> None:
        super().__init__(f"{shard} is damaged: {reason}")
        self.shard, self.reason = shard, reason

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.shard, self.reason)


class RecordError(FeedlineError, ValueError):
    """One record is bad.

    `line` counts from 1 and includes the header; in a file without lines it counts records. `row` is the
    position in a Dataset or in-memory table, and `position` the character within the value, where known.
    """

    def __init__(
        self,
        reason: str,
        file: str | None = None,
        line: int | None = None,
        column: str | None = None,
        row: int | None = None,
        position: int | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason, self.file, self.line, self.column = reason, file, line, column
        self.row, self.position = row, position

    def __str__(self) -> str:
        column = None if self.column is None else repr(self.column)
        known = {"": self.file, "line ": self.line, "row ": self.row, "column ": column}
        place = ", ".join(f"{label}{value}" for label, value in known.items() if value is not None)
        return f"{place}: {self.reason}" if place else self.reason

    def as_reject(self) -> dict[str, Any]:
        """The entry for `dataset.rejects`. Rows that come from no file are numbered from 1."""
        line = self.row + 1 if self.line is None and self.row is not None else self.line
        return {"file": self.file, "line": line, "column": self.column, "reason": self.reason}


class BadRows(FeedlineError, ValueError):
    """Raised by a transform for rows that it cannot take, by their index in the batch.

    Whoever runs the transform knows where the rows came from, and turns this into `RecordError`s. A reason
    may come with the position of the fault within the value.
    """

    def __init__(self, reasons: Mapping[int, str | tuple[str, int]], column: str | None = None) -> None:
        super().__init__(reasons, column)
        self.reasons, self.column = reasons, column
        self.files: Mapping[int, str] = {}

    def __str__(self) -> str:
        return str(self.error(min(self.reasons), row=min(self.reasons)))

    def error(
        self, index: int, file: str | None = None, line: int | None = None, row: int | None = None
    ) -> RecordError:
        reason = self.reasons[index]
        text, position = (reason, None) if isinstance(reason, str) else reason
        return RecordError(text, file or self.files.get(index), line, self.column, row, position)

    def first(self, rows: Any) -> RecordError:
        """The error for the first bad row, where `rows` has each index's position in a Dataset."""
        index = min(self.reasons)
        return self.error(index, row=int(rows[index]))

    def moved(self, indices: Any) -> BadRows:
        """The same rows in a larger batch, where `indices` has each one's new index."""
        moved = BadRows({int(indices[index]): reason for index, reason in self.reasons.items()}, self.column)
        moved.files = {int(indices[index]): file for index, file in self.files.items()}
        return moved
