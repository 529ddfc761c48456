"""What holds for the whole process: limits on input, and the number of threads."""

import os
import re
from dataclasses import asdict, dataclass
from typing import Any

from feedline.errors import UsageError


@dataclass(slots=True)
class Limits:
    """Input past a limit is refused. Change one by assignment: `fl.limits.columns = 200_000`."""

    line_bytes: int = 256 << 20
    """One line, or one quoted record, of a text file."""
    nesting: int = 48
    """Levels of lists and structs in a value."""
    columns: int = 50_000
    tensor_bytes: int = 2 << 30
    """One row of one tensor column."""
    expansion: int = 5_000
    """Expanded over compressed size, once a file has expanded to 256 MiB."""
    image_pixels: int = 200_000_000
    parser_work: int = 50_000
    """Partial trees for one string, where a grammar needs the general parser."""


limits = Limits()


class InheritedLimits:
    """Unpickling it gives a process the limits of the one that pickled it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _set_limits, (asdict(limits),)


def _set_limits(values: dict[str, int]) -> None:
    for name, value in values.items():
        setattr(limits, name, value)


def thread_count() -> int:
    """`FEEDLINE_THREADS`, or else this process's share of the cores that it may run on."""
    if asked := os.environ.get("FEEDLINE_THREADS"):
        if not asked.isdigit() or int(asked) < 1:
            raise UsageError(f"FEEDLINE_THREADS must be a positive whole number, not {asked!r}")
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // local_ranks())


def local_ranks() -> int:
    """How many training processes share this machine."""
    return max(1, int(os.environ.get("LOCAL_WORLD_SIZE") or 1))


def parse_size(size: int | str, option: str) -> int:
    """Bytes from a count or a string: `MB` is 10^6 and `MiB` is 2^20."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d*)?)\s*(?:([kmgtp])(i?))?b?\s*", str(size), re.IGNORECASE)
    if match:
        number, prefix, binary = match.groups()
        power = "kmgtp".index(prefix.lower()) + 1 if prefix else 0
        if count := int(float(number) * (1024 if binary else 1000) ** power):
            return count
    raise UsageError(f"{option} must be a positive size such as 500000, '500MB' or '2GiB', not {size!r}")
