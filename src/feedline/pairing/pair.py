"""`fl.pair`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from feedline.batch.arrays import Rows, from_numpy
from feedline.errors import DataError, UsageError
from feedline.pairing.keys import Key, number_names, stems_of
from feedline.pairing.matching import POLICIES, match
from feedline.pairing.partitions import columns_of, cut
from feedline.pairing.report import Report
from feedline.pairing.side import Side, open_side
from feedline.source.base import Planned
from feedline.source.partition import Plan
from feedline.source.run import rejecter

_EXAMPLES = 3


class Paired(Planned):
    """A Source of pairs, with a `report` on every row of both sides."""

    def __init__(self, plan: Plan, report: Report) -> None:
        super().__init__(plan)
        self.report = report


def pair(
    left: Any,
    right: Any,
    names: Sequence[str] = ("left", "right"),
    on: str | Sequence[str] = "filename",
    suffixes: Sequence[str | Sequence[str] | None] | None = None,
    key: Key = "path",
    duplicates: Literal["error", "first", "prefer", "skip", "all"] = "error",
    unmatched: Literal["drop", "keep"] = "drop",
    on_error: Literal["raise", "skip"] = "raise",
) -> Paired:
    """One row for each pair of rows with the same key, in left order, with columns `<name>_<column>`.

    A side is anything that `fl.write` takes, or the path of a table or a folder. Only the column `on` (one, or
    one for each side) is read now. The key is a name less its suffix (`"path"`), the last component of that
    (`"name"`), or what a function makes of the whole name. Given `suffixes`, a list for each side, other names
    are rejected. For a repeated key that both sides have, `duplicates` may keep each side's `"first"` row,
    `"prefer"` the suffix listed earliest, `"skip"` the key, or keep `"all"` combinations. `on_error="skip"`
    leaves out the records that a side cannot read, and lists them in `report.rejects`.
    """
    labels, columns = _two("names", names), _two("on", [on, on] if isinstance(on, str) else on)
    if not all(isinstance(label, str) and label for label in labels) or labels[0] == labels[1]:
        raise UsageError(f"names must be two different words, not {names!r}")
    listed = list(map(_suffix_list, _two("suffixes", [None, None] if suffixes is None else suffixes)))
    if not callable(key) and key not in ("path", "name"):
        raise UsageError(f"key must be 'path', 'name' or a function, not {key!r}")
    if duplicates not in POLICIES:
        raise UsageError(f"duplicates must be one of {', '.join(map(repr, POLICIES))}, not {duplicates!r}")
    if duplicates == "prefer" and suffixes is None:
        raise UsageError("duplicates='prefer' goes by the order of the suffixes, so it needs them")
    if unmatched not in ("drop", "keep"):
        raise UsageError(f"unmatched must be 'drop' or 'keep', not {unmatched!r}")
    rejecter(on_error, [])

    sides = [
        Side(label, open_side(data), column, on_error)
        for label, data, column in zip(labels, (left, right), columns)
    ]
    result = columns_of(sides)
    if clashes := [name for name, count in Counter(result.schema.names).items() if count > 1]:
        raise UsageError(f"names={names!r} would give both sides a column {clashes[0]!r}; choose others")
    stems = [stems_of(side.names, own) for side, own in zip(sides, listed)]
    keys = number_names([side.names for side in sides], stems, key)
    matching = match(keys, [each.rank for each in stems], duplicates, unmatched == "keep")
    if len(matching.contested):
        raise _repeated(sides, keys, matching.contested, duplicates)

    parts, recipes = cut(sides, matching, result), [side.plan.recipe for side in sides]
    # Which rows pair is in each partition's fingerprint, so even a key function needs no version.
    recipe = None if None in recipes else ["pair", labels, *recipes]
    plan = Plan(result.schema, parts, recipe, [file for side in sides for file in side.plan.files])
    return Paired(plan, Report(sides, matching, parts, listed, key))


def _two(option: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Sequence) or len(values) != 2:
        raise UsageError(f"{option} needs one entry for the left and one for the right, not {values!r}")
    return list(values)


def _suffix_list(given: Any) -> list[str] | None:
    if given is None:
        return None
    suffixes = [given] if isinstance(given, str) else list(given) if isinstance(given, Iterable) else []
    if not suffixes or not all(isinstance(suffix, str) for suffix in suffixes):
        raise UsageError(f"a side's suffixes must be a list such as ['.cu', '.cuh'], not {given!r}")
    for suffix in suffixes:
        if "*" in suffix:
            ending = suffix.rpartition("*")[2].rstrip(".") or ".cu"
            raise UsageError(
                f"a suffix is a plain ending such as {ending!r}, not a pattern such as {suffix!r}"
            )
    return [f".{suffix}" if suffix.isalnum() else suffix for suffix in suffixes]


def _repeated(sides: Sequence[Side], keys: Sequence[Rows], contested: Rows, duplicates: str) -> DataError:
    def rows_of(key: int, side: Side, own: Rows) -> str:
        rows = np.flatnonzero(own == key)
        shown = ", ".join(map(repr, side.names.take(from_numpy(rows[:_EXAMPLES])).to_pylist()))
        return f"{side.label} has {shown}" + f" and {len(rows) - _EXAMPLES:,} more" * (len(rows) > _EXAMPLES)

    examples = ["; ".join(rows_of(key, *each) for each in zip(sides, keys)) for key in contested[:_EXAMPLES]]
    count = "1 key is" if len(contested) == 1 else f"{len(contested):,} keys are"
    despite = ", even with the preferred suffix" * (duplicates == "prefer")
    return DataError(
        "\n  ".join(
            [f"{count} repeated{despite}, so it is not clear which rows pair. For example:", *examples]
        )
        + "\nChoose with duplicates= or --duplicates: 'first' keeps each side's first row, 'prefer' the suffix "
        "listed earliest, 'skip' leaves these keys out, and 'all' keeps every combination."
    )
