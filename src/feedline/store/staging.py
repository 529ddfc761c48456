"""A store in a local folder, for writing: the lock, the unfinished work, and publishing.

Whatever the moment of a crash, the manifest is the old one or the new one, and all that it lists is there.
"""

import contextlib
import os
import shutil

from feedline.errors import DestinationError
from feedline.store import manifest as manifests
from feedline.store.local import UNFINISHED, is_store
from feedline.store.lock import take_lock
from feedline.store.manifest import FILE_STEM, Manifest
from feedline.store.writer import sync_folder, write_whole

_FOLDERS = ("data", "checksums", "rejects")
_LOCK, _INTENT = "lock", "publishing"


class Staging:
    """Holds the store's lock within a `with` block. Tasks write into `work`."""

    def __init__(self, path: str) -> None:
        self.path, self.work = path, os.path.join(path, UNFINISHED)

    def __enter__(self) -> "Staging":
        self._check_is_ours()
        self._made = [folder for folder in _ancestry(self.path) if not os.path.exists(folder)]
        self._lock = take_lock(os.path.join(self.work, _LOCK), self.path)
        self._take_back()
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lock)

    def _check_is_ours(self) -> None:
        if not os.path.lexists(self.path) or is_store(self.path) or os.path.isdir(self.work):
            return
        if not os.path.isdir(self.path) or not all(map(self._is_our_folder, os.listdir(self.path))):
            raise DestinationError(f"{self.path} exists and is not a feedline store, so it is left alone")

    def _is_our_folder(self, name: str) -> bool:
        """What is left of a store whose manifest is lost."""
        if name == manifests.NAME:
            return bool(self._stored_files())
        folder = os.path.join(self.path, name)
        return name in _FOLDERS and os.path.isdir(folder) and all(map(_is_ours, os.listdir(folder)))

    def _stored_files(self) -> list[str]:
        folders = [folder for folder in _FOLDERS if os.path.isdir(os.path.join(self.path, folder))]
        names = [
            f"{folder}/{name}" for folder in folders for name in os.listdir(os.path.join(self.path, folder))
        ]
        return [name for name in names if _is_ours(os.path.basename(name))]

    def _take_back(self) -> None:
        """Return to `work` whatever an interrupted publication left in the store unlisted."""
        if not os.path.exists(os.path.join(self.work, _INTENT)):
            return
        listed = set(FILE_STEM.findall(self._manifest_bytes().decode(errors="replace")))
        for name in self._stored_files():
            if os.path.basename(name).partition(".")[0] not in listed:
                os.replace(os.path.join(self.path, name), os.path.join(self.work, os.path.basename(name)))

    def _manifest_bytes(self) -> bytes:
        return _read(os.path.join(self.path, manifests.NAME))

    def was_interrupted_after_publishing(self) -> bool:
        intent = _read(os.path.join(self.work, _INTENT))
        return bool(intent) and self._manifest_bytes().startswith(intent)

    def publish(self, manifest: Manifest) -> None:
        content = manifest.encode()
        write_whole(os.path.join(self.work, _INTENT), content.partition(b"\n")[0])
        os.makedirs(os.path.join(self.path, "data"), exist_ok=True)
        waiting, folders = set(os.listdir(self.work)), set()
        for name in manifest.file_names():
            folder, _, base = name.partition("/")
            if base in waiting:
                if folder not in folders:
                    os.makedirs(os.path.join(self.path, folder), exist_ok=True)
                    folders.add(folder)
                os.replace(os.path.join(self.work, base), os.path.join(self.path, name))
        if missing := set(manifest.file_names()) - set(self._stored_files()):
            raise DestinationError(
                f"{min(missing)} is not in {self.path}; was it removed during the conversion?"
            )
        for folder in folders:
            sync_folder(os.path.join(self.path, folder))
        write_whole(os.path.join(self.path, manifests.NAME), content, staging=self.work)
        for folder in (self.path, *map(os.path.dirname, self._made)):
            sync_folder(folder)
        self.tidy(manifest)

    def tidy(self, manifest: Manifest) -> None:
        """Remove every file of ours that `manifest` does not list."""
        for name in set(self._stored_files()) - set(manifest.file_names()):
            os.unlink(os.path.join(self.path, name))
        with contextlib.suppress(OSError):
            os.rmdir(os.path.join(self.path, "rejects"))
        self._remove_work()

    def abandon(self) -> None:
        """Leave the destination as it was found."""
        self._take_back()
        self._remove_work()
        empty = [] if is_store(self.path) else [os.path.join(self.path, folder) for folder in _FOLDERS]
        for folder in [*empty, *self._made]:
            with contextlib.suppress(OSError):
                os.rmdir(folder)

    def _remove_work(self) -> None:
        # The intent and the lock go last: until then a rerun must know what happened, and others must wait.
        for entry in sorted(
            os.scandir(self.work), key=lambda entry: (entry.name == _LOCK, entry.name == _INTENT)
        ):
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(entry) if entry.is_dir() else os.unlink(entry)
        with contextlib.suppress(OSError):
            os.rmdir(self.work)


def _is_ours(name: str) -> bool:
    return bool(FILE_STEM.fullmatch(name.partition(".")[0])) and name.endswith((".arrow", ".bin", ".jsonl"))


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""


def _ancestry(path: str) -> list[str]:
    return [path] if path == os.path.dirname(path) else [path, *_ancestry(os.path.dirname(path))]
