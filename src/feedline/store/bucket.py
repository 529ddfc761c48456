"""A prefix in an object store, or a folder on a web server: retries, and errors that say what is wrong."""

import random
import tempfile
import threading
import time
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from feedline.errors import AccessError, NotFoundError, StorageError, UnreachableError, UsageError
from feedline.store import relay
from feedline.store.address import parse_address
from feedline.store.client import Client, Failure, Stat
from feedline.store.storage import Options, Storage

_FIRST_CONTACT_SECONDS = 3.0
"""A server that has never answered is more likely misnamed than busy."""
_FIRST_PAUSE = 0.05
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_PASSING_CODES = ("connection", "RequestTimeout", "ConditionalRequestConflict")
_ABSENT, _CONFLICT, _PAST_THE_END, _NO_RANGES = "absent", "conflict", "past the end", "no ranges"
_KEPT_WHOLE = 16


class Bucket(Storage):
    attempts = 8

    def __init__(self, url: str, options: Options | None = None) -> None:
        self.address = address = parse_address(url, options)
        self.path = f"{address.shown}/{address.prefix}".rstrip("/")
        self.is_web = address.store == "HTTPStore"
        self._answered = False
        self._connect()

    def _connect(self) -> None:
        self._client, self._whole_lock = Client(self.address), threading.Lock()
        self._whole: dict[str, tuple[pa.Buffer, Stat]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("address", "path", "is_web", "_answered")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect()

    def __repr__(self) -> str:
        return f"Bucket({self.path!r})"

    def where(self, name: str) -> str:
        return f"{self.address.shown}/{self._key(name)}".rstrip("/")

    def _key(self, name: str) -> str:
        """The empty name is the prefix itself, and one that begins with a slash is relative to the root."""
        return (name if name.startswith("/") else f"{self.address.prefix}/{name}").strip("/")

    def check_writable(self) -> None:
        if self.is_web:
            raise UsageError(f"{self.path} can only be read; write to s3://, gs:// or az://")

    def get(self, name: str, start: int = 0, stop: int | None = None) -> tuple[Any, Stat | None] | None:
        """Like `read`, with the version that the bytes came from."""
        found: Any = _NO_RANGES
        if not (self._whole and (start or stop)):
            found = self._request("get", name, start, stop, accept=(_ABSENT, _PAST_THE_END, _NO_RANGES))
        if found == _NO_RANGES and (found := self._get_whole(name)) != _ABSENT:
            found = memoryview(found[0])[start:stop], found[1]
        if found == _ABSENT:
            return None
        return (b"", None) if found == _PAST_THE_END else found

    def _get_whole(self, name: str) -> Any:
        """For a web server that does not serve ranges."""
        with self._whole_lock:
            if name not in self._whole:
                with tempfile.NamedTemporaryFile(prefix="feedline-") as file:
                    if (stat := self._request("download", name, file.name, accept=(_ABSENT,))) == _ABSENT:
                        return stat
                    with pa.memory_map(file.name) as mapped:
                        self._whole[name] = mapped.read_buffer(), stat
                if len(self._whole) > _KEPT_WHOLE:
                    del self._whole[next(iter(self._whole))]
            return self._whole[name]

    def distrust(self, name: str) -> None:
        with self._whole_lock:
            self._whole.pop(name, None)

    def read(self, name: str, start: int = 0, stop: int | None = None) -> Any:
        found = self.get(name, start, stop)
        return found and found[0]

    def stat(self, name: str) -> Stat | None:
        if not self._key(name):
            return None
        if (
            self.is_web
        ):  # A signed URL refuses HEAD, so that is only for an empty file, which has no first byte.
            first = self.get(name, 0, 1)
            if first is None or first[1]:
                return first and first[1]
        stat = self._request("head", name, accept=(_ABSENT,))
        return None if stat == _ABSENT else stat

    def size(self, name: str) -> int | None:
        stat = self.stat(name)
        return None if stat is None else stat.size

    def listing(self, folder: str, most: int | None = None) -> dict[str, Stat]:
        """The objects at any depth below a folder, by their names within it. A web server lists nothing."""
        if self.is_web:
            return {}
        prefix = self._key(folder)
        found = {stat.key[len(prefix) :].lstrip("/"): stat for stat in self._request("list", folder, most)}
        # Consoles and Hadoop mark folders with empty objects.
        folders = {""} | {name[:at] for name in found for at, c in enumerate(name) if c == "/"}
        return {name: stat for name, stat in found.items() if stat.size or name not in folders}

    def has(self, folder: str) -> bool:
        return bool(self.listing(folder, 8))

    def names(self, folder: str) -> list[str]:
        return [name for name in self.listing(folder) if "/" not in name]

    def write(self, name: str, content: bytes, durable: bool = True) -> None:
        self._request("put", name, content)

    def upload(self, file: str, name: str) -> None:
        self._request("upload", name, file)

    def copy(self, source: str, name: str) -> None:
        self._request("copy", source, self._key(name))

    def swap(self, name: str, before: bytes | None, content: bytes) -> bool:
        """Write a small object, if it still holds `before` (None: does not exist). `content` must be unique."""
        held = self._request("held", name, accept=(_ABSENT,))
        now, version = (None, None) if held == _ABSENT else held
        if now == before and not self._request("swap", name, content, version, accept=(_CONFLICT, _ABSENT)):
            return True
        # An earlier attempt may have succeeded, and only its answer been lost.
        return bytes(self.read(name) or b"") == content

    def delete(self, names: Iterable[str]) -> None:
        keys = [self._key(name) for name in names]
        if keys and self._request("delete", "", keys=keys, accept=(_ABSENT,)) == _ABSENT:
            for key in keys:  # Some services stop at an object that is gone already.
                self._request("delete", "", keys=[key], accept=(_ABSENT,))

    def unpublished(self, name: str) -> str:
        return name  # A bucket has no rename.

    def _request(
        self,
        operation: str,
        name: str,
        *arguments: Any,
        keys: list[str] | None = None,
        accept: tuple[str, ...] = (),
    ) -> Any:
        """The result, or the one of `accept` that happened instead. Passing faults are retried."""
        began, pause, target = time.monotonic(), _FIRST_PAUSE, keys or self._key(name)
        while True:
            try:
                if relay.is_needed:
                    result = relay.perform(self.address, operation, target, *arguments)
                else:
                    result = self._client.perform(operation, target, *arguments)
                self._answered = True
                return result
            except Failure as caught:
                failure = caught
            self._answered |= bool(failure.status)
            passing = failure.status in _PASSING_STATUSES or failure.code in _PASSING_CODES
            if not (passing or (failure.code == "no credentials" and self._answered)):
                if (outcome := _outcome(failure)) in accept:
                    return outcome
                raise self._error(failure, name)
            patience = min(
                self.address.retry_seconds, float("inf") if self._answered else _FIRST_CONTACT_SECONDS
            )
            if (spent := time.monotonic() - began) + pause > patience and pause > _FIRST_PAUSE:
                raise UnreachableError(
                    f"{self.where(name)} has not answered for {spent:.1f} s: {failure.text}"
                )
            time.sleep(pause * _jitter.uniform(0.5, 1))
            pause = min(2 * pause, 2.0)

    def _error(self, failure: Failure, name: str) -> Exception:
        where, said = (
            self.where(name),
            failure.text + (f" ({failure.code})" if failure.status and failure.code else ""),
        )
        if failure.status == 404:
            is_bucket = _outcome(failure) != _ABSENT
            return NotFoundError(
                f"there is no bucket {self.address.shown}" if is_bucket else f"{where} does not exist"
            )
        if failure.code == "no credentials":
            return AccessError(
                f"found no credentials for {self.address.shown}; set the usual variables, give storage_options, "
                "or for a public bucket give storage_options={'skip_signature': True}"
            )
        if failure.status in (401, 403) or "Token" in failure.code:
            return AccessError(
                f"access to {where} is denied: {said}; check the credentials and what they allow"
            )
        return StorageError(f"cannot use {where}: {said}")


_jitter = random.SystemRandom()  # The user's random numbers must not depend on the network.


def _outcome(failure: Failure) -> str | None:
    if failure.status == 404:
        return None if failure.code in ("NoSuchBucket", "ContainerNotFound") else _ABSENT
    return {409: _CONFLICT, 412: _CONFLICT, 304: _CONFLICT, 416: _PAST_THE_END}.get(
        failure.status, failure.code
    )
