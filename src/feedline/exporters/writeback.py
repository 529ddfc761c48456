"""Sending an export to the disk while it is still being made, so that little is left for the final sync."""

import contextlib
import os
import threading
from collections.abc import Iterator

from feedline.store.aligned import start_writeback

_PAUSE, _STEP_BYTES = 0.005, 4 << 20


@contextlib.contextmanager
def writing_back(folder: str) -> Iterator[None]:
    """Watch the files in `folder`, but for those named `*.spool`. It is only a hint, and only Linux takes it."""
    stop, sent = threading.Event(), dict[str, int]()

    def send(entry: os.DirEntry[str]) -> None:
        done, size = sent.get(entry.name, 0), entry.stat().st_size // _STEP_BYTES * _STEP_BYTES
        if size > done and not entry.name.endswith(".spool"):
            with open(entry, "rb", buffering=0) as file:
                start_writeback(file.fileno(), done, size - done)
            sent[entry.name] = size

    def watch() -> None:
        pause = _PAUSE
        while not stop.wait(pause):
            with contextlib.suppress(OSError):  # Files come and go.
                entries = list(os.scandir(folder))
                pause = _PAUSE * (1 + len(entries) // 4)
                for entry in entries:
                    send(entry)

    thread = threading.Thread(target=watch, name="feedline", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
