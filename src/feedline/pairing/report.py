"""What became of every row of a pairing."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, Rows, from_numpy
from feedline.batch.texts import from_strings
from feedline.errors import RecordError, UsageError
from feedline.pairing.contents import EMPTY, IDENTICAL, NULL
from feedline.pairing.keys import Key
from feedline.pairing.matching import AMBIGUOUS, PAIRED, REJECTED, STATUSES, UNMATCHED, Matching
from feedline.pairing.near_misses import Suffixes, near_misses
from feedline.pairing.partitions import Pairs
from feedline.pairing.side import Side
from feedline.source.run import in_order

_SHOWN = 5


class Report:
    """Each input row is counted once: in `matched`, `unmatched`, `ambiguous` or `rejected`, by side name.

    Printing it gives a summary. That and the facts about contents read the pairs, unless they have been read.
    """

    def __init__(
        self, sides: Sequence[Side], matching: Matching, parts: Sequence[Pairs], suffixes: Suffixes, key: Key
    ) -> None:
        self._labels, self._names = [side.label for side in sides], [side.names for side in sides]
        self._matching, self._parts, self._suffixes, self._key = matching, parts, suffixes, key
        self.paired = int(np.count_nonzero(matching.right >= 0))
        """The number of pairs."""
        self.matched = self._count(PAIRED)
        """Rows that are in a pair. Only `duplicates="all"` puts one in several."""
        self.unmatched = self._count(UNMATCHED)
        """Rows whose key the other side lacks."""
        self.ambiguous = self._count(AMBIGUOUS)
        """Rows left out because their key is repeated."""
        self.rejected = self._count(REJECTED)
        """Rows with no key: the name is null or empty, or lacks a listed suffix."""
        self.rejects = [reject for side in sides for reject in side.rejects]
        """The records that `on_error="skip"` left out before pairing, as in `Dataset.rejects`."""

    def _count(self, status: int) -> dict[str, int]:
        counts = (int(np.count_nonzero(each == status)) for each in self._matching.statuses)
        return dict(zip(self._labels, counts))

    def rows(self, status: str | None = None, side: str | None = None) -> list[dict[str, Any]]:
        """Input rows as dicts of `side`, `row`, `name` and `status`: all, or those of one status or side."""
        rows: list[dict[str, Any]] = self.to_arrow(status, side).to_pylist()
        return rows

    def to_arrow(self, status: str | None = None, side: str | None = None) -> pa.Table:
        """The same as a table."""
        for option, value, known in (("status", status, STATUSES), ("side", side, self._labels)):
            if value is not None and value not in known:
                raise UsageError(f"{option} must be one of {', '.join(map(repr, known))}, not {value!r}")
        parts = []
        for label, names, statuses in zip(self._labels, self._names, self._matching.statuses):
            if side in (None, label):
                rows = np.flatnonzero(statuses == STATUSES.index(status)) if status else np.arange(len(names))
                columns = {
                    "side": from_strings([label]).take(from_numpy(0 * rows)),
                    "row": from_numpy(rows),
                    "name": names.take(from_numpy(rows)),
                    "status": from_strings(STATUSES).take(from_numpy(statuses[rows])),
                }
                parts.append(pa.table(columns))
        return pa.concat_tables(parts)

    @cached_property
    def near_misses(self) -> list[dict[str, str]]:
        """Rows without a partner that nearly had one, as dicts of `cause`, `left` and `right` (the names)."""
        leftovers = [np.flatnonzero(np.isin(each, (UNMATCHED, REJECTED))) for each in self._matching.statuses]
        found = near_misses(self._names, leftovers, self._suffixes, self._key)
        return [{"cause": cause, "left": left, "right": right} for cause, left, right in found]

    @cached_property
    def _marks(self) -> Array:
        return np.concatenate([np.empty(0, np.uint8), *in_order(part.read_marks for part in self._parts)])

    @property
    def null(self) -> dict[str, int]:
        """Pairs whose content is null, by side name."""
        return {label: int(np.count_nonzero(self._marks & bit)) for label, bit in zip(self._labels, NULL)}

    @property
    def empty(self) -> dict[str, int]:
        """Pairs whose content is empty, by side name."""
        return {label: int(np.count_nonzero(self._marks & bit)) for label, bit in zip(self._labels, EMPTY)}

    @property
    def identical(self) -> int:
        """Pairs with the same content on both sides."""
        return int(np.count_nonzero(self._marks & IDENTICAL))

    @property
    def suspects(self) -> list[dict[str, Any]]:
        """Those three kinds of pair, as dicts of `row` (in the result), `problem`, `left` and `right`."""
        found = []
        for problem, rows in self._problems().items():
            for row, (left, right) in zip(rows.tolist(), self._pair_names(rows)):
                found.append({"row": row, "problem": problem, "left": left, "right": right})
        return sorted(found, key=lambda each: each["row"])

    def _problems(self) -> dict[str, Rows]:
        bits = {
            f"{kind} in {label}": bit
            for kind, own in (("null", NULL), ("empty", EMPTY))
            for label, bit in zip(self._labels, own)
        }
        return {
            name: np.flatnonzero(self._marks & bit) for name, bit in (bits | {"identical": IDENTICAL}).items()
        }

    def _pair_names(self, rows: Rows) -> list[tuple[str, str]]:
        picks = self._matching.left[rows], self._matching.right[rows]
        return list(zip(*(names.take(from_numpy(own)).to_pylist() for names, own in zip(self._names, picks))))

    def __str__(self) -> str:
        """Counts, sample pairs, near misses and suspect contents."""
        counts = dict(zip(STATUSES, (self.matched, self.unmatched, self.ambiguous, self.rejected)))
        table = [["", *self._labels], ["rows", *(f"{len(names):,}" for names in self._names)]]
        table += [[status, *(f"{count:,}" for count in each.values())] for status, each in counts.items()]
        width = max(len(cell) for line in table for cell in line[1:])
        lines = [f"{self.paired:,} pair{'s' * (self.paired != 1)}"]
        lines += [f"  {name:<9}  {left:>{width}}  {right:>{width}}" for name, left, right in table]
        first = np.flatnonzero(self._matching.right >= 0)[:_SHOWN]
        lines += _section("first pairs", self._pair_names(first))
        for cause, count in Counter(each["cause"] for each in self.near_misses).items():
            examples = [(each["left"], each["right"]) for each in self.near_misses if each["cause"] == cause]
            hint = " (key='name' or --key name pairs these)" * (cause == "folder" and self._key == "path")
            lines += _section(f"near misses, {cause}: {count:,}{hint}", examples[:3])
        for problem, rows in self._problems().items():
            lines += _section(f"content {problem}: {len(rows):,}", self._pair_names(rows[:3]))
        if self.rejects:
            lines += [f"bad records skipped: {len(self.rejects):,}"]
            lines += [f"  {RecordError(**reject)}" for reject in self.rejects]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return (
            f"Report(paired={self.paired}, unmatched={self.unmatched}, "
            f"ambiguous={self.ambiguous}, rejected={self.rejected})"
        )


def _section(title: str, pairs: Sequence[tuple[str, str]]) -> list[str]:
    shown = [[name if name.isprintable() else repr(name) for name in pair] for pair in pairs]
    width = max((len(left) for left, _ in shown), default=0)
    return [title, *(f"  {left:<{width}}  {right}" for left, right in shown)] if pairs else []
