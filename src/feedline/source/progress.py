"""A progress bar with the rate and the time left, drawn only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(label: str, total_bytes: int, wanted: bool) -> Iterator[Callable[[int], object]]:
    """Yields a function to call with each count of bytes done."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda size: None
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total_bytes, unit="B", unit_scale=True, leave=False) as bar:
        yield bar.update
