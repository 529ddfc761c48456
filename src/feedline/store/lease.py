"""One writer at a time in a bucket, where nothing releases the lock of a writer that dies.

The lock is an object that its holder keeps changing. One that has stopped changing may be taken over, and its
holder finds that out before it publishes or deletes anything. A holder also locks a file on its own machine, so
a rerun there knows at once whether it is alive.
"""

import contextlib
import os
import re
import tempfile
import threading
import time
import uuid

from feedline.errors import DestinationError, StorageError
from feedline.store.bucket import Bucket
from feedline.store.lock import take_lock

BEAT_SECONDS = 4.0
_MISSED_BEATS = 5


class Lease:
    def __init__(self, bucket: Bucket, name: str) -> None:
        self._bucket, self._name, self._token = bucket, name, uuid.uuid4().hex
        self._beats, self._guard, self._ended = 0, threading.Lock(), threading.Event()
        self._descriptor = take_lock(_witness(self._token), bucket.path)
        try:
            self._take()
        except BaseException:
            os.unlink(_witness(self._token))
            os.close(self._descriptor)
            raise
        threading.Thread(target=self._beat, name="feedline-lease", daemon=True).start()

    def _take(self) -> None:
        held = self._read()
        if (held is not None and self._is_alive(held)) or not self._replace(held):
            raise DestinationError(f"another process is writing {self._bucket.path}")

    def _read(self) -> bytes | None:
        content = self._bucket.read(self._name)
        return None if content is None else bytes(content)

    def _replace(self, held: bytes | None) -> bool:
        self._beats += 1
        return self._bucket.swap(self._name, held, f"{self._token} {self._beats}".encode())

    def _is_alive(self, held: bytes) -> bool:
        if re.match(rb"[0-9a-f]{32} ", held) and os.access(witness := _witness(held[:32].decode()), os.W_OK):
            os.close(take_lock(witness, self._bucket.path))
            os.unlink(witness)
            return False
        deadline = time.monotonic() + _MISSED_BEATS * BEAT_SECONDS
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 8)
            if self._read() != held:
                return True
        return False

    def _beat(self) -> None:
        with contextlib.suppress(DestinationError):  # The writer will meet it too.
            while not self._ended.wait(BEAT_SECONDS):
                with contextlib.suppress(StorageError):
                    self.renew()

    def renew(self) -> None:
        """Raises if the lease has been lost."""
        with self._guard:
            if self._ended.is_set():
                return
            held = self._read()
            if not (held and held.startswith(self._token.encode()) and self._replace(held)):
                raise DestinationError(f"another process has taken over writing {self._bucket.path}")

    def release(self, error: BaseException | None) -> None:
        """If `error` says that the server is gone, the lock is left for the next writer to take over."""
        self._ended.set()
        try:
            if not isinstance(error, ConnectionError):
                with self._guard, contextlib.suppress(StorageError):
                    if (self._read() or b"").startswith(self._token.encode()):
                        self._bucket.delete([self._name])
                    os.unlink(_witness(self._token))
        finally:
            os.close(self._descriptor)


def _witness(token: str) -> str:
    return os.path.join(tempfile.gettempdir(), f"feedline-{token}.lock")
