"""Storage: named files under one place, which is a local folder or a prefix in a bucket."""

import contextlib
import os
import re
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from feedline.errors import CorruptStoreError, UsageError

Options = Mapping[str, Any]

UNFINISHED = ".unfinished"
"""The folder in a store where a writer works."""

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


class Storage(ABC):
    """Names are relative, with forward slashes. It must pickle."""

    path: str
    """Where it is, without any credentials."""
    attempts = 1
    """How often to read a file whose content is wrong, before believing it."""

    def where(self, name: str) -> str:
        return f"{self.path}/{name}"

    @abstractmethod
    def read(self, name: str, start: int = 0, stop: int | None = None) -> Any:
        """A buffer, shorter than asked if the file ends first, or None if there is no such file."""

    @abstractmethod
    def size(self, name: str) -> int | None: ...

    @abstractmethod
    def has(self, folder: str) -> bool: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """The base names of the files in a folder, if there is one."""

    @abstractmethod
    def write(self, name: str, content: bytes, durable: bool = True) -> None:
        """The file appears whole or not at all."""

    @abstractmethod
    def upload(self, file: str, name: str) -> None:
        """Copy a local file, likewise."""

    @abstractmethod
    def delete(self, names: Iterable[str]) -> None: ...

    @abstractmethod
    def unpublished(self, name: str) -> str:
        """Where a writer keeps a file of the store until a manifest lists it."""

    def distrust(self, name: str) -> None:  # noqa: B027
        """Drop any copy of a file that was kept from an earlier read."""

    def read_checked[T](
        self, name: str, decode: Callable[[Any], T], start: int = 0, stop: int | None = None
    ) -> T:
        """`decode` raises CorruptStoreError for wrong bytes, which may only have been damaged on their way."""
        left = self.attempts
        while (content := self.read(name, start, stop)) is not None:
            try:
                return decode(content)
            except CorruptStoreError:
                if not (left := left - 1):
                    raise
                self.distrust(name)
        raise CorruptStoreError(
            self.where(name), "it is missing, or the store was replaced after it was opened"
        )


class Folder(Storage):
    def __init__(self, path: str) -> None:
        self.path = path

    def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes | None:
        try:
            with open(self.where(name), "rb") as file:
                file.seek(start)
                return file.read(-1 if stop is None else stop - start)
        except FileNotFoundError, NotADirectoryError, IsADirectoryError:
            return None

    def size(self, name: str) -> int | None:
        with contextlib.suppress(FileNotFoundError):
            return os.path.getsize(self.where(name))
        return None

    def has(self, folder: str) -> bool:
        return os.path.isdir(self.where(folder)) if folder else os.path.exists(self.path)

    def names(self, folder: str) -> list[str]:
        return os.listdir(self.where(folder)) if self.has(folder) else []

    def write(self, name: str, content: bytes, durable: bool = True) -> None:
        write_whole(self.where(name), content, durable)

    def upload(self, file: str, name: str) -> None:
        temporary = temporary_name(os.path.dirname(self.where(name)))
        shutil.copyfile(file, temporary)
        sync_folder(temporary)
        os.replace(temporary, self.where(name))

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            os.unlink(self.where(name))

    def unpublished(self, name: str) -> str:
        return f"{UNFINISHED}/{os.path.basename(name)}"


def is_url(path: str) -> bool:
    return bool(_URL.match(path)) and not path.startswith("file://")


def local_path(path: str) -> str:
    if path.startswith("file://"):
        from urllib.parse import unquote

        return unquote(path.removeprefix("file://").removeprefix("localhost"))
    if re.match(r"(s3a?|gs|az|abfss?|https?):/", path):
        raise UsageError("a URL must be given as text: pathlib.Path removes one of its two slashes")
    return os.path.expanduser(path)


def storage_at(path: str | os.PathLike[str] | Storage, options: Options | None = None) -> Storage:
    if isinstance(path, Storage):
        return path
    if not is_url(path := os.fspath(path)):
        return Folder(os.path.abspath(local_path(path)))
    from feedline.store.bucket import Bucket

    return Bucket(path, options)


def shown(path: str | os.PathLike[str]) -> str:
    """A path or URL as the user spelt it, without any credentials."""
    text = os.fspath(path)
    return (
        re.sub(r"(?<=://)[^/]*@|[?#].*", "", text)
        if text.lower().startswith(("http://", "https://"))
        else text
    )


def temporary_name(folder: str) -> str:
    return os.path.join(folder, f"{uuid.uuid4().hex}.part")


def write_whole(path: str, content: bytes, durable: bool = True, staging: str | None = None) -> None:
    """Write a file so that it appears whole or not at all. It is made in `staging`, or beside its place."""
    temporary = temporary_name(staging or os.path.dirname(path))
    with open(temporary, "wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    os.replace(temporary, path)


def sync_folder(path: str) -> None:
    """Make the names in a folder durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
