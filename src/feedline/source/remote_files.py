"""Input files in a bucket or on a web server."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from typing import Any
from weakref import WeakValueDictionary

import pyarrow as pa
import xxhash

from feedline.errors import NotFoundError
from feedline.source.files import InputFile, is_hidden
from feedline.source.run import in_order
from feedline.store.bucket import Bucket
from feedline.store.client import Stat
from feedline.store.storage import Options

_PAGE_BYTES, _RANGE_BYTES, _REQUESTS = 1 << 18, 4 << 20, 8
_WIDEST = _REQUESTS * _RANGE_BYTES
_MOST_AHEAD = _WIDEST // _PAGE_BYTES


@dataclass(slots=True, kw_only=True)
class RemoteFile(InputFile):
    """Every response is compared with the version that was found, so two versions are never mixed."""

    bucket: Bucket
    key: str

    def open(self, expected: int | None = None, locked: bool = False) -> pa.NativeFile:
        # Under the caller's lock, a helping thread that collects the caller's garbage would wait for ever.
        download = self._range if locked else self.read
        pages = _shared.setdefault((self.location, self.stamp), _Pages()) if locked else _Pages()
        return pa.PythonFile(_Reader(self.size, download, expected or self.size, pages), "r")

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
            for at in range(start, stop, _WIDEST):
                state.update(self.read(at, min(at + _WIDEST, stop)))
        else:
            state.update(repr([self.location, self.stamp, start, stop]).encode())
        return state.hexdigest()

    def check_unchanged(self) -> None:
        """Each read has done so."""


class _Pages(dict[int, memoryview]):
    """By number, oldest first."""


_shared: WeakValueDictionary[object, _Pages] = WeakValueDictionary()
"""Readers of one file that take turns also share its pages, for as long as one of them is open."""


class _Reader(io.RawIOBase):
    """Downloads whole pages, more and more while the reads are consecutive, and keeps the latest."""

    def __init__(self, size: int, download: Callable[[int, int], Any], expected: int, pages: _Pages) -> None:
        self._size, self._download, self._expected = size, download, expected // _PAGE_BYTES
        self._pages, self._at, self._fetched, self._ahead = pages, 0, 0, 1

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def read(self, size: int | None = -1) -> bytes:
        return bytes(self.read_buffer(size))

    def read_buffer(self, size: int | None = -1) -> memoryview:
        at = self._at
        stop = self._size if size is None or size < 0 else min(at + size, self._size)
        if stop <= at:
            return memoryview(b"")
        wanted = range(at // _PAGE_BYTES, -(-stop // _PAGE_BYTES))
        for number in wanted:
            if number not in self._pages:
                self._fetch(number, wanted)
        pages = [self._pages[number] for number in wanted]
        for number in list(islice(self._pages, max(0, len(self._pages) - 2 * _MOST_AHEAD))):
            del self._pages[number]
        self._at = stop
        return (memoryview(b"".join(pages)) if pages[1:] else pages[0])[at % _PAGE_BYTES :][: stop - at]

    def _fetch(self, first: int, wanted: range) -> None:
        follows = self._pages.keys() & {first - 1, first - 2} and len(wanted) * _PAGE_BYTES <= _RANGE_BYTES
        self._ahead = min(4 * self._ahead, _MOST_AHEAD) if follows else 1
        # What lies past the expected pages belongs to another partition, which downloads it itself.
        ahead = min(self._ahead, max(self._expected - self._fetched, self._fetched // 8))
        numbers = range(first, max(wanted.stop, first + ahead))
        end = next(filter(self._pages.__contains__, numbers), numbers.stop)
        data = memoryview(self._download(first * _PAGE_BYTES, min(end * _PAGE_BYTES, self._size)))
        self._pages.update(
            enumerate((data[at : at + _PAGE_BYTES] for at in range(0, len(data), _PAGE_BYTES)), first)
        )
        self._fetched += end - first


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
