"""Readings of dates and times: ISO 8601, and the spellings that spreadsheets save."""

import re
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pyarrow as pa

from feedline.batch.arrays import Array, to_numpy
from feedline.errors import UsageError
from feedline.readers.cells.readings import Reading, cast, compute

ORDERS = ("day-first", "month-first")
_MONTHS = "january february march april may june july august september october november december"
_NUMBERS = {name: number for number, full in enumerate(_MONTHS.split(), 1) for name in (full, full[:3])}
_YEAR, _MONTH, _DAY = r"(?P<year>[12]\d{3})", r"(?P<month>0?[1-9]|1[0-2])", r"(?P<day>[0-2]?\d|3[01])"
_NAME = f"(?P<month>(?i:{'|'.join(_NUMBERS)}))"
_TIME = r"(?:[ T](?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?(?: ?(?P<half>(?i:am|pm)))?)?"
_SPELLINGS = {
    "year-first": rf"{_YEAR}[-/]{_MONTH}[-/]{_DAY}",
    "day-first": rf"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}",
    "month-first": rf"{_MONTH}[-/]{_DAY}[-/]{_YEAR}",
    "day-name": rf"{_DAY}[- ]{_NAME}[- ]{_YEAR}",
    "name-day": rf"{_NAME} {_DAY},? {_YEAR}",
}
_WORDS = {**_NUMBERS, "am": 1, "pm": 2}
_SHORT_YEAR = r" *(\d\d?[-/.]\d\d?[-/.]|(\d\d?[- ])?[A-Za-z]{3,9}[- ](\d\d?,? )?)\d\d([ T].*)?"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def format_advice(value: str) -> str:
    """For the message about a value that no reading takes for a date."""
    if re.fullmatch(_SHORT_YEAR, value):
        return "; a year of two digits is ambiguous, so give fl.read the format, as in dates='%m/%d/%y'"
    return "; if it is a date in another form, give fl.read the format, as in dates='%d %B %Y'"


def _parse(pattern: str, with_time: bool, text: pa.Array) -> tuple[Array, Array]:
    groups = compute().extract_regex(text, f"^(?:{pattern})$")

    def part(name: str) -> Array:
        distinct = groups.field(name).dictionary_encode()
        numbers = [_WORDS.get(word.lower()) or int(word or 0) for word in distinct.dictionary.to_pylist()]
        return np.array(numbers, np.int64)[to_numpy(distinct.indices)[0]]

    months = ((part("year") - 1970) * 12 + part("month") - 1).astype("M8[M]")
    days = months.astype("M8[D]").view(np.int64) + part("day") - 1
    right = days.view("M8[D]").astype("M8[M]") == months
    if not with_time:
        return days, right
    hour, half = part("hour"), part("half")
    right &= np.where(half, (hour >= 1) & (hour <= 12), hour < 24)
    hour = np.where(half, hour % 12 + 12 * (half - 1), hour)
    return (((days * 24 + hour) * 60 + part("minute")) * 60 + part("second")) * 10**6, right


def _parse_format(form: str, unit: timedelta, text: pa.Array) -> tuple[Array, Array]:
    """By Python's `strptime`, since Arrow's reads the 30th of February as a day in March."""
    distinct = text.dictionary_encode()
    values, right = np.zeros(len(distinct.dictionary), np.int64), np.ones(len(distinct.dictionary), np.bool_)
    for index, value in enumerate(distinct.dictionary.view(pa.large_binary()).to_pylist()):
        try:
            moment = datetime.strptime(value.decode(), form)
            values[index] = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // unit
        except ValueError:
            right[index] = False
    rows = to_numpy(distinct.indices)[0]
    return values[rows], right[rows]


def _format_reading(form: str) -> Reading:
    """What a trial moment keeps, when written in `form` and read again, gives the type."""
    trial = datetime(2001, 2, 3, 4, 5, 6, tzinfo=UTC)
    try:
        written = trial.strftime(form)
        kept = datetime.strptime(written, form) if "01" in written else _EPOCH  # Python warns of no year.
    except ValueError, TypeError, re.error:
        kept = _EPOCH
    if kept.year != trial.year:
        choices = f"{ORDERS[0]!r}, {ORDERS[1]!r} or a format with a year, such as '%m/%d/%y'"
        raise UsageError(f"dates must be {choices}, not {form!r}")
    if kept.hour or kept.minute or kept.second or kept.tzinfo:
        kind, unit = pa.timestamp("us", "UTC" if kept.tzinfo else None), timedelta(microseconds=1)
    else:
        kind, unit = pa.date32(), timedelta(days=1)
    pattern = r".{0,40}\d\d.{0,40}"
    return Reading(f"format {kind}", kind, pattern=pattern, parse=partial(_parse_format, form, unit))


def date_readings(order: str | None) -> list[Reading]:
    """In order of preference. `order` is one of `ORDERS`, or a format."""
    date, time = r"\d{4}-\d\d-\d\d", r"[ T]\d\d(?::\d\d(?::\d\d(?:\.\d{1,%d})?)?)?"
    iso = {pa.date32(): date}
    for unit, digits in (("us", 6), ("ns", 9)):
        iso[pa.timestamp(unit)] = f"{date}(?:{time % digits})?"
        iso[pa.timestamp(unit, "UTC")] = rf"{date}{time % digits}(?:Z|[-+]\d\d(?::?\d\d)?)"
    readings = [
        Reading(str(kind), kind, pattern=pattern, parse=partial(cast, kind), self_checking=True)
        for kind, pattern in iso.items()
    ]
    for kind, suffix in ((pa.date32(), ""), (pa.timestamp("us"), _TIME)):
        for name, spelling in _SPELLINGS.items():
            if name not in ORDERS or order in (None, name):
                parse, convention = partial(_parse, spelling + suffix, bool(suffix)), ("dates", name)
                readings.append(
                    Reading(
                        f"{name} {kind}",
                        kind,
                        pattern=spelling + suffix,
                        parse=parse,
                        convention=convention if name in ORDERS else None,
                    )
                )
    return readings if order is None or order in ORDERS else [_format_reading(order), *readings]
