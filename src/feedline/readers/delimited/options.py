"""What a user can say about a delimited file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from feedline.errors import UsageError
from feedline.readers.cells.dates import date_readings


@dataclass(frozen=True)
class Options:
    """None means that it is worked out from the file."""

    columns: Mapping[str, Any] | None = None
    names: Sequence[str] | None = None
    header: bool | None = None
    skip: int | None = None
    """Lines above the table."""
    delimiter: str | None = None
    quotes: bool | None = None
    decimal: str | None = None
    dates: str | None = None
    nulls: Sequence[str] = ()
    """Spellings of a missing value, besides an empty field."""
    totals: str | None = None
    """Whether to `drop` or `keep` a last row of totals."""
    encoding: str = "utf-8"

    @classmethod
    def of(cls, **given: Any) -> Options:
        known = [field.name for field in fields(cls)]
        if unknown := sorted(given.keys() - known):
            raise UsageError(
                f"delimited text has no option {unknown[0]!r}; it has {', '.join(sorted(known))}"
            )
        return cls(**given)

    def __post_init__(self) -> None:
        if isinstance(self.nulls, str):
            object.__setattr__(self, "nulls", [self.nulls])
        if isinstance(self.names, str) or (self.names is not None and not len(self.names)):
            raise UsageError(f"names must be a list of column names, not {self.names!r}")
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            raise UsageError(f"delimiter must be one ASCII character other than a quote, not {mark!r}")
        if self.skip is not None and (not isinstance(self.skip, int) or self.skip < 0):
            raise UsageError(f"skip must be a number of lines, not {self.skip!r}")
        date_readings(self.dates)  # It refuses what is neither an order nor a format.
        choices: dict[str, tuple[object, object]] = {
            "header": (True, False),
            "quotes": (True, False),
            "decimal": (".", ","),
            "totals": ("drop", "keep"),
        }
        for option, (one, other) in choices.items():
            if (value := getattr(self, option)) not in (None, one, other):
                raise UsageError(f"{option} must be {one!r} or {other!r}, not {value!r}")
