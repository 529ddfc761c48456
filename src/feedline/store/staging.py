"""A store, for writing: the lock, the unfinished work, and publishing.

Whatever the moment of a crash, the manifest is the old one or the new one, and all that it lists is there.
"""

import contextlib
import os
import shutil
from abc import abstractmethod

from feedline.errors import DestinationError
from feedline.store import manifest as manifests
from feedline.store.local import is_store
from feedline.store.lock import take_lock
from feedline.store.manifest import FILE_STEM, Manifest
from feedline.store.storage import UNFINISHED, Folder, Storage, sync_folder, write_whole

_FOLDERS = ("data", "checksums", "rejects")
LOCK = "lock"
INTENT = ".publishing"
"""Names the manifest that a writer is about to publish. Removing it is the writer's very last step."""


class Staging(contextlib.AbstractContextManager["Staging"]):
    """Holds the store's lock within a `with` block. Tasks put their files where `Storage.unpublished` says."""

    def __init__(self, storage: Storage) -> None:
        self.storage, self.path = storage, storage.path

    def has_finished_tasks(self) -> bool:
        return any(name.endswith(".json") for name in self.storage.names(UNFINISHED))

    def was_interrupted_after_publishing(self) -> bool:
        intent = self._read(INTENT)
        return bool(intent) and self._read(manifests.NAME).startswith(intent)

    def publish(self, manifest: Manifest) -> None:
        content = manifest.encode()
        # Without it, a rerun could do harm only if it appends, or if there is a store already.
        durable = manifest.writes[-1]["append"] or self.storage.size(manifests.NAME) is not None
        self._put(INTENT, content.partition(b"\n")[0], durable)
        self._move_in(manifest)
        if missing := set(manifest.file_names()) - set(self._stored_files()):
            raise DestinationError(
                f"{min(missing)} is not in {self.path}; was it removed during the conversion?"
            )
        self._put(manifests.NAME, content)
        self.tidy(manifest)

    def tidy(self, manifest: Manifest) -> None:
        """Remove every file of ours that `manifest` does not list."""
        self.storage.delete(set(self._stored_files()) - set(manifest.file_names()))
        self._remove_work()
        self._drop_intent()

    def _drop_intent(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.storage.delete([INTENT])

    @abstractmethod
    def abandon(self) -> None:
        """Leave the destination as it was found."""

    @abstractmethod
    def _move_in(self, manifest: Manifest) -> None:
        """Give the new files their final names, durably."""

    @abstractmethod
    def _put(self, name: str, content: bytes, durable: bool = True) -> None:
        """Replace a file at the top of the store."""

    @abstractmethod
    def _remove_work(self) -> None: ...

    def _read(self, name: str) -> bytes:
        return bytes(self.storage.read(name) or b"")

    def _stored_files(self) -> list[str]:
        names = (f"{folder}/{name}" for folder in _FOLDERS for name in self.storage.names(folder))
        return list(filter(is_store_file, names))

    def _unlisted(self) -> list[str]:
        """The manifest may be damaged, so any stem that it mentions counts as listed."""
        listed = set(FILE_STEM.findall(self._read(manifests.NAME).decode(errors="replace")))
        return [
            name for name in self._stored_files() if os.path.basename(name).partition(".")[0] not in listed
        ]

    def _foreign(self) -> DestinationError:
        return DestinationError(f"{self.path} exists and is not a feedline store, so it is left alone")


def stage(storage: Storage) -> Staging:
    if isinstance(storage, Folder):
        return FolderStaging(storage)
    from feedline.store.bucket_staging import BucketStaging

    return BucketStaging(storage)


class FolderStaging(Staging):
    def __init__(self, storage: Storage) -> None:
        super().__init__(storage)
        self.work = storage.where(UNFINISHED)

    def __enter__(self) -> Staging:
        self._check_is_ours()
        self._made = [folder for folder in _ancestry(self.path) if not os.path.exists(folder)]
        self._lock = take_lock(os.path.join(self.work, LOCK), self.path)
        self._take_back()
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lock)

    def _check_is_ours(self) -> None:
        if not os.path.lexists(self.path) or is_store(self.path) or os.path.isdir(self.work):
            return
        if not os.path.isdir(self.path) or not all(map(self._is_our_folder, os.listdir(self.path))):
            raise self._foreign()

    def _is_our_folder(self, name: str) -> bool:
        """What is left of a store whose manifest is lost."""
        if name == manifests.NAME:
            return bool(self._stored_files())
        folder = os.path.join(self.path, name)
        return name in _FOLDERS and os.path.isdir(folder) and all(map(_is_ours, os.listdir(folder)))

    def _take_back(self) -> None:
        """Return to `work` whatever an interrupted publication left in the store unlisted."""
        if os.path.exists(os.path.join(self.path, INTENT)):
            for name in self._unlisted():
                os.replace(os.path.join(self.path, name), os.path.join(self.work, os.path.basename(name)))

    def _move_in(self, manifest: Manifest) -> None:
        os.makedirs(os.path.join(self.path, "data"), exist_ok=True)
        waiting, folders = set(os.listdir(self.work)), set()
        for name in manifest.file_names():
            folder, _, base = name.partition("/")
            if base in waiting:
                if folder not in folders:
                    os.makedirs(os.path.join(self.path, folder), exist_ok=True)
                    folders.add(folder)
                os.replace(os.path.join(self.work, base), os.path.join(self.path, name))
        for folder in folders:
            sync_folder(os.path.join(self.path, folder))

    def _put(self, name: str, content: bytes, durable: bool = True) -> None:
        write_whole(os.path.join(self.path, name), content, durable, self.work)
        for folder in (self.path, *map(os.path.dirname, self._made)) if durable else ():
            sync_folder(folder)

    def abandon(self) -> None:
        self._take_back()
        if not self.was_interrupted_after_publishing():
            self._drop_intent()
        self._remove_work()
        empty = [] if is_store(self.path) else [os.path.join(self.path, folder) for folder in _FOLDERS]
        for folder in [*empty, *self._made]:
            with contextlib.suppress(OSError):
                os.rmdir(folder)

    def _remove_work(self) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(os.path.join(self.path, "rejects"))
        entries = list(os.scandir(self.work)) if os.path.isdir(self.work) else []
        for entry in sorted(entries, key=lambda entry: entry.name == LOCK):  # Others must wait to the end.
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(entry) if entry.is_dir() else os.unlink(entry)
        with contextlib.suppress(OSError):
            os.rmdir(self.work)


def _is_ours(name: str) -> bool:
    return bool(FILE_STEM.fullmatch(name.partition(".")[0])) and name.endswith((".arrow", ".bin", ".jsonl"))


def is_store_file(name: str) -> bool:
    folder, _, base = name.partition("/")
    return folder in _FOLDERS and _is_ours(base)


def _ancestry(path: str) -> list[str]:
    return [path] if path == os.path.dirname(path) else [path, *_ancestry(os.path.dirname(path))]
