"""How a mapped store's pages come from the disk, which depends on whether it fits in memory."""

import ctypes
import mmap
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from feedline.kernels.checksum import BLOCK_BYTES
from feedline.store.aligned import HUGE_PAGE

_libc = ctypes.CDLL(None)
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_SECTOR_BYTES = 512
_ROWS_FOR_A_MISS = 32
"""Announcing this many rows costs about as much as waiting for one."""


class Paging:
    def __init__(self, store_bytes: int) -> None:
        self._store_bytes, self._rows_were_missing = store_bytes, True

    @cached_property
    def fits(self) -> bool:
        return self._store_bytes < _available_bytes()

    def advise(self, data: pa.Buffer) -> None:
        """Huge pages mean fewer, larger reads, and far fewer misses in the TLB.

        Unless the store fits, each row would then cost a read of megabytes.
        """
        if data.size >= HUGE_PAGE and self.fits and hasattr(mmap, "MADV_HUGEPAGE"):
            _libc.madvise(ctypes.c_void_p(data.address), ctypes.c_size_t(data.size), mmap.MADV_HUGEPAGE)

    @contextmanager
    def fetching(self, rows: int) -> Iterator[bool]:
        """Whether to ask the disk for all rows at once, going by how much the last fetch had to read."""
        before = _bytes_read()
        yield self._rows_were_missing
        self._rows_were_missing = (_bytes_read() - before) * _ROWS_FOR_A_MISS > rows * BLOCK_BYTES


def _bytes_read() -> int:
    who = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)
    return resource.getrusage(who).ru_inblock * _SECTOR_BYTES


def _available_bytes() -> float:
    """The memory that the page cache could take. Where the system does not say, there is no bound."""
    bounds = [float("inf")]
    with suppress(OSError, IndexError):
        bounds.append(1024 * int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]))
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            bounds.append(int(Path(limit).read_text()))
    return min(bounds)
