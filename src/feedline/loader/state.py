"""The saved state of a Loader."""

from collections.abc import Callable
from typing import Any, NamedTuple

from feedline.dataset.base import Dataset
from feedline.errors import UsageError
from feedline.order.base import Job, Order
from feedline.order.checks import saved_field, saved_number

VERSION = 1
"""Covers this layout and the values of every order."""


class Cursor(NamedTuple):
    epoch: int
    position: int = 0
    """The rows of that epoch that all ranks together have got."""


def _settings(order: Order, job: Job) -> dict[str, Any]:
    return {"kind": type(order).__name__, **order.settings(job)}


def save(dataset: Dataset, order: Order, job: Job, cursor: Cursor) -> dict[str, Any]:
    # torch.distributed.checkpoint loads into an existing state, so the keys never depend on the progress.
    return {
        "version": VERSION,
        "dataset": dataset.identity,
        "rows": len(dataset),
        "epoch": cursor.epoch,
        "position": cursor.position,
        "order": _settings(order, job),
        "memory": order.memory(job),
    }


def restore(
    state: Any, dataset: Dataset, order: Order, job: Job, schedule: Callable[[Job, Cursor], object]
) -> Cursor:
    """Check `state`, give `order` its part, and say where to go on."""
    if (version := saved_number(state, "version")) != VERSION:
        raise UsageError(f"the state has version {version}, and this feedline reads only version {VERSION}")
    rows, identity = saved_number(state, "rows"), saved_field(state, "dataset")
    if rows != len(dataset) or _differ(identity, dataset.identity):
        raise UsageError(
            f"the state is of another dataset: it has {rows} rows and identity {identity!r:.70}, "
            f"and this one has {len(dataset)} rows and identity {dataset.identity!r}"
        )
    for name, own in _settings(order, job).items():
        if _differ(saved := saved_field(saved_field(state, "order"), name), own):
            raise UsageError(
                f"the state is of another order: its {name} is {saved!r:.70}, and this Loader's is {own!r}"
            )
    cursor = Cursor(saved_number(state, "epoch"), saved_number(state, "position", 0, order.epoch_rows(job)))
    schedule(job, cursor)  # Refuses a position that this job cannot go on from.
    order.recall(job, state.get("memory"), *cursor)
    return cursor


def _differ(saved: Any, own: Any) -> bool:
    return not isinstance(saved, str | int | None) or saved != own
