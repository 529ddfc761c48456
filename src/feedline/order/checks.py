"""Checks of the numbers that come from a user or from a saved state."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from feedline.errors import UsageError


def whole(value: Any, name: str, least: int | None = None, most: int | None = None) -> int:
    """`value` as an int, if it is a whole number within the bounds."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if (least is None or number >= least) and (most is None or number <= most):
            return number
    bounds = "" if least is None else f" of at least {least}" if most is None else f" from {least} to {most}"
    raise UsageError(f"{name} must be a whole number{bounds}, not {value!r:.60}")


def saved_field(state: Any, name: str) -> Any:
    if not isinstance(state, Mapping) or name not in state:
        raise UsageError(f"this is not a whole state from Loader.state_dict(): it has no {name!r}")
    return state[name]


def saved_number(state: Any, name: str, least: int = 0, most: int = 1 << 62) -> int:
    return whole(saved_field(state, name), f"the state's {name!r}", least, most)
