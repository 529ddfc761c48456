"""Where an export goes: the lock, the unfinished work, and publishing.

An export is made in a hidden folder beside its place, and takes that place in one rename.
"""

import contextlib
import ctypes
import errno
import os
import shutil
import sys
from collections.abc import Callable

from feedline.errors import DestinationError
from feedline.exporters.job import Outbox
from feedline.store.lock import take_lock
from feedline.store.storage import local_path, sync_folder

Owns = Callable[[str, str], bool]
"""Whether a file, given by its folder and its path within that, belongs to an export of some format."""

_LOCK, _OLD = "lock", "old"


class Destination:
    """Holds the lock within a `with` block. Build the file or folder at `result`, and then `publish`.

    `owns` is None if the export is one file. `work` is for anything else, and is removed in the end.
    """

    outbox: Outbox | None = None

    def __init__(self, path: str, overwrite: bool, owns: Owns | None) -> None:
        self.path, self.overwrite, self.owns = os.path.realpath(local_path(path)), overwrite, owns
        parent, name = os.path.split(self.path)
        self._staging = os.path.join(parent, f".{name[:200]}.feedline-unfinished")
        self.work = os.path.join(self._staging, "work")
        self.result = os.path.join(self.work, "result")

    def __enter__(self) -> Destination:
        self._made, folder = [], os.path.dirname(self.path)
        while not os.path.exists(folder):
            self._made.append(folder)
            folder = os.path.dirname(folder)
        self._lock = take_lock(os.path.join(self._staging, _LOCK), self.path)
        try:
            self._recover()
            self._check()
            self.start_again()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._recover()
            shutil.rmtree(self.work, ignore_errors=True)
            os.unlink(os.path.join(self._staging, _LOCK))
            with contextlib.suppress(OSError):  # They stay unless they are empty.
                for folder in (self._staging, *self._made):
                    os.rmdir(folder)
        finally:
            os.close(self._lock)

    def start_again(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)
        os.makedirs(self.result if self.owns else self.work)

    def publish(self) -> None:
        sync_folder(self.result)  # It syncs a file as well.
        for folder, folders, files in os.walk(self.result):
            for name in files + folders:
                sync_folder(os.path.join(folder, name))
        self._check()
        if not (os.path.isdir(self.path) and os.listdir(self.path)):
            os.replace(self.result, self.path)
        elif not _exchange(self.result, self.path):
            os.rename(self.path, os.path.join(self._staging, _OLD))
            os.rename(self.result, self.path)
        for folder in (self.path, *self._made):
            sync_folder(os.path.dirname(folder))

    def _recover(self) -> None:
        """Finish or undo an exchange that took two renames."""
        old = os.path.join(self._staging, _OLD)
        if os.path.isdir(old):
            shutil.rmtree(old) if os.path.lexists(self.path) else os.rename(old, self.path)

    def _check(self) -> None:
        path = self.path
        if not os.path.lexists(path) or (self.owns and os.path.isdir(path) and not os.listdir(path)):
            return
        if not (os.path.isdir if self.owns else os.path.isfile)(path):
            raise self._wrong_kind()
        for folder, folders, files in os.walk(path):
            links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
            for name in (os.path.relpath(os.path.join(folder, each), path) for each in files + links):
                if not (self.owns and self.owns(path, name)):
                    raise self._foreign(name)
        if not self.overwrite:
            raise self._taken()

    def _wrong_kind(self) -> DestinationError:
        kind = "folder" if self.owns else "plain file"
        return DestinationError(f"{self.path} exists and is not a {kind}, so it is left alone")

    def _foreign(self, name: str) -> DestinationError:
        return DestinationError(
            f"{self.path} holds {name}, which is no part of such an export, so it is left alone"
        )

    def _taken(self) -> DestinationError:
        return DestinationError(f"{self.path} exists; replace it with mode='overwrite' or --overwrite")


def _exchange(a: str, b: str) -> bool:
    """Swap two folders in one step, if the system and the file system can."""
    library, (first, second), swap = ctypes.CDLL(None, use_errno=True), map(os.fsencode, (a, b)), 2
    if sys.platform == "darwin":
        status = library.renamex_np(first, second, swap)
    elif hasattr(library, "renameat2"):
        status = library.renameat2(-1, first, -1, second, swap)
    else:
        return False
    if status and (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(code, os.strerror(code), b)
    return not status
