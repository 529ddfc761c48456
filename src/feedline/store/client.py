"""Single requests to an object store, through obstore. Whatever goes wrong comes out as a `Failure`."""

import re
from collections.abc import Sequence
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from feedline.extras import require
from feedline.store.address import Address

_PART_BYTES, _MOST_PARTS = 8 << 20, 9_000
_CREDENTIAL_SERVICES = re.compile(
    r"/latest/(api/token|meta-data)|/computeMetadata/|/metadata/identity/|TokenRequest"
)
_DELETE_STATUSES = {"AccessDenied": 403, "NoSuchKey": 404, "InternalError": 500, "SlowDown": 503}
"""A bulk delete is answered with 200, and a code for each object that failed."""


class Stat(NamedTuple):
    key: str
    size: int
    etag: str
    modified: str


class Failure(Exception):
    """`status` is that of HTTP, or 0. `code` is the server's name for the fault, or one of ours in lower case."""

    def __init__(self, status: int, code: str, text: str) -> None:
        super().__init__(status, code, text)
        self.status, self.code, self.text = status, code, text


class Client:
    def __init__(self, address: Address) -> None:
        self._address, self._obstore = address, require("obstore", "remote")

    def perform(self, operation: str, *arguments: Any) -> Any:
        try:
            return getattr(self, f"_{operation}")(*arguments)
        except self._obstore.exceptions.BaseError as error:
            failure = self._describe(error)
        except BaseException as error:
            is_panic = type(error).__name__ == "PanicException"
            if not (
                is_panic or isinstance(error, ValueError | TypeError) or "Object at location" in str(error)
            ):
                raise
            failure = self._describe(error)
        raise failure  # Out here it has no context, and obstore's messages quote what the server echoes.

    def _describe(self, error: BaseException) -> Failure:
        whole = str(error)
        text = whole.partition("\n")[0]
        status = re.search(r"status code: (\d{3})", whole)
        code = re.search(r"<Code>([\w.]+)</Code>", whole)
        text = self._address.redact(re.sub(r"(?s).*status code: (\d{3}[ \w]*).*", r"\1", text))[:300]
        if _CREDENTIAL_SERVICES.search(whole):
            return Failure(0, "no credentials", text)
        if status:
            return Failure(int(status[1]), code[1] if code else "", text)
        if refused := re.search(r"DeleteObjects request failed.*\(code: (\w+)\)", whole):
            return Failure(_DELETE_STATUSES.get(refused[1], 400), refused[1], text)
        if "non-partial response" in whole or "Range request not supported" in whole:
            return Failure(0, "no ranges", text)
        if "Content-Length Header missing" in whole:
            return Failure(0, "invalid", "the server does not tell its size; download it, and read the copy")
        if "redirect" in text:
            return Failure(301, "", "it is in another region; give that as the storage option region")
        if "certificate" in whole.lower():
            return Failure(
                0, "invalid", "its TLS certificate is not trusted; see the storage option root_certificate"
            )
        passing = re.search(r"HTTP error|Error performing|response body|Error getting", text)
        return Failure(0, "connection" if passing and "builder error" not in text else "invalid", text)

    def _connect(self, read_timeout: str) -> Any:
        address = self._address
        # A transfer may take long, but not stall. obstore's own quick retries save repeating a whole upload.
        options = {"timeout": "1h", "read_timeout": read_timeout, **address.client_options}
        backoff = {"init_backoff": timedelta(seconds=0.02), "max_backoff": timedelta(seconds=0.5)}
        retry = {
            "max_retries": 3,
            "backoff": backoff,
            "retry_timeout": timedelta(seconds=address.retry_seconds / 4),
        }
        access = {"config": address.config, "credential_provider": address.credential_provider}
        return getattr(self._obstore.store, address.store).from_url(
            address.root,
            client_options=options,
            retry_config=retry,
            **({} if address.store == "HTTPStore" else access),
        )

    @cached_property
    def _store(self) -> Any:
        return self._connect("20s")

    @cached_property
    def _uploader(self) -> Any:
        return self._connect("120s")  # The time to send a request counts as waiting for its answer.

    def _get(self, key: str, start: int, stop: int | None) -> tuple[Any, Stat]:
        span = (start, stop) if stop is not None else {"offset": start} if start else None
        result = self._store.get(key, options={"range": span} if span else {})
        stat = _stat(result.meta)
        return result.bytes(), stat

    def _download(self, key: str, path: str) -> Stat:
        result = self._store.get(key)
        stat = _stat(result.meta)
        with open(path, "wb") as file:
            file.writelines(result.stream())
        return stat

    def _head(self, key: str) -> Stat:
        return _stat(self._store.head(key))

    def _list(self, prefix: str, most: int | None) -> list[Stat]:
        found: list[Stat] = []
        for chunk in self._store.list(prefix or None, chunk_size=most or 1000):
            found += map(_stat, chunk)
            if most:
                break
        return found

    def _put(self, key: str, content: bytes) -> None:
        self._uploader.put(key, content, use_multipart=False)

    def _swap(self, key: str, content: bytes, held: dict[str, str] | None) -> None:
        self._store.put(key, content, mode=held or "create", use_multipart=False)

    def _held(self, key: str) -> tuple[bytes, dict[str, str]]:
        """A small object, and what `_swap` needs to replace just this version of it."""
        result = self._store.get(key)
        version = {name: result.meta[name] for name in ("e_tag", "version") if result.meta[name]}
        return bytes(result.bytes()), version

    def _upload(self, key: str, path: str) -> None:
        size = Path(path).stat().st_size
        part = max(_PART_BYTES, size // _MOST_PARTS)
        self._uploader.put(key, Path(path), use_multipart=size > 2 * part, chunk_size=part, max_concurrency=4)

    def _copy(self, source: str, key: str) -> None:
        self._uploader.copy(source, key)

    def _delete(self, keys: Sequence[str]) -> None:
        self._store.delete(keys)


def _stat(meta: Any) -> Stat:
    # Azure quotes a tag in a response, but not in a listing.
    return Stat(meta["path"], meta["size"], (meta["e_tag"] or "").strip('"'), str(meta["last_modified"]))
