"""`fl.Cache`: a bounded folder of blocks, shared by the processes of a machine.

A block appears by rename and never changes. Locks are the kernel's, so they end with their process. Room is
booked in a ledger before it is used, so a kill can only make the ledger too high, and eviction recounts it.
"""

import contextlib
import fcntl
import os
import re
import struct
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import xxhash

from feedline.errors import StorageError, UsageError
from feedline.settings import parse_size

DEFAULT_LIMIT = "10GB"

_OURS = re.compile(r"[0-9a-f]{32}\.(block|part|lock)")
_LEDGER = struct.Struct("<qq")  # Bytes booked, and rounds of eviction.
_KEPT = 0.9
"""Eviction goes down to this share of the limit, so that the folder is seldom scanned."""
_PATIENCE_SECONDS = 30
"""How long to wait for another process that is making the same block. It may be suspended."""


class Cache:
    """Where blocks of remote, compressed and streamed data are kept, up to `limit` bytes.

    The default folder is `$FEEDLINE_CACHE`, or else `feedline` in the user's cache folder. The oldest blocks
    go first. Other files in the folder are neither counted nor touched.
    """

    def __init__(
        self, folder: str | os.PathLike[str] | None = None, limit: int | str = DEFAULT_LIMIT
    ) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        folder = folder or os.environ.get("FEEDLINE_CACHE") or os.path.join(home, "feedline")
        if "://" in os.fspath(folder):
            raise UsageError("a cache must be a local folder, not a URL")
        self.folder, self.limit = os.path.abspath(os.path.expanduser(folder)), parse_size(limit, "limit")
        self._blocks = os.path.join(self.folder, "feedline-blocks")

    def __repr__(self) -> str:
        return f"Cache({self.folder!r}, limit={self.limit})"

    @property
    def nbytes(self) -> int:
        """How much it holds now."""
        return sum(size for _, size, _ in self._files())

    def clear(self) -> None:
        """Remove every block. Datasets that are in use fetch theirs again."""
        with self._ledger() as (descriptor, _, rounds):
            os.pwrite(descriptor, _LEDGER.pack(self._evict(0), rounds + 1), 0)

    def get(self, key: str, make: Callable[[], Sequence[Any]]) -> tuple[pa.Buffer, bool]:
        """A block, and whether it was just joined from the buffers of `make()`. One too large stays in memory."""
        if (block := self._map(key)) is not None:
            return block, False
        with self._sole_maker(key):
            if (block := self._map(key)) is not None:
                return block, False
            return self._add(key, make()), True

    def drop(self, key: str) -> None:
        _remove(self._path(key))

    def keys(self) -> set[str]:
        with contextlib.suppress(FileNotFoundError):
            return {name[:32] for name in os.listdir(self._blocks) if name.endswith(".block")}
        return set()

    def evictions(self) -> int:
        """A count that changes whenever some process has evicted blocks."""
        with contextlib.suppress(OSError, struct.error), open(f"{self._blocks}/ledger", "rb", 0) as file:
            return int(_LEDGER.unpack(file.read())[1])
        return -1

    def _path(self, key: str, kind: str = "block") -> str:
        return f"{self._blocks}/{key}.{kind}"

    def _map(self, key: str) -> pa.Buffer | None:
        with self._failures(), contextlib.suppress(FileNotFoundError):
            with contextlib.suppress(PermissionError):
                os.utime(self._path(key))
            return _mapped(self._path(key))
        return None

    def _add(self, key: str, parts: Sequence[Any]) -> pa.Buffer:
        size = sum(memoryview(part).nbytes for part in parts)
        if size + _LEDGER.size <= self.limit:
            path = self._path(uuid.uuid4().hex, "part")
            # If it is evicted before it is even finished, memory serves this once.
            with self._failures(), contextlib.suppress(FileNotFoundError):
                try:
                    self._book(path, size)
                    with open(path, "r+b") as file:
                        file.writelines(parts)
                    block = _mapped(path)
                    os.replace(path, self._path(key))
                    return block
                except BaseException:
                    _remove(path)
                    raise
        return pa.py_buffer(b"".join(parts))

    def _book(self, path: str, size: int) -> None:
        """Make room, and a file of the full size, so that a recount includes it."""
        with self._ledger() as (descriptor, booked, rounds):
            if booked + size > self.limit:
                booked, rounds = self._evict(int(self.limit * _KEPT) - size), rounds + 1
            os.pwrite(descriptor, _LEDGER.pack(booked + size, rounds), 0)
            with open(path, "xb", 0) as file:
                file.truncate(size)

    def _evict(self, target: int) -> int:
        files = sorted(self._files())
        held = _LEDGER.size + sum(size for _, size, _ in files)
        for _, size, path in files:
            if held <= target:
                break
            _remove(path)
            held -= size
        return held

    def _files(self) -> Iterator[tuple[int, int, str]]:
        with contextlib.suppress(FileNotFoundError), os.scandir(self._blocks) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    if _OURS.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                        stat = entry.stat()
                        yield stat.st_mtime_ns, stat.st_size, entry.path

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[tuple[int, int, int]]:
        with self._lock_file(f"{self._blocks}/ledger") as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            content = os.pread(descriptor, _LEDGER.size, 0)
            whole = len(content) == _LEDGER.size
            booked, rounds = _LEDGER.unpack(content) if whole else (_LEDGER.size + self.nbytes, 0)
            yield descriptor, booked, rounds

    @contextlib.contextmanager
    def _sole_maker(self, key: str) -> Iterator[None]:
        """Only saves work: two makers of one block would do no harm."""
        path, deadline = self._path(key, "lock"), time.monotonic() + _PATIENCE_SECONDS
        with self._lock_file(path) as descriptor:
            while time.monotonic() < deadline:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    time.sleep(0.01)
            try:
                yield
            finally:
                _remove(path)

    @contextlib.contextmanager
    def _lock_file(self, path: str) -> Iterator[int]:
        with self._failures():
            try:
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            except FileNotFoundError:
                os.makedirs(self._blocks, 0o700, exist_ok=True)  # The rows may be private.
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            yield descriptor
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing is not enough if a forked child has it too.
            os.close(descriptor)

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except OSError as error:
            raise StorageError(
                f"cannot use the cache in {self.folder} ({error.strerror or error}); "
                "give another folder or a lower limit with cache=fl.Cache(folder, limit)"
            ) from None


def cache_key(*facts: object) -> str:
    return xxhash.xxh3_128_hexdigest(repr(facts).encode())


def as_cache(cache: Cache | str | os.PathLike[str] | None) -> Cache:
    if cache is None or isinstance(cache, str | os.PathLike):
        return Cache(cache)
    if not isinstance(cache, Cache):
        raise UsageError(f"cache must be an fl.Cache or a folder, not {type(cache).__name__}")
    return cache


def _mapped(path: str) -> pa.Buffer:
    with pa.memory_map(path) as file:
        return file.read_buffer()


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
