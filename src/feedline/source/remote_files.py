"""Input files in a bucket or on a web server."""

import io
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import pyarrow as pa
import xxhash

from feedline.errors import NotFoundError
from feedline.source.files import InputFile, is_hidden
from feedline.source.run import in_order
from feedline.store.bucket import Bucket
from feedline.store.client import Stat
from feedline.store.storage import Options

_LEAST_BYTES, _RANGE_BYTES, _MOST_AHEAD, _REQUESTS = 1 << 18, 4 << 20, 32 << 20, 8


@dataclass(slots=True, kw_only=True)
class RemoteFile(InputFile):
    """Every response is compared with the version that was found, so two versions are never mixed."""

    bucket: Bucket
    key: str

    def open(self) -> pa.NativeFile:
        return pa.PythonFile(_Reader(self), "r")

    def read(self, start: int = 0, stop: int | None = None) -> pa.Buffer:
        stop = self.size if stop is None else min(stop, self.size)
        if stop - start < 2 * _RANGE_BYTES:
            return pa.py_buffer(self._range(start, stop) if stop > start else b"")
        whole = pa.allocate_buffer(stop - start)
        sink, starts = pa.FixedSizeBufferWriter(whole), range(start, stop, _RANGE_BYTES)
        for part in in_order(
            (partial(self._range, at, min(at + _RANGE_BYTES, stop)) for at in starts), _REQUESTS
        ):
            sink.write(part)
        return whole

    def _range(self, start: int, stop: int) -> Any:
        content, stat = self.bucket.get(self.key, start, stop) or (b"", None)
        if stat is None or _stamp(stat) != self.stamp or len(content) != stop - start:
            raise self._stale()
        return content

    def digest(self, start: int = 0, stop: int | None = None) -> str:
        stop, state = self.size if stop is None else min(stop, self.size), xxhash.xxh3_128()
        if self.bucket.is_web:  # A web server's tag is often only the time, to the second, and the size.
            for at in range(start, stop, _MOST_AHEAD):
                state.update(self.read(at, min(at + _MOST_AHEAD, stop)))
        else:
            state.update(repr([self.location, self.stamp, start, stop]).encode())
        return state.hexdigest()

    def check_unchanged(self) -> None:
        """Each read has done so."""


class _Reader(io.RawIOBase):
    """Asks for more and more while the reads are consecutive, and keeps the latest ranges for those that return."""

    def __init__(self, file: RemoteFile) -> None:
        self._file, self._at = file, 0
        self._held: list[tuple[int, memoryview]] = []  # Newest first.
        self._ahead = _LEAST_BYTES

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._file.size)[whence])
        return self._at

    def read(self, size: int | None = -1) -> bytes:
        return bytes(self.read_buffer(size))

    def read_buffer(self, size: int | None = -1) -> memoryview:
        at = self._at
        stop = self._file.size if size is None or size < 0 else min(at + size, self._file.size)
        if stop <= at:
            return memoryview(b"")
        held = (each for each in self._held if each[0] <= at and stop <= each[0] + len(each[1]))
        start, data = next(held, None) or self._fetch(at, stop)
        self._at = stop
        return data[at - start : stop - start]

    def _fetch(self, at: int, stop: int) -> tuple[int, memoryview]:
        follows = any(start <= at <= start + len(data) + _LEAST_BYTES for start, data in self._held[:1])
        self._ahead = (
            min(4 * self._ahead, _MOST_AHEAD) if follows and stop - at < _RANGE_BYTES else _LEAST_BYTES
        )
        self._held.insert(0, (at, memoryview(self._file.read(at, max(stop, at + self._ahead)))))
        while sum(len(data) for _, data in self._held[1:]) > _MOST_AHEAD:
            self._held.pop()
        return self._held[0]


def find_remote(url: str, options: Options | None) -> list[InputFile]:
    """The object at a URL, or else those below it, or else those that it matches as a glob."""
    bucket = Bucket(url, options)

    def file(stat: Stat, name: str, listed: bool) -> InputFile:
        url = bucket.where(key := f"/{stat.key}")
        return RemoteFile(url, name, stat.size, url, _stamp(stat), listed, bucket=bucket, key=key)

    exact = bucket.stat("")
    below = {} if exact and exact.size else bucket.listing("")
    if exact and not below:
        return [file(exact, exact.key.rpartition("/")[2], False)]
    pattern = bucket.address.prefix.split("/")
    fixed = next((index for index, part in enumerate(pattern) if re.search(r"[*?[]", part)), len(pattern))
    if not below and fixed < len(pattern):
        below, pattern = bucket.listing("/" + "/".join(pattern[:fixed])), pattern[fixed:]
    else:
        pattern = []
    matches = []
    for name, stat in below.items():
        parts = name.split("/")
        rest = _after(pattern, parts)
        if rest is not None and not any(map(is_hidden, rest)) and not (rest and "**" in pattern):
            matches.append((parts[: len(parts) - len(rest)], rest, stat))
    matches.sort(key=lambda match: ("/".join(match[0]), match[1]))  # As local files are.
    found = [file(stat, "/".join(rest or matched[-1:]), bool(rest)) for matched, rest, stat in matches]
    if not found:
        raise NotFoundError(
            f"no file matches {bucket.path}" + "; a web server lists no folders" * bucket.is_web
        )
    return found


def _after(pattern: list[str], parts: list[str]) -> list[str] | None:
    """What is left of a path once a glob has matched its beginning, or None. As in a shell, `*` skips `.name`."""
    if not pattern:
        return parts
    fits = bool(parts) and (pattern[0].startswith(".") or not parts[0].startswith("."))
    if pattern[0] == "**":
        deeper = _after(pattern, parts[1:]) if fits else None
        return _after(pattern[1:], parts) if deeper is None else deeper
    return _after(pattern[1:], parts[1:]) if fits and fnmatchcase(parts[0], pattern[0]) else None


def _stamp(stat: Stat) -> tuple[object, ...]:
    return stat.size, stat.etag or stat.modified
