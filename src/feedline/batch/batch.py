"""The Batch."""

import sys
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

import numpy as np

from feedline.batch.arrays import Array, Rows
from feedline.batch.frameworks import converter, framework_of, like
from feedline.batch.padding import real_positions
from feedline.batch.seeds import row_seeds
from feedline.errors import ColumnError, LostAttributeError

_FACTS = ("_rows", "_seeds", "_lengths", "_left")


class Batch(dict[str, Any]):
    """A dict from column name to the values of several rows.

    Numbers and tensors are arrays `[rows, ...]`, ragged ones are padded, and anything else is a list.
    """

    # There is no __init__, so that making a batch runs no Python code.
    __slots__ = _FACTS
    _rows: Rows
    _seeds: Rows | int  # The seeds, or the key that gives them from the rows.
    _lengths: Mapping[str, Array]
    _left: Collection[str]  # The columns that are padded on the left.

    def _fact(self, name: str) -> Any:
        try:
            return getattr(self, "_" + name)
        except AttributeError:
            raise LostAttributeError(
                f"this batch was rebuilt from a plain mapping, so its {name} are lost; "
                f"keep them as a column with .map(lambda batch: {{'{name}': batch.{name}...}})"
            ) from None

    @property
    def rows(self) -> Rows:
        """Each row's position in the Dataset."""
        rows: Rows = self._fact("rows")
        return rows

    @property
    def seeds(self) -> Rows:
        """A seed for each row: from the seed, epoch and row in a Loader, and fresh outside one."""
        seeds: Rows | int = self._fact("seeds")
        return row_seeds(seeds, self._rows) if isinstance(seeds, int) else seeds

    @property
    def lengths(self) -> Mapping[str, Any]:
        """For each padded column, the true length of each row, in the column's framework."""
        return {name: like(each, self[name]) for name, each in self._fact("lengths").items() if name in self}

    def mask(self, name: str) -> Any:
        """Booleans `[rows, longest]` for a padded column: true at values, and false at padding."""
        padded = self[name]
        lengths = self._fact("lengths").get(name)
        if lengths is None:
            raise ColumnError(f"column {name!r} is not padded, so it has no mask")
        side = "left" if name in self._left else "right"
        return like(real_positions(lengths, padded.shape[lengths.ndim], side), padded)

    def to(self, device: Any, non_blocking: bool = False) -> Batch:
        """A Batch with its arrays on `device`: PyTorch tensors, unless they or the device are JAX's."""
        on_jax = type(device).__module__.startswith("jax")

        def move(name: str, value: Any) -> Any:
            if isinstance(value, np.ndarray):
                value = converter("jax" if on_jax else "torch")(name, value)
            if framework_of(value) == "jax":
                jax = sys.modules["jax"]
                return jax.device_put(value, jax.devices(device)[0] if isinstance(device, str) else device)
            return value.to(device, non_blocking=non_blocking)

        return self.with_arrays(move)

    def with_arrays(self, change: Callable[[str, Any], Any]) -> Batch:
        """A Batch of the same rows, with each array replaced by `change(name, array)`."""
        values = {name: change(name, value) if framework_of(value) else value for name, value in self.items()}
        return _rebuild(values, self._facts())

    def copy(self) -> Batch:
        return _rebuild(self, self._facts())

    def _facts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FACTS if hasattr(self, name)}

    def __missing__(self, name: str) -> Any:
        raise ColumnError(f"there is no column {name!r}; the columns are {', '.join(map(repr, self))}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (dict(self), self._facts())


def _rebuild(values: Mapping[str, Any], facts: Mapping[str, Any]) -> Batch:
    batch = Batch(values)
    for name, fact in facts.items():
        setattr(batch, name, fact)
    return batch


@cache
def register_with_jax() -> None:
    """Let a Batch be passed to `jax.jit` and `jax.tree.map` like any dict."""
    sys.modules["jax"].tree_util.register_pytree_node(
        Batch,
        lambda batch: (tuple(batch.values()), tuple(batch)),
        lambda names, values: Batch(zip(names, values)),
    )
