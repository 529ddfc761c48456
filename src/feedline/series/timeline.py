"""Times as whole numbers on which one step of a frequency is always the same distance."""

import datetime
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, Rows, allocate, to_numpy
from feedline.errors import BadRows, UsageError
from feedline.order.checks import whole

_SECOND, _DAY = 10**9, 86_400 * 10**9
_UNITS = {
    ("ns", 1): "ns",
    ("ns", 10**3): "us",
    ("ns", 10**6): "ms",
    ("ns", _SECOND): "s S sec second",
    ("ns", 60 * _SECOND): "min T minute minutely",
    ("ns", 3600 * _SECOND): "h H hour hourly",
    ("ns", _DAY): "d D day daily",
    ("ns", 7 * _DAY): "w W week weekly",
    ("business day", 1): "B",
    ("month", 1): "M MS ME mo month monthly",
    ("month", 3): "q Q QS QE quarter quarterly",
    ("month", 12): "y Y YS YE A year yearly",
}
_NAMES = {name: unit for unit, names in _UNITS.items() for name in names.split()}
_TICKS = {"D": _DAY, "s": _SECOND, "ms": 10**6, "us": 10**3, "ns": 1}


class Timeline(NamedTuple):
    places: Rows
    step: int
    frequency: str
    """In words."""


def as_integers(times: pa.Array) -> Rows:
    """Whole numbers, dates or timestamps, in their own unit."""
    if not pa.types.is_integer(times.type):
        times = times.view(pa.int32() if times.type.bit_width == 32 else pa.int64())
    return to_numpy(times.cast(pa.int64()))[0]


def timeline(times: pa.Array, follows: Array, freq: Any) -> Timeline:
    """`times` ascend within a series, and `follows[i]` says that time i + 1 is in the same series as time i."""
    ticks = as_integers(times)
    if pa.types.is_integer(times.type):
        step = (
            _commonest(ticks, follows)
            if freq is None
            else whole(freq, "freq, for times that are numbers,", 1)
        )
        return Timeline(ticks, step, str(step))
    unit = "D" if times.type == pa.date32() else getattr(times.type, "unit", "ms")
    local = ticks
    if getattr(times.type, "tz", None):
        import pyarrow.compute as pc

        local = as_integers(pc.local_timestamp(times))
    moments = local.view(f"datetime64[{unit}]")
    kind, count = _infer(moments, ticks, follows, _TICKS[unit]) if freq is None else _parse(freq)
    if kind == "month":
        return Timeline(moments.astype("datetime64[M]").view(np.int64), count, _in_words(count, kind))
    if kind == "business day":
        days = moments.astype("datetime64[D]")
        if len(weekend := np.flatnonzero(~np.is_busday(days))):
            raise BadRows({int(weekend[0]): f"{days[weekend[0]]} is not a business day; pass freq='D'"})
        return Timeline(np.busday_count(np.datetime64(0, "D"), days), count, _in_words(count, kind))
    if count % _TICKS[unit]:
        raise UsageError(f"freq={freq!r} is finer than the times, which are {times.type}")
    size, name = next((size, name) for size, name in _WORDS if count % size == 0)
    # Where clocks change, a day is not always 24 hours.
    return Timeline(ticks if count % _DAY else local, count // _TICKS[unit], _in_words(count // size, name))


_WORDS = [(_NAMES[name][1], name) for name in ("day", "hour", "minute", "second", "ms", "us", "ns")]


def _in_words(count: int, unit: str) -> str:
    return f"{count} {unit}{'s' * (count != 1 and len(unit) > 2)}"


def _commonest(places: Rows, follows: Array) -> int:
    """The most frequent step, and of several the smallest."""
    steps = np.subtract(places[1:], places[:-1], out=allocate(follows.shape, np.int64))
    counted = follows & (steps > 0)
    if not counted.any():
        return 1
    first = steps[counted.argmax()]
    if 2 * np.count_nonzero(counted & (steps == first)) > np.count_nonzero(counted):
        return int(first)
    found, counts = np.unique(steps[counted], return_counts=True)
    return int(found[counts.argmax()])


def _infer(moments: Array, ticks: Rows, follows: Array, tick: int) -> tuple[str, int]:
    step = _commonest(moments.view(np.int64), follows) * tick
    if step >= 28 * _DAY:
        days, months = moments.astype("datetime64[D]"), moments.astype("datetime64[M]")
        dates, is_last = days - months, (days + np.timedelta64(1, "D")).astype("datetime64[M]") > months
        if ((dates[1:] == dates[:-1]) | is_last[1:] | is_last[:-1])[follows].all():
            return "month", _commonest(months.view(np.int64), follows)
    return "ns", _commonest(ticks, follows) * tick if step % _DAY else step


def _parse(freq: Any) -> tuple[str, int]:
    if isinstance(freq, datetime.timedelta | np.timedelta64):
        freq = str(freq if isinstance(freq, np.timedelta64) else np.timedelta64(freq))
        freq = freq.replace("nanoseconds", "ns").replace("microseconds", "us").replace("milliseconds", "ms")
    match = (
        re.fullmatch(r"\s*([1-9]\d{0,17})?\s*([A-Za-z]+)(-[A-Z]{3})?\s*", freq)
        if isinstance(freq, str)
        else None
    )
    if match and (
        unit := _NAMES.get(match[2]) or (len(match[2]) > 3 and _NAMES.get(match[2].lower().removesuffix("s")))
    ):
        return unit[0], unit[1] * int(match[1] or 1)
    raise UsageError(f"freq must be a timedelta or a name such as 15min, h, D, B, W, M, Q or Y, not {freq!r}")
