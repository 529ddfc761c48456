"""`fl.export`: finds the format, holds the destination, and hands the rows to that format's module.

A module in `formats` is named after its format, imports optional packages only when it writes, and defines:

    export(job: Job, **options) -> int
        Writes `job.result`, and returns the number of rows. Its keyword arguments are the format's options.
    SUFFIXES: tuple[str, ...]
        The endings that mean this format when none is given.
    owns(folder, name) -> bool
        Optional. The format is a folder unless its name has one of SUFFIXES, and this file is part of one.
    SPLITS = True
        Optional. It takes a dict of named splits.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

from feedline.batch.types import plain_schema
from feedline.errors import DataError, FeedlineError, StorageError, UsageError
from feedline.exporters import formats
from feedline.exporters.destination import Destination, Owns
from feedline.exporters.job import Job
from feedline.exporters.writeback import writing_back
from feedline.source.base import Source
from feedline.source.files import PathLike
from feedline.source.formats import Formats, check_options
from feedline.source.memory import as_source
from feedline.source.partition import WrongGuess
from feedline.source.progress import progress_bar
from feedline.source.run import check_inputs, rejecter
from feedline.store.storage import Options, is_url, shown

_FORMATS = Formats(formats, "export")
_LAYOUTS = {"kdd2020": "hdf5", "disk": "huggingface", "hub": "huggingface"}


@dataclass(frozen=True)
class Exported:
    path: str
    rows: int
    rejects: list[dict[str, Any]]
    """The records that `on_error="skip"` left out, as dicts of `file`, `line`, `column` and `reason`."""


def export(
    data: Any,
    path: PathLike,
    format: str | None = None,
    layout: str | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    progress: bool = False,
    mode: Literal["create", "overwrite"] = "create",
    storage_options: Options | None = None,
    **options: Any,
) -> Exported:
    """Write `data` for other tools: in order, in bounded memory, and published all at once.

    The format comes from the name unless given. A value that the format cannot hold is an error, and leaves
    the destination as it was. Other options belong to the format.
    """
    if mode not in ("create", "overwrite"):
        raise UsageError(f"the mode of an export must be 'create' or 'overwrite', not {mode!r}")
    rejecter(on_error, [])
    path = os.fspath(path)
    format = format or export_format(path) or _LAYOUTS.get(layout or "")
    if format is None:
        raise UsageError(
            f"cannot tell the format from the name {shown(path)}; give format=: {_FORMATS.listed()}"
        )
    module = _FORMATS.module(format)
    options |= {} if layout is None else {"layout": layout}
    check_options(module.export, options)
    sources = _splits(data)
    if None not in sources and not hasattr(module, "SPLITS"):
        raise UsageError(f"the format {format} has no splits; export each by itself")
    owns = None if path.lower().endswith(module.SUFFIXES) else getattr(module, "owns", None)

    def attempt(destination: Destination, exact: bool) -> Exported:
        plans = {name: source.plan(exact) for name, source in sources.items()}
        if not all(len(plain_schema(plan.schema)) for plan in plans.values()):
            raise DataError("there is nothing to export: the input has no columns")
        total = sum(partition.size for plan in plans.values() for partition in plan.partitions)
        with progress_bar("exporting", total, progress) as advance, writing_back(destination.work):
            job = Job(
                plans,
                path,
                destination.result,
                owns is not None,
                destination.work,
                on_error,
                advance,
                destination.outbox,
            )
            rows = module.export(job, **options)
        for plan in plans.values():
            if plan.engine:  # Reading here has checked them already.
                check_inputs(plan)
        destination.publish()
        return Exported(destination.path, rows, _in_line_order(job.rejects))

    try:
        with _destination(path, mode == "overwrite", owns, storage_options) as destination:
            try:
                return attempt(destination, exact=False)
            except WrongGuess:
                destination.start_again()
            return attempt(destination, exact=True)
    except OSError as error:
        if isinstance(error, FeedlineError) or error.errno is None:
            raise
        raise StorageError(error.errno, f"cannot write {path}: {error}") from error


def _destination(path: str, overwrite: bool, owns: Owns | None, options: Options | None) -> Destination:
    if not is_url(path):
        return Destination(path, overwrite, owns)
    from feedline.exporters.bucket_destination import BucketDestination
    from feedline.store.bucket import Bucket

    return BucketDestination(Bucket(path, options), overwrite, owns)


def _in_line_order(rejects: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Within a block, the reader's come before the format's."""
    by_file = groupby(rejects, lambda reject: reject["file"])
    return [each for _, own in by_file for each in sorted(own, key=lambda reject: reject["line"] or 0)]


def export_format(path: PathLike) -> str | None:
    """The format that a destination's name stands for, if any."""
    name = os.fspath(path).lower().rstrip("/")
    return next(
        (format for format in _FORMATS.names() if name.endswith(_FORMATS.module(format).SUFFIXES)), None
    )


def _splits(data: Any) -> dict[str | None, Source]:
    """A dict of tables is splits, where a dict of arrays is columns."""

    def is_table(value: Any) -> bool:
        return isinstance(value, Source | Mapping) or hasattr(value, "as_source") or hasattr(value, "columns")

    if isinstance(data, Mapping) and data and all(map(is_table, data.values())):
        return {name: as_source(value) for name, value in data.items()}
    return {None: as_source(data)}
