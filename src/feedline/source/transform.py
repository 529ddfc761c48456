"""What `map` and `filter` call, and what they hand to it."""

from abc import ABC, abstractmethod
from collections.abc import ItemsView, Iterator, Mapping, Sequence, ValuesView
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Rows
from feedline.batch.batch import Batch
from feedline.batch.chunk import Chunk, Request
from feedline.batch.columns import Column, is_ragged_column, to_arrow, to_pieces
from feedline.batch.padding import DEFAULT_PAD, Pieces
from feedline.batch.retype import to_plain
from feedline.batch.values import from_values
from feedline.errors import BadRows

__all__ = ["BadRows", "LazyBatch", "Transform", "arrow_column"]


class Transform(ABC):
    """A built-in function for `.map`. Unlike a user's, it declares what it reads and returns.

    Each row's result depends on that row and its seed alone, so it is given a whole fetch or block at a
    time, from any thread. It must pickle. For rows that it cannot take, it raises `BadRows`.
    """

    inputs: Sequence[str]
    """The columns that it reads."""
    recipe: Any = None
    """JSON that decides its output, so that finished work can be reused. None if it is random or unknown."""
    drops: Sequence[str] = ()
    """The input columns that it removes."""
    block_rows: int | None = None
    """The most rows that a Source hands it at once. Set it if the output is much larger than the input."""

    @abstractmethod
    def fields(self, schema: pa.Schema) -> list[pa.Field]:
        """The columns that it adds or replaces. This is the place to refuse an input of the wrong type."""

    @abstractmethod
    def __call__(self, batch: Batch) -> Mapping[str, Any]:
        """For each of `fields`, a NumPy array `[rows, ...]` that nothing else uses, or an Arrow array.

        Read dense inputs as `batch[name]`, and ragged ones, text and bytes with `arrow_column`.
        """


def arrow_column(batch: Mapping[str, Any], name: str) -> pa.Array:
    """A column of a batch as a plain Arrow array, unpadded, and with no conversion where it is one."""
    if isinstance(batch, LazyBatch) and name not in batch.assigned:
        return to_plain(to_arrow(name, batch.column(name)))
    if name in getattr(batch, "_lengths", ()) and isinstance(batch, Batch):
        pad = DEFAULT_PAD._replace(side="left" if name in batch._left else "right")
        return to_arrow(name, Pieces([np.asarray(batch[name])], [batch._lengths[name]], pad))
    return to_plain(from_values(name, batch[name]))


_UNREAD: Any = object()


class LazyBatch(Batch):
    """One batch of a Chunk (or with `index=None`, all of it), whose columns are converted when first read."""

    __slots__ = ("_chunk", "_index", "_request", "_span", "assigned", "handed")
    _lengths: dict[str, Any]

    def __init__(self, chunk: Chunk, request: Request, index: int | None) -> None:
        super().__init__(dict.fromkeys(chunk.columns, _UNREAD))
        self._chunk, self._request, self._index = chunk, request, index
        self._span = (
            slice(0, len(request.rows)) if index is None else slice(*request.bounds[index : index + 2])
        )
        self._rows, self._lengths = request.rows[self._span], {}
        self._left = [name for name, pad in chunk.pads.items() if pad.side == "left"]
        self.assigned: set[str] = set()
        self.handed: dict[str, Any] = {}

    def column(self, name: str) -> Column:
        """This batch's part of a column, as it was fetched."""
        column = self._chunk.columns[name] if name in self._chunk.columns else self.__missing__(name)
        if not isinstance(column, Pieces):
            return column[self._span]
        if self._index is not None:
            one = slice(self._index, self._index + 1)
            return Pieces(column.values[one], column.lengths and column.lengths[one], column.pad)
        return column if len(column.values) == 1 else to_arrow(name, column)

    def is_ragged(self, name: str) -> bool:
        return name in self._chunk.columns and is_ragged_column(self._chunk.columns[name])

    def original(self, name: str) -> Any:
        """The column's value before any assignment to it."""
        if name not in self.handed:
            pad = self._chunk.pads.get(name, DEFAULT_PAD)
            pieces = to_pieces(name, self.column(name), pad, [0, len(self._rows)])
            self.handed[name] = pieces.values[0]
            if pieces.lengths is not None:
                self._lengths[name] = pieces.lengths[0]
        return self.handed[name]

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        return self.original(name) if value is _UNREAD else value

    def __setitem__(self, name: str, value: Any) -> None:
        self.assigned.add(name)
        super().__setitem__(name, value)

    def changed(self) -> dict[str, Any]:
        """The columns that were set, or read and so perhaps changed in place."""
        return {
            name: self[name]
            for name, value in dict.items(self)
            if value is not _UNREAD or name in self.handed
        }

    @property
    def seeds(self) -> Rows:
        return self._request.seeds[self._span]

    def _fact(self, name: str) -> Any:
        if name == "lengths":
            for column in filter(self.is_ragged, self._chunk.columns):
                self.original(column)
        return super()._fact(name)

    def _facts(self) -> dict[str, Any]:
        return {**super()._facts(), "_seeds": self.seeds, "_lengths": self._fact("lengths")}

    # A dict's own methods would show the placeholder. Defining __iter__ makes `{**batch}` use __getitem__.
    def __iter__(self) -> Iterator[str]:
        return super().__iter__()

    def get(self, name: str, default: Any = None) -> Any:
        return Mapping.get(self, name, default)

    def setdefault(self, name: str, default: Any = None) -> Any:
        if name not in self:
            self[name] = default
        return self[name]

    def pop(self, name: str, *default: Any) -> Any:
        value = super().pop(name, *default)
        return self.original(name) if value is _UNREAD else value

    def items(self) -> ItemsView[str, Any]:  # type: ignore[override]
        return ItemsView(self)

    def values(self) -> ValuesView[Any]:  # type: ignore[override]
        return ValuesView(self)

    def __repr__(self) -> str:
        return repr(dict(self))
