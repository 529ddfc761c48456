"""The methods that Source and Dataset share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from feedline.errors import UsageError
from feedline.source.casting import Cast, FillNull
from feedline.source.mapping import Apply, Filter, Map
from feedline.source.steps import Rename, Select, SetPad, Step
from feedline.source.transform import Transform


class Methods[Kind](ABC):
    """Each returns a new object of the kind that it was called on, and copies no rows."""

    @abstractmethod
    def then(self, step: Step) -> Kind: ...

    def select(self, columns: str | Sequence[str]) -> Kind:
        """Only these columns, in this order. The others are not read."""
        return self.then(Select([columns] if isinstance(columns, str) else list(columns)))

    def rename(self, mapping: Mapping[str, str]) -> Kind:
        """Give columns new names: `{old: new}`."""
        return self.then(Rename(mapping))

    def cast(self, mapping: Mapping[str, Any]) -> Kind:
        """Give columns new types. Floats may round; a value that does not fit is a `RecordError`."""
        return self.then(Cast(mapping))

    def fill_null(self, mapping: Mapping[str, Any]) -> Kind:
        """Replace the nulls of each column with a value. A number fills those inside tensors too."""
        return self.then(FillNull(mapping))

    def pad(
        self,
        column: str,
        length: int | None = None,
        value: float = 0,
        side: Literal["left", "right"] = "right",
    ) -> Kind:
        """Set how a ragged column is padded in batches and dense exports. A longer row is an error."""
        return self.then(SetPad(column, length, value, side))

    def map(
        self, fn: Callable[[Any], Any], rows: bool = False, processes: int | None = None, version: Any = None
    ) -> Kind:
        """Add or replace the columns that `fn` returns for a Batch, or for one unpadded row if `rows`.

        `processes` runs it in that many processes. Give a `version`, and change it when `fn` changes, to let
        `fl.write` reuse finished work.
        """
        if not isinstance(fn, Transform):
            return self.then(Map(fn, rows, processes, version))
        if rows or processes:
            raise UsageError(
                "a built-in transform runs on whole batches and on threads; drop rows= and processes="
            )
        return self.then(Apply(fn))

    def filter(
        self, fn: Callable[[Any], Any], rows: bool = False, processes: int | None = None, version: Any = None
    ) -> Kind:
        """Keep the rows for which `fn` returns true. A Dataset runs it at once, to know its length."""
        return self.then(Filter(fn, rows, processes, version))
