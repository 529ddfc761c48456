"""Text for a terminal."""

from collections.abc import Sequence
from typing import Any


def printable(text: str) -> str:
    """Control characters spelt out, so that data cannot move the cursor or change the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def place_text(path: str) -> str:
    """A path or URL, without any credentials."""
    from feedline.store.storage import shown

    return printable(shown(path))


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def count_text(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def print_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print(" ", "  ".join(map(str.ljust, row, widths)).rstrip())


def brief(value: Any) -> str:
    """A value on one line."""
    if getattr(value, "ndim", 0):
        first = ", ".join(map(str, value.flat[:6])) + (", ..." if value.size > 6 else "")
        return f"{value.dtype}{list(value.shape)}  {first}"
    text = "null" if value is None else repr(value[:100]) if isinstance(value, str | bytes) else str(value)
    return text if len(text) <= 90 else text[:87] + "..."
