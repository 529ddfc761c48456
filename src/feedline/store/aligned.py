"""A file that is written in whole huge pages."""

import ctypes
import os
from typing import Any

HUGE_PAGE = 2 << 20
_MOST_PARTS = 512  # For one system call.
_START_WRITING = 2
_sync_file_range = getattr(ctypes.CDLL(None), "sync_file_range", None)


def start_writeback(descriptor: int, start: int = 0, size: int = 0) -> None:
    """Ask Linux to send a range (by default all) to the disk now, so that little is left for the final sync."""
    if _sync_file_range:
        _sync_file_range(descriptor, ctypes.c_int64(start), ctypes.c_int64(size), _START_WRITING)


class AlignedFile:
    """A sink for Arrow's writers, which keeps their buffers until they reach a multiple of 2 MiB.

    Linux then caches the file in huge pages, and a shuffled read of it runs about twice as fast.
    """

    def __init__(self, path: str, durable: bool) -> None:
        self._durable = durable
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        self._parts: list[memoryview] = []
        self._held = 0
        self.closed = False

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> None:
        self._parts.append(part := memoryview(data))
        self._held += len(part)
        if self._held >= HUGE_PAGE:
            rest = self._held % HUGE_PAGE
            self._parts[-1] = part[: len(part) - rest]
            self.flush()
            self._parts, self._held = [part[len(part) - rest :]], rest
            if self._durable:
                start_writeback(self._descriptor)

    def flush(self) -> None:
        parts, self._parts, self._held = self._parts, [], 0
        if len(parts) > _MOST_PARTS:
            parts = [memoryview(b"".join(parts))]
        while parts:
            written = os.writev(self._descriptor, parts)
            while parts and written >= len(parts[0]):
                written -= len(parts.pop(0))
            parts[:1] = [part[written:] for part in parts[:1]]

    def close(self) -> None:
        """Whatever has not been flushed is dropped."""
        if not self.closed:
            self.closed = True
            os.close(self._descriptor)
